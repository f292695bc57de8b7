// Pairs of kernels, each with one planted cause and its fix. Model-written; the analysis was adjusted on them.
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <mma.h>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>
#if __has_include(<cuda_profiler_api.h>)
#include <cuda_profiler_api.h>
#else
extern "C" cudaError_t cudaProfilerStart(void);
extern "C" cudaError_t cudaProfilerStop(void);
#endif
using namespace nvcuda;
#define K extern "C" __global__ void
#define D __device__ __forceinline__
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define GSZ (gridDim.x * blockDim.x)
#define UNROLL _Pragma("unroll")
typedef const float* __restrict__ In;
typedef float* __restrict__ Out;
typedef const int* __restrict__ Idx;
typedef const half* __restrict__ HIn;
constexpr int M = 1 << 20;
D unsigned mix(unsigned x) { x ^= x >> 16; x *= 0x7feb352du; x ^= x >> 15; x *= 0x846ca68bu; return x ^ (x >> 16); }
D float wsum(float v) { UNROLL for (int d = 16; d; d >>= 1) v += __shfl_xor_sync(~0u, v, d); return v; }
K init_inputs(float* a, float* b, half* h, int* col) {  // 64M threads
  unsigned i = GID;
  a[i] = 0.5f + (mix(i) >> 8) / 16777216.f;
  b[i] = (mix(i + 0x9e3779b9u) >> 8) / 8388608.f - 1.f;
  h[i] = __float2half((mix(i + 0x51234567u) >> 8) / 8388608.f - 1.f);
  if (i < 32 * M) col[i] = (i + (mix(i) & 63)) & 65535;
}

// ---- uncoalesced_access
K layernorm_slow(In x, In g, Out y, int c) {
  x += GID * c; y += GID * c; float s = 0, q = 0;
  for (int j = 0; j < c; j++) { float v = x[j]; s += v; q += v * v; }
  s /= c; q = rsqrtf(q / c - s * s + 1e-5f);
  for (int j = 0; j < c; j++) y[j] = (x[j] - s) * q * g[j];
}
K layernorm_fixed(In x, In g, Out y, int c) {
  int r = GID / 32, l = threadIdx.x & 31; x += r * c; y += r * c; float s = 0, q = 0;
  for (int j = l; j < c; j += 32) { float v = x[j]; s += v; q += v * v; }
  s = wsum(s) / c; q = rsqrtf(wsum(q) / c - s * s + 1e-5f);
  for (int j = l; j < c; j += 32) y[j] = (x[j] - s) * q * g[j];
}
D void scholes(In p, Out o, int item, int field, int n) {  // 8 fields a record, 5 used
  int i = GID; p += i * item;
  float s = p[0] * 50, k = p[field] * 50, t = p[2 * field], r = p[3 * field] * .03f, v = p[4 * field] * .3f;
  float w = v * sqrtf(t), d = __fdividef(__logf(__fdividef(s, k)) + (r + .5f * v * v) * t, w), e = k * __expf(-r * t);
  float c = s * .5f * (1 + erff(d * .70710678f)) - e * .5f * (1 + erff((d - w) * .70710678f));
  o[i] = c; o[n + i] = c - s + e;
}
K scholes_slow(In p, Out o, int n) { scholes(p, o, 8, 1, n); }
K scholes_fixed(In p, Out o, int n) { scholes(p, o, 1, n, n); }
D void kepler(In ecc, In mean, Out o, int i, int iters) {
  float e = ecc[i] * .5f, m = mean[i] * 3, x = m;
  for (int k = 0; k < iters; k++) x -= __fdividef(x - e * __sinf(x) - m, 1 - e * __cosf(x));
  o[i] = x;
}
K kepler_slow(In e, In m, Out o, int it) { kepler(e, m, o, blockIdx.x * 256 + (threadIdx.x & 31) * 8 + threadIdx.x / 32, it); }
K kepler_fixed(In e, In m, Out o, int it) { kepler(e, m, o, GID, it); }

