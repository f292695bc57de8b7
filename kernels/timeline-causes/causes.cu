// Each cause of a slow timeline, planted on purpose, with its usual fix.
//
//   causes PATTERN slow|fixed [NAME=VALUE ...]
//
// The kernels spin for a given time, so that a study can set each limit where it wants. Each also takes one step of
// a recurrence, which the gate checks against the CPU: a launch that is lost, repeated or raced changes the result.

#include <gpuwhy.hpp>

#include <cstring>
#include <vector>

constexpr int THREADS = 1024;
constexpr int MOST_LANES = 8;

__host__ __device__ inline unsigned next(unsigned state, unsigned input) {
  return state * 1664525u + 1013904223u + input;
}

__global__ void advance(unsigned* state, const unsigned* input, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) *state = next(*state, input ? *input : 0);
}

using Settings = std::map<std::string, double>;

// One chain of steps a lane. A subclass says how the steps are launched.
class Planted : public gpuwhy::Workload {
 public:
  Planted(const Settings& settings, bool fixed) : settings_(settings), fixed_(fixed), steps_(get("steps", 1)) {
    int kilohertz = 0;
    GPUWHY_CHECK(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0));
    cycles_per_us_ = kilohertz / 1e3;
    kernel_us_ = get("kernel_us", 0);
    host_us_ = get("host_us", 0);
    GPUWHY_CHECK(cudaMalloc(&state_, MOST_LANES * sizeof(unsigned)));
    GPUWHY_CHECK(cudaStreamCreate(&stream_));
  }

  void reset() override { GPUWHY_CHECK(cudaMemset(state_, 0, MOST_LANES * sizeof(unsigned))); }

  std::string wrong() override {
    unsigned found[MOST_LANES];
    GPUWHY_CHECK(cudaMemcpy(found, state_, sizeof found, cudaMemcpyDeviceToHost));
    for (int lane = 0; lane < MOST_LANES; ++lane) {
      unsigned expected = 0;
      for (int step = 0; step < steps_in(lane); ++step) expected = next(expected, input_);
      if (found[lane] != expected) {
        return "lane " + std::to_string(lane) + " is " + std::to_string(found[lane]) + ", not " + std::to_string(expected);
      }
    }
    return "";
  }

 protected:
  virtual int steps_in(int lane) const { return lane == 0 ? steps_ : 0; }

  double get(const char* name, double fallback) const {
    const auto found = settings_.find(name);
    return found == settings_.end() ? fallback : found->second;
  }

  void launch(double us, cudaStream_t stream, const unsigned* input = nullptr, int lane = 0, int blocks = 1) {
    advance<<<blocks, blocks > 1 ? THREADS : 32, 0, stream>>>(state_ + lane, input, us * cycles_per_us_);
  }

  void work_on_host() const {
    if (host_us_ == 0) return;
    gpuwhy::Range range("prepare");
    const auto until = std::chrono::steady_clock::now() + std::chrono::duration<double, std::micro>(host_us_);
    while (std::chrono::steady_clock::now() < until) {
    }
  }

  const Settings settings_;
  const bool fixed_;
  const int steps_;
  double cycles_per_us_, kernel_us_, host_us_;
  unsigned* state_ = nullptr;
  unsigned input_ = 0;
  cudaStream_t stream_ = nullptr;
};

// The host works before each launch. The fix does that work ahead of time.
struct HostWork : Planted {
  using Planted::Planted;
  void run() override {
    for (int step = 0; step < steps_; ++step) {
      if (!fixed_) work_on_host();
      launch(kernel_us_, stream_);
    }
  }
};

// The host reads the state back after each step. The fix reads it once.
struct BlockingSync : Planted {
  using Planted::Planted;
  void run() override {
    unsigned seen;
    for (int step = 0; step < steps_; ++step) {
      work_on_host();
      launch(kernel_us_, stream_);
      if (fixed_ && step < steps_ - 1) continue;
      GPUWHY_CHECK(cudaMemcpyAsync(&seen, state_, sizeof seen, cudaMemcpyDeviceToHost, stream_));
      GPUWHY_CHECK(cudaStreamSynchronize(stream_));
    }
  }
};

// Each step allocates and frees its scratch memory. The fix allocates it once.
struct Allocation : Planted {
  Allocation(const Settings& settings, bool fixed) : Planted(settings, fixed), bytes_(get("bytes", 4)) {
    if (fixed_) GPUWHY_CHECK(cudaMalloc(&scratch_, bytes_));
  }
  void run() override {
    for (int step = 0; step < steps_; ++step) {
      if (!fixed_) GPUWHY_CHECK(cudaMalloc(&scratch_, bytes_));
      GPUWHY_CHECK(cudaMemsetAsync(scratch_, 0, sizeof(unsigned), stream_));
      launch(kernel_us_, stream_, scratch_);
      if (!fixed_) GPUWHY_CHECK(cudaFree(scratch_));
    }
  }
  const size_t bytes_;
  unsigned* scratch_ = nullptr;
};

