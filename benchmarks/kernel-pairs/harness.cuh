// What the sets of atomics and of products share. Usage of each: ./SET time | ./SET profile
#include <cuda_runtime.h>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>
extern "C" cudaError_t cudaProfilerStart(void);
extern "C" cudaError_t cudaProfilerStop(void);
#define K extern "C" __global__ void
#define D __device__ __forceinline__
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define GSZ (gridDim.x * blockDim.x)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
typedef const float* __restrict__ In;
typedef float* __restrict__ Out;
typedef const unsigned* __restrict__ Bits;
constexpr int M = 1 << 20;

D float warp_sum(float v) {
  UNROLL for (int d = 16; d; d >>= 1) v += __shfl_xor_sync(~0u, v, d);
  return v;
}
// Thread 0 gets the block's sum.
D float block_sum(float v) {
  __shared__ float part[32];
  v = warp_sum(v);
  __syncthreads();
  if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = v;
  __syncthreads();
  return threadIdx.x < 32 ? warp_sum(threadIdx.x < blockDim.x / 32 ? part[threadIdx.x] : 0) : 0;
}
D unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352du, x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}
K init_inputs(float* a, float* b, unsigned* bits) {
  a[GID] = (scramble(4 * GID) >> 8) * 0x1p-24f;
  b[GID] = (scramble(4 * GID + 1) >> 8) * 0x1p-23f - 1;
  bits[GID] = scramble(4 * GID + 3);
}

static void ck(cudaError_t e, const char* what) {
  if (e != cudaSuccess) { fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(e)); exit(1); }
}
#define CK(x) ck(x, #x)
static void finish(const char* what) { ck(cudaGetLastError(), what); ck(cudaDeviceSynchronize(), what); }
static float median_us(const std::function<void()>& f, const char* name) {
  cudaEvent_t a, b;
  CK(cudaEventCreate(&a)); CK(cudaEventCreate(&b));
  for (int i = 0; i < 5; i++) f();
  finish(name);
  float t[15];
  for (float& v : t) {  // the untimed launch keeps the queue full, so launch latency is not timed
    f(); CK(cudaEventRecord(a)); f(); CK(cudaEventRecord(b)); finish(name); CK(cudaEventElapsedTime(&v, a, b));
  }
  std::sort(t, t + 15);
  return t[7] * 1000;
}

static float *A, *B, *O;  // 64 M values each: A in [0, 1), B in [-1, 1]. Only O is written, and it starts at zero
static unsigned* R;       // random bits
static bool timing;
static void profile(const char* name, const std::function<void()>& f) {
  if (timing) return;
  f(); finish(name); CK(cudaProfilerStart()); f(); finish(name); CK(cudaProfilerStop());
}
static void pair(const char* slow, const char* fixed, const std::function<void()>& s, const std::function<void()>& f) {
  CK(cudaMemset(O, 0, 256ul * M));
  if (timing) printf("PAIR atomic_contention %s %s %.2f %.2f\n", slow, fixed, median_us(s, slow), median_us(f, fixed));
  profile(slow, s), profile(fixed, f);
}
#define PAIR(name, slow_grid, fixed_grid, block, ...)                                    \
  pair(#name "_slow", #name "_fixed", [] { name##_slow<<<slow_grid, block>>>(__VA_ARGS__); }, \
       [] { name##_fixed<<<fixed_grid, block>>>(__VA_ARGS__); })
#define ALONE(name, grid, block, ...) profile(#name, [] { name<<<grid, block>>>(__VA_ARGS__); })

static void launches();
int main(int argc, char** argv) {
  timing = argc == 2 && !strcmp(argv[1], "time");
  if (!timing && !(argc == 2 && !strcmp(argv[1], "profile"))) {
    fprintf(stderr, "usage: %s time|profile\n", argv[0]);
    return 2;
  }
  CK(cudaMalloc(&A, 256ul * M)); CK(cudaMalloc(&B, 256ul * M));
  CK(cudaMalloc(&O, 256ul * M)); CK(cudaMalloc(&R, 256ul * M));
  CK(cudaMemset(O, 0, 256ul * M));
  init_inputs<<<64 * M / 256, 256>>>(A, B, R); finish("init");
  launches();
}