// ---- bank_conflicts
template <int P> D void softmax(In x, Out y) {  // 128 rows of 16 a block
  __shared__ float s[128 * P]; int t = threadIdx.x, b = blockIdx.x * 2048;
  UNROLL for (int k = 0; k < 16; k++) { int e = k * 128 + t; s[e / 16 * P + e % 16] = x[b + e]; }
  __syncthreads();
  volatile float* r = s + t * P; float m = -1e30f, z = 0;
  UNROLL for (int j = 0; j < 16; j++) m = fmaxf(m, r[j]);
  UNROLL for (int j = 0; j < 16; j++) z += __expf(r[j] - m);
  z = __fdividef(1.f, z);
  UNROLL for (int j = 0; j < 16; j++) r[j] = __expf(r[j] - m) * z;
  __syncthreads();
  UNROLL for (int k = 0; k < 16; k++) { int e = k * 128 + t; y[b + e] = s[e / 16 * P + e % 16]; }
}
K softmax_slow(In x, Out y) { softmax<16>(x, y); }
K softmax_fixed(In x, Out y) { softmax<17>(x, y); }
template <int P> D void scan(In x, Out y) {  // Blelloch, 512 a block
  __shared__ float s[528]; int t = threadIdx.x, b = blockIdx.x * 512;
  auto at = [&](int i) -> float& { return s[i + P * (i >> 5)]; };
  at(t) = x[b + t]; at(t + 256) = x[b + t + 256];
  UNROLL for (int k = 0; k < 9; k++) { int o = 1 << k; __syncthreads(); if (t < 256 >> k) at(o * (2 * t + 2) - 1) += at(o * (2 * t + 1) - 1); }
  if (t == 0) at(511) = 0;
  UNROLL for (int k = 8; k >= 0; k--) {
    int o = 1 << k; __syncthreads();
    if (t < 256 >> k) { int i = o * (2 * t + 1) - 1, j = i + o; float u = at(i), v = at(j); at(i) = v; at(j) = u + v; }
  }
  __syncthreads(); y[b + t] = at(t); y[b + t + 256] = at(t + 256);
}
K scan_slow(In x, Out y) { scan<0>(x, y); }
K scan_fixed(In x, Out y) { scan<1>(x, y); }
template <int P> D void decimate(In x, In w, Out y) {  // 9 taps, by 4
  __shared__ float s[2176]; int t = threadIdx.x, b = blockIdx.x * 2048;
  auto at = [&](int i) -> float& { return s[i + P * (i >> 5)]; };
  UNROLL for (int k = 0; k < 8; k++) at(k * 256 + t) = x[b + k * 256 + t];
  if (t < 16) at(2048 + t) = x[b + 2048 + t];
  __syncthreads();
  UNROLL for (int k = 0; k < 2; k++) {
    int o = k * 256 + t; float a = 0;
    UNROLL for (int j = 0; j < 9; j++) a += w[j] * *(volatile float*)&at(4 * o + j);
    y[b / 4 + o] = a;
  }
}
K decimate_slow(In x, In w, Out y) { decimate<0>(x, w, y); }
K decimate_fixed(In x, In w, Out y) { decimate<1>(x, w, y); }

// ---- double_precision (T is the type of the literals)
template <class T> D void nbody(const float4* __restrict__ p, float4* __restrict__ o, int n) {
  __shared__ float4 s[256]; float4 me = p[GID]; float x = 0, y = 0, z = 0;
  for (int b = 0; b < n; b += 256) {
    s[threadIdx.x] = p[b + threadIdx.x]; __syncthreads();
    _Pragma("unroll 8") for (int j = 0; j < 256; j++) {
      float4 q = s[j]; float dx = q.x - me.x, dy = q.y - me.y, dz = q.z - me.z;
      float r = rsqrt(dx * dx + dy * dy + dz * dz + T(0.01)), f = q.w * r * r * r;
      x += f * dx; y += f * dy; z += f * dz;
    }
    __syncthreads();
  }
  o[GID] = make_float4(x, y, z, 0);
}
K nbody_slow(const float4* p, float4* o, int n) { nbody<double>(p, o, n); }
K nbody_fixed(const float4* p, float4* o, int n) { nbody<float>(p, o, n); }
template <class T> D void mish(In x, Out y) {
  UNROLL for (int k = 0; k < 4; k++) { int i = blockIdx.x * 1024 + k * 256 + threadIdx.x; float v = x[i] * 3; y[i] = v * tanh(log(T(1.0) + exp(T(v)))); }
}
K mish_slow(In x, Out y) { mish<double>(x, y); }
K mish_fixed(In x, Out y) { mish<float>(x, y); }
template <class T> D void ycc(In x, Out y, int n) {
  int i = GID; float r = x[i], g = x[n + i], b = x[2 * n + i];
  y[i] = T(.299) * r + T(.587) * g + T(.114) * b;
  y[n + i] = T(.501) - T(.168736) * r - T(.331264) * g + T(.4999) * b;
  y[2 * n + i] = T(.501) + T(.4999) * r - T(.418688) * g - T(.081312) * b;
}
K ycc_slow(In x, Out y, int n) { ycc<double>(x, y, n); }
K ycc_fixed(In x, Out y, int n) { ycc<float>(x, y, n); }

