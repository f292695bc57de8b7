// Three kernels, each with another planted stall. `planted SECONDS` runs them in turn for that long, once at least.
#include <cuda_profiler_api.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

constexpr unsigned kBlocks = 2048, kThreads = 256, kLinks = 1u << 26, kTable = 256, kBanks = 32;

__host__ __device__ unsigned successor(unsigned at, unsigned size) { return (at * 1664525u + 1013904223u) % size; }

__global__ void fill(unsigned* links) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  links[i] = successor(i, kLinks);
}

// Each load's address is the last one's result, anywhere in 256 MiB.
__global__ void chase_global(const unsigned* links, unsigned* out, int steps) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned at = i;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const unsigned next = links[at];
    at = (next + step) % kLinks;
  }
  out[i] = at;
}

// The same chain in shared memory, all in one bank.
__global__ void chase_shared(unsigned* out, int steps) {
  __shared__ unsigned links[kTable * kBanks];
  for (unsigned i = threadIdx.x; i < kTable; i += blockDim.x) links[i * kBanks] = successor(i, kTable);
  __syncthreads();
  unsigned at = threadIdx.x;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const unsigned next = links[at * kBanks];
    at = (next + step) % kTable;
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = at;
}

// One thread works, and its block waits for it.
__global__ void wait_for_one(unsigned* out, int steps) {
  __shared__ unsigned result;
  if (threadIdx.x == 0) {
    unsigned at = blockIdx.x;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) at = (successor(at, kLinks) + step) % kLinks;
    result = at;
  }
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = result;
}

void check_first(const unsigned* out, unsigned size, int steps) {
  unsigned found = 0, right = 0;
  for (int step = 0; step < steps; ++step) right = (successor(right, size) + step) % size;
  if (cudaMemcpy(&found, out, sizeof found, cudaMemcpyDeviceToHost) == cudaSuccess && found == right) return;
  std::fprintf(stderr, "%u is not %u: %s\n", found, right, cudaGetErrorString(cudaGetLastError()));
  std::exit(1);
}

int main(int count, char** word) {
  unsigned *links, *out;
  cudaMalloc(&links, kLinks * sizeof *links);
  cudaMalloc(&out, kBlocks * kThreads * sizeof *out);
  fill<<<kLinks / kThreads, kThreads>>>(links);
  cudaDeviceSynchronize();
  cudaProfilerStart();
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(count > 1 ? std::atof(word[1]) : 0);
  do {
    chase_global<<<kBlocks, kThreads>>>(links, out, 100);
    check_first(out, kLinks, 100);
    chase_shared<<<128, 128>>>(out, 20000);
    check_first(out, kTable, 20000);
    wait_for_one<<<kBlocks, kThreads>>>(out, 20000);
    check_first(out, kLinks, 20000);
  } while (std::chrono::steady_clock::now() < end);
  cudaProfilerStop();
}
