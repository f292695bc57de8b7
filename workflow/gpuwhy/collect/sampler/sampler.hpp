// Decides when a window opens and closes, and on which thread, and writes the slices.
#pragma once

#include <signal.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "attachment.hpp"
#include "gate.hpp"
#include "recorder.hpp"
#include "store.hpp"

namespace gpuwhy {

enum class Mode { kWindows, kAlways, kRange };  // kRange: from cudaProfilerStart to cudaProfilerStop

struct Settings {
  std::string folder;
  Mode mode;
  bool serialised;
  double overhead, window_s, slice_s;
  uint32_t period;
  uint64_t most_bytes;
};

// One thread at a time takes a step. The sampler's own takes most, behind the gate. What a context's birth or death or a
// module's unloading calls for, that event's thread does, since the driver may hold locks there that another thread
// would wait for. Only the sampler's thread writes slices and warnings: it has no signals.
class Sampler {
 public:
  // CUPTI may add exit handlers as it is first enabled, and the last added runs first. `first_opened` adds ours again.
  Sampler(Settings settings, CUpti_CallbackFunc on_event, void (*first_opened)())
      : settings_(std::move(settings)),
        store_(settings_.folder, settings_.most_bytes),
        attachment_(on_event),
        controller_(settings_.overhead, std::random_device()()),
        recorder_(settings_.period, settings_.serialised, settings_.slice_s),
        first_opened_(first_opened) {}

  void start() {
    attachment_.attach();
    sigset_t all, before;  // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    std::thread([this] { run(); }).detach();
  }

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

  // Where sampling is always on, it is on before the first context's first kernel.
  void context_created(CUcontext context) {
    Lock lock(mutex_);
    if (!std::exchange(is_clock_running_, true)) {
      born_ = paused_at_ = Clock::now();
      open_at_ = born_ + duration(controller_.first_gap_s());
      recorder_.cover_from_now();
    }
    add(context);
    if (settings_.mode == Mode::kAlways && !in_use_)
      step_here(lock, Step::kOpen, [&] { return !in_use_ && !has_left_ && contexts_.size() == 1 && wants_window(); });
  }

  // Around a call that may end a context. At its start the driver holds no lock, so a step under way can finish.
  void hold() {
    Lock lock(mutex_);
    ++holds_;
    await(lock, [&] { return !is_busy_; });
  }

  void release() {
    const Lock lock(mutex_);
    holds_ -= holds_ > 0;
    changed_.notify_all();
  }

  void context_ending(CUcontext context) {
    Lock lock(mutex_);
    contexts_.erase(std::remove(contexts_.begin(), contexts_.end(), context), contexts_.end());
    if (in_use_ == context) step_here(lock, Step::kClose, [&] { return in_use_ == context; });
  }

  // Closing a window waits for the GPU, which would break a graph's capture in another thread.
  void capture_beginning() {
    Lock lock(mutex_);
    ++captures_;
    uses_graphs_ = true;
    await(lock, [&] { return !is_busy_; });
  }

  // One that may have begun while CUPTI was detached.
  void capture_seen() {
    const Lock lock(mutex_);
    captures_ = std::max(captures_, 1);
    uses_graphs_ = true;
  }

  void capture_ended() {
    const Lock lock(mutex_);
    captures_ -= captures_ > 0;
    uses_graphs_ = true;
    changed_.notify_all();
  }

  // Only those around a window are reported. Once CUPTI has left, they are how the contexts are found again.
  void launching(CUcontext context, bool graph) {
    const Lock lock(mutex_);
    ++launches_;
    uses_graphs_ |= graph;
    if (!has_left_ || !context || is_alive(context)) return;
    if (contexts_.empty() && !is_busy_ && Clock::now() > ready_at_) {  // the window's random moment found no work
      recorder_.cover_from_now();
      ready_at_ = Clock::now() + duration(controller_.first_gap_s());
    }
    add(context);
  }

  void module_loaded() {
    const Lock lock(mutex_);
    settled_at_ = Clock::now() + kSettling;
  }

  // Another module may take the same addresses, so the samples so far are taken first.
  void module_unloading() {
    Lock lock(mutex_);
    if (in_use_ && !is_busy_ && !captures_) step_here(lock, Step::kDrain, [&] { return in_use_ != nullptr; });
  }

  // A range is of the context that starts it.
  void set_in_range(bool in_range, CUcontext context) {
    if (settings_.mode != Mode::kRange) return;
    Lock lock(mutex_);
    in_range_ = in_range;
    range_context_ = context;
    await(lock, [&] { return captures_ || (is_idle() && (in_use_ != nullptr) == wants_window()); });
  }

