// Apply a smoothing step to each float, several times. Without FLOAT_LITERALS its constants are doubles.
// With EXTRA_READ each thread also reads a zero from a second array.
#include "../arrays.hpp"

constexpr int kThreads = 256, kSteps = 14;
constexpr size_t kSize = 24 << 20;

__global__ void smooth(const float* __restrict__ in, const float* __restrict__ zeros, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  float value = in[i];
  if (EXTRA_READ) value += zeros[i];
  for (int step = 0; step < kSteps; ++step) {
#if FLOAT_LITERALS
    value = 0.9f * value + 0.07f;
#else
    value = 0.9 * value + 0.07;
#endif
  }
  out[i] = value;
}

struct Smooth : gpuwhy::Workload {
  Array<float> in{kSize, scattered}, zeros{kSize, [](size_t) { return 0.0f; }}, out{kSize};

  void run() override { smooth<<<kSize / kThreads, kThreads>>>(in.device(), zeros.device(), out.device()); }
  std::string wrong() override {
    return out.differs(tabulated([](double x) { return 0.7 + (x - 0.7) * std::pow(0.9, kSteps); }), 1e-5);
  }
};

int main() { return Smooth().measure(); }
