// CUPTI's hold on the process. For as long as it is attached it slows every launch, and only cuptiFinalize ends that.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "calls.hpp"
#include "clock.hpp"
#include "library.hpp"

namespace gpuwhy {

class Attachment {
 public:
  explicit Attachment(CUpti_CallbackFunc on_event) : on_event_(on_event) {}

  // A leave() that no call has yet carried out is taken back. Otherwise `afresh` is called, before the first event.
  template <class Afresh>
  void attach(Afresh afresh) {
    for (State found = kLeaving; !state_.compare_exchange_strong(found, kAttached); found = kLeaving) {
      if (found == kAttached) return;
      if (found == kDetached) return afresh(), subscribe();
      std::this_thread::yield();
    }
  }

  // CUPTI is to be finalised at the end of one of the program's own calls, so the next one does it.
  void leave() {
    State found = kAttached;
    if (!is_lost()) state_.compare_exchange_strong(found, kLeaving);
    if (stays_) stay_for_good();
  }

  bool is_leaving() const { return state_ == kLeaving || state_ == kFinalising; }

  // On some errors CUPTI finalises itself, and does not say so.
  bool is_lost() const {
    uint32_t on = 0;
    if (state_ != kAttached) return false;
    return cuptiGetCallbackState(&on, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, kResources[0]) != CUPTI_SUCCESS || !on;
  }

  // Finalising may wait for the GPU, which would break a capture.
  void stay_for_good() {
    stays_ = true;
    State found = kLeaving;
    state_.compare_exchange_strong(found, kAttached);
  }

  // Each launch then shows its module, which may have been loaded while CUPTI was away. Without that, CUPTI also names
  // the kernels of only some of several contexts. A module shown before PC sampling is enabled never gets a sample.
  void show_modules(bool shown) {
    cuptiEnableCallback(shown, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED);
  }

  bool is_new(uint32_t module) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return modules_.insert(module).second;
  }

  // Around each event. Finalising crashes a thread that lingers in another, so from leave() on none is handled.
  template <class Handle>
  void pass(bool ends_a_call, Handle handle) {
    ++in_events_;
    State found = kLeaving;
    if (state_ == kAttached) {
      handle();
    } else if (ends_a_call && in_events_ == 1 && state_.compare_exchange_strong(found, kFinalising)) {
      charging([] { cuptiFinalize(); });
      state_ = kDetached;
    }
    --in_events_;
  }

  // For the time that coming and going take.
  template <class Work>
  void charging(Work work) {
    const auto start = Clock::now();
    work();
    cost_ += (Clock::now() - start).count();
  }

  Clock::duration take_cost() { return Clock::duration(cost_.exchange(0)); }

 private:
  enum State { kDetached, kAttached, kLeaving, kFinalising };
  static constexpr CUpti_CallbackId kResources[] = {
      CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
      CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
      CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED};

  // Calls are followed for the whole attachment: a thread that is in one as that stops is never reported again.
  void subscribe() {
    modules_.clear();  // no event is being handled
    check(cuptiSubscribe(&subscriber_, on_event_, nullptr), "cuptiSubscribe");
    state_ = kAttached;
    for (CUpti_CallbackId id : kResources)
      check(cuptiEnableCallback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id), "cuptiEnableCallback");
    for (CUpti_CallbackId id = 1; id < calls::kIds; ++id) {
      const char* name = nullptr;
      if (cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name) continue;
      if (calls::traits(id, name) != calls::kKnown)
        check(cuptiEnableCallback(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API, id), "cuptiEnableCallback");
    }
  }

  const CUpti_CallbackFunc on_event_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::atomic<State> state_{kDetached};
  std::atomic<int> in_events_{0};
  std::atomic<bool> stays_{false};
  std::atomic<Clock::rep> cost_{0};
  std::mutex mutex_;
  std::set<uint32_t> modules_;
};

}  // namespace gpuwhy