// ---- local_memory
K orient_slow(In bin, In mag, Out o, int n, int len) {
  int i = GID; float h[8] = {};
  _Pragma("unroll 4") for (int k = 0; k < len; k++) h[int(bin[k * n + i] * 64) & 7] += mag[k * n + i];
  UNROLL for (int b = 0; b < 8; b++) o[b * n + i] = h[b];
}
K orient_fixed(In bin, In mag, Out o, int n, int len) {
  int i = GID; float h[8] = {};
  _Pragma("unroll 4") for (int k = 0; k < len; k++) {
    int c = int(bin[k * n + i] * 64) & 7; float m = mag[k * n + i];
    UNROLL for (int b = 0; b < 8; b++) h[b] += b == c ? m : 0.f;
  }
  UNROLL for (int b = 0; b < 8; b++) o[b * n + i] = h[b];
}
D void lattice(In x, Out o, int n, int steps) {
  int i = GID; float v[36];
  UNROLL for (int j = 0; j < 36; j++) v[j] = x[j * n + i];
  float p = x[36 * n + i] * .4f, q = .999f - p;
  _Pragma("unroll 1") for (int s = 0; s < steps; s++) { UNROLL for (int j = 0; j < 35; j++) v[j] = fmaxf(p * v[j + 1] + q * v[j], .9f - .01f * j); }
  float a = 0; UNROLL for (int j = 0; j < 36; j++) a += v[j];
  o[i] = a;
}
K __launch_bounds__(256, 8) lattice_slow(In x, Out o, int n, int s) { lattice(x, o, n, s); }
K __launch_bounds__(256) lattice_fixed(In x, Out o, int n, int s) { lattice(x, o, n, s); }

// ---- achieved_occupancy (the fixes order the rows by length / deal them out evenly)
D void spmv(Idx ptr, Idx col, In val, In x, Out y, int r) {
  float a = 0; int e = ptr[r + 1];
  for (int j = ptr[r] + (threadIdx.x & 31); j < e; j += 32) a += val[j] * x[col[j]];
  a = wsum(a); if (!(threadIdx.x & 31)) y[r] = a;
}
K spmv_slow(Idx ptr, Idx col, In val, In x, Out y) { spmv(ptr, col, val, x, y, GID / 32); }
K spmv_fixed(Idx ptr, Idx col, In val, In x, Out y, Idx order) { spmv(ptr, col, val, x, y, order[GID / 32]); }
D void causal(In q, In k, Out o, int row) {  // a warp a query, head size 4
  float4 a = ((const float4*)q)[row]; float z = 0;
  for (int j = threadIdx.x & 31; j <= row; j += 32) { float4 b = ((const float4*)k)[j]; z += __expf(a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w); }
  z = wsum(z); if (!(threadIdx.x & 31)) o[row] = __logf(z);
}
K causal_slow(In q, In k, Out o, int per) { for (int r = 0; r < per; r++) causal(q, k, o, GID / 32 * per + r); }
K causal_fixed(In q, In k, Out o, int per) { int w = GID / 32, n = GSZ / 32; for (int r = 0; r < per; r++) causal(q, k, o, r * n + (r & 1 ? n - 1 - w : w)); }

