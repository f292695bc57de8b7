// A stand-in for a CUDA program and its driver. Its arguments are a script of the steps below.
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

extern "C" {
void fake_event(CUpti_CallbackDomain, CUpti_CallbackId, const void*);
void fake_capturing(bool);
void fake_ending(bool);
void fake_end_range();
void fake_launch(int);
void fake_destroyed(CUcontext);
bool fake_is_attached();
void fake_load();
void fake_queue(int);
bool fake_has_counters();
int fake_closed_windows();
int fake_attachments();
int fake_leaked_contexts();
bool fake_is_enabled(CUcontext);
bool fake_is_started();
uint64_t fake_crc(const void*, size_t);
void fake_emit(uint64_t, uint32_t, char*, uint64_t, uint32_t, uint32_t);
}

uintptr_t context = 8;
std::string cubin;

void resource(CUpti_CallbackId id, void* descriptor = nullptr) {
  CUpti_ResourceData data{};
  data.context = reinterpret_cast<CUcontext>(context);
  data.resourceDescriptor = descriptor;
  fake_event(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

template <class Body>
void call(CUpti_CallbackId id, const char* name, Body body) {
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data{};
  data.functionName = name;
  data.functionReturnValue = &result;
  data.context = reinterpret_cast<CUcontext>(context);
  fake_event(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  body();
  data.callbackSite = CUPTI_API_EXIT;
  fake_event(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

#define CALL(name, ...) call(CUPTI_DRIVER_TRACE_CBID_##name, #name, [&] { __VA_ARGS__; })

void launch(int microseconds) {
  CUpti_ModuleResourceData module{1, cubin.size(), cubin.data()};
  CALL(cuLaunchKernel, resource(CUPTI_CBID_RESOURCE_MODULE_PROFILED, &module), fake_launch(microseconds));
}

int main(int, char** word) {
  std::vector<std::thread> threads;
  std::atomic<bool> launching;
  if (const char* library = std::getenv("CUDA_INJECTION64_PATH"))
    reinterpret_cast<int (*)()>(dlsym(dlopen(library, RTLD_NOW), "InitializeInjection"))();
  resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  uint64_t crc = 0;
  const auto number = [&] { return std::strtoul(*++word, nullptr, 0); };
  while (*++word) {
    const std::string step = *word;
    if (step == "load") {
      std::ifstream file(*++word, std::ios::binary);
      std::string copy = cubin.assign(std::istreambuf_iterator<char>(file), {});
      CUpti_ModuleResourceData module{1, copy.size(), copy.data()};
      fake_load();
      resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &module);
      crc = fake_crc(cubin.data(), cubin.size());
      copy.assign(copy.size(), 'x');  // the driver's copy need not last
    } else if (step == "emit") {      // symbol, name, first offset, instructions, reason, samples at each
      const uint32_t symbol = number();
      char* name = *++word;
      const uint64_t offset = number(), instructions = number(), reason = number(), samples = number();
      for (uint64_t i = 0; i < instructions; ++i) fake_emit(crc, symbol, name, offset + 16 * i, reason, samples);
    } else if (step == "await-window") {
      while (!fake_is_started()) usleep(200);
    } else if (step == "await-gap") {  // which may be too short to see
      for (const int closed = fake_closed_windows(); fake_has_counters() && fake_closed_windows() == closed;)
        usleep(200);
    } else if (step == "await-detached" || step == "await-attached") {
      while (fake_is_attached() != (step == "await-attached")) usleep(200);
    } else if (step == "say-attached") {
      std::puts(fake_is_attached() ? "attached" : "detached");
    } else if (step == "launch") {  // until "join": threads, and each launch's microseconds
      const int count = number(), microseconds = number();
      for (launching = true; threads.size() < count;) {
        threads.emplace_back([&, microseconds] {
          while (launching) launch(microseconds);
        });
      }
    } else if (step == "join") {
      for (launching = false; !threads.empty(); threads.pop_back()) threads.back().join();
    } else if (step == "launch-until-next") {  // this launch does not end before another thread's has
      std::thread other([] { usleep(3'500'000), launch(0); });
      CALL(cuLaunchKernel, other.join());
    } else if (step == "queue") {
      fake_queue(number());
    } else if (step == "slow-captured-launch") {  // of a capture whose beginning went unseen
      const int milliseconds = number();
      fake_capturing(true);
      CALL(cuLaunchKernel, usleep(1000 * milliseconds), resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED));
    } else if (step == "say-leaks") {
      std::printf("%d attachments, %d contexts leaked\n", fake_attachments(), fake_leaked_contexts());
    } else if (step == "sleep") {
      usleep(1000 * number());
    } else if (step == "begin-capture") {
      CALL(cuStreamBeginCapture_v2, fake_capturing(true));
    } else if (step == "captured-launch") {
      CALL(cuLaunchKernel, resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED));
    } else if (step == "end-capture") {
      CALL(cuStreamEndCapture, fake_capturing(false));
    } else if (step == "start" || step == "stop") {
      step == "start" ? CALL(cuProfilerStart) : CALL(cuProfilerStop);
    } else if (step == "destroy" || step == "destroy-regardless") {
      CALL(cuCtxDestroy_v2, fake_ending(true), resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING));
      fake_ending(false);
      fake_destroyed(reinterpret_cast<CUcontext>(context));
      if (step == "destroy" && fake_is_enabled(reinterpret_cast<CUcontext>(context))) return 99;
    } else if (step == "create") {
      context += 8;
      resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
    } else if (step == "unload") {
      resource(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
      crc = 0;
    } else if (step == "end-range") {  // as a serialised kernel's end does
      fake_end_range();
    } else if (step == "fork") {
      if (fork() == 0) std::exit(0);
      wait(nullptr);
    } else if (step == "say") {
      std::puts(*++word);
      std::fflush(stdout);
    } else if (step == "exit") {
      return number();
    } else {
      return 98;
    }
  }
}
