// A stand-in for the driver's one call that takes time: it waits for the work that the program has queued.
#include <atomic>
#include <chrono>
#include <thread>

static std::atomic<int> queued_ms;

extern "C" {
void fake_queue(int milliseconds) { queued_ms = milliseconds; }
bool fake_is_queued() { return queued_ms; }

int cuCtxSynchronize() {
  std::this_thread::sleep_for(std::chrono::milliseconds(queued_ms));
  return queued_ms = 0;
}
}
