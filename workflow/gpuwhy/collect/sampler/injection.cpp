// What the CUDA driver loads, through CUDA_INJECTION64_PATH. No exception may leave it, and it never ends the program.
#include <pthread.h>

#include <cstdlib>

#include "calls.hpp"
#include "sampler.hpp"

#define GPUWHY_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using gpuwhy::Sampler;
using namespace gpuwhy::calls;

Sampler* sampler = nullptr;   // never freed: its thread may outlive the static objects
bool is_own_process = false;  // a forked child has the memory, and no thread

bool is_sampling() { return is_own_process && !sampler->has_ended(); }

std::string setting(const char* name) {
  const char* value = std::getenv((std::string("GPUWHY_SAMPLE_") + name).c_str());
  if (!value) throw std::runtime_error(std::string("GPUWHY_SAMPLE_") + name + " is not set");
  return value;
}

// Whole numbers, since the program's locale may have a decimal comma.
gpuwhy::Settings settings() {
  const auto millionths = [](const char* name) { return std::stoull(setting(name)) / 1e6; };
  const std::string mode = setting("MODE");
  return {setting("FOLDER"),
          setting("TURNS"),
          mode == "windows" ? gpuwhy::Mode::kWindows : mode == "range" ? gpuwhy::Mode::kRange : gpuwhy::Mode::kAlways,
          mode == "serialised",
          millionths("OVERHEAD_PPM"),
          millionths("WINDOW_US"),
          millionths("SLICE_US"),
          static_cast<uint32_t>(std::stoul(setting("PERIOD"))),
          std::stoull(setting("MOST_BYTES"))};
}

thread_local unsigned current_call = 0;  // its traits

void hold_cubin(const CUpti_ModuleResourceData& module) {
  CUpti_GetCubinCrcParams crc{CUpti_GetCubinCrcParamsSize, module.cubinSize, module.pCubin, 0};
  if (module.pCubin && cuptiGetCubinCrc(&crc) == CUPTI_SUCCESS)
    sampler->store().hold_cubin(crc.cubinCrc, module.pCubin, module.cubinSize);
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) sampler->context_created(data.context);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) sampler->context_ending(data.context);
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) sampler->module_unloading();
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED && current_call && !(current_call & kOfGraphs))
    sampler->capture_seen();
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor);
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED && module) hold_cubin(*module);
  if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED && module && sampler->attachment().is_new(module->moduleId))
    sampler->attachment().charging([&] { hold_cubin(*module); });
}

// A thread waits for the sampler before it counts as inside the gate, where the sampler would wait for it.
void on_entry(unsigned call, CUcontext context) {
  current_call = call;
  if (call & (kStartsRange | kStopsRange)) sampler->set_in_range(call & kStartsRange, context);
  if (call & kMayEndContext) sampler->hold();
  if (call & kBeginsCapture) sampler->capture_beginning();
  if (call & kLaunches) sampler->launching(context, call & kOfGraphs);
  if (call & kGated) sampler->gate().enter();
}

void on_return(unsigned call, const void* result) {
  current_call = 0;
  if (call & kGated) sampler->gate().leave();
  if (call & kMayEndContext) sampler->release();
  if (call & kEndsCapture || (call & kBeginsCapture && *static_cast<const CUresult*>(result) != CUDA_SUCCESS))
    sampler->capture_ended();
}

void CUPTIAPI on_event(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* event) {
  if (!is_own_process || Sampler::is_stepping_here()) return;
  const int error_before = errno;
  const auto* data = static_cast<const CUpti_CallbackData*>(event);
  const unsigned call = domain == CUPTI_CB_DOMAIN_DRIVER_API ? traits(id, data->functionName) : 0;
  const bool returns = call && data->callbackSite == CUPTI_API_EXIT;
  if (call & kBeginsCapture) sampler->attachment().stay_for_good();
  sampler->attachment().pass(returns, [&] {
    if (sampler->has_ended()) return;
    try {
      if (call) returns ? on_return(call, data->functionReturnValue) : on_entry(call, data->context);
      if (domain == CUPTI_CB_DOMAIN_RESOURCE) on_resource(id, *static_cast<const CUpti_ResourceData*>(event));
    } catch (const std::exception&) {  // out of memory: this one event goes unseen
    }
  });
  errno = error_before;
}

void close_at_exit() {
  std::atexit([] {
    if (is_sampling()) sampler->exiting();
  });
}

}  // namespace

// It always reports success, since the driver might otherwise fail the program's cuInit.
GPUWHY_EXPORT int InitializeInjection() {
  if (is_own_process) return 1;
  try {
    sampler = nullptr;
    sampler = new Sampler(settings(), on_event, close_at_exit);
    is_own_process = true;
    pthread_atfork(nullptr, nullptr, [] { is_own_process = false; });
    gpuwhy::prepare_cupti();
    sampler->start();
    close_at_exit();
  } catch (const std::exception& error) {
    if (sampler) {
      sampler->give_up(error.what());
    } else {
      std::fprintf(stderr, "gpuwhy: nothing is sampled, and the program runs on: %s\n", error.what());
    }
  }
  return 1;
}

// For benchmarks/sampling/, which alternates phases with and without the sampler in one process.
GPUWHY_EXPORT int gpuwhy_pause_sampling(int paused) { return !is_sampling() || sampler->set_paused(paused); }
