// Each thread diffuses a ring of values that it holds itself. Asking for BLOCKS_PER_SM caps its registers.
// EXTRA_MATH multiplies the result by one that many times.
#include "../arrays.hpp"

constexpr int kThreads = 256, kRing = 36, kSteps = 24;
constexpr size_t kSize = 2 << 20;

__global__ void __launch_bounds__(kThreads, BLOCKS_PER_SM)
    diffuse(const float* __restrict__ in, float* __restrict__ out, int steps, float one) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  float ring[kRing];
#pragma unroll
  for (int k = 0; k < kRing; ++k) ring[k] = in[i] + k;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int k = 0; k < kRing; ++k) ring[k] = 0.25f * ring[k] + ring[(k + 5) % kRing];
  }
  float sum = 0;
#pragma unroll
  for (int k = 0; k < kRing; ++k) sum += ring[k];
#pragma unroll 16
  for (int extra = 0; extra < EXTRA_MATH; ++extra) sum *= one;
  out[i] = sum;
}

double diffused(double start) {
  std::vector<double> ring(kRing);
  for (int k = 0; k < kRing; ++k) ring[k] = start + k;
  for (int n = 0; n < kSteps * kRing; ++n) ring[n % kRing] = ring[n % kRing] / 4 + ring[(n + 5) % kRing];
  double sum = 0;
  for (double value : ring) sum += value;
  return sum;
}

struct Diffuse : gpuwhy::Workload {
  Array<float> in{kSize, scattered}, out{kSize};

  void run() override { diffuse<<<kSize / kThreads, kThreads>>>(in.device(), out.device(), kSteps, 1.0f); }
  std::string wrong() override { return out.differs(tabulated(diffused), 1e-5); }
};

int main() { return Diffuse().measure(); }
