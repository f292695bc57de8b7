// Kernels whose atomics contend, each with its fix, and decoys whose atomics don't. Model-written; the rule was
// adjusted on them. Sized for an H100.
#include "harness.cuh"

// Every thread adds to one address; the fix adds once a block.
K total_slow(In a, Out out) { atomicAdd(out, a[GID]); }
K total_fixed(In a, Out out) {
  float v = block_sum(a[GID]);
  if (threadIdx.x == 0) atomicAdd(out, v);
}

// Each warp adds to one address; the fix adds once a block.
K dot_slow(In a, In b, Out out) {
  float v = warp_sum(a[GID] * b[GID]);
  if (threadIdx.x % 32 == 0) atomicAdd(out, v);
}
K dot_fixed(In a, In b, Out out) {
  float v = block_sum(a[GID] * b[GID]);
  if (threadIdx.x == 0) atomicAdd(out, v);
}

// Histograms in global memory; the fix gives each block its own, in shared memory.
template <int BINS, bool OWN> D void histogram(Bits r, unsigned* out, int n) {
  __shared__ unsigned own[BINS];
  if (OWN) { for (int k = threadIdx.x; k < BINS; k += blockDim.x) own[k] = 0; __syncthreads(); }
  for (int i = GID; i < n; i += GSZ) atomicAdd((OWN ? own : out) + r[i] % BINS, 1u);
  if (OWN) { __syncthreads(); for (int k = threadIdx.x; k < BINS; k += blockDim.x) atomicAdd(out + k, own[k]); }
}
K bins16_slow(Bits r, unsigned* out, int n) { histogram<16, false>(r, out, n); }
K bins16_fixed(Bits r, unsigned* out, int n) { histogram<16, true>(r, out, n); }
K bins2048_slow(Bits r, unsigned* out, int n) { histogram<2048, false>(r, out, n); }
K bins2048_fixed(Bits r, unsigned* out, int n) { histogram<2048, true>(r, out, n); }

// A block's threads add floats to one shared word; the fix sums a warp first.
template <bool WARP> D void block_total(In a, Out out) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  float v = WARP ? warp_sum(a[GID]) : a[GID];
  if (!WARP || threadIdx.x % 32 == 0) atomicAdd(&sum, v);
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
K blocksum_slow(In a, Out out) { block_total<false>(a, out); }
K blocksum_fixed(In a, Out out) { block_total<true>(a, out); }

// Integer weights into four shared words; the fix gives each lane its own four.
template <int COPIES> D void votes(Bits r, unsigned* out, int n) {
  __shared__ unsigned own[4 * COPIES];
  if (threadIdx.x < 4 * COPIES) own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = GID; i < n; i += GSZ) {
    unsigned v = r[i];
    UNROLL for (int k = 0; k < 4; k++, v >>= 8) atomicAdd(own + v % 4 * COPIES + threadIdx.x % COPIES, v >> 2 & 63);
  }
  __syncthreads();
  if (threadIdx.x < 4 * COPIES) out[blockIdx.x * 4 * COPIES + threadIdx.x] = own[threadIdx.x];
}
K votes_slow(Bits r, unsigned* out, int n) { votes<1>(r, out, n); }
K votes_fixed(Bits r, unsigned* out, int n) { votes<32>(r, out, n); }

// A compare-and-swap loop a thread, on a word that 64 threads share; the fix sums a warp first.
D void swap_add(float* at, float v) {
  unsigned seen = *(volatile unsigned*)at, expected;
  do seen = atomicCAS((unsigned*)at, expected = seen, __float_as_uint(__uint_as_float(seen) + v));
  while (seen != expected);
}
K swap_slow(In a, Out out) { swap_add(out + GID / 64, a[GID]); }
K swap_fixed(In a, Out out) {
  float v = warp_sum(a[GID]);
  if (threadIdx.x % 32 == 0) swap_add(out + GID / 64, v);
}

// Row sums: 1024 threads add to each of many addresses; the fix sums a warp first.
K rowsum_slow(In a, Out out) { atomicAdd(out + GID / 1024, a[GID]); }
K rowsum_fixed(In a, Out out) {
  float v = warp_sum(a[GID]);
  if (threadIdx.x % 32 == 0) atomicAdd(out + GID / 1024, v);
}

