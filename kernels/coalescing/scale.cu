// Scale an array. Each thread takes RUN elements: neighbours in the array, or with INTERLEAVED a block's width apart.
// EXTRA_MATH multiplies each by one that many more times.
#include "../arrays.hpp"

constexpr int kThreads = 256;
constexpr size_t kSize = 24 << 20;

__global__ void scale(const float* __restrict__ in, float* __restrict__ out, float factor, float one) {
  const int first = blockIdx.x * kThreads * RUN;
#pragma unroll 4
  for (int k = 0; k < RUN; ++k) {
#if INTERLEAVED
    const int i = first + k * kThreads + threadIdx.x;
#else
    const int i = first + threadIdx.x * RUN + k;
#endif
    float value = in[i] * factor;
    for (int extra = 0; extra < EXTRA_MATH; ++extra) value *= one;
    out[i] = value;
  }
}

struct Scale : gpuwhy::Workload {
  Array<float> in{kSize, scattered}, out{kSize};

  void run() override { scale<<<kSize / (kThreads * RUN), kThreads>>>(in.device(), out.device(), 3.0f, 1.0f); }
  std::string wrong() override {
    return out.differs([&](size_t i) { return 3.0 * in[i]; }, 0);
  }
};

int main() { return Scale().measure(); }
