// Whether nsys's event tracing makes independent streams wait for each other. It prints the least time of ten rounds.
//
//   nvcc -O2 -arch=native benchmarks/event_tracing.cu -o events
//   ./events && for trace in false true; do nsys profile -t cuda --cuda-event-trace=$trace ./events; done
//
// Each stream runs ten kernels of 200 µs, with an event recorded after each. Side by side they take 2 ms.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

int main() {
  int kilohertz = 0;
  cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0);
  for (const int count : {2, 4, 8, 16}) {
    std::vector<cudaStream_t> streams(count);
    std::vector<cudaEvent_t> events(count);
    for (auto& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    for (auto& event : events) cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    double least = 1e9;
    for (int round = 0; round < 10; ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (int step = 0; step < 10; ++step) {
        for (int i = 0; i < count; ++i) {
          spin<<<1, 32, 0, streams[i]>>>(kilohertz / 5);
          cudaEventRecord(events[i], streams[i]);
        }
      }
      if (cudaDeviceSynchronize() != cudaSuccess) return 1;
      least = std::min(least, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
    std::printf("%d streams: %.2f ms\n", count, least);
    for (auto stream : streams) cudaStreamDestroy(stream);
  }
}