// Many short kernels, and perhaps a long last one. The fix launches them as one graph.
struct LaunchOverhead : Planted {
  LaunchOverhead(const Settings& settings, bool fixed) : Planted(settings, fixed), last_us_(get("last_us", kernel_us_)) {
    if (!fixed_) return;
    cudaGraph_t graph;
    GPUWHY_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    launch_all();
    GPUWHY_CHECK(cudaStreamEndCapture(stream_, &graph));
    GPUWHY_CHECK(cudaGraphInstantiate(&graph_, graph));
  }
  void launch_all() {
    for (int step = 0; step < steps_; ++step) launch(step < steps_ - 1 ? kernel_us_ : last_us_, stream_);
  }
  void run() override { fixed_ ? GPUWHY_CHECK(cudaGraphLaunch(graph_, stream_)) : launch_all(); }
  const double last_us_;
  cudaGraphExec_t graph_ = nullptr;
};

// Each step uploads its input from pageable memory. The fix pins that memory.
struct PageableCopy : Planted {
  PageableCopy(const Settings& settings, bool fixed) : Planted(settings, fixed), words_(get("bytes", 4) / 4) {
    input_ = 7;
    pageable_.assign(words_, input_);
    source_ = pageable_.data();
    if (fixed_) {
      GPUWHY_CHECK(cudaMallocHost(&source_, words_ * 4));
      std::memcpy(source_, pageable_.data(), words_ * 4);
    }
    GPUWHY_CHECK(cudaMalloc(&uploaded_, words_ * 4));
  }
  void reset() override {
    Planted::reset();
    GPUWHY_CHECK(cudaMemset(uploaded_ + words_ - 1, 0, 4));
  }
  void run() override {
    for (int step = 0; step < steps_; ++step) {
      GPUWHY_CHECK(cudaMemcpyAsync(uploaded_, source_, words_ * 4, cudaMemcpyHostToDevice, stream_));
      launch(kernel_us_, stream_, uploaded_ + words_ - 1);
    }
  }
  const size_t words_;
  std::vector<unsigned> pageable_;
  unsigned *source_ = nullptr, *uploaded_ = nullptr;
};

// Independent lanes, each on its own stream, take turns: through events, or because lane 0 is on the default stream.
// The fix drops the events, and gives lane 0 a stream of its own.
struct StreamDependency : Planted {
  StreamDependency(const Settings& settings, bool fixed)
      : Planted(settings, fixed), lanes_(get("lanes", 2)), events_(get("events", 0)), first_us_(get("first_us", kernel_us_)) {
    int sms = 0;
    GPUWHY_CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    blocks_ = get("fill_gpu", 0) ? 2 * sms : 1;
    for (int lane = 0; lane < lanes_; ++lane) {
      if (lane > 0 || events_ || fixed_) GPUWHY_CHECK(cudaStreamCreate(&streams_[lane]));
    }
    GPUWHY_CHECK(cudaEventCreateWithFlags(&turn_, cudaEventDisableTiming));
  }
  int steps_in(int lane) const override { return lane < lanes_ ? steps_ : 0; }
  void run() override {
    const bool chained = events_ && !fixed_;
    for (int step = 0; step < steps_; ++step) {
      for (int lane = 0; lane < lanes_; ++lane) {
        if (chained && (step || lane)) GPUWHY_CHECK(cudaStreamWaitEvent(streams_[lane], turn_));
        launch(lane ? kernel_us_ : first_us_, streams_[lane], nullptr, lane, blocks_);
        if (chained) GPUWHY_CHECK(cudaEventRecord(turn_, streams_[lane]));
      }
    }
  }
  const int lanes_;
  const bool events_;
  const double first_us_;
  int blocks_;
  cudaStream_t streams_[MOST_LANES] = {};
  cudaEvent_t turn_ = nullptr;
};

int main(int count, char** words) {
  const std::string pattern = count > 2 ? words[1] : "";
  const bool fixed = count > 2 && std::string(words[2]) == "fixed";
  Settings settings;
  for (int i = 3; i < count; ++i) {
    if (const char* equals = std::strchr(words[i], '=')) {
      settings[std::string(words[i], equals - words[i])] = std::atof(equals + 1);
    }
  }
  if (settings.count("lanes") == 0 || settings["lanes"] <= MOST_LANES) {
    if (pattern == "host_work") return HostWork(settings, fixed).measure();
    if (pattern == "blocking_sync") return BlockingSync(settings, fixed).measure();
    if (pattern == "allocation") return Allocation(settings, fixed).measure();
    if (pattern == "launch_overhead") return LaunchOverhead(settings, fixed).measure();
    if (pattern == "pageable_copy") return PageableCopy(settings, fixed).measure();
    if (pattern == "stream_dependency") return StreamDependency(settings, fixed).measure();
  }
  std::fprintf(stderr, "usage: causes PATTERN slow|fixed [NAME=VALUE ...], with at most %d lanes\n", MOST_LANES);
  return 2;
}
