// One process at a time has a GPU's counters. Where a start finds them taken, CUPTI finalises itself under the threads
// that wait at the gate, and they crash. So they are asked for first, in a way that can fail safely.
#pragma once

#include <cuda.h>
#include <cupti_profiler_target.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <string>
#include <thread>
#include <vector>

#include "clock.hpp"
#include "library.hpp"

namespace gpuwhy {

// Any other fault of this question says nothing of PC sampling.
inline void require_counters(CUcontext context) {
  CUpti_Profiler_Initialize_Params initialise{};
  initialise.structSize = CUpti_Profiler_Initialize_Params_STRUCT_SIZE;
  CUpti_Profiler_GetCounterAvailability_Params ask{};
  ask.structSize = CUpti_Profiler_GetCounterAvailability_Params_STRUCT_SIZE;
  ask.ctx = context;
  CUptiResult status = cuptiProfilerInitialize(&initialise);
  if (status == CUPTI_SUCCESS) status = cuptiProfilerGetCounterAvailability(&ask);
  std::vector<uint8_t> image(ask.counterAvailabilityImageSize);
  ask.pCounterAvailabilityImage = image.data();
  if (status == CUPTI_SUCCESS) status = cuptiProfilerGetCounterAvailability(&ask);
  if (status == CUPTI_ERROR_HARDWARE_BUSY || status == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)
    throw CuptiError(status, "");
}

// Keeps the machine's other samplers from taking the counters between that question and the start. Where it can't be
// had, the sampler goes on without.
class Turn {
 public:
  // Another user's file in /tmp can be opened only without O_CREAT.
  explicit Turn(const std::string& path) : file_(open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0444)) {
    if (file_ < 0) file_ = open(path.c_str(), kFlags);
    const auto deadline = Clock::now() + kPatience / 2;
    while (flock(file_, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK && Clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

  ~Turn() {
    if (file_ >= 0) flock(file_, LOCK_UN), close(file_);  // a forked child may have the file too
  }

  Turn(const Turn&) = delete;

 private:
  static constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  int file_;
};

}  // namespace gpuwhy