  // For measuring the overhead: whether that state has been reached. The controller's clock stops in a pause, and a
  // window that is under way runs to its end first.
  bool set_paused(bool paused) {
    const Lock lock(mutex_);
    const auto now = Clock::now();
    const bool rests = !in_use_ && !is_watching_ && is_idle() && !attachment_.is_leaving() && due(now) != Step::kLeave;
    if (paused != paused_ && (!paused || rests || settings_.mode != Mode::kWindows)) {
      paused_ = paused;
      if (!paused && is_clock_running_) born_ += now - paused_at_, open_at_ += now - paused_at_;
      paused_at_ = now;
      changed_.notify_all();
    }
    return paused ? rests : settings_.mode == Mode::kWindows || (in_use_ && !is_watching_);
  }

  void exiting() {
    Lock lock(mutex_);
    is_exiting_ = true;
    await(lock, [&] { return is_idle() && !in_use_; });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  // kWatch comes before each kOpen and kClose behind the gate: from then, the gate knows of every call under way.
  enum class Step { kNone, kWatch, kOpen, kDrain, kClose, kLeave };
  static constexpr std::chrono::milliseconds kLead{100}, kDrainEvery{250};
  // CUPTI does not leave a program that has loaded a module this lately, nor try this soon a gate that would not shut.
  static constexpr std::chrono::seconds kSettling{5}, kRetry{60};
  static constexpr int kMostFailures = 3;

  bool is_idle() const { return !is_busy_ && unwritten_.empty() && (failure_.empty() || in_use_); }
  bool is_alive(CUcontext context) const { return std::count(contexts_.begin(), contexts_.end(), context); }

  void add(CUcontext context) {
    if (!is_alive(context)) contexts_.push_back(context);
    changed_.notify_all();
  }

  template <class Condition>
  void await(Lock& lock, Condition holds) {
    changed_.notify_all();
    changed_.wait_for(lock, kPatience, [&] { return ended_ || holds(); });
  }

  template <class Condition>
  void step_here(Lock& lock, Step step, Condition is_needed) {
    ++holds_;
    await(lock, [&] { return !is_busy_; });
    if (!is_busy_ && is_needed()) take(lock, step, false);
    --holds_;
    await(lock, [&] { return unwritten_.empty() && (failure_.empty() || in_use_); });
  }

  bool wants_window() const {
    if (is_exiting_ || (contexts_.empty() && !is_away_) || !failure_.empty()) return false;
    if (settings_.mode == Mode::kWindows)
      return in_use_ ? Clock::now() < close_at_ : is_watching_ || (!paused_ && Clock::now() >= open_at_);
    if (settings_.mode == Mode::kRange) return !paused_ && in_range_;
    return !paused_ && (!in_use_ || contexts_.size() == 1 || Clock::now() < close_at_);  // several take turns
  }

  Step due(Clock::time_point now) const {
    if (is_busy_ || (!is_away_ && (holds_ || (captures_ && !is_exiting_)))) return Step::kNone;
    if ((in_use_ != nullptr) != wants_window() && now >= ready_at_)
      return !is_watching_ ? Step::kWatch : in_use_ ? Step::kClose : Step::kOpen;
    if (in_use_) return now >= drain_at_ ? Step::kDrain : Step::kNone;
    const bool may_leave = !is_away_ && !is_watching_ && !is_exiting_ && !uses_graphs_ && now >= settled_at_;
    return may_leave && wants_to_leave_ ? Step::kLeave : Step::kNone;
  }

  void run() {
    Lock lock(mutex_);
    while (failure_.empty() || in_use_ || !unwritten_.empty()) {
      const auto now = Clock::now();
      if (!unwritten_.empty()) {
        write_oldest(lock);
      } else if (const Step step = due(now); step != Step::kNone) {
        take(lock, step, true);
      } else {
        auto next = now + std::chrono::hours(1);
        for (const auto moment : {open_at_, close_at_, drain_at_, ready_at_, settled_at_}) {
          if (moment > now) next = std::min(next, moment);
        }
        changed_.wait_until(lock, next);
      }
    }
    give_up(failure_);
    changed_.notify_all();
    const bool leaves = !uses_graphs_ && !is_away_, was_watching = is_watching_;
    lock.unlock();
    if (was_watching) attachment_.follow_every_call(false);
    if (leaves) attachment_.leave();
  }

  // The lock is released while CUPTI is called.
  void take(Lock& lock, Step step, bool on_own_thread) {
    const bool returns = step == Step::kWatch && std::exchange(is_away_, false);
    if (returns) contexts_.clear(), captures_ = holds_ = 0;  // what was known may no longer hold
    if (step == Step::kLeave) is_away_ = has_left_ = true;
    const size_t contexts = is_alive(range_context_) ? 1 : contexts_.size();
    if (step == Step::kOpen) in_use_ = is_alive(range_context_) ? range_context_ : contexts_[turns_++ % contexts];
    if (step == Step::kWatch) launches_ = 0, watched_at_ = Clock::now();
    const double launches_per_s = launches_ / std::max(seconds(Clock::now() - watched_at_), seconds(kLead));
    const bool changes = step == Step::kOpen || step == Step::kClose, was_watching = is_watching_;
    is_busy_ = is_stepping_here_ = true;
    std::list<Slice> slices;
    std::string failure;
    bool is_shut_out = false;
    lock.unlock();

    try {
      const driver::Current current(on_own_thread || step == Step::kOpen ? in_use_ : nullptr);  // not a dying one
      if (step == Step::kWatch) watch(returns);
      if (step == Step::kLeave) attachment_.leave();
      if (step == Step::kDrain) recorder_.drain(slices);
      is_shut_out = changes && on_own_thread && !shut_gate(step == Step::kClose);
      if (changes && !is_shut_out) step == Step::kOpen ? open(contexts) : recorder_.close(slices);
      if (!slices.empty()) failures_ = 0;
    } catch (const std::exception& error) {
      const auto* cupti = dynamic_cast<const CuptiError*>(&error);
      if (!cupti || cupti->is_lasting() || step == Step::kWatch || ++failures_ == kMostFailures) failure = error.what();
      if (changes) recorder_.abandon();  // any other step has no gate to disable behind
    }
    gate_.open();
    const bool stays = step == Step::kDrain || (recorder_.is_open() && settings_.mode == Mode::kWindows);
    if (was_watching && !stays) attachment_.follow_every_call(false);

    lock.lock();
    const auto now = Clock::now();
    is_watching_ = step == Step::kWatch || (was_watching && stays);
    if (step == Step::kWatch || is_shut_out) ready_at_ = now + (is_shut_out ? kRetry : kLead);
    if (step == Step::kOpen) close_at_ = now + duration(window_s());
    if (changes && !recorder_.is_open()) schedule(now, launches_per_s);
    drain_at_ = now + kDrainEvery;
    unwritten_.splice(unwritten_.end(), slices);
    if (failure_.empty()) failure_ = std::move(failure);
    is_busy_ = is_stepping_here_ = false;
    changed_.notify_all();
  }

  double window_s() const { return settings_.mode == Mode::kWindows ? settings_.window_s : settings_.slice_s; }

  void schedule(Clock::time_point now, double launches_per_s) {
    in_use_ = nullptr;
    wants_to_leave_ = (settings_.mode == Mode::kWindows || paused_) && !controller_.affords(launches_per_s);
    const double attached_launches_per_s = wants_to_leave_ && !uses_graphs_ ? 0 : launches_per_s;
    const double cost_s = recorder_.take_cost_s();
    open_at_ = now + duration(controller_.next_gap_s(cost_s, seconds(now - born_), attached_launches_per_s));
  }

  void watch(bool returns) {
    attachment_.charging([&] {
      if (returns) attachment_.attach();
      attachment_.follow_every_call(true);
    });
    gate_.count_from_now();
    is_first_open_ |= returns;
  }

  // Disabling waits for the GPU, whose work may wait for a thread at the gate. Here that thread can still be let go.
  bool shut_gate(bool closes) {
    const bool is_shut = gate_.shut([&] { closes && driver::call("cuCtxSynchronize"); });
    const double lead_s = closes ? 0 : Controller::cost_s(0, seconds(kLead));
    recorder_.charge(gate_.held() + attachment_.take_cost() + duration(lead_s));
    return is_shut;
  }

  void open(size_t contexts) {
    recorder_.open(in_use_, contexts);
    if (settings_.mode != Mode::kWindows) recorder_.cover_from_opening();
    if (std::exchange(is_first_open_, false)) first_opened_();
  }

  void write_oldest(Lock& lock) {
    const Slice& slice = unwritten_.front();
    std::string failure;
    lock.unlock();
    try {
      for (const auto& function : slice.sums->functions()) store_.keep_cubin(function.crc);
      store_.write_slice(slice.name, slice.head + slice.sums->json() + "}\n");
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    unwritten_.pop_front();
    if (failure_.empty()) failure_ = std::move(failure);
    changed_.notify_all();
  }

  const Settings settings_;
  Store store_;
  Gate gate_;
  Attachment attachment_;
  std::atomic<bool> ended_{false};
  inline static thread_local bool is_stepping_here_ = false;

  // Under the mutex.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<CUcontext> contexts_;
  CUcontext in_use_ = nullptr, range_context_ = nullptr;
  bool is_busy_ = false, is_watching_ = false, is_clock_running_ = false, is_exiting_ = false;
  bool in_range_ = false, paused_ = false;
  bool wants_to_leave_ = false, is_away_ = false, has_left_ = false;
  bool uses_graphs_ = false;      // then CUPTI stays, to see each capture begin
  int captures_ = 0, holds_ = 0;  // while either is above zero, the sampler's thread takes no step
  size_t turns_ = 0, launches_ = 0;
  Clock::time_point born_, paused_at_, watched_at_, ready_at_, open_at_, close_at_, drain_at_, settled_at_;
  Controller controller_;
  std::list<Slice> unwritten_;
  std::string failure_;  // why sampling is to end

  // The stepping thread's.
  Recorder recorder_;
  void (*const first_opened_)();
  bool is_first_open_ = true;  // since CUPTI attached
  int failures_ = 0;
};

}  // namespace gpuwhy
