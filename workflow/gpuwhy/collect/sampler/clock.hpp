// The sampler's one clock.
#pragma once

#include <algorithm>
#include <chrono>

namespace gpuwhy {

using Clock = std::chrono::steady_clock;

// The longest that a thread of the program waits for one thing that the sampler does.
constexpr std::chrono::seconds kPatience{5};

inline double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

inline Clock::duration duration(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

}  // namespace gpuwhy
