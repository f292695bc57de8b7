// Transpose a matrix through a tile in shared memory, whose rows have PADDING more words.
// The block meets at BARRIERS barriers.
#include "../arrays.hpp"

constexpr int kTile = 32, kRowsAtOnce = 8;
constexpr size_t kRows = 6144, kColumns = 4096;

__global__ void transpose(const float* __restrict__ in, float* __restrict__ out) {
  __shared__ float tile[kTile][kTile + PADDING];
  const int row = blockIdx.y * kTile, column = blockIdx.x * kTile;
  for (int k = 0; k < kTile; k += kRowsAtOnce) {
    const int y = threadIdx.y + k;
    tile[y][threadIdx.x] = in[(row + y) * kColumns + column + threadIdx.x];
  }
  for (int k = 0; k < BARRIERS; ++k) __syncthreads();
  for (int k = 0; k < kTile; k += kRowsAtOnce) {
    const int y = threadIdx.y + k;
    out[(column + y) * kRows + row + threadIdx.x] = tile[threadIdx.x][y];
  }
}

struct Transpose : gpuwhy::Workload {
  Array<float> in{kRows * kColumns, scattered}, out{kRows * kColumns};

  void run() override {
    transpose<<<dim3(kColumns / kTile, kRows / kTile), dim3(kTile, kRowsAtOnce)>>>(in.device(), out.device());
  }
  std::string wrong() override {
    return out.differs([](size_t i) { return scattered(i % kRows * kColumns + i / kRows); }, 0);
  }
};

int main() { return Transpose().measure(); }
