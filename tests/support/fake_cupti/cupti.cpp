// A stand-in for libcupti, compiled against the real headers. Its samples are synthetic: those that emit() was given.
// It aborts on a call that the real one forbids, or that would harm a program.
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cupti_pcsampling.h>
#include <cupti_profiler_target.h>
#include <cupti_version.h>
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

namespace {

struct Pc {
  uint64_t crc, offset;
  uint32_t function, reason, samples;
  char* name;  // the program's argument, so freeing it aborts
  int range;
};

const char* const kReasons[] = {"long_scoreboard", "short_scoreboard", "barrier", "wait"};
constexpr uint32_t kFirstIndex = 7, kReasonCount = 9;  // each twice, and a count that is no reason

std::recursive_mutex& mutex = *new std::recursive_mutex;
std::deque<Pc>& pending = *new std::deque<Pc>;
constexpr CUpti_CallbackId kIds = 2048;
std::atomic<bool> followed[CUPTI_CB_DOMAIN_SIZE][kIds];
std::atomic<CUpti_CallbackFunc> callback;
std::atomic<bool> capturing, has_counters, started, attached, changing;
std::set<CUcontext>& enabled = *new std::set<CUcontext>;
std::atomic<bool> has_enabled, names_kernels, has_shown_module;
std::atomic<int> launches;  // under way
std::atomic<int> closed_windows, attachments, leaked_contexts;
std::atomic<CUcontext> destroyed;
thread_local bool ends_a_call;
std::atomic<std::thread::id> ending;  // the thread that is destroying the context
CUpti_PCSamplingData* configured;
uint32_t period = 11;
int range, questions;
bool is_busy;

int number(const char* name) { return std::getenv(name) ? std::atoi(std::getenv(name)) : 0; }

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "the stand-in CUPTI met %s\n", what);
  std::abort();
}

// The real one would deadlock.
void change(int milliseconds) {
  changing = true;
  require(!launches, "a launch under way");
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  changing = false;
}

void take_time() {
  require(!capturing, "a call during a graph's capture");
  change(number("FAKE_CALL_MS"));
  require(!capturing, "a capture that began during a call");
  const std::thread::id destroyer = ending;
  require(destroyer == std::thread::id() || destroyer == std::this_thread::get_id(), "a call behind the driver's lock");
}

// Moves records into a buffer, for as long as `may_take` allows.
template <class MayTake>
void fill(CUpti_PCSamplingData& data, MayTake may_take) {
  for (data.totalNumPcs = 0; data.totalNumPcs < data.collectNumPcs && !pending.empty() && may_take();
       pending.pop_front()) {
    const Pc& pc = pending.front();
    auto& record = data.pPcData[data.totalNumPcs++];
    record.cubinCrc = pc.crc, record.pcOffset = pc.offset, record.functionIndex = pc.function;
    record.functionName = pc.name, record.stallReasonCount = 3;
    record.stallReason[0] = {kFirstIndex + 2 * pc.reason, pc.samples};
    record.stallReason[1] = {kFirstIndex + 2 * pc.reason + 1, pc.samples / 2};
    record.stallReason[2] = {kFirstIndex + 8, pc.samples};
    data.droppedSamples += number("FAKE_DROPPED");
    data.totalSamples += pc.samples + number("FAKE_DROPPED");
  }
}

}  // namespace

extern "C" {

// For the stand-in program.
void fake_event(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  ends_a_call = domain == CUPTI_CB_DOMAIN_DRIVER_API &&
                static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_EXIT;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_PROFILED && followed[domain][id])
    has_shown_module = true;
  if (followed[domain][id]) callback.load()(nullptr, domain, id, data);
  ends_a_call = false;
}
void fake_launch(int microseconds) {
  ++launches;
  require(!changing, "a launch during a call");
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  --launches;
}
void fake_destroyed(CUcontext context) { destroyed = context; }
bool fake_is_attached() { return attached; }
void fake_capturing(bool now) { capturing = now; }
void fake_ending(bool now) { ending = now ? std::this_thread::get_id() : std::thread::id(); }
void fake_end_range() { ++range; }
bool fake_has_counters() { return has_counters; }
int fake_closed_windows() { return closed_windows; }
int fake_attachments() { return attachments; }
int fake_leaked_contexts() { return leaked_contexts; }
bool fake_is_enabled(CUcontext context) { return enabled.count(context); }
void fake_load() { names_kernels = !enabled.empty(); }
bool fake_is_started() { return started; }
uint64_t fake_crc(const void* cubin, size_t size) {
  return std::hash<std::string>()({static_cast<const char*>(cubin), size});
}
void fake_emit(uint64_t crc, uint32_t function, char* name, uint64_t offset, uint32_t reason, uint32_t samples) {
  const std::lock_guard<std::recursive_mutex> lock(mutex);
  if (enabled.size() > 1 && !has_shown_module) return;  // the real one then names only some contexts' kernels
  if (started && names_kernels) pending.push_back({crc, offset, function, reason, samples, name, range});
}

CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "unknown", CUPTI_SUCCESS; }