// ---- theoretical_occupancy
D void conv1d(In x, In w, Out y) {
  extern __shared__ float dyn[]; int t = threadIdx.x, b = blockIdx.x * 1024;
  UNROLL for (int k = 0; k < 4; k++) dyn[k * 256 + t] = x[b + k * 256 + t];
  if (t < 16) dyn[1024 + t] = x[b + 1024 + t];
  __syncthreads();
  UNROLL for (int k = 0; k < 4; k++) { float a = 0; UNROLL for (int j = 0; j < 11; j++) a += w[j] * dyn[k * 256 + t + j]; y[b + k * 256 + t] = a; }
}
K conv1d_slow(In x, In w, Out y) { conv1d(x, w, y); }
K conv1d_fixed(In x, In w, Out y) { conv1d(x, w, y); }
D void bilateral(In x, Out y, int w) {  // the input has 4 spare rows and more
  int i = GID; float c = x[i + 2 * w + 2], a = 0, z = 0;
  UNROLL for (int r = 0; r < 5; r++) UNROLL for (int s = 0; s < 5; s++) {
    float v = x[i + r * w + s], e = __expf(-8 * (v - c) * (v - c) - .2f * ((r - 2) * (r - 2) + (s - 2) * (s - 2))); a += e * v; z += e;
  }
  y[i] = a / z;
}
K bilateral_slow(In x, Out y, int w) { bilateral(x, y, w); }
K bilateral_fixed(In x, Out y, int w) { bilateral(x, y, w); }

// ---- small_grid
D void xent(In p, In t, Out o, int n) {
  float a = 0;
  _Pragma("unroll 4") for (int i = GID; i < n; i += GSZ) a -= t[i] * __logf(p[i] * .6f);
  a = wsum(a); if (!(threadIdx.x & 31)) o[GID / 32] = a;
}
K xent_slow(In p, In t, Out o, int n) { xent(p, t, o, n); }
K xent_fixed(In p, In t, Out o, int n) { xent(p, t, o, n); }
D void asian(In s0, Out o, int n, int steps) {
  for (int i = GID; i < n; i += GSZ) {
    float s = s0[i], a = 0; unsigned r = i;
    for (int k = 0; k < steps; k++) { r = mix(r + 0x9e3779b9u); s *= __expf(int(r) * 1e-11f); a += s; }
    o[i] = fmaxf(a / steps - 1, 0.f);
  }
}
K asian_slow(In s, Out o, int n, int k) { asian(s, o, n, k); }
K asian_fixed(In s, Out o, int n, int k) { asian(s, o, n, k); }

// ---- tail_effect
D void kde(In x, In pts, Out o, int n, int m) {
  for (int i = GID; i < n; i += GSZ) {
    float v = x[i], a = 0;
    _Pragma("unroll 4") for (int j = 0; j < m; j++) { float d = v - pts[j]; a += __expf(-20 * d * d); }
    o[i] = a;
  }
}
K __launch_bounds__(1024, 2) kde_slow(In x, In p, Out o, int n, int m) { kde(x, p, o, n, m); }
K __launch_bounds__(1024, 2) kde_fixed(In x, In p, Out o, int n, int m) { kde(x, p, o, n, m); }
D void adagrad(In g, In v, Out o, int n) {
  _Pragma("unroll 2") for (int i = GID; i < n; i += GSZ) { float d = g[i]; o[i] = -.01f * d * rsqrtf(v[i] + d * d); }
}
K __launch_bounds__(256, 8) adagrad_slow(In g, In v, Out o, int n) { adagrad(g, v, o, n); }
K __launch_bounds__(256, 8) adagrad_fixed(In g, In v, Out o, int n) { adagrad(g, v, o, n); }

