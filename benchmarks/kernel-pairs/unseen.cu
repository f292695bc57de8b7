// Pairs of kernels, each with one planted cause and its fix. Model-written, with no sight of the analysis.
// 22 pairs sized for an H100 (sm_90, 132 SMs). Usage: ./unseen time | ./unseen profile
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
#define UNROLL4 _Pragma("unroll 4")
#define UNROLL8 _Pragma("unroll 8")
#define ROLLED _Pragma("unroll 1")
typedef unsigned char u8;
typedef const float* __restrict__ In;
typedef float* __restrict__ Out;
typedef const float4* __restrict__ In4;
typedef float4* __restrict__ Out4;
typedef const half* __restrict__ InH;
typedef const int* __restrict__ Idx;
constexpr int M = 1 << 20;

template <class T> D T warp_sum(T v) {
  UNROLL for (int d = 16; d; d >>= 1) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

// ---- uncoalesced_access ----

// Sobel edge strength: the lanes of a warp run down a column of the image instead of along a row.
D void sobel(In img, Out out, int n, int x, int y) {
  int l = max(x - 1, 0), r = min(x + 1, n - 1), u = max(y - 1, 0) * n, c = y * n, d = min(y + 1, n - 1) * n;
  float gx = img[u + r] + 2 * img[c + r] + img[d + r] - img[u + l] - 2 * img[c + l] - img[d + l];
  float gy = img[d + l] + 2 * img[d + x] + img[d + r] - img[u + l] - 2 * img[u + x] - img[u + r];
  out[c + x] = fabsf(gx) + fabsf(gy);
}
K sobel_slow(In img, Out out, int n) {
  sobel(img, out, n, blockIdx.y * 8 + threadIdx.y, blockIdx.x * 32 + threadIdx.x);
}
K sobel_fixed(In img, Out out, int n) {
  sobel(img, out, n, blockIdx.x * 32 + threadIdx.x, blockIdx.y * 8 + threadIdx.y);
}

// Cosine similarity of 384-wide embeddings, a warp a row: each lane takes 12 adjacent values, not every 32nd.
template <int LANE_STRIDE, int STEP> D void cosine(In a, In b, Out out) {
  int row = GID / 32, lane = threadIdx.x % 32, at = row * 384 + lane * LANE_STRIDE;
  float ab = 0, aa = 0, bb = 0;
  UNROLL for (int k = 0; k < 12; k++) {
    float x = a[at + k * STEP], y = b[at + k * STEP];
    ab += x * y, aa += x * x, bb += y * y;
  }
  ab = warp_sum(ab), aa = warp_sum(aa), bb = warp_sum(bb);
  if (lane == 0) out[row] = ab * rsqrtf(aa * bb + 1e-12f);
}
K cosine_slow(In a, In b, Out out) { cosine<12, 1>(a, b, out); }
K cosine_fixed(In a, In b, Out out) { cosine<1, 32>(a, b, out); }

// ---- bank_conflicts ----

// All-pairs Manhattan distance: lanes read down a column of an unpadded 32-wide shared tile.
template <int PITCH> D void manhattan(In a, In b, Out out, int n, int dim) {
  __shared__ float ta[32][32], tb[32][PITCH];
  int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 32, col = blockIdx.x * 32;
  float sum[4] = {};
  for (int k0 = 0; k0 < dim; k0 += 32) {
    UNROLL for (int j = 0; j < 4; j++) {
      int r = ty + 8 * j;
      ta[r][tx] = a[(row + r) * dim + k0 + tx];
      tb[r][tx] = b[(col + r) * dim + k0 + tx];
    }
    __syncthreads();
    UNROLL8 for (int k = 0; k < 32; k++) {
      UNROLL for (int j = 0; j < 4; j++) sum[j] += fabsf(ta[ty + 8 * j][k] - tb[tx][k]);
    }
    __syncthreads();
  }
  UNROLL for (int j = 0; j < 4; j++) out[(row + ty + 8 * j) * n + col + tx] = sum[j];
}
K manhattan_slow(In a, In b, Out out, int n, int dim) { manhattan<32>(a, b, out, n, dim); }
K manhattan_fixed(In a, In b, Out out, int n, int dim) { manhattan<33>(a, b, out, n, dim); }

// Splitting 16-channel audio into planes: the shared tile is read with a stride of 16 words.
template <int PITCH> D void demux(In in, In gain, Out out, int frames) {
  __shared__ float tile[128][PITCH];
  UNROLL for (int j = 0; j < 8; j++) {
    int e = threadIdx.x + 256 * j;
    tile[e / 16][e % 16] = in[blockIdx.x * 2048 + e];
  }
  __syncthreads();
  UNROLL for (int j = 0; j < 8; j++) {
    int f = threadIdx.x % 128, ch = threadIdx.x / 128 + 2 * j;
    out[ch * frames + blockIdx.x * 128 + f] = tile[f][ch] * gain[ch];
  }
}
K demux_slow(In in, In gain, Out out, int frames) { demux<16>(in, gain, out, frames); }
K demux_fixed(In in, In gain, Out out, int frames) { demux<17>(in, gain, out, frames); }

// ---- double_precision ----

// An ensemble of Lorenz systems: double constants drag every step of a float state through FP64.
template <class T> D void lorenz(In start, Out out, int n, int steps) {
  int i = GID;
  float x = start[i], y = start[n + i], z = start[2 * n + i] + 20;
  for (int s = 0; s < steps; s++) {
    float dx = T(10.1) * (y - x), dy = x * (T(28.1) - z) - y, dz = x * y - T(8.0 / 3.0) * z;
    x += T(0.002) * dx, y += T(0.002) * dy, z += T(0.002) * dz;
  }
  out[i] = x, out[n + i] = y, out[2 * n + i] = z;
}
K lorenz_slow(In start, Out out, int n, int steps) { lorenz<double>(start, out, n, steps); }
K lorenz_fixed(In start, Out out, int n, int steps) { lorenz<float>(start, out, n, steps); }

// Dew point over a weather grid: the Magnus formula's logarithm and divisions run in double.
template <class T> D float magnus(float temperature, float humidity) {
  T t = 15 + 25 * temperature, g = log(T(0.05f + 0.95f * humidity)) + T(17.62) * t / (T(243.12) + t);
  return T(243.12) * g / (T(17.62) - g);
}
template <class T> D void dewpoint(In4 temperature, In4 humidity, Out4 out) {
  float4 t = temperature[GID], h = humidity[GID];
  out[GID] = make_float4(magnus<T>(t.x, h.x), magnus<T>(t.y, h.y), magnus<T>(t.z, h.z), magnus<T>(t.w, h.w));
}
K dewpoint_slow(In4 temperature, In4 humidity, Out4 out) { dewpoint<double>(temperature, humidity, out); }
K dewpoint_fixed(In4 temperature, In4 humidity, Out4 out) { dewpoint<float>(temperature, humidity, out); }

// ---- local_memory ----

// Dynamic time warping against a 24-point template: a run-time length keeps the cost row in local memory.
D void warp_cost(In series, In pattern, Out out, int n, int steps, int len) {
  __shared__ float p[64];
  if (threadIdx.x < len) p[threadIdx.x] = pattern[threadIdx.x];
  __syncthreads();
  float cost[64];
  UNROLL for (int j = 0; j < len; j++) cost[j] = 1e30f;
  ROLLED for (int t = 0; t < steps; t++) {
    float x = series[t * n + GID], left = 1e30f, diagonal = t ? 1e30f : 0;
    UNROLL for (int j = 0; j < len; j++) {
      float up = cost[j];
      cost[j] = left = fabsf(x - p[j]) + fminf(left, fminf(up, diagonal));
      diagonal = up;
    }
  }
  out[GID] = cost[len - 1];
}
K dtw_slow(In series, In pattern, Out out, int n, int steps, int len) {
  warp_cost(series, pattern, out, n, steps, len);
}
K dtw_fixed(In series, In pattern, Out out, int n, int steps) { warp_cost(series, pattern, out, n, steps, 24); }

// Focal loss over 40 class planes: indexing the scores by the label puts them in local memory.
template <bool SELECT> D void focal(In logits, Idx labels, Out out, int n) {
  int i = GID, label = unsigned(labels[i]) % 40;
  float e[40], sum = 0, hit = 0;
  UNROLL for (int c = 0; c < 40; c++) sum += e[c] = __expf(logits[c * n + i]);
  if constexpr (SELECT) {
    UNROLL for (int c = 0; c < 40; c++) hit = c == label ? e[c] : hit;
  } else {
    hit = e[label];
  }
  float p = __fdividef(hit, sum);
  out[i] = -(1 - p) * (1 - p) * __logf(p);
}
K focal_slow(In logits, Idx labels, Out out, int n) { focal<false>(logits, labels, out, n); }
K focal_fixed(In logits, Idx labels, Out out, int n) { focal<true>(logits, labels, out, n); }

// ---- achieved_occupancy ----

// Sub-stepped combustion: contiguous shares give all the burning cells to a few blocks, and the rest leave early.
constexpr int CELLS = 2112 * 2048;
D void burn(In heat, Idx substeps, Out out, int i) {
  int steps = substeps[i];
  float t = 1 + heat[i], dt = __fdividef(1.f, steps);
  for (int s = 0; s < steps; s++) t += dt * (3 - t) * __expf(__fdividef(-2.f, t));
  out[i] = t;
}
K burn_slow(In heat, Idx substeps, Out out) {
  ROLLED for (int j = 0; j < 16; j++) burn(heat, substeps, out, (blockIdx.x * 16 + j) * 128 + threadIdx.x);
}
K burn_fixed(In heat, Idx substeps, Out out) {
  ROLLED for (int j = 0; j < 16; j++) burn(heat, substeps, out, (j * gridDim.x + blockIdx.x) * 128 + threadIdx.x);
}

// Mean of a graph node's neighbour features: blocks are sized for a wider layer, so 12 of 16 warps exit at once.
D void neighbours(In features, Idx edges, Out out, int nodes, int width, int degree) {
  if (threadIdx.x >= width) return;
  float2 sum = {0, 0};
  UNROLL4 for (int e = 0; e < degree; e++) {
    float2 f = ((const float2*)features)[(edges[blockIdx.x * degree + e] & (nodes - 1)) * width + threadIdx.x];
    sum.x += f.x, sum.y += f.y;
  }
  ((float2*)out)[blockIdx.x * width + threadIdx.x] = make_float2(sum.x / degree, sum.y / degree);
}
K sage_slow(In f, Idx edges, Out out, int nodes, int width, int deg) { neighbours(f, edges, out, nodes, width, deg); }
K sage_fixed(In f, Idx edges, Out out, int nodes, int width, int deg) { neighbours(f, edges, out, nodes, width, deg); }

// ---- theoretical_occupancy ----

// Sensor calibration by table: shared memory is reserved for the largest table, so two small blocks fill an SM.
D void calibrate(In raw, In table, Out out, int knots) {
  extern __shared__ float curve[];
  for (int k = threadIdx.x; k < knots; k += blockDim.x) curve[k] = table[k];
  __syncthreads();
  UNROLL for (int j = 0; j < 4; j++) {
    int i = (blockIdx.x * 4 + j) * blockDim.x + threadIdx.x;
    float x = __saturatef(raw[i]) * (knots - 1);
    int k = min(int(x), knots - 2);
    out[i] = curve[k] + (x - k) * (curve[k + 1] - curve[k]);
  }
}
K calibrate_slow(In raw, In table, Out out, int knots) { calibrate(raw, table, out, knots); }
K calibrate_fixed(In raw, In table, Out out, int knots) { calibrate(raw, table, out, knots); }

// Per-pixel mean and variance of 112 frames: holding every sample for a second pass takes over 100 registers.
constexpr int FRAMES = 112, PIXELS = M / 2;
K stack_slow(In frames, Out out) {
  int i = GID;
  float v[FRAMES], mean = 0, var = 0;
  UNROLL for (int f = 0; f < FRAMES; f++) mean += v[f] = frames[i + f * PIXELS];
  mean *= 1.f / FRAMES;
  UNROLL for (int f = 0; f < FRAMES; f++) var += (v[f] - mean) * (v[f] - mean);
  out[i] = mean, out[PIXELS + i] = var * (1.f / FRAMES);
}
K stack_fixed(In frames, Out out) {
  int i = GID;
  float mean = 0, square = 0;
  UNROLL8 for (int f = 0; f < FRAMES; f++) {
    float v = frames[i + f * PIXELS];
    mean += v, square += v * v;
  }
  mean *= 1.f / FRAMES;
  out[i] = mean, out[PIXELS + i] = square * (1.f / FRAMES) - mean * mean;
}

// ---- small_grid ----

// Distance from each map pixel to its nearest site: a grid-stride loop launched on only 30 blocks.
D void voronoi(In sites, Out out, int n, int count) {
  for (int i = GID; i < n; i += GSZ) {
    float x = (i % 1024) * (1.f / 1024), y = (i / 1024) * (1.f / 1024), best = 1e30f;
    UNROLL8 for (int s = 0; s < count; s++) {
      float2 p = ((const float2*)sites)[s];
      best = fminf(best, (x - p.x) * (x - p.x) + (y - p.y) * (y - p.y));
    }
    out[i] = sqrtf(best);
  }
}
K voronoi_slow(In sites, Out out, int n, int count) { voronoi(sites, out, n, count); }
K voronoi_fixed(In sites, Out out, int n, int count) { voronoi(sites, out, n, count); }

// Cross-spectrum of two complex signals: a streaming grid-stride loop launched on 72 blocks for 132 SMs.
D void xspectrum(In4 a, In4 b, Out4 out, int n) {
  for (int i = GID; i < n; i += GSZ) {
    float4 p = a[i], q = b[i];
    out[i] = make_float4(p.x * q.x + p.y * q.y, p.y * q.x - p.x * q.y, p.z * q.z + p.w * q.w, p.w * q.z - p.z * q.w);
  }
}
K __launch_bounds__(1024) xspectrum_slow(In4 a, In4 b, Out4 out, int n) { xspectrum(a, b, out, n); }
K __launch_bounds__(1024) xspectrum_fixed(In4 a, In4 b, Out4 out, int n) { xspectrum(a, b, out, n); }

// ---- tail_effect ----

// Additive synthesis from a 128 KB shared wavetable, one block an SM: 136 blocks leave a second wave of four.
constexpr int WAVE = 32768;
D void synth(In table, Out out, int n, int partials) {
  extern __shared__ float wave[];
  for (int k = threadIdx.x; k < WAVE; k += blockDim.x) wave[k] = table[k];
  __syncthreads();
  for (unsigned i = GID; i < n; i += GSZ) {
    float sum = 0;
    UNROLL8 for (int h = partials - 1; h >= 0; h--) sum = 0.98f * sum + wave[i * (2 * h + 1) % WAVE];
    out[i] = sum;
  }
}
K __launch_bounds__(1024) synth_slow(In table, Out out, int n, int partials) { synth(table, out, n, partials); }
K __launch_bounds__(1024) synth_fixed(In table, Out out, int n, int partials) { synth(table, out, n, partials); }

// Bond yields by Newton's method: 560 long-lived blocks where 528 fit at once.
D void bond(In prices, In coupons, Out out, int n, int iterations) {
  for (int i = GID; i < n; i += GSZ) {
    float price = 0.8f + 0.4f * prices[i], coupon = 0.04f + 0.02f * coupons[i], d = 1;
    ROLLED for (int it = 0; it < iterations; it++) {
      float value = 1 + coupon, slope = 0;
      UNROLL for (int k = 19; k >= 0; k--) slope = slope * d + value, value = value * d + (k ? coupon : -price);
      d -= __fdividef(value, slope);
    }
    out[i] = __fdividef(1.f, d) - 1;
  }
}
K __launch_bounds__(512, 4) bond_slow(In p, In c, Out out, int n, int iterations) { bond(p, c, out, n, iterations); }
K __launch_bounds__(512, 4) bond_fixed(In p, In c, Out out, int n, int iterations) { bond(p, c, out, n, iterations); }

// ---- divergence ----

// Four oscillator models stored in rotation: neighbouring lanes take four different loops; the fix gives a warp one.
D void oscillate(In x0, In v0, Out out, int steps, int i) {
  const float dt = 0.01f;
  float x = x0[i], v = v0[i];
  if (i % 4 == 0) {  // Duffing
    for (int s = 0; s < steps; s++) v -= dt * (0.1f * v + x * (x * x - 1)), x += dt * v;
  } else if (i % 4 == 1) {  // van der Pol
    for (int s = 0; s < steps; s++) v += dt * (1.5f * (1 - x * x) * v - x), x += dt * v;
  } else if (i % 4 == 2) {  // pendulum
    for (int s = 0; s < steps; s++) v -= dt * (0.05f * v + __sinf(x)), x += dt * v;
  } else {  // spring with quadratic drag
    for (int s = 0; s < steps; s++) v -= dt * (0.3f * v * fabsf(v) + 2 * x), x += dt * v;
  }
  out[i] = x;
}
K oscillate_slow(In x0, In v0, Out out, int steps) { oscillate(x0, v0, out, steps, GID); }
K oscillate_fixed(In x0, In v0, Out out, int steps) {
  oscillate(x0, v0, out, steps, blockIdx.x * 128 + threadIdx.x % 32 * 4 + threadIdx.x / 32);
}

// Density from pressure in a two-phase flow: each phase has its own copy of the solver; the fix selects constants.
D float density(float p, float a, float b, int iterations) {
  float r = 1;
  for (int it = 0; it < iterations; it++) r -= __fdividef(r * (a * r * r + b) - p, 3 * a * r * r + b);
  return r;
}
K phase_slow(In pressure, In level, Out out, int iterations) {
  float p = pressure[GID];
  if (level[GID] > 0) out[GID] = density(p, 2.5f, 0.4f, iterations);
  else out[GID] = density(p, 0.2f, 1.3f, iterations);
}
K phase_fixed(In pressure, In level, Out out, int iterations) {
  float p = pressure[GID];
  bool liquid = level[GID] > 0;
  out[GID] = density(p, liquid ? 2.5f : 0.2f, liquid ? 0.4f : 1.3f, iterations);
}

// ---- narrow_loads ----

// Hamming distance from 64 queries to 2 KB fingerprints, a warp a comparison: read by the byte, not 16 at a time.
D int differing(u8 a, u8 b) { return __popc(a ^ b); }
D int differing(uint4 a, uint4 b) {
  return __popc(a.x ^ b.x) + __popc(a.y ^ b.y) + __popc(a.z ^ b.z) + __popc(a.w ^ b.w);
}
template <class T> D void hamming(const T* __restrict__ library, const T* __restrict__ queries, Out out) {
  constexpr int LEN = 2048 / sizeof(T);
  int w = GID / 32, lane = threadIdx.x % 32, bits = 0;
  const T *a = library + w / 64 * LEN + lane, *b = queries + w % 64 * LEN + lane;
  UNROLL8 for (int k = 0; k < LEN; k += 32) bits += differing(a[k], b[k]);
  bits = warp_sum(bits);
  if (lane == 0) out[w] = bits;
}
K hamming_slow(const u8* library, const u8* queries, Out out) { hamming(library, queries, out); }
K hamming_fixed(const uint4* library, const uint4* queries, Out out) { hamming(library, queries, out); }

// Mixing six 16-bit audio tracks: a thread loads one sample of each, not eight.
template <int N> struct alignas(2 * N) Samples { short s[N]; };
template <int N> D void mixdown(const Samples<N>* __restrict__ tracks, Samples<N>* __restrict__ out, int n) {
  int i = GID, sum[N] = {};
  UNROLL for (int t = 0; t < 6; t++) {
    Samples<N> in = tracks[t * n + i];
    UNROLL for (int k = 0; k < N; k++) sum[k] += in.s[k] * (40 + 9 * t);
  }
  Samples<N> mixed;
  UNROLL for (int k = 0; k < N; k++) mixed.s[k] = max(-32768, min(32767, sum[k] >> 8));
  out[i] = mixed;
}
K mixdown_slow(const Samples<1>* tracks, Samples<1>* out, int n) { mixdown(tracks, out, n); }
K mixdown_fixed(const Samples<8>* tracks, Samples<8>* out, int n) { mixdown(tracks, out, n); }

// ---- unused_matrix_units ----

// One TM x TN tile of C = A * transpose(B), half in and float out, on TM * TN / 16 threads.
template <int TM, int TN, bool TENSOR> D void product(InH a, InH b, Out c, int depth, int ldc) {
  constexpr int THREADS = TM * TN / 16, QM = TM / 4, QN = TN / 4;
  __shared__ __align__(32) half sa[TM][72];
  __shared__ __align__(32) half sb[TN][72];
  int t = threadIdx.x, tx = t % QN, ty = t / QN, wm = t / 32 / (TN / 16) * 32, wn = t / 32 % (TN / 16) * 16;
  float sum[4][4] = {};
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[2];
  UNROLL for (int i = 0; i < 2; i++) wmma::fill_fragment(acc[i], 0.f);
  for (int k0 = 0; k0 < depth; k0 += 64) {
    UNROLL for (int j = 0; j < TM * 8 / THREADS; j++) {
      int r = (t + j * THREADS) / 8, k = t % 8 * 8;
      *(uint4*)&sa[r][k] = *(const uint4*)&a[r * depth + k0 + k];
    }
    UNROLL for (int j = 0; j < TN * 8 / THREADS; j++) {
      int r = (t + j * THREADS) / 8, k = t % 8 * 8;  // the scalar path permutes rows to stay free of bank conflicts
      *(uint4*)&sb[TENSOR ? r : r % 4 * QN + r / 4][k] = *(const uint4*)&b[r * depth + k0 + k];
    }
    __syncthreads();
    if constexpr (TENSOR) {
      UNROLL for (int k = 0; k < 64; k += 16) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> fa;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> fb;
        wmma::load_matrix_sync(fb, &sb[wn][k], 72);
        UNROLL for (int i = 0; i < 2; i++) {
          wmma::load_matrix_sync(fa, &sa[wm + 16 * i][k], 72);
          wmma::mma_sync(acc[i], fa, fb, acc[i]);
        }
      }
    } else {
      ROLLED for (int k = 0; k < 64; k += 8) {
        uint4 ra[4], rb[4];
        UNROLL for (int i = 0; i < 4; i++) ra[i] = *(uint4*)&sa[ty + i * QM][k], rb[i] = *(uint4*)&sb[tx + i * QN][k];
        UNROLL for (int q = 0; q < 4; q++) UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < 4; j++) {
          float2 x = __half22float2(((half2*)&ra[i])[q]), y = __half22float2(((half2*)&rb[j])[q]);
          sum[i][j] = fmaf(x.y, y.y, fmaf(x.x, y.x, sum[i][j]));
        }
      }
    }
    __syncthreads();
  }
  if constexpr (TENSOR) {
    UNROLL for (int i = 0; i < 2; i++)
      wmma::store_matrix_sync(c + (wm + 16 * i) * ldc + wn, acc[i], ldc, wmma::mem_row_major);
  } else {
    UNROLL for (int i = 0; i < 4; i++)
      *(float4*)&c[(ty + i * QM) * ldc + 4 * tx] = make_float4(sum[i][0], sum[i][1], sum[i][2], sum[i][3]);
  }
}