CUptiResult cuptiGetVersion(uint32_t* version) {
  return *version = number("FAKE_VERSION") ? number("FAKE_VERSION") : CUPTI_API_VERSION, CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc function, void*) {
  if (const int error = number("FAKE_SUBSCRIBE_ERROR")) return static_cast<CUptiResult>(error);
  require(!attached.exchange(true), "a second subscriber");
  ++attachments;
  return callback = function, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  require(on || domain != CUPTI_CB_DOMAIN_DRIVER_API, "a call that is no longer followed");
  return attached ? (followed[domain][id] = on, CUPTI_SUCCESS) : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetCallbackState(uint32_t* on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                  CUpti_CallbackId id) {
  return *on = followed[domain][id], attached ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char** name) {
#define NAMED(call) \
  if (id == CUPTI_DRIVER_TRACE_CBID_##call) return *name = #call, CUPTI_SUCCESS
  NAMED(cuLaunchKernel);
  NAMED(cuStreamBeginCapture_v2);
  NAMED(cuStreamEndCapture);
  NAMED(cuProfilerStart);
  NAMED(cuProfilerStop);
  NAMED(cuCtxDestroy_v2);
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiFinalize() {
  require(attached && ends_a_call && !has_counters && !capturing, "a bad moment to finalise");
  for (auto& domain : followed) std::fill(std::begin(domain), std::end(domain), false);
  leaked_contexts += std::exchange(enabled, {}).size();
  return attached = has_enabled = false, CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params*) { return CUPTI_SUCCESS; }

CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params* ask) {
  if (!ask->pCounterAvailabilityImage) return ask->counterAvailabilityImageSize = 8, CUPTI_SUCCESS;
  static const auto free_at = std::chrono::steady_clock::now() + std::chrono::milliseconds(number("FAKE_BUSY_MS"));
  is_busy = questions++ < number("FAKE_BUSY_TIMES") || std::chrono::steady_clock::now() < free_at;
  return is_busy ? CUPTI_ERROR_HARDWARE_BUSY : CUPTI_SUCCESS;
}

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* crc) {
  return crc->cubinCrc = fake_crc(crc->cubin, crc->cubinSize), CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* enable) {
  require(enable->size == CUpti_PCSamplingEnableParamsSize && !enabled.count(enable->ctx), "a bad enable");
  require(attached && enable->ctx && enable->ctx != destroyed, "a context that has gone");
  if (const int error = number("FAKE_ENABLE_ERROR")) return static_cast<CUptiResult>(error);
  // The real one would search the loader's path, which seldom has its folder.
  if (!dlopen("libnvperf_host.so", RTLD_LAZY | RTLD_NOLOAD)) return CUPTI_ERROR_NOT_INITIALIZED;
  if (!has_enabled.exchange(true)) names_kernels = true;  // only the first finds the modules that are there
  return enabled.insert(enable->ctx), CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* disable) {
  require(enabled.erase(disable->ctx), "a disable with no enable");
  if (has_counters || ending.load() == std::thread::id()) take_time();
  const auto is_queued = reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "fake_is_queued"));
  require(!is_queued || !is_queued(), "a wait for the GPU, with the gate locked");
  const std::lock_guard<std::recursive_mutex> lock(mutex);
  if (configured) {
    fill(*configured, [] { return true; });
    configured->remainingNumPcs = pending.size();
  }
  pending.clear();
  configured = nullptr;
  period = 11;
  started = false;
  closed_windows += has_counters.exchange(false);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams* start) {
  require(enabled.count(start->ctx) && configured, "a start with no buffer");
  require(questions && !is_busy, "a start without the counters");
  has_counters = true;
  take_time();
  return started = true, CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams*) {
  change(1);
  const std::lock_guard<std::recursive_mutex> lock(mutex);
  return started = false, CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* count) {
  require(enabled.count(count->ctx), "a query before the enable");
  return *count->numStallReasons = kReasonCount, CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* list) {
  for (uint32_t i = 0; i < kReasonCount; ++i) {
    list->stallReasonIndex[i] = kFirstIndex + i;
    const std::string name = i == 8 ? "sample_count" : std::string("warps_issue_stalled_") + kReasons[i / 2];
    std::sprintf(list->stallReasons[i], "smsp__pcsamp_%s%s", name.c_str(), i % 2 ? "_not_issued" : "");
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams* all) {
  for (size_t i = 0; i < all->numAttributes; ++i) {
    const auto& each = all->pPCSamplingConfigurationInfo[i];
    if (each.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER)
      configured = static_cast<CUpti_PCSamplingData*>(each.attributeData.samplingDataBufferData.samplingDataBuffer);
    if (each.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD && !number("FAKE_FIXED_PERIOD"))
      period = each.attributeData.samplingPeriodData.samplingPeriod;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams* all) {
  return all->pPCSamplingConfigurationInfo->attributeData.samplingPeriodData.samplingPeriod = period, CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* get) {
  require(get->ctx != destroyed, "a drain of a context that has gone");
  require(enabled.count(get->ctx) && get->pcSamplingData != configured, "a drain into the configured buffer");
  const std::lock_guard<std::recursive_mutex> lock(mutex);
  auto& data = *static_cast<CUpti_PCSamplingData*>(get->pcSamplingData);
  const size_t undecoded = number("FAKE_UNDECODED");  // the last records, which only a disable waits for
  const int first = pending.empty() ? 0 : pending.front().range;
  fill(data, [&] { return pending.size() > undecoded && pending.front().range == first; });
  configured->totalNumPcs = pending.size() - std::min(undecoded, pending.size());
  return CUPTI_SUCCESS;
}
}
