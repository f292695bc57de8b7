// The solver's own kernels.
#pragma once

#include <gpuwhy.hpp>

constexpr int THREADS = 256;

// The scalars of an iteration, as positions in one array on the device.
enum Scalar { ONE, ZERO, RZ, NEXT_RZ, PQ, ALPHA, MINUS_ALPHA, BETA, RR, SCALARS };

inline int blocks_for(int n) { return (n + THREADS - 1) / THREADS; }

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int blocks, int threads, cudaStream_t stream, Arguments&&... arguments) {
  kernel<<<blocks, threads, 0, stream>>>(static_cast<Parameters>(arguments)...);
  GPUWHY_CHECK(cudaGetLastError());
}

__global__ void invert_diagonal(int n, const double* a, double* inverse) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) inverse[i] = 1 / a[static_cast<size_t>(i) * n + i];
}

__global__ void first_direction(int n, const double* b, const double* inverse, double* x, double* r, double* p) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  x[i] = 0;
  r[i] = b[i];
  p[i] = inverse[i] * b[i];
}

__global__ void step_length(double* s) {
  s[ALPHA] = s[RZ] / s[PQ];
  s[MINUS_ALPHA] = -s[ALPHA];
}

__global__ void direction_weight(double* s) {
  s[BETA] = s[NEXT_RZ] / s[RZ];
  s[RZ] = s[NEXT_RZ];
}

// Each of a block's THREADS threads gets the sum.
__device__ double block_sum(double value) {
  __shared__ double partial[THREADS];
  __syncthreads();  // the last sum may still be being read
  partial[threadIdx.x] = value;
  for (unsigned half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  __syncthreads();
  return partial[0];
}

// One block a row.
__global__ void matvec(int n, const double* a, const double* p, double* q) {
  const double* row = a + static_cast<size_t>(blockIdx.x) * n;
  double sum = 0;
  for (int j = threadIdx.x; j < n; j += THREADS) sum += row[j] * p[j];
  sum = block_sum(sum);
  if (threadIdx.x == 0) q[blockIdx.x] = sum;
}

// All of an iteration but its matvec, in one block. Each thread reads only the elements that it writes.
__global__ void fused_update(int n, const double* inverse, const double* q, double* x, double* r, double* p, double* s) {
  double rz = 0, pq = 0, next_rz = 0, rr = 0;
  for (int i = threadIdx.x; i < n; i += THREADS) {
    rz += r[i] * inverse[i] * r[i];
    pq += p[i] * q[i];
  }
  rz = block_sum(rz);
  const double alpha = rz / block_sum(pq);
  for (int i = threadIdx.x; i < n; i += THREADS) {
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
    next_rz += r[i] * inverse[i] * r[i];
    rr += r[i] * r[i];
  }
  const double beta = block_sum(next_rz) / rz;
  for (int i = threadIdx.x; i < n; i += THREADS) p[i] = inverse[i] * r[i] + beta * p[i];
  rr = block_sum(rr);
  if (threadIdx.x == 0) s[RR] = rr;
}
