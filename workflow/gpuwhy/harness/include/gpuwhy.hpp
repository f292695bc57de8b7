// The harness for a CUDA C++ program: warm-ups, repetitions, the capture range, timings and the gate's result.
// It writes the JSON that docs/protocol.md describes. Run by hand, a program does one repetition.
#pragma once

#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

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
  virtual void reset() {}             // before each repetition, untimed
  virtual void run() = 0;             // one repetition; the harness waits for the GPU before it stops the clock
  virtual std::string wrong() = 0;    // what is wrong with the last repetition's result, or ""
  virtual cudaStream_t stream() { return nullptr; }  // where a repetition ends, for CUDA-event timing
  void count(const std::string& name, double amount = 1) { counters_[name] += amount; }

  int measure() {
    const std::string mode = setting("GPUWHY_MODE", "gate"), report = setting("GPUWHY_REPORT", "");
    const bool profiled = mode == "capture" || mode == "profile";
    GPUWHY_CHECK(cudaEventCreate(&start_));
    GPUWHY_CHECK(cudaEventCreate(&end_));
    repeat(1, false);
    std::string fault = wrong();
    const std::string warmups = repeat(std::stoi(setting("GPUWHY_WARMUPS", "0")), !profiled);
    if (profiled) GPUWHY_CHECK(cudaProfilerStart());
    const std::string repetitions = repeat(std::stoi(setting("GPUWHY_REPETITIONS", "1")), !profiled);
    if (profiled) GPUWHY_CHECK(cudaProfilerStop());
    if (fault.empty()) fault = wrong();

    const std::string json = "{\"protocol\": 1, \"warmups\": [" + warmups + "], \"repetitions\": [" + repetitions +
                             "], \"gate\": {\"passed\": " + (fault.empty() ? "true" : "false") +
                             ", \"detail\": " + quoted(fault) + "}}\n";
    if (report.empty()) {
      std::fputs(json.c_str(), stdout);
      return fault.empty() ? 0 : 1;
    }
    return (std::ofstream(report) << json << std::flush) ? 0 : 1;
  }

 private:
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

  // A profiled repetition records no CUDA events, which would show in its trace as the workload's.
  std::string repeat(int times, bool events) {
    std::ostringstream json;
    json.imbue(std::locale::classic());
    json.precision(15);
    for (int i = 0; i < times; ++i) {
      reset();
      counters_.clear();
      GPUWHY_CHECK(cudaDeviceSynchronize());
      std::chrono::nanoseconds wall;
      {
        Range range("gpuwhy-repetition");
        if (events) GPUWHY_CHECK(cudaEventRecord(start_, stream()));
        const auto begin = std::chrono::steady_clock::now();
        run();
        if (events) GPUWHY_CHECK(cudaEventRecord(end_, stream()));
        GPUWHY_CHECK(cudaDeviceSynchronize());
        wall = std::chrono::steady_clock::now() - begin;
      }
      GPUWHY_CHECK(cudaGetLastError());
      json << (i ? ", " : "") << "{\"wall_ns\": " << wall.count();
      if (events) {
        float milliseconds = 0;
        GPUWHY_CHECK(cudaEventElapsedTime(&milliseconds, start_, end_));
        json << ", \"gpu_ns\": " << static_cast<long long>(milliseconds * 1e6);
      }
      const char* separator = "";
      json << ", \"counters\": {";
      for (const auto& counter : counters_) {
        json << separator << quoted(counter.first) << ": " << counter.second;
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
