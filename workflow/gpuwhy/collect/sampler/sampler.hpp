// Decides when a window opens and closes, and when CUPTI leaves and comes back.
#pragma once

#include <signal.h>

#include <thread>

#include "steps.hpp"

namespace gpuwhy {

enum class Mode { kWindows, kAlways, kRange };  // kRange: from cudaProfilerStart to cudaProfilerStop

struct Settings {
  std::string folder, turns;
  Mode mode;
  bool serialised;
  double overhead, window_s, slice_s;
  uint32_t period;
  uint64_t most_bytes;
};

// The sampler's own thread takes most steps, behind the gate. What a context's birth or death or a module's unloading
// calls for, that event's thread does, since the driver may hold locks there that another thread would wait for.
class Sampler : public Steps {
 public:
  // CUPTI may add exit handlers as it is first enabled, and the last added runs first. `first_opened` adds ours again.
  Sampler(Settings settings, CUpti_CallbackFunc on_event, void (*first_opened)())
      : Steps(settings.folder, settings.most_bytes, on_event),
        settings_(std::move(settings)),
        controller_(settings_.overhead, std::random_device()()),
        recorder_(settings_.period, settings_.serialised, settings_.slice_s),
        first_opened_(first_opened) {}

  void start() {
    attachment_.attach([] {});
    sigset_t all, before;  // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    std::thread([this] { run(); }).detach();
  }

