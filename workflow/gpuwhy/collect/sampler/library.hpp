// Making CUPTI ready, and its errors in plain words.
#pragma once

#include <cupti_result.h>
#include <cupti_version.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace gpuwhy {

struct CuptiError : std::runtime_error {
  CuptiError(CUptiResult status, const char* call) : std::runtime_error(explained(status, call)), status(status) {}

  // Another process may hold the hardware for a moment, so other errors get another try.
  bool is_lasting() const { return lasting_cause(status) != nullptr; }

  CUptiResult status;

 private:
  static const char* lasting_cause(CUptiResult status) {
    constexpr int kMigNotSupported = 43;  // the headers of CUDA 12.6 and before have no name for it
    switch (static_cast<int>(status)) {
      case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
      case CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES:
        return "this user may not read the GPU's counters; `gpuwhy doctor` has the remedy";
      case CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
        return "another profiler is attached";
      case CUPTI_ERROR_NOT_SUPPORTED:
        return "this CUPTI can't sample this GPU; use one as new as the driver";
      case CUPTI_ERROR_NOT_INITIALIZED:
        return "CUPTI could not start; it needs a driver as new as itself, and libnvperf_host.so beside it";
      case CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED:
      case CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED:
      case kMigNotSupported:
        return "CUPTI can't sample a virtual GPU, a MIG instance, or in confidential computing; use a whole GPU";
      default:
        return nullptr;
    }
  }

  static std::string explained(CUptiResult status, const char* call) {
    if (const char* cause = lasting_cause(status)) return cause;
    if (status == CUPTI_ERROR_HARDWARE_BUSY) return "another process, such as DCGM, holds the GPU's counters";
    const char* name = nullptr;
    cuptiGetResultString(status, &name);
    return std::string(call) + " failed with " + (name ? name : "error " + std::to_string(status));
  }
};

inline void check(CUptiResult status, const char* call) {
  if (status != CUPTI_SUCCESS) throw CuptiError(status, call);
}

// The program may have loaded a CUPTI of its own under the same name, as PyTorch does. Then that one is called.
inline void prepare_cupti() {
  constexpr uint32_t kFirstWithLongerRecords = 22;  // CUDA 12.4
  uint32_t version = 0;
  check(cuptiGetVersion(&version), "cuptiGetVersion");
  if ((version < kFirstWithLongerRecords) != (CUPTI_API_VERSION < kFirstWithLongerRecords))
    throw std::runtime_error("the program's own CUPTI lays samples out otherwise; set CUDA_HOME to its CUDA version");

  // CUPTI opens these by their bare names, and does not look in its own folder.
  Dl_info found;
  if (!dladdr(reinterpret_cast<void*>(&cuptiGetVersion), &found)) return;
  const std::string path = found.dli_fname;
  for (const char* name : {"libnvperf_host.so", "libnvperf_target.so"})
    dlopen((path.substr(0, path.rfind('/') + 1) + name).c_str(), RTLD_LAZY);
  dlerror();  // a missing one must not look like the program's own error
}

}  // namespace gpuwhy
