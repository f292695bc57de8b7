// What the CUDA driver loads, through CUDA_INJECTION64_PATH. No exception may leave it, and it never ends the program.
#include <cstdlib>
#include <cstring>

#include "sampler.hpp"

#define GPUWHY_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using gpuwhy::is_among;
using gpuwhy::Sampler;

Sampler* sampler = nullptr;  // never freed: its thread may outlive the static objects
pid_t owner = 0;

// A forked child has the memory, and no thread.
bool is_sampling() { return sampler && getpid() == owner && !sampler->has_ended(); }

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
          mode == "windows" ? gpuwhy::Mode::kWindows : mode == "range" ? gpuwhy::Mode::kRange : gpuwhy::Mode::kAlways,
          mode == "serialised",
          millionths("OVERHEAD_PPM"),
          millionths("WINDOW_US"),
          millionths("SLICE_US"),
          static_cast<uint32_t>(std::stoul(setting("PERIOD"))),
          std::stoull(setting("MOST_BYTES"))};
}

thread_local const char* current_call = nullptr;

void hold_cubin(const CUpti_ModuleResourceData& module) {
  CUpti_GetCubinCrcParams crc{CUpti_GetCubinCrcParamsSize, module.cubinSize, module.pCubin, 0};
  if (module.pCubin && cuptiGetCubinCrc(&crc) == CUPTI_SUCCESS)
    sampler->store().hold_cubin(crc.cubinCrc, module.pCubin, module.cubinSize);
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) sampler->context_created(data.context);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) sampler->context_ending(data.context);
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) sampler->module_unloading();
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED && current_call) {
    if (!std::strstr(current_call, "Graph") && !std::strstr(current_call, "Capture")) sampler->capture_seen();
  }
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor);
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED && module) {
    sampler->module_loaded();
    hold_cubin(*module);
  }
  if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED && module && sampler->attachment().is_new(module->moduleId))
    sampler->attachment().charging([&] { hold_cubin(*module); });
}

// These launch nothing. One may wait for long, or be made by a library as it loads, with a lock that CUPTI needs.
bool is_gated(const char* name) {
  static constexpr const char* kFree[] = {"Synchronize", "Current", "cuCtxGet",  "cuDeviceGet", "cuDriver",
                                          "cuGet",       "cuInit",  "cuLibrary", "cuModule"};
  return std::none_of(std::begin(kFree), std::end(kFree), [&](const char* part) { return std::strstr(name, part); });
}

// A thread waits for the sampler before it counts as inside the gate, where the sampler would wait for it.
void on_entry(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  const char* name = current_call = data.functionName;
  if (is_among(id, gpuwhy::kRange)) sampler->set_in_range(id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, data.context);
  if (is_among(id, gpuwhy::kMayEndContext)) sampler->hold();
  if (is_among(id, gpuwhy::kBeginCapture)) sampler->capture_beginning();
  if (std::strstr(name, "Launch")) sampler->launching(data.context, std::strstr(name, "Graph"));
  if (is_gated(name)) sampler->gate().enter();
}

void on_return(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  current_call = nullptr;
  if (is_gated(data.functionName)) sampler->gate().leave();
  if (is_among(id, gpuwhy::kMayEndContext)) sampler->release();
  if (is_among(id, gpuwhy::kEndCapture) ||
      (is_among(id, gpuwhy::kBeginCapture) && *static_cast<const CUresult*>(data.functionReturnValue) != CUDA_SUCCESS))
    sampler->capture_ended();
}

void CUPTIAPI on_event(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (!sampler || getpid() != owner || Sampler::is_stepping_here()) return;
  const int error_before = errno;
  const auto* call = domain == CUPTI_CB_DOMAIN_DRIVER_API ? static_cast<const CUpti_CallbackData*>(data) : nullptr;
  const bool returns = call && call->callbackSite == CUPTI_API_EXIT;
  if (call && is_among(id, gpuwhy::kBeginCapture)) sampler->attachment().stay_for_good();
  sampler->attachment().pass(returns, [&] {
    if (sampler->has_ended()) return;
    try {
      if (call) returns ? on_return(id, *call) : on_entry(id, *call);
      if (domain == CUPTI_CB_DOMAIN_RESOURCE) on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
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
  if (sampler && getpid() == owner) return 1;
  try {
    sampler = nullptr;
    sampler = new Sampler(settings(), on_event, close_at_exit);
    owner = getpid();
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