// Attention scores for 12 heads of 1024 tokens: half-precision products on the FP32 pipe, not the tensor cores.
template <bool TENSOR> D void scores(InH q, InH k, Out out, int depth) {
  int row = blockIdx.z * 1024 + blockIdx.y * 64, key = blockIdx.z * 1024 + blockIdx.x * 64;
  product<64, 64, TENSOR>(q + row * depth, k + key * depth, out + row * 1024 + blockIdx.x * 64, depth, 1024);
}
K __launch_bounds__(256) scores_slow(InH q, InH k, Out out, int depth) { scores<false>(q, k, out, depth); }
K __launch_bounds__(256) scores_fixed(InH q, InH k, Out out, int depth) { scores<true>(q, k, out, depth); }

// Forming 16 beams from a stream of 64 microphones: a thin matrix product on the FP32 pipe, not the tensor cores.
template <bool TENSOR> D void beams(InH x, InH w, Out out, int mics) {
  product<128, 16, TENSOR>(x + blockIdx.x * 128 * mics, w, out + blockIdx.x * 128 * 16, mics, 16);
}
K __launch_bounds__(128) beams_slow(InH x, InH w, Out out, int mics) { beams<false>(x, w, out, mics); }
K __launch_bounds__(128) beams_fixed(InH x, InH w, Out out, int mics) { beams<true>(x, w, out, mics); }