  // Where sampling is always on, it is on before the first context's first kernel.
  void context_created(CUcontext context) {
    Lock lock(mutex_);
    if (!std::exchange(is_clock_running_, true)) born_ = paused_at_ = counted_from_ = Clock::now();
    step_here(lock, [&] {
      if (contexts_.empty()) {  // no window stands for the time with none
        open_at_ = std::max(open_at_, Clock::now() + duration(controller_.first_gap_s()));
        recorder_.cover_from_now();
      }
      if (failure_.empty()) enable(lock, context, false);
      if (settings_.mode == Mode::kAlways && !has_left_ && contexts_.size() == 1 && wants_window()) open(lock, false);
    });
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
    if (found_ == context) found_ = nullptr;
    if (!is_alive(context)) return;
    contexts_.erase(std::find(contexts_.begin(), contexts_.end(), context));
    if (contexts_.empty()) captures_ = 0;
    step_here(lock, [&] {
      if (in_use_ == context) close(lock, false);
      step(lock, nullptr, [&] { disable_sampling(context); });
    });
    if (in_use_ != context) return;
    is_stranded_ = true;
    failure_ = "a context was destroyed before its window could close";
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

  // Once CUPTI has been away, this is how the contexts are found again.
  void launching(CUcontext context, bool graph) {
    Lock lock(mutex_);
    ++launches_;
    uses_graphs_ |= graph;
    if (!is_costly_) {
      const double counted_s = std::max(seconds(Clock::now() - counted_from_), kLeastCountedSeconds);
      is_costly_ = !controller_.affords(launches_ / counted_s);
      if (is_costly_) changed_.notify_all();
    }
    if (!context || found_ || is_alive(context) || Clock::now() < retry_at_) return;
    found_ = context;
    await(lock, [&] { return found_ != context; });
  }

  // Another module may take the same addresses, so the samples so far are taken first.
  void module_unloading() {
    Lock lock(mutex_);
    if (in_use_ && !is_busy_ && !captures_) step_here(lock, [&] { drain(lock, false); });
  }

  // A range is of the context that starts it.
  void set_in_range(bool in_range, CUcontext context) {
    if (settings_.mode != Mode::kRange) return;
    Lock lock(mutex_);
    in_range_ = in_range;
    range_context_ = context;
    const auto has_followed = [&] { return is_idle() && (in_use_ != nullptr) == wants_window(); };
    await(lock, [&] { return captures_ || Clock::now() < retry_at_ || has_followed(); });
  }

  // For measuring the overhead: whether that state has been reached. The controller's clock stops in a pause, and a
  // window that is under way runs to its end first.
  bool set_paused(bool paused) {
    const Lock lock(mutex_);
    const auto now = Clock::now();
    const bool rests = !in_use_ && !wants_window() && !wants_to_leave() && is_idle() && !attachment_.is_leaving() &&
                       (is_away_ || !contexts_.empty());
    if (paused != paused_ && (!paused || rests || settings_.mode != Mode::kWindows)) {
      paused_ = paused;
      if (!paused && is_clock_running_) born_ += now - paused_at_, open_at_ += now - paused_at_;
      paused_at_ = now;
      changed_.notify_all();
    }
    return paused ? rests : settings_.mode == Mode::kWindows || (in_use_ && !is_busy_);
  }

  void exiting() {
    Lock lock(mutex_);
    if (std::exchange(is_exiting_, true)) return;  // there is a handler for each attachment
    await(lock, [&] { return is_idle() && !in_use_; });
  }

 private:
  enum class Change { kEnable, kOpen, kClose, kLeave };
  // A call that began before CUPTI came back is unknown to the gate, and is given this long to end. Enabling also
  // waits for it, by taking the driver's lock.
  static constexpr std::chrono::milliseconds kLead{100};
  static constexpr std::chrono::milliseconds kDrainEvery{250};
  static constexpr std::chrono::seconds kRetry{60};  // after the gate would not shut
  static constexpr double kLeastCountedSeconds = 1;  // so that a short burst of launches does not send CUPTI away

  bool is_alive(CUcontext context) const { return std::count(contexts_.begin(), contexts_.end(), context); }

  // On its return, CUPTI would not name the kernels of each of several contexts.
  bool wants_to_leave() const {
    if (contexts_.size() > 1) return false;
    return (settings_.mode == Mode::kWindows || paused_) && is_costly_ && !is_away_ && !uses_graphs_ && !is_exiting_;
  }

  bool wants_window() const {
    if (is_exiting_ || (contexts_.empty() && !is_away_) || !failure_.empty()) return false;
    if (settings_.mode == Mode::kWindows)
      return in_use_ ? Clock::now() < close_at_ : !paused_ && Clock::now() >= open_at_;
    if (settings_.mode == Mode::kRange) return !paused_ && in_range_;
    return !paused_ && (!in_use_ || contexts_.size() == 1 || Clock::now() < close_at_);  // several take turns
  }

  void run() {
    Lock lock(mutex_);
    while (!is_stranded_ && (failure_.empty() || in_use_ || !unwritten_.empty())) {
      const auto now = Clock::now();
      if (take_what_is_due(lock, now)) continue;
      auto next = now + std::chrono::hours(1);
      for (const auto moment : {open_at_, close_at_, stepped_at_ + kDrainEvery, ready_at_, retry_at_}) {
        if (moment > now) next = std::min(next, moment);
      }
      changed_.wait_until(lock, next);
    }
    give_up(failure_);
    changed_.notify_all();
    if (is_stranded_) return;
    lock.unlock();
    attachment_.leave();
  }

  bool take_what_is_due(Lock& lock, Clock::time_point now) {
    if (!unwritten_.empty()) return write_oldest(lock), true;
    if (is_away_) return (found_ || wants_window()) && (come_back(lock), true);
    if (is_busy_ || holds_) return false;
    if (found_) return enable_found(lock), true;
    if (captures_ && !is_exiting_) return false;
    if ((in_use_ != nullptr) != wants_window() && now >= std::max(ready_at_, retry_at_))
      return in_use_ ? close(lock, true) : open(lock, true), true;
    if (in_use_) return now >= stepped_at_ + kDrainEvery && (drain(lock, true), true);
    return wants_to_leave() && !wants_window() && now >= retry_at_ && (go_away(lock), true);
  }

  // Disabling waits for the GPU, whose work may wait for a thread at the gate. So that wait comes first, while the
  // thread can still be let go. An event's own thread needs no gate: its context has no launches.
  template <class Work>
  bool gated_step(Lock& lock, Change change, CUcontext context, bool on_own_thread, Work work) {
    bool is_shut = true, yields = false;  // to a capture that the last calls have shown
    const auto prepare = [&] {
      lock.lock();
      yields = change != Change::kEnable && captures_ && !is_exiting_;
      const auto disabled = change == Change::kLeave ? contexts_ : std::vector(change == Change::kClose, context);
      lock.unlock();
      if (!yields) std::for_each(disabled.begin(), disabled.end(), driver::synchronise);
    };
    const bool went_well = step(lock, context, [&] {
      if (on_own_thread) is_shut = gate_.shut(prepare);
      if (on_own_thread) recorder_.charge(gate_.held() + attachment_.take_cost());
      if (is_shut && !yields) work();
    });
    if (!is_shut) retry_at_ = Clock::now() + kRetry;
    return went_well && is_shut;
  }

  // Finalising leaks 2 MiB for each context that is still enabled.
  void go_away(Lock& lock) {
    bool has_left = false;
    gated_step(lock, Change::kLeave, nullptr, true, [&, enabled = contexts_] {
      for (const CUcontext context : enabled) {
        const driver::Current pushed(context);
        attachment_.charging([&] { disable_sampling(context); });
      }
      attachment_.leave();
      has_left = true;
    });
    if (!has_left) return;
    is_away_ = has_left_ = true;
    contexts_.clear();
  }

  void come_back(Lock& lock) {
    holds_ = launches_ = 0;
    is_away_ = is_costly_ = false;
    const auto forget = [&] {
      const Lock again(mutex_);
      contexts_.clear();
      found_ = nullptr;
      captures_ = 0;
      is_first_open_ = true;
      controller_.count_return();
    };
    step(lock, nullptr, [&] {
      for_good([&] { attachment_.attach(forget); });
      gate_.count_from_now();
      recorder_.charge(duration(Controller::cost_s(0, seconds(kLead))));
    });
    counted_from_ = Clock::now();
    ready_at_ = counted_from_ + kLead;
  }

  void enable_found(Lock& lock) {
    if (contexts_.empty() && Clock::now() > ready_at_) {  // a window that followed a launch would not be at random
      recorder_.leave_out(Clock::now() - ready_at_);
      ready_at_ = Clock::now() + duration(controller_.first_gap_s());
    }
    enable(lock, found_, true);
    found_ = nullptr;
  }

  void enable(Lock& lock, CUcontext context, bool on_own_thread) {
    if (is_alive(context)) return;
    const auto work = [&] { for_good([&] { enable_sampling(context); }); };
    if (gated_step(lock, Change::kEnable, context, on_own_thread, work)) contexts_.push_back(context);
  }

  void open(Lock& lock, bool on_own_thread) {
    const size_t contexts = is_alive(range_context_) ? 1 : contexts_.size();
    in_use_ = is_alive(range_context_) ? range_context_ : contexts_[turns_++ % contexts];
    std::unique_ptr<Turn> turn;
    step(lock, nullptr, [&] { turn = std::make_unique<Turn>(settings_.turns); });
    if (on_own_thread && (holds_ || captures_)) return void(in_use_ = nullptr);  // it came while the lock was released
    gated_step(lock, Change::kOpen, in_use_, on_own_thread, [&, shows = has_left_ || contexts_.size() > 1] {
      recorder_.open(in_use_, contexts);
      if (shows) attachment_.show_modules(true);
      if (settings_.mode != Mode::kWindows) recorder_.cover_from_opening();
      if (std::exchange(is_first_open_, false)) first_opened_();
    });
    close_at_ = Clock::now() + duration(settings_.mode == Mode::kWindows ? settings_.window_s : settings_.slice_s);
    if (recorder_.is_open()) return;
    schedule();  // what a failed try cost is too little to outwait another process's window
    open_at_ = std::max(open_at_, Clock::now() + duration(controller_.first_gap_s()));
  }

  void drain(Lock& lock, bool on_own_thread) {
    step(lock, on_own_thread ? in_use_ : nullptr, [&] { recorder_.drain(cut_); });
  }

  void close(Lock& lock, bool on_own_thread) {
    const CUcontext current = on_own_thread ? in_use_ : nullptr;  // a dying one is not to be pushed
    gated_step(lock, Change::kClose, current, on_own_thread, [&] {
      attachment_.show_modules(false);
      recorder_.close(cut_);
    });
    if (!recorder_.is_open()) schedule();
  }

  void schedule() {
    const auto now = Clock::now();
    const double launches_per_s = std::exchange(launches_, 0) / seconds(now - std::exchange(counted_from_, now));
    in_use_ = nullptr;
    const double cost_s = recorder_.take_cost_s(), attached_launches_per_s = wants_to_leave() ? 0 : launches_per_s;
    open_at_ = now + duration(controller_.next_gap_s(cost_s, seconds(now - born_), attached_launches_per_s));
  }

  const Settings settings_;

  // Under the mutex.
  std::vector<CUcontext> contexts_;  // each has PC sampling enabled
  CUcontext range_context_ = nullptr, found_ = nullptr;
  bool is_stranded_ = false;  // with a window on a context that is gone
  bool is_clock_running_ = false, is_exiting_ = false, in_range_ = false, paused_ = false;
  bool is_costly_ = false, is_away_ = false, has_left_ = false;  // of CUPTI, between windows
  bool uses_graphs_ = false;                                     // then it stays, to see each capture begin
  int captures_ = 0;  // while there are any, no window opens or closes
  size_t turns_ = 0, launches_ = 0;
  Clock::time_point born_, paused_at_, counted_from_, ready_at_, retry_at_, open_at_, close_at_;
  Controller controller_;

  // The stepping thread's.
  Recorder recorder_;
  void (*const first_opened_)();
  bool is_first_open_ = true;  // since CUPTI attached
};

}  // namespace gpuwhy