// Column sums of 256-wide rows, as for a bias's gradient; the fix keeps a thread's sum in a register.
K colsum_slow(In a, Out out, int n) { for (int i = GID; i < n; i += GSZ) atomicAdd(out + threadIdx.x, a[i]); }
K colsum_fixed(In a, Out out, int n) {
  float sum = 0;
  for (int i = GID; i < n; i += GSZ) sum += a[i];
  atomicAdd(out + threadIdx.x, sum);
}

// Much arithmetic, then an addition a thread to one address: the fix gains only part.
D float orbit(float x, int steps) {
  for (int s = 0; s < steps; s++) x = 3.9f * x * (1 - x);
  return x;
}
K orbit_slow(In a, Out out, int steps) { atomicAdd(out, orbit(a[GID], steps)); }
K orbit_fixed(In a, Out out, int steps) {
  float v = block_sum(orbit(a[GID], steps));
  if (threadIdx.x == 0) atomicAdd(out, v);
}

// A thread streams many values, then adds to one address: the fix gains only part.
D float squares(In a, int n) {
  float sum = 0;
  for (int i = GID; i < n / 4; i += GSZ) {
    float4 v = ((const float4*)a)[i];
    sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  return sum;
}
K norm_slow(In a, Out out, int n) { atomicAdd(out, squares(a, n)); }
K norm_fixed(In a, Out out, int n) {
  float v = block_sum(squares(a, n));
  if (threadIdx.x == 0) atomicAdd(out, v);
}

// A queue's slots come from one counter, whose result is waited for; the fix takes a block's slots at once.
K filter_slow(In a, unsigned* out) {
  float v = a[GID];
  if (v > 0.5f) out[64 + atomicAdd(out, 1u) % (16 * M)] = __float_as_uint(v);
}
K filter_fixed(In a, unsigned* out) {
  __shared__ unsigned count, base;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  float v = a[GID];
  unsigned slot = v > 0.5f ? atomicAdd(&count, 1u) : 0;
  __syncthreads();
  if (threadIdx.x == 0) base = atomicAdd(out, count);
  __syncthreads();
  if (v > 0.5f) out[64 + (base + slot) % (16 * M)] = __float_as_uint(v);
}

// ---- decoys: atomics that are spread out, or hidden behind other work ----
K own_address(In a, Out out) { atomicAdd(out + GID, a[GID]); }
K own_address_cached(In a, Out out) { atomicAdd(out + GID % M, a[GID]); }
K scattered(In a, Bits r, Out out) { atomicAdd(out + r[GID] % (4 * M), a[GID]); }
K embedding_rows(In a, Bits r, Out out) { atomicAdd(out + r[GID / 128] % 50000 * 128 + GID % 128, a[GID]); }
K hidden(In a, Out out, int steps) {
  float v = warp_sum(orbit(a[GID], steps));
  if (threadIdx.x % 32 == 0) atomicAdd(out, v);
}

static void launches() {
  PAIR(total, 4096, 4096, 256, A, O);
  PAIR(dot, 65536, 65536, 256, A, B, O);
  PAIR(bins16, 1056, 1056, 256, R, (unsigned*)O, 4 * M);
  PAIR(bins2048, 528, 528, 512, R, (unsigned*)O, 16 * M);
  PAIR(blocksum, 8192, 8192, 256, A, O);
  PAIR(votes, 1056, 1056, 256, R, (unsigned*)O, 32 * M);
  PAIR(swap, 4096, 4096, 256, A, O);
  PAIR(rowsum, 65536, 65536, 256, A, O);
  PAIR(colsum, 1056, 1056, 256, A, O, 32 * M);
  PAIR(orbit, 1056, 1056, 256, A, O, 20000);
  PAIR(norm, 264, 264, 256, A, O, 64 * M);
  PAIR(filter, 65536, 65536, 256, A, (unsigned*)O);
  ALONE(own_address, 131072, 256, A, O);
  ALONE(own_address_cached, 131072, 256, A, O);
  ALONE(scattered, 32768, 256, A, R, O);
  ALONE(embedding_rows, 131072, 256, A, R, O);
  ALONE(hidden, 8192, 256, A, O, 4000);
}