// ---- divergence (the fixes group the items by kind)
D void shade(In x, Out o, int kind, int n) {
  float v = x[GID];
  if (kind == 0) for (int k = 0; k < n; k++) v = 3.7f * v * (1 - v * .6f) * .9f;
  else if (kind == 1) for (int k = 0; k < n; k++) v = __sinf(v) + .3f;
  else if (kind == 2) for (int k = 0; k < n; k++) v = fabsf(v * v - .7f) * .6f + .1f;
  else for (int k = 0; k < n; k++) v = fminf(v * 1.3f + .1f, 2 - v);
  o[GID] = v;
}
K shade_slow(In x, Out o, int n) { shade(x, o, threadIdx.x & 3, n); }
K shade_fixed(In x, Out o, int n) { shade(x, o, blockIdx.x % 5 == 4 ? (blockIdx.x / 5) & 3 : blockIdx.x % 5, n); }
D void tone(const float4* __restrict__ x, float4* __restrict__ o, int kind, int n) {
  float4 v = x[GID];
  if (kind) { _Pragma("unroll 2") for (int k = 0; k < n; k++) { v.x *= 1.2f - .2f * v.x; v.y *= 1.2f - .2f * v.y; v.z *= 1.2f - .2f * v.z; v.w *= 1.2f - .2f * v.w; } }
  else { _Pragma("unroll 2") for (int k = 0; k < n; k++) { float l = .03f * v.x + .06f * v.y + .01f * v.z; v.x = .9f * v.x + l; v.y = .9f * v.y + l; v.z = .9f * v.z + l; v.w = .9f * v.w + l; } }
  o[GID] = v;
}
K tone_slow(const float4* x, float4* o, int n) { tone(x, o, threadIdx.x & 1, n); }
K tone_fixed(const float4* x, float4* o, int n) { tone(x, o, threadIdx.x >> 7, n); }

// ---- narrow_loads
D unsigned blend(unsigned a, unsigned b) { return (a * 77 + b * 179) >> 8; }
D unsigned blend4(unsigned a, unsigned b) { unsigned r = 0; UNROLL for (int s = 0; s < 32; s += 8) r |= blend(a >> s & 255, b >> s & 255) << s; return r; }
K blend_slow(const unsigned char* __restrict__ a, const unsigned char* __restrict__ b, unsigned char* __restrict__ o) { o[GID] = blend(a[GID], b[GID]); }
K blend_fixed(const uint4* __restrict__ a, const uint4* __restrict__ b, uint4* __restrict__ o) {
  uint4 p = a[GID], q = b[GID]; o[GID] = make_uint4(blend4(p.x, q.x), blend4(p.y, q.y), blend4(p.z, q.z), blend4(p.w, q.w));
}
K gemv_slow(HIn w, HIn x, Out y, int c) {
  w += GID / 32 * c; float a = 0;
  _Pragma("unroll 4") for (int j = threadIdx.x & 31; j < c; j += 32) a += __half2float(w[j]) * __half2float(x[j]);
  a = wsum(a); if (!(threadIdx.x & 31)) y[GID / 32] = a;
}
D float dot2(unsigned a, unsigned b) { float2 p = __half22float2(*(half2*)&a), q = __half22float2(*(half2*)&b); return p.x * q.x + p.y * q.y; }
K gemv_fixed(HIn w, HIn x, Out y, int c) {
  w += GID / 32 * c; float a = 0;
  _Pragma("unroll 4") for (int j = threadIdx.x & 31; j < c / 8; j += 32) {
    uint4 p = ((const uint4*)w)[j], q = ((const uint4*)x)[j]; a += dot2(p.x, q.x) + dot2(p.y, q.y) + dot2(p.z, q.z) + dot2(p.w, q.w);
  }
  a = wsum(a); if (!(threadIdx.x & 31)) y[GID / 32] = a;
}

