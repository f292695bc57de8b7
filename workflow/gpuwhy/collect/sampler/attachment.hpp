// CUPTI's hold on the process, and which events it reports. For as long as it is attached it slows every launch, and
// more so once it has sampled. Only cuptiFinalize ends that.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "clock.hpp"
#include "library.hpp"

namespace gpuwhy {

constexpr CUpti_CallbackId kBeginCapture[] = {
    CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture,        CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2,     CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2_ptsz,
#if CUDA_VERSION >= 12030
    CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph, CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph_ptsz,
#endif
};
constexpr CUpti_CallbackId kEndCapture[] = {CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture,
                                            CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture_ptsz};
constexpr CUpti_CallbackId kMayEndContext[] = {
    CUPTI_DRIVER_TRACE_CBID_cuCtxDestroy_v2,           CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxRelease,
    CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset,   CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxRelease_v2,
    CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset_v2};
constexpr CUpti_CallbackId kRange[] = {CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop};

template <class Ids>
bool is_among(CUpti_CallbackId id, const Ids& ids) {
  return std::count(std::begin(ids), std::end(ids), id);
}

class Attachment {
 public:
  explicit Attachment(CUpti_CallbackFunc on_event) : on_event_(on_event) {}

  // It also takes back a leave() that no call has yet carried out.
  void attach() {
    for (State found = kLeaving; !state_.compare_exchange_weak(found, kAttached); found = kLeaving) {
      if (found == kAttached) return;
      if (found == kDetached) return subscribe();
      std::this_thread::yield();
    }
  }

  // Every call is followed only around a window, since that slows each.
  void follow_every_call(bool follows) {
    if (state_ != kAttached) return;
    if (follows) check(cuptiEnableDomain(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API), "cuptiEnableDomain");
    for (CUpti_CallbackId id = 1; !follows && id < CUPTI_DRIVER_TRACE_CBID_SIZE + kNewerCalls; ++id) {
      if (!is_always_followed(id)) cuptiEnableCallback(0, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
    for (CUpti_CallbackId id : kCatchingUp)
      cuptiEnableCallback(follows && has_left_, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id);
  }

  // CUPTI is to be finalised at the end of one of the program's own calls, so the next one does it.
  void leave() {
    if (state_ != kAttached || cuptiEnableDomain(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API) != CUPTI_SUCCESS) return;
    has_left_ = true;
    state_ = kLeaving;
  }

  bool is_leaving() const { return state_ == kLeaving || state_ == kFinalising; }

  // Whether this attachment has not yet met the module, which it is told of at each launch.
  bool is_new(uint32_t module) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return modules_.insert(module).second;
  }

  // Finalising may wait for the GPU, which would break a capture.
  void stay_for_good() { stays_ = true; }

  // Around each event. Finalising crashes a thread that lingers in another, so from leave() on none is handled.
  template <class Handle>
  void pass(bool ends_a_call, Handle handle) {
    ++in_events_;
    State found = kLeaving;
    if (state_ == kAttached) {
      handle();
    } else if (ends_a_call && !stays_ && in_events_ == 1 && state_.compare_exchange_strong(found, kFinalising)) {
      charging([] { cuptiFinalize(); });
      state_ = kDetached;
    }
    --in_events_;
  }

  // For what attaching and leaving take of the program's own threads.
  template <class Work>
  void charging(Work work) {
    const auto start = Clock::now();
    work();
    cost_ += (Clock::now() - start).count();
  }

  Clock::duration take_cost() { return Clock::duration(cost_.exchange(0)); }

 private:
  enum State { kDetached, kAttached, kLeaving, kFinalising };
  static constexpr CUpti_CallbackId kNewerCalls = 256;  // the program's CUPTI may be newer than these headers
  static constexpr CUpti_CallbackId kResources[] = {
      CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
      CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING};
  // These show a module that was loaded, and a capture that began, while CUPTI was detached.
  static constexpr CUpti_CallbackId kCatchingUp[] = {CUPTI_CBID_RESOURCE_MODULE_PROFILED,
                                                     CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED};

  static bool is_always_followed(CUpti_CallbackId id) {
    return is_among(id, kBeginCapture) || is_among(id, kEndCapture) || is_among(id, kMayEndContext) ||
           is_among(id, kRange);
  }

  void subscribe() {
    modules_.clear();  // no event is handled before the next lines
    check(cuptiSubscribe(&subscriber_, on_event_, nullptr), "cuptiSubscribe");
    state_ = kAttached;
    const auto follow = [&](CUpti_CallbackDomain domain, CUpti_CallbackId id) {
      check(cuptiEnableCallback(1, subscriber_, domain, id), "cuptiEnableCallback");
    };
    for (CUpti_CallbackId id : kResources) follow(CUPTI_CB_DOMAIN_RESOURCE, id);
    for (CUpti_CallbackId id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
      if (is_always_followed(id)) follow(CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }

  const CUpti_CallbackFunc on_event_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::atomic<State> state_{kDetached};
  std::atomic<int> in_events_{0};
  std::atomic<bool> stays_{false};
  std::atomic<Clock::rep> cost_{0};
  bool has_left_ = false;
  std::mutex mutex_;
  std::set<uint32_t> modules_;
};

}  // namespace gpuwhy
