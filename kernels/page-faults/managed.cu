// Managed memory that the host and the GPU take turns with, so that its pages move by faults.
//
//   managed input|output|resident faulting|prefetched|copied MEBIBYTES ROUNDS
//
//   input     the host writes the array at each step, and a kernel reads it
//   output    a kernel writes the array at each step, and the host reads it
//   resident  the host writes only one page at each step, and the rest stays on the GPU
//
// `copied` uses no managed memory: it copies to or from pinned memory. ROUNDS is the arithmetic for each element.

#include <gpuwhy.hpp>

constexpr int STEPS = 3;
constexpr int THREADS = 256;
constexpr size_t PAGE_WORDS = 1024;

__host__ __device__ inline unsigned mixed(unsigned value, int rounds) {
  for (int round = 0; round < rounds; ++round) value = (value ^ (value >> 15)) * 1664525u + 1013904223u;
  return value;
}

__global__ void mix(const unsigned* from, unsigned* to, int rounds) {
  const size_t i = blockIdx.x * size_t(THREADS) + threadIdx.x;
  to[i] = mixed(from[i], rounds);
}

class Managed : public gpuwhy::Workload {
 public:
  Managed(const std::string& pattern, const std::string& way, size_t bytes, int rounds)
      : output_(pattern == "output"), prefetched_(way == "prefetched"), copied_(way == "copied"),
        words_(bytes / 4), rounds_(rounds), touched_(pattern == "resident" ? PAGE_WORDS : words_) {
    size_t free = 0, total = 0;
    GPUWHY_CHECK(cudaMemGetInfo(&free, &total));
    if (4 * bytes > free) {  // managed memory that does not fit is another problem, and can hang the GPU
      std::fprintf(stderr, "the GPU has too little free memory\n");
      std::exit(2);
    }
    if (copied_) {
      GPUWHY_CHECK(cudaMallocHost(&host_, bytes));
      GPUWHY_CHECK(cudaMalloc(&device_, bytes));
    } else {
      GPUWHY_CHECK(cudaMallocManaged(&host_, bytes));
      device_ = host_;
    }
    GPUWHY_CHECK(cudaMalloc(&plain_, bytes));
    GPUWHY_CHECK(cudaMemset(plain_, 1, bytes));
  }

  void run() override {
    for (int step = 0; step < STEPS; ++step) {
      if (!output_) on_host([&](size_t i) { host_[i] = i + step; });
      if (copied_ && !output_) GPUWHY_CHECK(cudaMemcpy(device_, host_, touched_ * 4, cudaMemcpyHostToDevice));
      move_to(cudaMemLocationTypeDevice);
      mix<<<words_ / THREADS, THREADS>>>(output_ ? plain_ : device_, output_ ? device_ : plain_, rounds_);
      GPUWHY_CHECK(cudaDeviceSynchronize());
      if (copied_ && output_) GPUWHY_CHECK(cudaMemcpy(host_, device_, touched_ * 4, cudaMemcpyDeviceToHost));
      if (output_) on_host([&](size_t i) { last_ = host_[i]; });
    }
  }

  std::string wrong() override {
    const size_t i = touched_ - PAGE_WORDS;
    if (!output_) GPUWHY_CHECK(cudaMemcpy(const_cast<unsigned*>(&last_), plain_ + i, 4, cudaMemcpyDeviceToHost));
    const unsigned expected = mixed(output_ ? 0x01010101 : i + STEPS - 1, rounds_);
    return last_ == expected ? "" : "the last page holds " + std::to_string(last_) + ", not " + std::to_string(expected);
  }

 private:
  void move_to(cudaMemLocationType place) {
    if (prefetched_) GPUWHY_CHECK(cudaMemPrefetchAsync(host_, touched_ * 4, {place, 0}, 0));
  }

  // The host visits one word of each page, so that its own work is small beside the faults.
  template <class Visit>
  void on_host(Visit visit) {
    move_to(cudaMemLocationTypeHost);
    if (prefetched_) GPUWHY_CHECK(cudaDeviceSynchronize());
    for (size_t i = 0; i < touched_; i += PAGE_WORDS) visit(i);
  }

  const bool output_, prefetched_, copied_;
  const size_t words_;
  const int rounds_;
  const size_t touched_;
  unsigned *host_ = nullptr, *device_ = nullptr, *plain_ = nullptr;
  volatile unsigned last_ = 0;
};

int main(int count, char** words) {
  if (count != 5) {
    std::fprintf(stderr, "usage: managed input|output|resident faulting|prefetched|copied MEBIBYTES ROUNDS\n");
    return 2;
  }
  return Managed(words[1], words[2], size_t(std::atoi(words[3])) << 20, std::atoi(words[4])).measure();
}