// ---- unused_matrix_units: C[m,n] = A[m,k] B[k,n], 64x64 tiles, 256 threads
template <bool TC, int KT> D void gemm(HIn a, HIn b, Out c, int n, int k) {
  __shared__ __align__(32) half sa[64][KT + 8];
  __shared__ __align__(32) half sb[KT][72];
  int t = threadIdx.x, r0 = blockIdx.x * 64, c0 = blockIdx.y * 64, tx = t & 15, ty = t >> 4, wr = t / 64 * 16, wc = (t / 32 & 1) * 32;
  float acc[4][4] = {}; wmma::fragment<wmma::accumulator, 16, 16, 16, float> f[2];
  if (TC) { wmma::fill_fragment(f[0], 0.f); wmma::fill_fragment(f[1], 0.f); }
  for (int k0 = 0; k0 < k; k0 += KT) {
    if (t < KT * 8) {
      int r = t / (KT / 8), q = t % (KT / 8) * 8;
      *(uint4*)&sa[r][q] = *(const uint4*)&a[(r0 + r) * k + k0 + q];
      *(uint4*)&sb[t / 8][t % 8 * 8] = *(const uint4*)&b[(k0 + t / 8) * n + c0 + t % 8 * 8];
    }
    __syncthreads();
    if (TC) {
      UNROLL for (int p = 0; p < KT; p += 16) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> fa; wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> fb;
        wmma::load_matrix_sync(fa, &sa[wr][p], KT + 8);
        UNROLL for (int j = 0; j < 2; j++) { wmma::load_matrix_sync(fb, &sb[p][wc + j * 16], 72); wmma::mma_sync(f[j], fa, fb, f[j]); }
      }
    } else {
      UNROLL for (int p = 0; p < KT; p++) UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < 4; j++)
        acc[i][j] += __half2float(sa[ty * 4 + i][p]) * __half2float(sb[p][tx * 4 + j]);
    }
    __syncthreads();
  }
  if (TC) { UNROLL for (int j = 0; j < 2; j++) wmma::store_matrix_sync(c + (r0 + wr) * n + c0 + wc + j * 16, f[j], n, wmma::mem_row_major); }
  else { UNROLL for (int i = 0; i < 4; i++) *(float4*)&c[(r0 + ty * 4 + i) * n + c0 + tx * 4] = make_float4(acc[i][0], acc[i][1], acc[i][2], acc[i][3]); }
}
K project_slow(HIn a, HIn b, Out c, int n, int k) { gemm<false, 32>(a, b, c, n, k); }
K project_fixed(HIn a, HIn b, Out c, int n, int k) { gemm<true, 32>(a, b, c, n, k); }
K pointwise_slow(HIn a, HIn b, Out c, int n, int k) { gemm<false, 32>(a, b, c, n, k); }
K pointwise_fixed(HIn a, HIn b, Out c, int n, int k) { gemm<true, 32>(a, b, c, n, k); }

