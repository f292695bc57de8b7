// Multiply two square matrices of INPUT (half or float) into floats: by tiles of multiply-adds, or with WMMA on the
// matrix units.
#include <cuda_fp16.h>
#include <mma.h>

#include "../arrays.hpp"

constexpr int kTile = 16, kSide = 1200;
constexpr size_t kSize = kSide * kSide;

__global__ void multiply(const INPUT* __restrict__ a, const INPUT* __restrict__ b, float* __restrict__ c) {
#if WMMA
  using namespace nvcuda::wmma;
  const int row = (blockIdx.y * blockDim.y + threadIdx.y) * kTile, column = blockIdx.x * kTile;
  fragment<matrix_a, kTile, kTile, kTile, half, row_major> left;
  fragment<matrix_b, kTile, kTile, kTile, half, row_major> right;
  fragment<accumulator, kTile, kTile, kTile, float> sum;
  fill_fragment(sum, 0.0f);
  for (int k = 0; k < kSide; k += kTile) {
    load_matrix_sync(left, a + row * kSide + k, kSide);
    load_matrix_sync(right, b + k * kSide + column, kSide);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + row * kSide + column, sum, kSide, mem_row_major);
#else
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * kTile + y, column = blockIdx.x * kTile + x;
  float sum = 0;
  for (int k = 0; k < kSide; k += kTile) {
    left[y][x] = a[row * kSide + k + x];
    right[y][x] = b[(k + y) * kSide + column];
    __syncthreads();
    for (int j = 0; j < kTile; ++j) sum += left[y][j] * right[j][x];
    __syncthreads();
  }
  c[row * kSide + column] = sum;
#endif
}

// The rows of A repeat with a prime period, so that the host can afford to check every element.
constexpr int kPeriod = 37;
float of_a(size_t i) { return scattered(i % (kPeriod * kSide)); }
float of_b(size_t i) { return scattered(kSize + i); }

struct Multiply : gpuwhy::Workload {
  Array<INPUT> a{kSize, of_a}, b{kSize, of_b};
  Array<float> c{kSize};

  void run() override {
    constexpr int tiles = kSide / kTile, warps = 5;
    const dim3 grid(tiles, WMMA ? tiles / warps : tiles), block = WMMA ? dim3(32, warps) : dim3(kTile, kTile);
    multiply<<<grid, block>>>(a.device(), b.device(), c.device());
  }
  std::string wrong() override {
    std::vector<double> rows(kPeriod * kSide);
    for (int i = 0; i < kPeriod * kSide; ++i) {
      for (int j = 0; j < kSide; ++j) rows[i / kSide * kSide + j] += double{of_a(i)} * of_b(i % kSide * kSide + j);
    }
    return c.differs([&](size_t i) { return rows[i % rows.size()]; }, 1e-4);
  }
};

int main() { return Multiply().measure(); }
