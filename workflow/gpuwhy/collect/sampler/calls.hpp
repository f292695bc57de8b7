// What a call of the driver means to the sampler.
#pragma once

#include <cuda.h>
#include <cupti_callbacks.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <initializer_list>

namespace gpuwhy::calls {

enum Trait : unsigned {
  kKnown = 1 << 0,
  kGated = 1 << 1,
  kLaunches = 1 << 2,
  kOfGraphs = 1 << 3,  // any other call makes a graph's node only by being captured
  kBeginsCapture = 1 << 4,
  kEndsCapture = 1 << 5,
  kMayEndContext = 1 << 6,
  kStartsRange = 1 << 7,
  kStopsRange = 1 << 8,
};

inline unsigned traits_of(const char* name) {
  const auto has = [&](std::initializer_list<const char*> parts) {
    return std::any_of(parts.begin(), parts.end(), [&](const char* part) { return std::strstr(name, part); });
  };
  // These launch nothing on a sampled context. One may wait for long, or for the sampler, or be made by a library as
  // it loads, with a lock that CUPTI needs.
  const bool is_free = has({"Synchronize", "Current", "CtxCreate", "CtxRetain", "CtxGet", "cuDeviceGet", "cuDriver",
                            "cuGet", "cuInit", "cuLibrary", "cuModule"});
  return kKnown | kGated * !is_free | kLaunches * has({"Launch"}) | kOfGraphs * has({"Graph", "Capture"}) |
         kBeginsCapture * has({"BeginCapture"}) | kEndsCapture * has({"EndCapture"}) |
         kMayEndContext * has({"cuCtxDestroy", "CtxRelease", "PrimaryCtxReset"}) |
         kStartsRange * has({"cuProfilerStart"}) | kStopsRange * has({"cuProfilerStop"});
}

// Calls are told by name, since the program's CUPTI may know more than these headers. CUDA 13 has some 800.
constexpr CUpti_CallbackId kIds = 2048;

inline unsigned traits(CUpti_CallbackId id, const char* name) {
  static std::atomic<unsigned> known[kIds];
  if (!known[id]) known[id] = traits_of(name);
  return known[id];
}

}  // namespace gpuwhy::calls
