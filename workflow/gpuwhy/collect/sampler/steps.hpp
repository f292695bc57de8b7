// Lets one thread at a time call CUPTI, bounds how long the program waits for that, and writes what comes of it. Only
// the sampler's thread writes slices and warnings: it has no signals.
#pragma once

#include <malloc.h>

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "attachment.hpp"
#include "gate.hpp"
#include "recorder.hpp"
#include "store.hpp"

namespace gpuwhy {

class Steps {
 public:
  bool has_ended() const { return ended_; }
  static bool is_stepping_here() { return is_stepping_here_; }  // CUPTI calls back from our calls
  Store& store() { return store_; }
  Gate& gate() { return gate_; }
  Attachment& attachment() { return attachment_; }

  void give_up(const std::string& cause) {
    if (store_.note_warning(cause)) {
      const std::string line = "gpuwhy: sampling has stopped, and the program runs on: " + cause + "\n";
      static_cast<void>(!write(STDERR_FILENO, line.data(), line.size()));
    }
    ended_ = true;
  }

 protected:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kMostFailures = 3;

  Steps(const std::string& folder, uint64_t most_bytes, CUpti_CallbackFunc on_event)
      : store_(folder, most_bytes), attachment_(on_event) {}

  bool is_written() const { return unwritten_.empty() && (failure_.empty() || in_use_); }
  bool is_idle() const { return !is_busy_ && is_written(); }

  // A step may wait for a kernel that never ends. Once it has outlasted one wait, the program waits for it no more.
  template <class Condition>
  void await(Lock& lock, Condition holds) {
    changed_.notify_all();
    if (!changed_.wait_for(lock, kPatience, [&] { return ended_ || is_stuck_ || holds(); })) is_stuck_ = is_busy_;
  }

  template <class Work>
  void step_here(Lock& lock, Work steps) {
    ++holds_;
    await(lock, [&] { return !is_busy_; });
    if (!is_busy_) steps();
    --holds_;
    await(lock, [&] { return is_written(); });
  }

  // The lock is released while CUPTI is called. Whether that went with no error.
  template <class Work>
  bool step(Lock& lock, CUcontext current, Work work) {
    is_busy_ = is_stepping_here_ = true;
    lock.unlock();
    std::string error, failure;
    try {
      const driver::Current pushed(current);
      work();
    } catch (const std::exception& thrown) {
      const auto* cupti = dynamic_cast<const CuptiError*>(&thrown);
      error = thrown.what();
      if (!cupti || cupti->is_lasting() || ++failures_ >= kMostFailures || attachment_.is_lost()) failure = error;
    }
    gate_.open();
    lock.lock();
    if (!cut_.empty()) failures_ = 0;
    unwritten_.splice(unwritten_.end(), cut_);
    if (failure_.empty()) failure_ = std::move(failure);
    stepped_at_ = Clock::now();
    is_busy_ = is_stuck_ = is_stepping_here_ = false;
    changed_.notify_all();
    return error.empty();
  }

  // An error here gets no other try.
  template <class Work>
  void for_good(Work work) {
    try {
      attachment_.charging(work);
    } catch (const CuptiError& error) {
      throw std::runtime_error(error.what());
    }
  }

  void write_oldest(Lock& lock) {
    Slice& slice = unwritten_.front();
    const bool has_closed = !in_use_;
    std::string failure;
    lock.unlock();
    try {
      for (const auto& function : slice.sums->functions()) store_.keep_cubin(function.crc);
      store_.write_slice(slice.name, slice.head + slice.sums->json() + "}\n");
    } catch (const std::exception& error) {
      failure = error.what();
    }
    slice.sums.reset();
    if (has_closed) attachment_.charging([] { malloc_trim(0); });  // gives back what the window freed
    lock.lock();
    unwritten_.pop_front();
    if (failure_.empty()) failure_ = std::move(failure);
    changed_.notify_all();
  }

  Store store_;
  Gate gate_;
  Attachment attachment_;
  std::list<Slice> cut_;  // the stepping thread's

  // Under the mutex.
  std::mutex mutex_;
  std::condition_variable changed_;
  CUcontext in_use_ = nullptr;  // from just before its window opens until that has closed
  bool is_busy_ = false;
  int holds_ = 0;  // while there are any, the sampler's thread takes no step
  Clock::time_point stepped_at_;
  std::list<Slice> unwritten_;
  std::string failure_;  // why sampling is to end

 private:
  inline static thread_local bool is_stepping_here_ = false;
  std::atomic<bool> ended_{false};
  bool is_stuck_ = false;
  int failures_ = 0;
};

}  // namespace gpuwhy
