// A box blur and a gamma curve, computed in REAL.
#include "tone.h"

__global__ void tone(const float* in, float* out, int side) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  REAL sum = 0;
  for (int dy = -1; dy <= 1; ++dy)
    for (int dx = -1; dx <= 1; ++dx) sum += in[min(max(y + dy, 0), side - 1) * side + min(max(x + dx, 0), side - 1)];
  if (REREAD && out[y * side + x] == -1.f) return;
  out[y * side + x] = pow(sum / REAL(9), REAL(1 / 2.2));
}

void blur_and_tone(const float* in, float* out, int side) {
  tone<<<dim3(side / 32, side / 8), dim3(32, 8)>>>(in, out, side);
}
