// Decides when the next window opens, so that the windows' costs come to a set share of the time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <utility>

namespace gpuwhy {

class Controller {
 public:
  // A program is taken to run this much slower inside a window. That can't be timed from outside its own work.
  static constexpr double kSlowdownInWindow = 0.3;
  // Each launch is taken to be this much longer for as long as CUPTI is attached.
  static constexpr double kSecondsPerLaunch = 1.5e-6;
  // It aims below the target, so that chance does not carry a run past it.
  static constexpr double kAim = 0.9;
  static constexpr double kFirstGapSeconds = 2;
  // CUPTI leaks a CUDA stream each time that it is attached. Waits that double hold those to the logarithm of the time.
  static constexpr int kReturnsPerDoubling = 32;

  Controller(double overhead, uint64_t seed) : overhead_(kAim * overhead), chance_(seed) {}

  double first_gap_s() { return jittered(kFirstGapSeconds); }

  // `calls_s` is the time in CUPTI's calls for one window. The program is taken to stand still for all of it.
  static double cost_s(double calls_s, double window_s) { return calls_s + kSlowdownInWindow * window_s; }

  // Whether CUPTI may stay attached between windows: that must leave them half of the overhead.
  bool affords(double launches_per_s) const { return launches_per_s * kSecondsPerLaunch <= overhead_ / 2; }

  // CUPTI was attached again, for the window that is next to be paid for.
  void count_return() { doublings_ = ++returns_ / kReturnsPerDoubling; }

  // The wait that pays for the windows so far, with `elapsed_s` on the clock. Its length is random, so that windows
  // can't fall in step with the program. What one wait leaves over or short, the next one makes up.
  double next_gap_s(double cost_s, double elapsed_s, double attached_launches_per_s) {
    const double share = std::max(overhead_ - attached_launches_per_s * kSecondsPerLaunch, overhead_ / 2);
    const double price_s = std::ldexp(cost_s / share, std::exchange(doublings_, 0));
    paid_at_s_ = std::max(paid_at_s_, elapsed_s - price_s) + price_s;  // a long lull earns no burst
    std::uniform_real_distribution<double> either_way(-0.5, 0.5);
    const double owed_s = paid_at_s_ - elapsed_s;
    return std::max(owed_s + either_way(chance_) * std::min(owed_s, price_s), 0.0);
  }

 private:
  double jittered(double mean) { return mean * std::uniform_real_distribution<double>(0.5, 1.5)(chance_); }

  double overhead_, paid_at_s_ = 0;
  int returns_ = 0, doublings_ = 0;
  std::mt19937_64 chance_;
};

}  // namespace gpuwhy