// ---- harness ----

D unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352du, x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}
// 64 M values each: a in [0, 1), b and h in [-1, 1], bits random. The first sixteenth of the cells is burning.
K init_inputs(float* a, float* b, half* h, int* bits, int* substeps) {
  unsigned i = GID;
  a[i] = (scramble(4 * i) >> 8) * 0x1p-24f;
  b[i] = (scramble(4 * i + 1) >> 8) * 0x1p-23f - 1;
  h[i] = __float2half((scramble(4 * i + 2) >> 8) * 0x1p-23f - 1);
  bits[i] = scramble(4 * i + 3);
  if (i < CELLS) substeps[i] = i < CELLS / 16 ? 384 : 2;
}

static void ck(cudaError_t e, const char* what) {
  if (e != cudaSuccess) { fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(e)); exit(1); }
}
#define CK(x) ck(x, #x)
static void finish(const char* what) { ck(cudaGetLastError(), what); ck(cudaDeviceSynchronize(), what); }
struct Pair { const char *cause, *slow, *fixed; std::function<void()> s, f; };
static float median_us(const std::function<void()>& f, const char* name) {
  cudaEvent_t a, b;
  CK(cudaEventCreate(&a)); CK(cudaEventCreate(&b));
  for (int i = 0; i < 5; i++) f();
  finish(name);
  float t[15];
  for (float& v : t) {  // the untimed launch keeps the queue full, so launch latency is not timed
    f(); CK(cudaEventRecord(a)); f(); CK(cudaEventRecord(b)); finish(name); CK(cudaEventElapsedTime(&v, a, b));
  }
  CK(cudaEventDestroy(a)); CK(cudaEventDestroy(b));
  std::sort(t, t + 15);
  return t[7] * 1000;
}

