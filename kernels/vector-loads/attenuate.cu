// Halve 16-bit samples, of which there is no whole number of vectors. A thread takes one sample, or with VECTORS eight.
// The last few are left to the first threads, or with GUARDED each thread checks each of its eight.
// EXTRA_MATH multiplies each sample by one that many more times.
#include "../arrays.hpp"

constexpr int kThreads = 256, kWidth = VECTORS ? 8 : 1;
constexpr int kSize = (48 << 20) + 5;

struct alignas(2 * kWidth) Samples {
  short at[kWidth];
};

__device__ short halved(int sample, int one) {
  for (int extra = 0; extra < EXTRA_MATH; ++extra) sample = sample * one + (one >> 1);
  return sample >> 1;
}

__global__ void attenuate(const short* __restrict__ in, short* __restrict__ out, int size, int one) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
#if GUARDED
  for (int k = 0; k < kWidth; ++k) {
    if (i * kWidth + k < size) out[i * kWidth + k] = halved(in[i * kWidth + k], one);
  }
#else
  if (i < size / kWidth) {
    Samples samples = reinterpret_cast<const Samples*>(in)[i];
    for (short& sample : samples.at) sample = halved(sample, one);
    reinterpret_cast<Samples*>(out)[i] = samples;
  }
  if (kWidth > 1 && i < size % kWidth) out[size - 1 - i] = halved(in[size - 1 - i], one);
#endif
}

struct Attenuate : gpuwhy::Workload {
  Array<short> in{kSize, [](size_t i) { return static_cast<short>(scattered(i) * 30000); }}, out{kSize};

  void run() override {
    attenuate<<<kSize / (kThreads * kWidth) + 1, kThreads>>>(in.device(), out.device(), kSize, 1);
  }
  std::string wrong() override {
    return out.differs([&](size_t i) { return in[i] / 2; }, 0);
  }
};

int main() { return Attenuate().measure(); }
