// Kernels whose instructions are known by construction. Each name says what was planted.
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL scalar_loads(const float* x, float* y) {
  y[INDEX] = 2 * x[INDEX];  // scalar_loads:load
}

KERNEL vector_loads(const float4* x, float4* y) {
  float4 v = x[INDEX];  // vector_loads:load
  y[INDEX] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

KERNEL mixed_loads(const float4* x, const float* z, float* y) {
  float4 v = x[INDEX];
  y[INDEX] = v.x * z[4 * INDEX] + v.y * z[4 * INDEX + 1] + v.z * z[4 * INDEX + 2] + v.w * z[4 * INDEX + 3];
}

KERNEL double_loads(const double* x, double* y) { y[INDEX] = fma(x[INDEX], 1.5, 2.5); }

KERNEL pair_loads(const float2* x, float* y) {
  float2 v = x[INDEX];
  y[INDEX] = v.x * v.y;
}

KERNEL no_loads(float* y) { y[INDEX] = INDEX; }

KERNEL staged_loads(const float4* x, float4* y) {
  __shared__ float4 tile[128];
  __pipeline_memcpy_async(tile + threadIdx.x, x + INDEX, sizeof(float4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  y[INDEX] = tile[127 - threadIdx.x];
}

__device__ __forceinline__ void many_live_values(float* x, int steps) {
  float kept[40];
#pragma unroll
  for (int k = 0; k < 40; ++k) kept[k] = x[k * 1024 + INDEX];
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int k = 0; k < 40; ++k) kept[k] = fmaf(kept[k], kept[(k + 7) % 40], 1.0f);  // many_live_values:update
  }
#pragma unroll
  for (int k = 0; k < 40; ++k) x[k * 1024 + INDEX] = kept[k];
}

extern "C" __global__ __maxnreg__(32) void spilled(float* x, int steps) {
  many_live_values(x, steps);  // spilled:call
}

KERNEL not_spilled(float* x, int steps) { many_live_values(x, steps); }

KERNEL local_array(const int* bins, int* y, int n) {
  int counts[32] = {};
#pragma unroll 1
  for (int i = 0; i < n; ++i) ++counts[bins[i] & 31];  // local_array:index
  y[INDEX] = counts[threadIdx.x & 31];
}

KERNEL matrix_units(const half* a, const half* b, float* c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(left, a, 16);
  load_matrix_sync(right, b, 16);
  mma_sync(sum, left, right, sum);  // matrix_units:mma
  store_matrix_sync(c, sum, 16, mem_row_major);
}

KERNEL half_arithmetic(half2* x) {
  half2 v = x[INDEX], w = x[INDEX + 1024];
#pragma unroll
  for (int k = 0; k < 8; ++k) v = __hfma2(v, w, v), w = __hfma2(w, v, w);
  x[INDEX] = __hadd2(v, w);
}

KERNEL bounds_guard(const float* x, float* y, int n) {
  if (INDEX >= n) return;  // bounds_guard:guard
  y[INDEX] = 2 * x[INDEX];
}

KERNEL plain_loop(const float* x, float* y, int n) {
  float sum = 0;
  int i = 0;
#pragma unroll 1
  do sum += x[i * 1024 + INDEX];
  while (++i < n);
  y[INDEX] = sum;
}

KERNEL remainder_loop(const float* x, float* y, int n) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < n; ++i) sum += x[i * 1024 + INDEX];  // remainder_loop:loop
  y[INDEX] = sum;
}

KERNEL written_remainder(const float* __restrict__ x, float* __restrict__ y, int n) {
  int i = 4 * INDEX;
#pragma unroll 1
  for (; i + 3 < n; i += 4096) {
    float4 v = *reinterpret_cast<const float4*>(x + i);
    *reinterpret_cast<float4*>(y + i) = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
  }
#pragma unroll 1
  for (; i < n; ++i) y[i] = 2 * x[i];
}

KERNEL guarded_elements(const float* __restrict__ x, float* __restrict__ y, int n) {
#pragma unroll 1
  for (int base = INDEX; base < n; base += 4096) {
#pragma unroll
    for (int k = 0; k < 4; ++k)
      if (base + k * 1024 < n) y[base + k * 1024] = 2 * x[base + k * 1024];  // guarded_elements:guard
  }
}

KERNEL data_branch(const float* x, float* y, int n) {
  int i = 0;
#pragma unroll 1
  do {
    float v = x[i * 1024 + INDEX];
    if (v > 0) y[i * 1024 + INDEX] = v;
  } while (++i < n);
}

KERNEL scalar_tail(const float* __restrict__ x, float* __restrict__ y, int n) {
  int i = 4 * INDEX;
  if (i + 3 < n) {
    float4 v = *reinterpret_cast<const float4*>(x + i);
    *reinterpret_cast<float4*>(y + i) = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
  } else {
    for (; i < n; ++i) y[i] = 2 * x[i];
  }
}

KERNEL block_sum(const float* x, float* y) {
  __shared__ float part[256];
  part[threadIdx.x] = x[INDEX];
  for (int half = blockDim.x / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
  }
  if (threadIdx.x < 2) y[2 * blockIdx.x + threadIdx.x] = part[0];
}
