// One power iteration of PageRank, as five kernels. Every kernel is launched with THREADS threads a block.

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Adds every thread's value to *total, with one atomic operation a block.
__device__ void add_block_sum(float value, float* total) {
  __shared__ float warp_sums[THREADS / WARP];
  for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_down_sync(ALL_LANES, value, step);
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    float sum = 0.0f;
    for (int warp = 0; warp < THREADS / WARP; ++warp) sum += warp_sums[warp];
    atomicAdd(total, sum);
  }
}

// What each node gives to each of its successors. Also clears the two sums of this iteration.
extern "C" __global__ void scale(int n, const float* rank, const float* inverse_degree, float* share,
                                 float* dangling, float* change) {
  int node = blockIdx.x * THREADS + threadIdx.x;
  if (node < n) share[node] = rank[node] * inverse_degree[node];
  if (node == 0) *dangling = *change = 0.0f;
}

// What each node receives. The graph is in CSR form, by target.
extern "C" __global__ void spmv(int n, const int* offsets, const int* sources, const float* share, float* received) {
  int node = blockIdx.x * THREADS + threadIdx.x;
  if (node >= n) return;
  float sum = 0.0f;
  for (int edge = offsets[node]; edge < offsets[node + 1]; ++edge) sum += share[sources[edge]];
  received[node] = sum;
}

// The rank held by nodes with no successor, which is spread over all nodes.
extern "C" __global__ void dangling_mass(int n, const float* rank, const float* inverse_degree, float* dangling) {
  int node = blockIdx.x * THREADS + threadIdx.x;
  add_block_sum(node < n && inverse_degree[node] == 0.0f ? rank[node] : 0.0f, dangling);
}

extern "C" __global__ void combine(int n, float damping, const float* received, const float* dangling, float* next) {
  int node = blockIdx.x * THREADS + threadIdx.x;
  if (node < n) next[node] = (1.0f - damping) / n + damping * (received[node] + *dangling / n);
}

// The L1 distance between two iterates.
extern "C" __global__ void residual(int n, const float* rank, const float* next, float* change) {
  int node = blockIdx.x * THREADS + threadIdx.x;
  add_block_sum(node < n ? fabsf(next[node] - rank[node]) : 0.0f, change);
}
