// A three-point blur through a window in shared memory. The launch reserves SHARED_KIB for it, and 2 is enough.
#include "../arrays.hpp"

constexpr int kThreads = 256;
constexpr size_t kSize = 24 << 20;

__global__ void blur(const float* __restrict__ in, float* __restrict__ out) {
  extern __shared__ float window[];
  const int t = threadIdx.x, i = blockIdx.x * kThreads + t;
  const float own = in[i], beyond = t < 2 ? in[i + kThreads] : 0.0f;
  window[t] = own;
  if (t < 2) window[kThreads + t] = beyond;
  __syncthreads();
  out[i] = 0.25f * window[t] + 0.5f * window[t + 1] + 0.25f * window[t + 2];
}

struct Blur : gpuwhy::Workload {
  Array<float> in{kSize + 2, scattered}, out{kSize};

  Blur() { GPUWHY_CHECK(cudaFuncSetAttribute(blur, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_KIB << 10)); }
  void run() override { blur<<<kSize / kThreads, kThreads, SHARED_KIB << 10>>>(in.device(), out.device()); }
  std::string wrong() override {
    return out.differs([&](size_t i) { return (in[i] + 2.0 * in[i + 1] + in[i + 2]) / 4; }, 0);
  }
};

int main() { return Blur().measure(); }
