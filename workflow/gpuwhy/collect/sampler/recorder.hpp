// Opens, drains and closes one window after another, and cuts their samples into slices. For one thread at a time.
#pragma once

#include <unistd.h>

#include <chrono>
#include <list>
#include <memory>

#include "clock.hpp"
#include "controller.hpp"
#include "counters.hpp"
#include "driver.hpp"
#include "window.hpp"

namespace gpuwhy {

struct Slice {
  std::string name, head;  // its file's, and that file's text up to the sums
  std::unique_ptr<Sums> sums;
};

class Recorder {
 public:
  Recorder(uint32_t period, bool serialised, double slice_s)
      : period_(period), serialised_(serialised), slice_s_(slice_s) {}

  bool is_open() const { return window_ != nullptr; }

  // The next slice stands for the time from then.
  void cover_from_now() { covered_to_ = Clock::now(); }
  void leave_out(Clock::duration time) { covered_to_ += time; }
  void cover_from_opening() { covered_to_ = slice_from_; }

  // The window stands for `contexts` of them, which take turns.
  void open(CUcontext context, size_t contexts) {
    const Charged charged{calls_};
    gpu_ = driver::current_gpu();
    contexts_ = contexts;
    const uint32_t period = tuned_ && gpu_.major < kFirstUntunedMajor ? period_ : 0;
    sums_ = std::make_unique<Sums>();
    require_counters(context);
    try {
      window_ = std::make_unique<Window>(context, period, serialised_, configured_, taken_);
    } catch (const SettingsRefused&) {
      tuned_ = false;  // for the next try
      throw;
    }
    slice_from_ = Clock::now();
  }

  void drain(std::list<Slice>& slices) {
    {
      const Charged charged{calls_};
      window_->drain(*sums_);
    }
    if (seconds(Clock::now() - slice_from_) < slice_s_) return;
    slices.push_back(cut(*window_, Clock::now()));
    sums_ = std::make_unique<Sums>();
    calls_ = {};
  }

  // The window is gone afterwards, even where this throws.
  void close(std::list<Slice>& slices) {
    const auto stopped = Clock::now();
    const auto window = std::move(window_);
    {
      const Charged charged{calls_};
      window->close(*sums_);
    }
    slices.push_back(cut(*window, stopped));
  }

  // For time that the window took of the program outside these calls.
  void charge(Clock::duration time) { calls_ += time; }

  // What the last window cost, or the attempt to open it.
  double take_cost_s() {
    return Controller::cost_s(seconds(std::exchange(calls_, {})), seconds(std::exchange(sampled_, {})));
  }

 private:
  // On a GB10, setting the period or the buffer is said to break sampling.
  static constexpr int kFirstUntunedMajor = 12;

  // The time inside it is charged to the window, whether or not it throws.
  struct Charged {
    Clock::duration& total;
    const Clock::time_point start = Clock::now();
    ~Charged() { total += Clock::now() - start; }
  };

  static std::string ns(Clock::duration time) { return std::to_string(std::chrono::nanoseconds(time).count()); }

  // A slice stands for all the time since the last one, of which it sampled a part.
  Slice cut(const Window& window, Clock::time_point end) {
    const auto to_wall = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
    const auto sampled = end - slice_from_;
    const auto cost = duration(Controller::cost_s(seconds(calls_), seconds(sampled)));
    const std::string end_ns = ns(end.time_since_epoch() + to_wall), process = std::to_string(getpid());
    std::string reasons;
    for (const std::string& name : window.reasons()) reasons += (reasons.empty() ? "" : ", ") + quoted(name);
    std::string head = "{\"schema_version\": 1, \"gpu\": " + quoted(gpu_.name) + ", \"process\": " + process +
                       ", \"contexts\": " + std::to_string(contexts_) +
                       ", \"period\": " + std::to_string(window.period()) + ",\n\"reasons\": [" + reasons +
                       "],\n\"start_ns\": " + ns(covered_to_.time_since_epoch() + to_wall) + ", \"end_ns\": " + end_ns +
                       ", \"sampled_ns\": " + ns(sampled) + ", \"cost_ns\": " + ns(cost) + ",\n";
    sampled_ += sampled;
    covered_to_ = slice_from_ = end;
    return {end_ns + "-" + process + ".json", std::move(head), std::move(sums_)};
  }

  const uint32_t period_;
  const bool serialised_;
  const double slice_s_;
  Buffer configured_, taken_;
  std::unique_ptr<Window> window_;
  std::unique_ptr<Sums> sums_;
  driver::Gpu gpu_;
  Clock::duration calls_{}, sampled_{};
  Clock::time_point covered_to_, slice_from_;
  size_t contexts_ = 1;
  bool tuned_ = true;
};

}  // namespace gpuwhy