static void ck(cudaError_t e, const char* what) { if (e != cudaSuccess) { fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(e)); exit(1); } }
#define CK(x) ck(x, #x)
static void finish(const char* what) { ck(cudaGetLastError(), what); ck(cudaDeviceSynchronize(), what); }
struct Pair { const char *cause, *slow, *fixed; std::function<void()> s, f; };
static float median_us(const std::function<void()>& f, const char* name) {
  cudaEvent_t a, b; CK(cudaEventCreate(&a)); CK(cudaEventCreate(&b));
  for (int i = 0; i < 5; i++) f();
  finish(name); float t[15];
  for (float& v : t) {  // the untimed launch keeps the queue full, so launch latency is not timed
    f(); CK(cudaEventRecord(a)); f(); CK(cudaEventRecord(b)); finish(name); CK(cudaEventElapsedTime(&v, a, b));
  }
  CK(cudaEventDestroy(a)); CK(cudaEventDestroy(b)); std::sort(t, t + 15); return t[7] * 1000;
}
int main(int argc, char** argv) {
  bool timing = argc == 2 && !strcmp(argv[1], "time");
  if (!timing && !(argc == 2 && !strcmp(argv[1], "profile"))) { fprintf(stderr, "usage: %s time|profile\n", argv[0]); return 2; }
  const int R = 65536; std::vector<int> ptr(R + 1), order(R);
  for (int r = 0; r < R; r++) { ptr[r + 1] = ptr[r] + (r % 16 == r / 16 * 7 % 16 ? 4096 + r / 16 % 5 * 256 : 64 + r % 3 * 32); order[r] = r; }
  if (ptr[R] > 32 * M) return 3;
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return ptr[a + 1] - ptr[a] > ptr[b + 1] - ptr[b]; });
  float *A, *B, *O; half* H; int *C, *P, *Q;
  CK(cudaMalloc(&A, 256ul * M)); CK(cudaMalloc(&B, 256ul * M)); CK(cudaMalloc(&O, 256000000)); CK(cudaMalloc(&H, 128ul * M));
  CK(cudaMalloc(&C, 128ul * M)); CK(cudaMalloc(&P, 4 * (R + 1))); CK(cudaMalloc(&Q, 4 * R));
  CK(cudaMemcpy(P, ptr.data(), 4 * (R + 1), cudaMemcpyHostToDevice)); CK(cudaMemcpy(Q, order.data(), 4 * R, cudaMemcpyHostToDevice));
  init_inputs<<<64 * M / 256, 256>>>(A, B, H, C); finish("init");
  CK(cudaFuncSetAttribute(conv1d_slow, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  float4 *A4 = (float4*)A, *O4 = (float4*)O; typedef unsigned char u8;
  std::vector<Pair> v;
#define ADD(cause, name, S, F) v.push_back({cause, #name "_slow", #name "_fixed", [=] { S; }, [=] { F; }})
#define TWO(cause, name, gs, bs, gf, bf, ...) ADD(cause, name, (name##_slow<<<gs, bs>>>(__VA_ARGS__)), (name##_fixed<<<gf, bf>>>(__VA_ARGS__)))
#define SAME(cause, name, g, b, ...) TWO(cause, name, g, b, g, b, __VA_ARGS__)
  TWO("uncoalesced_access", layernorm, 512, 256, 16384, 256, A, B, O, 192);
  SAME("uncoalesced_access", scholes, 8 * M / 256, 256, A, O, 8 * M);
  SAME("uncoalesced_access", kepler, 8 * M / 256, 256, A, B, O, 40);
  SAME("bank_conflicts", softmax, 32 * M / 2048, 128, B, O);
  SAME("bank_conflicts", scan, 32 * M / 512, 256, B, O);
  SAME("bank_conflicts", decimate, 60 * M / 2048, 256, A, B, O);
  SAME("double_precision", nbody, 1056, 256, A4, O4, 1024);
  SAME("double_precision", mish, 32 * M / 1024, 256, B, O);
  SAME("double_precision", ycc, 16 * M / 256, 256, A, O, 16 * M);
  SAME("local_memory", orient, M / 256, 256, A, B, O, M, 32);
  SAME("local_memory", lattice, M / 256, 256, A, O, M, 24);
  ADD("achieved_occupancy", spmv, (spmv_slow<<<R / 16, 512>>>(P, C, A, B, O)), (spmv_fixed<<<R / 16, 512>>>(P, C, A, B, O, Q)));
  SAME("achieved_occupancy", causal, 264, 512, A, B, O, 6);
  ADD("theoretical_occupancy", conv1d, (conv1d_slow<<<32 * M / 1024, 256, 65536>>>(A, B, O)), (conv1d_fixed<<<32 * M / 1024, 256, 4160>>>(A, B, O)));
  TWO("theoretical_occupancy", bilateral, 16 * M / 32, 32, 16 * M / 256, 256, A, O, 4096);
  TWO("small_grid", xent, 40, 256, 1056, 256, A, B, O, 16 * M);
  TWO("small_grid", asian, 80, 1024, 264, 1024, A, O, 1351680, 192);
  TWO("tail_effect", kde, 280, 1024, 2240, 128, A, B, O, 280 * 1024, 4096);
  TWO("tail_effect", adagrad, 1150, 256, 1056, 256, B, A, O, 48 * M);
  SAME("divergence", shade, 20480, 256, A, O, 160);
  SAME("divergence", tone, 12 * M / 256, 256, A4, O4, 28);
  ADD("narrow_loads", blend, (blend_slow<<<64 * M / 256, 256>>>((u8*)A, (u8*)B, (u8*)O)), (blend_fixed<<<4 * M / 256, 256>>>((uint4*)A, (uint4*)B, (uint4*)O)));
  SAME("narrow_loads", gemv, 30720 / 8, 256, H, H + 62 * M, O, 2048);
  SAME("unused_matrix_units", project, dim3(64, 32), 256, H, H + 32 * M, O, 2048, 1024);
  SAME("unused_matrix_units", pointwise, dim3(12288, 1), 256, H, H + 32 * M, O, 64, 32);
  for (auto& p : v) {
    if (timing) {
      float s = median_us(p.s, p.slow), f = median_us(p.f, p.fixed);
      printf("PAIR %s %s %s %.2f %.2f\n", p.cause, p.slow, p.fixed, s, f); fflush(stdout);
    } else {
      p.s(); finish(p.slow); CK(cudaProfilerStart()); p.s(); finish(p.slow); CK(cudaProfilerStop());
    }
  }
  return 0;
}
