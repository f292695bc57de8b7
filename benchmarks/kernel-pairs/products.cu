// Convolutions, which the matrix units can't take as they are, and matrix products, which they can. Model-written.
#include "harness.cuh"

K conv1d(In x, In w, Out out, int taps) {
  float sum = 0;
  for (int k = 0; k < taps; k++) sum += x[GID + k] * w[k];
  out[GID] = sum;
}
K conv1d_shared(In x, In w, Out out) {
  __shared__ float sx[256 + 64], sw[64];
  sx[threadIdx.x] = x[GID];
  if (threadIdx.x < 64) sx[256 + threadIdx.x] = x[GID + 256], sw[threadIdx.x] = w[threadIdx.x];
  __syncthreads();
  float sum = 0;
  UNROLL for (int k = 0; k < 64; k++) sum += sx[threadIdx.x + k] * sw[k];
  out[GID] = sum;
}
#define XY int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y
K conv2d(In image, In w, Out out, int n, int side) {
  XY;
  float sum = 0;
  for (int j = 0; j < side; j++)
    for (int k = 0; k < side; k++)
      if (y + j < n && x + k < n) sum += image[(y + j) * n + x + k] * w[j * side + k];
  out[y * n + x] = sum;
}
__constant__ float weights[81];
template <bool CONSTANT> D void tiled_filter(In image, In w, Out out, int n) {
  __shared__ float tile[16][40], sw[81];
  XY;
  int t = threadIdx.y * 32 + threadIdx.x;
  for (int e = t; e < 640; e += 256) tile[e / 40][e % 40] = image[(blockIdx.y * 8 + e / 40) * n + blockIdx.x * 32 + e % 40];
  if (!CONSTANT && t < 81) sw[t] = w[t];
  __syncthreads();
  float sum = 0;
  UNROLL for (int k = 0; k < 81; k++) sum += tile[threadIdx.y + k / 9][threadIdx.x + k % 9] * (CONSTANT ? weights : sw)[k];
  out[y * n + x] = sum;
}
K conv2d_shared(In image, In w, Out out, int n) { tiled_filter<false>(image, w, out, n); }
K conv2d_constant(In image, In w, Out out, int n) { tiled_filter<true>(image, w, out, n); }
// Each thread makes four pixels of a column, from values that it keeps in registers.
K conv2d_registers(In image, In w, Out out, int n) {
  XY;
  float sum[4] = {};
  UNROLL for (int r = 0; r < 4; r++)
    UNROLL for (int k = 0; k < 49; k++) sum[r] += image[(4 * y + r + k / 7) * n + x + k % 7] * w[k];
  UNROLL for (int r = 0; r < 4; r++) out[(4 * y + r) * n + x] = sum[r];
}
K conv_depthwise(In image, In w, Out out, int n) {
  XY;
  int plane = blockIdx.z * n * n;
  float sum = 0;
  UNROLL for (int k = 0; k < 25; k++) sum += image[plane + (y + k / 5) * n + x + k % 5] * w[blockIdx.z * 25 + k];
  out[plane + y * n + x] = sum;
}
K conv_channels(In image, In w, Out out, int n, int channels) {
  XY;
  float sum = 0;
  for (int c = 0; c < channels; c++)
    UNROLL for (int k = 0; k < 9; k++) sum += image[(c * n + y + k / 3) * n + x + k % 3] * w[(blockIdx.z * channels + c) * 9 + k];
  out[(blockIdx.z * n + y) * n + x] = sum;
}

K product_plain(In a, In b, Out out, int n) {
  XY;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
  out[y * n + x] = sum;
}
K product_by_columns(In a, In b, Out out, int n) {
  XY;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[x * n + k] * b[k * n + y];
  out[x * n + y] = sum;
}
K product_flat(In a, In b, Out out, int n) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[GID / n * n + k] * b[k * n + GID % n];
  out[GID] = sum;
}
template <int EACH> D void tiled_product(In a, In b, Out out, int n) {
  __shared__ float ta[16 * EACH][16], tb[16][16 * EACH];
  int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 * EACH + ty, col = blockIdx.x * 16 * EACH + tx;
  float sum[EACH][EACH] = {};
  for (int k0 = 0; k0 < n; k0 += 16) {
    UNROLL for (int i = 0; i < 16 * EACH; i += 16) ta[ty + i][tx] = a[(row + i) * n + k0 + tx], tb[ty][tx + i] = b[(k0 + ty) * n + col + i];
    __syncthreads();
    UNROLL for (int k = 0; k < 16; k++)
      UNROLL for (int i = 0; i < EACH; i++)
        UNROLL for (int j = 0; j < EACH; j++) sum[i][j] += ta[ty + 16 * i][k] * tb[k][tx + 16 * j];
    __syncthreads();
  }
  UNROLL for (int i = 0; i < EACH; i++) UNROLL for (int j = 0; j < EACH; j++) out[(row + 16 * i) * n + col + 16 * j] = sum[i][j];
}
K product_tiled(In a, In b, Out out, int n) { tiled_product<1>(a, b, out, n); }
K product_registers(In a, In b, Out out, int n) { tiled_product<4>(a, b, out, n); }

static void launches() {
  ALONE(conv1d, 16384, 256, A, B, O, 127);
  ALONE(conv1d_shared, 32768, 256, A, B, O);
  ALONE(conv2d, dim3(128, 128), dim3(16, 16), A, B, O, 2048, 11);
  ALONE(conv2d_shared, dim3(64, 256), dim3(32, 8), A, B, O, 2048);
  ALONE(conv2d_constant, dim3(64, 256), dim3(32, 8), A, B, O, 2048);
  ALONE(conv2d_registers, dim3(128, 128), dim3(32, 8), A, B, O, 4096);
  ALONE(conv_depthwise, dim3(8, 32, 128), dim3(32, 8), A, B, O, 256);
  ALONE(conv_channels, dim3(4, 16, 64), dim3(32, 8), A, B, O, 128, 32);
  ALONE(product_plain, dim3(32, 32), dim3(32, 32), A, B, O, 1024);
  ALONE(product_by_columns, dim3(32, 32), dim3(16, 16), A, B, O, 512);
  ALONE(product_flat, 4096, 256, A, B, O, 1024);
  ALONE(product_tiled, dim3(64, 64), dim3(16, 16), A, B, O, 1024);
  ALONE(product_registers, dim3(32, 32), dim3(16, 16), A, B, O, 2048);
}