int main(int argc, char** argv) {
  bool timing = argc == 2 && !strcmp(argv[1], "time");
  if (!timing && !(argc == 2 && !strcmp(argv[1], "profile"))) {
    fprintf(stderr, "usage: %s time|profile\n", argv[0]);
    return 2;
  }
  float *A, *B, *O; half* H; int *R, *S;  // only O, of 30 M floats, is written after initialisation
  CK(cudaMalloc(&A, 256ul * M)); CK(cudaMalloc(&B, 256ul * M)); CK(cudaMalloc(&O, 120ul * M));
  CK(cudaMalloc(&H, 128ul * M)); CK(cudaMalloc(&R, 256ul * M)); CK(cudaMalloc(&S, 4ul * CELLS));
  init_inputs<<<64 * M / 256, 256>>>(A, B, H, R, S); finish("init");
  CK(cudaFuncSetAttribute(calibrate_slow, cudaFuncAttributeMaxDynamicSharedMemorySize, 96 * 1024));
  CK(cudaFuncSetAttribute(synth_slow, cudaFuncAttributeMaxDynamicSharedMemorySize, 4 * WAVE));
  CK(cudaFuncSetAttribute(synth_fixed, cudaFuncAttributeMaxDynamicSharedMemorySize, 4 * WAVE));
  float4 *A4 = (float4*)A, *B4 = (float4*)B, *O4 = (float4*)O;
  std::vector<Pair> v;
#define ADD(cause, name, SLOW, FIXED) v.push_back({cause, #name "_slow", #name "_fixed", [=] { SLOW; }, [=] { FIXED; }})
#define TWO(cause, name, gs, bs, gf, bf, ...) \
  ADD(cause, name, (name##_slow<<<gs, bs>>>(__VA_ARGS__)), (name##_fixed<<<gf, bf>>>(__VA_ARGS__)))
#define SAME(cause, name, g, b, ...) TWO(cause, name, g, b, g, b, __VA_ARGS__)
  SAME("uncoalesced_access", sobel, dim3(128, 512), dim3(32, 8), A, O, 4096);
  SAME("uncoalesced_access", cosine, 131072 / 8, 256, A, B, O);
  SAME("bank_conflicts", manhattan, dim3(64, 64), dim3(32, 8), A, B, O, 2048, 128);
  SAME("bank_conflicts", demux, 30 * M / 2048, 256, B, A, O, 30 * M / 16);
  SAME("double_precision", lorenz, M / 256, 256, B, O, M, 128);
  SAME("double_precision", dewpoint, 7 * M / 256, 256, B4, A4, O4);
  ADD("local_memory", dtw, (dtw_slow<<<M / 2 / 256, 256>>>(A, B, O, M / 2, 48, 24)),
      (dtw_fixed<<<M / 2 / 256, 256>>>(A, B, O, M / 2, 48)));
  SAME("local_memory", focal, 3 * M / 2 / 256, 256, B, R, O, 3 * M / 2);
  SAME("achieved_occupancy", burn, CELLS / 2048, 128, A, S, O);
  TWO("achieved_occupancy", sage, 16384, 512, 16384, 128, B, R, O, 262144, 128, 32);
  ADD("theoretical_occupancy", calibrate, (calibrate_slow<<<24 * M / 512, 128, 96 * 1024>>>(A, B, O, 32)),
      (calibrate_fixed<<<24 * M / 512, 128, 4 * 32>>>(A, B, O, 32)));
  SAME("theoretical_occupancy", stack, PIXELS / 256, 256, A, O);
  TWO("small_grid", voronoi, 30, 512, 2048, 512, A, O, M, 256);
  TWO("small_grid", xspectrum, 72, 1024, 264, 1024, A4, B4, O4, 7 * M);
  ADD("tail_effect", synth, (synth_slow<<<136, 1024, 4 * WAVE>>>(B, O, 136 * 33 * 1024, 192)),
      (synth_fixed<<<132, 1024, 4 * WAVE>>>(B, O, 136 * 33 * 1024, 192)));
  TWO("tail_effect", bond, 560, 512, 528, 512, A, B, O, 560 * 33 * 512, 10);
  SAME("divergence", oscillate, 2 * M / 128, 128, A, B, O, 200);
  SAME("divergence", phase, 24 * M / 256, 256, A, B, O, 6);
  ADD("narrow_loads", hamming, (hamming_slow<<<4096 * 8, 256>>>((u8*)R, (u8*)(R + 32 * M), O)),
      (hamming_fixed<<<4096 * 8, 256>>>((uint4*)R, (uint4*)(R + 32 * M), O)));
  ADD("narrow_loads", mixdown, (mixdown_slow<<<20 * M / 256, 256>>>((Samples<1>*)R, (Samples<1>*)O, 20 * M)),
      (mixdown_fixed<<<20 * M / 8 / 256, 256>>>((Samples<8>*)R, (Samples<8>*)O, 20 * M / 8)));
  SAME("unused_matrix_units", scores, dim3(16, 16, 12), 256, H, H + 32 * M, O, 256);
  SAME("unused_matrix_units", beams, 8000, 128, H, H + 63 * M, O, 64);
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
