// A CUDA runtime on the CPU, to test a program's logic. It measures nothing.
// Work is queued until the host waits, new memory is NaN, and a wrong pointer or a wait during a capture aborts.
#pragma once

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define REQUIRE(condition) ((condition) ? void() : (std::fprintf(stderr, "broken: %s\n", #condition), std::abort()))

using Works = std::vector<std::function<void()>>;
using cudaError_t = int;
using cudaStream_t = Works*;
using cudaGraph_t = Works*;
using cudaGraphExec_t = Works*;
using cudaEvent_t = void*;
enum { cudaSuccess, cudaStreamNonBlocking, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
inline const cudaStream_t cudaStreamLegacy = nullptr;
inline struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace fake {
inline Works stream, *capture;
inline std::map<const char*, size_t> memory;
inline std::map<const char*, long> calls;  // between cudaProfilerStart and cudaProfilerStop
inline ucontext_t scheduler, *running;

inline bool on_device(const void* pointer, size_t bytes) {
  const char* at = static_cast<const char*>(pointer);
  auto block = memory.upper_bound(at);
  return block != memory.begin() && (--block, at + bytes <= block->first + block->second);
}

inline int queue(cudaStream_t on, std::function<void()> work) {
  REQUIRE(on == &stream);
  (capture ? *capture : stream).push_back(work);
  return 0;
}

inline int drain() {
  REQUIRE(!capture);
  for (auto& work : stream) work();
  stream.clear();
  return 0;
}

// A block's threads take turns, from one barrier to the next.
inline void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& body) {
  constexpr size_t STACK = 1 << 16;
  static std::vector<char> stacks(1024 * STACK);
  static const std::function<void()>* kernel;
  static unsigned left;
  std::vector<ucontext_t> contexts(threads);
  kernel = &body, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned i = 0; i < threads; ++i) {
      getcontext(&contexts[i]);
      contexts[i].uc_stack = {&stacks[i * STACK], 0, STACK};
      contexts[i].uc_link = &scheduler;
      makecontext(&contexts[i], [] { (*kernel)(), --left; }, 0);
    }
    for (left = threads; left;) {
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) swapcontext(&scheduler, running = &contexts[threadIdx.x]);
      REQUIRE(left == 0 || left == threads);
    }
  }
}

// Stands for kernel<<<blocks, threads, shared, stream>>>.
template <class... Parameters>
auto launch(void (*kernel)(Parameters...), int blocks, int threads, int, cudaStream_t on) {
  return [=](Parameters... values) { queue(on, [=] { run_grid(blocks, threads, [&] { kernel(values...); }); }); };
}
}  // namespace fake

inline void __syncthreads() { swapcontext(fake::running, &fake::scheduler); }

template <class T>
int cudaMalloc(T** pointer, size_t bytes) {
  REQUIRE(!fake::capture);
  ++fake::calls["cudaMalloc"];
  *pointer = static_cast<T*>(std::memset(std::malloc(bytes), 0xFF, bytes));
  fake::memory[reinterpret_cast<char*>(*pointer)] = bytes;
  return 0;
}
inline int cudaFree(void* pointer) {
  ++fake::calls["cudaFree"];
  fake::drain();
  REQUIRE(fake::memory.erase(static_cast<char*>(pointer)));
  return std::free(pointer), 0;
}
inline int cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t on) {
  REQUIRE(fake::on_device(to, bytes) == (kind != cudaMemcpyDeviceToHost));
  REQUIRE(fake::on_device(from, bytes) == (kind != cudaMemcpyHostToDevice));
  return fake::queue(on, [=] { std::memcpy(to, from, bytes); });
}
inline int cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  REQUIRE(fake::stream.empty());  // it does not wait for a non-blocking stream
  return cudaMemcpyAsync(to, from, bytes, kind, &fake::stream), fake::drain();
}
inline int cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t on) {
  REQUIRE(fake::on_device(to, bytes));
  return fake::queue(on, [=] { std::memset(to, value, bytes); });
}
inline int cudaStreamCreateWithFlags(cudaStream_t* made, int) { return *made = &fake::stream, 0; }
inline int cudaStreamSynchronize(cudaStream_t) { return fake::drain(); }
inline int cudaDeviceSynchronize() { return fake::drain(); }
inline int cudaStreamBeginCapture(cudaStream_t, int) { return fake::capture = new Works, 0; }
inline int cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return *graph = fake::capture, fake::capture = nullptr, 0; }
inline int cudaGraphGetNodes(cudaGraph_t graph, void*, size_t* nodes) { return *nodes = graph->size(), 0; }
inline int cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph, int) { return *made = new Works(*graph), 0; }
inline int cudaGraphDestroy(cudaGraph_t graph) { return delete graph, 0; }
inline int cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, 0; }
inline int cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t on) {
  ++fake::calls["cudaGraphLaunch"];
  for (auto& work : *graph) fake::queue(on, work);
  return 0;
}
inline int cudaEventCreate(cudaEvent_t*) { return 0; }
inline int cudaEventRecord(cudaEvent_t, cudaStream_t) { return 0; }
inline int cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return *milliseconds = 1, 0; }
inline int cudaGetLastError() { return 0; }
inline const char* cudaGetErrorString(int) { return ""; }
extern "C" inline int cudaProfilerStart() { return fake::calls.clear(), 0; }
extern "C" inline int cudaProfilerStop() {
  for (auto [name, count] : fake::calls) std::fprintf(stderr, "%s %ld\n", name, count);
  return 0;
}
