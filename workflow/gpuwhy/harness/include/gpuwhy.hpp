// The harness for a CUDA C++ program: warm-ups, repetitions, the capture range, timings and the gate's result.
// It writes the JSON that docs/protocol.md describes. Run by hand, a program does one repetition.
#pragma once

#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

// From cuda_profiler_api.h, which some packagings of the toolkit leave out.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

#define GPUWHY_CHECK(call) ::gpuwhy::check((call), #call)

namespace gpuwhy {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s failed: %s\n", call, cudaGetErrorString(status));
  std::exit(1);
}

// An NVTX range that lasts as long as the object.
struct Range {
  explicit Range(const char* name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
  Range(const Range&) = delete;
};

// Derive from it, and return measure() from main.
class Workload {
 public:
  virtual ~Workload() = default;
  virtual void reset() {}             // before each repetition, untimed; not between the runs of a batch
  virtual void run() = 0;             // one run; the harness waits for the GPU before it stops the clock
  virtual std::string wrong() = 0;    // what is wrong with the last run's result, or ""
  virtual cudaStream_t stream() { return nullptr; }  // where a run ends, for CUDA events and for timing.graph
  void count(const std::string& name, double amount = 1) { counters_[name] += amount; }

  int measure() {
    const std::string mode = setting("GPUWHY_MODE", "gate"), report = setting("GPUWHY_REPORT", "");
    const bool profiled = mode == "capture" || mode == "profile", graph = setting("GPUWHY_GRAPH", "0") == "1";
    const int runs = std::stoi(setting("GPUWHY_BATCH", "1"));
    GPUWHY_CHECK(cudaEventCreate(&start_));
    GPUWHY_CHECK(cudaEventCreate(&end_));
    repeat(batch_of(1, false), 1, false);
    std::string fault = wrong();
    const Batch batch = batch_of(runs, graph);
    const std::string warmups = repeat(batch, std::stoi(setting("GPUWHY_WARMUPS", "0")), !profiled);
    if (profiled) GPUWHY_CHECK(cudaProfilerStart());
    const std::string repetitions = repeat(batch, std::stoi(setting("GPUWHY_REPETITIONS", "1")), !profiled);
    if (profiled) GPUWHY_CHECK(cudaProfilerStop());
    if (runs > 1) repeat(batch_of(1, graph), 1, false);  // wrong() knows the result of one run
    if (fault.empty()) fault = wrong();

    const std::string floor = mode == "timing" ? ", \"floor_ns\": " + std::to_string(floor_ns()) : "";
    const std::string json = "{\"protocol\": 1, \"warmups\": [" + warmups + "], \"repetitions\": [" + repetitions +
                             "], \"batch\": " + std::to_string(runs) + ", \"graph\": " + (graph ? "true" : "false") +
                             floor + ", \"gate\": {\"passed\": " + (fault.empty() ? "true" : "false") +
                             ", \"detail\": " + quoted(fault) + "}}\n";
    if (report.empty()) {
      std::fputs(json.c_str(), stdout);
      return fault.empty() ? 0 : 1;
    }
    return (std::ofstream(report) << json << std::flush) ? 0 : 1;
  }

 private:
  // The runs of one repetition.
  struct Batch {
    int runs;
    cudaGraphExec_t graph;                   // or null, to make them one by one
    std::map<std::string, double> counters;  // what run() counted while the graph was captured
  };

  static std::string setting(const char* name, const char* fallback) {
    const char* value = std::getenv(name);
    return value ? value : fallback;
  }

  static std::string quoted(const std::string& text) {
    std::string out = "\"";
    for (unsigned char c : text) {
      if (c == '"' || c == '\\') out += '\\';
      out += c < ' ' ? ' ' : c;
    }
    return out + '"';
  }

  [[noreturn]] static void cannot_capture(const char* why) {
    std::fprintf(stderr, "`timing.graph` %s\n", why);
    std::exit(1);
  }

  Batch batch_of(int runs, bool as_graph) {
    if (!as_graph) return {runs, nullptr, {}};
    if (stream() == nullptr || stream() == cudaStreamLegacy)
      cannot_capture("can't capture the default stream; make a stream, launch on it, and return it from stream()");
    reset();
    counters_.clear();
    GPUWHY_CHECK(cudaDeviceSynchronize());
    cudaGraph_t graph;
    GPUWHY_CHECK(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < runs; ++i) run();
    if (cudaStreamEndCapture(stream(), &graph) != cudaSuccess)
      cannot_capture("can't capture run(), which must only queue work on stream(), with no wait or allocation");
    size_t nodes = 0;
    GPUWHY_CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    if (nodes == 0) cannot_capture("captured nothing: run() must launch on the stream that stream() returns");
    Batch batch{runs, nullptr, counters_};
    GPUWHY_CHECK(cudaGraphInstantiateWithFlags(&batch.graph, graph, 0));
    return batch;
  }

  long long wall_ns(const Batch& batch, bool events) {
    Range range("gpuwhy-repetition");
    if (events) GPUWHY_CHECK(cudaEventRecord(start_, stream()));
    const auto begin = std::chrono::steady_clock::now();
    if (batch.graph) {
      GPUWHY_CHECK(cudaGraphLaunch(batch.graph, stream()));
    } else {
      for (int i = 0; i < batch.runs; ++i) run();
    }
    if (events) GPUWHY_CHECK(cudaEventRecord(end_, stream()));
    GPUWHY_CHECK(cudaDeviceSynchronize());
    return std::chrono::nanoseconds(std::chrono::steady_clock::now() - begin).count();
  }

  // The median wall time of a repetition that does nothing.
  long long floor_ns() {
    std::array<long long, 21> times;
    for (auto& time : times) time = wall_ns(batch_of(0, false), true);
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  // The figures are for one run. A profiled repetition has no CUDA events: its trace would show them as work.
  std::string repeat(const Batch& batch, int times, bool events) {
    std::ostringstream json;
    json.imbue(std::locale::classic());
    json.precision(15);
    const double runs = batch.runs;
    for (int i = 0; i < times; ++i) {
      reset();
      counters_ = batch.counters;
      GPUWHY_CHECK(cudaDeviceSynchronize());
      const long long wall = wall_ns(batch, events);
      GPUWHY_CHECK(cudaGetLastError());
      json << (i ? ", " : "") << "{\"wall_ns\": " << wall / runs;
      if (events) {
        float milliseconds = 0;
        GPUWHY_CHECK(cudaEventElapsedTime(&milliseconds, start_, end_));
        json << ", \"gpu_ns\": " << static_cast<long long>(milliseconds * 1e6) / runs;
      }
      const char* separator = "";
      json << ", \"counters\": {";
      for (const auto& counter : counters_) {
        json << separator << quoted(counter.first) << ": " << counter.second / runs;
        separator = ", ";
      }
      json << "}}";
    }
    return json.str();
  }

  std::map<std::string, double> counters_;
  cudaEvent_t start_ = nullptr, end_ = nullptr;
};

}  // namespace gpuwhy
