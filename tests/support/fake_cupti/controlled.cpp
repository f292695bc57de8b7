// Drives the sampler's controller with a made-up clock:
// `controlled OVERHEAD CALLS_S LATER_CALLS_S WINDOWS LAUNCH_RATE RETURNS`. CUPTI returns for that many of the windows.
#include <cstdio>
#include <cstdlib>

#include "controller.hpp"

int main(int, char** word) {
  gpuwhy::Controller controller(std::atof(word[1]), 1);
  double now = controller.first_gap_s();
  for (int i = 0, windows = std::atoi(word[4]); i < windows; ++i) {
    const double calls = std::atof(word[2 * i < windows ? 2 : 3]);
    std::printf("%f %f\n", now, calls);
    if (i < std::atoi(word[6])) controller.count_return();
    now += calls + 0.5;
    now += controller.next_gap_s(gpuwhy::Controller::cost_s(calls, 0.5), now, std::atof(word[5]));
  }
}
