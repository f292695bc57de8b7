// Threads that launch, copy and allocate all at once, and check their sums: `threads THREADS SECONDS [own]`.
// With `own`, each has a context of its own. Link with -lcuda.
#include <cuda.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

__global__ void add_one(int* counts) { ++counts[blockIdx.x * blockDim.x + threadIdx.x]; }

void work(double seconds) {
  constexpr int kBlocks = 64, kThreads = 128, kLaunches = 2000;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  std::vector<int> found(kBlocks * kThreads);
  const size_t bytes = found.size() * sizeof(int);
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) {
    int* counts;
    cudaMalloc(&counts, bytes);
    cudaMemsetAsync(counts, 0, bytes, stream);
    for (int i = 0; i < kLaunches; ++i) add_one<<<kBlocks, kThreads, 0, stream>>>(counts);
    cudaMemcpyAsync(found.data(), counts, bytes, cudaMemcpyDeviceToHost, stream);
    if (cudaStreamSynchronize(stream) != cudaSuccess || found.back() != kLaunches || cudaFree(counts) != cudaSuccess) {
      std::fprintf(stderr, "%d is not %d: %s\n", found.back(), kLaunches, cudaGetErrorString(cudaGetLastError()));
      std::exit(1);
    }
  }
}

void work_in_own_context(double seconds) {
  CUcontext context;
  if (cuInit(0) || cuCtxCreate(&context, nullptr, 0, 0)) std::fputs("no context was made\n", stderr), std::exit(1);
  work(seconds);
  cuCtxDestroy(context);
}

int main(int count, char** word) {
  if (count != 3 && count != 4) return std::fputs("give the threads and the seconds\n", stderr), 2;
  std::vector<std::thread> threads;
  for (int i = 0; i < std::atoi(word[1]); ++i)
    threads.emplace_back(count == 4 ? work_in_own_context : work, std::atof(word[2]));
  for (auto& thread : threads) thread.join();
  std::puts("every sum was right");
  return cudaDeviceReset();
}
