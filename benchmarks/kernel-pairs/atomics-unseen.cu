// Kernels whose atomics contend, each with its fix. Model-written, and held out: the rule was settled before their
// times and counters were read. Sized for an H100.
#include "harness.cuh"

// k-means: each point adds its coordinates to the nearest of 32 centres; the fix sums in shared memory first.
template <bool OWN> D void kmeans(In x, In y, In centres, Out out, int n) {
  __shared__ float own[96], c[64];
  if (threadIdx.x < 96) own[threadIdx.x] = 0;
  if (threadIdx.x < 64) c[threadIdx.x] = centres[threadIdx.x];
  __syncthreads();
  for (int i = GID; i < n; i += GSZ) {
    float px = x[i], py = y[i], least = 1e30f;
    int best = 0;
    UNROLL for (int k = 0; k < 32; k++) {
      float d = (px - c[k]) * (px - c[k]) + (py - c[32 + k]) * (py - c[32 + k]);
      if (d < least) least = d, best = k;
    }
    float* to = (OWN ? own : out) + best;
    atomicAdd(to, px), atomicAdd(to + 32, py), atomicAdd(to + 64, 1.f);
  }
  __syncthreads();
  if (OWN && threadIdx.x < 96) atomicAdd(out + threadIdx.x, own[threadIdx.x]);
}
K kmeans_slow(In x, In y, In centres, Out out, int n) { kmeans<false>(x, y, centres, out, n); }
K kmeans_fixed(In x, In y, In centres, Out out, int n) { kmeans<true>(x, y, centres, out, n); }

// A Jacobi sweep whose warps each add their residual to one double; the fix adds once a block.
D float sweep(In u, Out next, int n) {
  int i = GID + n;
  float v = 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
  next[i] = v;
  return (v - u[i]) * (v - u[i]);
}
K jacobi_slow(In u, Out next, double* residual, int n) {
  float r = warp_sum(sweep(u, next, n));
  if (threadIdx.x % 32 == 0) atomicAdd(residual, (double)r);
}
K jacobi_fixed(In u, Out next, double* residual, int n) {
  float r = block_sum(sweep(u, next, n));
  if (threadIdx.x == 0) atomicAdd(residual, (double)r);
}

// A sparse product with 8 entries a row, a thread an entry; the fix sums a row's entries in the warp first.
K coo_slow(In values, Bits columns, In x, Out y) { atomicAdd(y + GID / 8, values[GID] * x[columns[GID] % 8192]); }
K coo_fixed(In values, Bits columns, In x, Out y) {
  float v = values[GID] * x[columns[GID] % 8192];
  UNROLL for (int d = 4; d; d >>= 1) v += __shfl_xor_sync(~0u, v, d);
  if (threadIdx.x % 8 == 0) atomicAdd(y + GID / 8, v);
}

// The brightest pixel of each tile, after a tone curve, by a shared maximum; the fix takes a warp's maximum first.
template <bool WARP> D void brightest(In image, Out out, unsigned* peaks) {
  __shared__ unsigned peak[2];
  if (threadIdx.x < 2) peak[threadIdx.x] = 0;
  __syncthreads();
  UNROLL for (int j = 0; j < 8; j++) {
    int i = (blockIdx.x * 8 + j) * 256 + threadIdx.x;
    float v = __powf(image[i], 0.45f);
    out[i] = v;
    unsigned bits = __float_as_uint(v);
    if (WARP) { UNROLL for (int d = 16; d > 1; d >>= 1) bits = max(bits, __shfl_xor_sync(~0u, bits, d)); }
    if (!WARP || threadIdx.x % 32 < 2) atomicMax(peak + threadIdx.x % 2, bits);
  }
  __syncthreads();
  if (threadIdx.x < 2) peaks[2 * blockIdx.x + threadIdx.x] = peak[threadIdx.x];
}
K brightest_slow(In image, Out out, unsigned* peaks) { brightest<false>(image, out, peaks); }
K brightest_fixed(In image, Out out, unsigned* peaks) { brightest<true>(image, out, peaks); }

static void launches() {
  PAIR(kmeans, 1056, 1056, 256, A, A + 16 * M, A + 32 * M, O, 2 * M);
  PAIR(jacobi, 32768, 32768, 512, A, O, (double*)(O + 60 * M), 4096);
  PAIR(coo, 65536, 65536, 256, A, R, B, O);
  PAIR(brightest, 16384, 16384, 256, A, O, (unsigned*)(O + 60 * M));
}
