// Keeps the program's threads out of the driver while a window opens or closes. To start, stop or disable, CUPTI takes
// its own lock and then the driver's. A launch takes them in the other order, so the two at once never return.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "clock.hpp"

namespace gpuwhy {

class Gate {
 public:
  // The calls that began before are forgotten, since their ends may have gone unseen.
  void count_from_now() {
    const Lock lock(mutex_);
    ++count_;
    inside_ = 0;
  }

  // What the sampler waits for may itself be waiting for this thread, so a thread that has waited long opens the gate.
  void enter() {
    Lock lock(mutex_);
    if (mine_.count == count_ && mine_.depth) return void(++mine_.depth);
    if (state_ != kOpen) {
      const auto is_open = [&] { return state_ == kOpen; };
      held_since_ = std::min(held_since_, Clock::now());
      if (!changed_.wait_for(lock, kPatience, is_open) && state_ == kLocked)
        changed_.wait_for(lock, kPatience, is_open);
      if (!is_open()) set(kOpen);
    }
    mine_ = {count_, 1};
    ++inside_;
  }

  void leave() {
    const Lock lock(mutex_);
    if (mine_.count == count_ && mine_.depth && !--mine_.depth && !--inside_) changed_.notify_all();
  }

  // Whether every call under way has ended, and then `prepare` has, with no thread having given up.
  template <class Prepare>
  bool shut(Prepare prepare) {
    Lock lock(mutex_);
    set(kShut);
    held_since_ = Clock::time_point::max();
    if (!changed_.wait_for(lock, kLongestCall, [&] { return !inside_ || state_ == kOpen; })) set(kOpen);
    if (state_ == kOpen) return false;
    lock.unlock();
    prepare();
    lock.lock();
    if (state_ == kShut) set(kLocked);
    return state_ == kLocked;
  }

  // How long the first thread to meet the shut gate has waited.
  Clock::duration held() {
    const Lock lock(mutex_);
    const auto now = Clock::now();
    return std::min<Clock::duration>(now - std::min(held_since_, now), kPatience);
  }

  void open() {
    const Lock lock(mutex_);
    set(kOpen);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum State { kOpen, kShut, kLocked };  // kLocked: CUPTI is being called
  static constexpr std::chrono::seconds kLongestCall{30};

  struct Calls {
    uint64_t count;
    int depth;
  };

  void set(State state) {
    state_ = state;
    changed_.notify_all();
  }

  inline static thread_local Calls mine_{};
  std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = kOpen;
  uint64_t count_ = 1;
  int inside_ = 0;  // threads
  Clock::time_point held_since_;
};

}  // namespace gpuwhy
