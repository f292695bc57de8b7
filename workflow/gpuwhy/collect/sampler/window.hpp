// PC sampling of one context, from its start until the counters are given back.
#pragma once

#include <cupti_pcsampling.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "library.hpp"
#include "sums.hpp"

namespace gpuwhy {

// CUPTI would not be configured as it was asked to.
struct SettingsRefused : CuptiError {
  explicit SettingsRefused(const CuptiError& error) : CuptiError(error) {}
};

// CUPTI's parameters for a call on a context.
template <class Params>
Params params(size_t size, CUcontext context) {
  Params made{};
  made.size = size;
  made.ctx = context;
  return made;
}
#define GPUWHY_PARAMS(Type, context) ::gpuwhy::params<Type>(Type##Size, context)

// This takes no counters. From the first time that it is done, CUPTI can name only the kernels that are loaded, and the
// graphs that are made, while it holds. So a context stays enabled for as long as CUPTI is attached.
inline void enable_sampling(CUcontext context) {
  auto enable = GPUWHY_PARAMS(CUpti_PCSamplingEnableParams, context);
  check(cuptiPCSamplingEnable(&enable), "cuptiPCSamplingEnable");
}

inline void disable_sampling(CUcontext context) {
  auto disable = GPUWHY_PARAMS(CUpti_PCSamplingDisableParams, context);
  cuptiPCSamplingDisable(&disable);
}

constexpr size_t kRecordsAtOnce = 4096;

// They outlast the windows, since CUPTI is given their addresses.
struct Buffer {
  void prepare(size_t reason_count) {
    records.resize(kRecordsAtOnce);
    stalls.resize(std::max(stalls.size(), kRecordsAtOnce * reason_count));
    for (size_t i = 0; i < kRecordsAtOnce; ++i) {
      records[i].size = sizeof(CUpti_PCSamplingPCData);
      records[i].stallReason = &stalls[i * reason_count];
    }
    data = {};
    data.size = sizeof data;
    data.collectNumPcs = kRecordsAtOnce;
    data.pPcData = records.data();
  }

  CUpti_PCSamplingData data{};
  std::vector<CUpti_PCSamplingPCData> records;
  std::vector<CUpti_PCSamplingStallReason> stalls;
};

class Window {
 public:
  // With no `period`, CUPTI's own period and buffer are left as they are.
  Window(CUcontext context, uint32_t period, bool serialised, Buffer& configured, Buffer& taken)
      : context_(context), configured_(configured), taken_(taken) {
    find_reasons();
    try {
      configure(period, serialised);
    } catch (const CuptiError& error) {
      release();
      throw SettingsRefused(error);
    }
    auto start = GPUWHY_PARAMS(CUpti_PCSamplingStartParams, context);
    check(cuptiPCSamplingStart(&start), "cuptiPCSamplingStart");
  }

  ~Window() { release(); }
  Window(const Window&) = delete;

  uint32_t period() const { return period_; }  // as CUPTI read it back
  const std::vector<std::string>& reasons() const { return names_; }

  // CUPTI fills the configured buffer by itself, so records are taken into another. A call gives those of one range at
  // most, and a range ends at each unloaded module and serialised kernel. The configured buffer shows what is left.
  void drain(Sums& sums) {
    auto get = GPUWHY_PARAMS(CUpti_PCSamplingGetDataParams, context_);
    get.pcSamplingData = &taken_.data;
    CUpti_PCSamplingData& data = taken_.data;
    const auto deadline = std::chrono::steady_clock::now() + kLongestDrain;
    for (int empty = 0; empty < kMostEmptyCalls && std::chrono::steady_clock::now() < deadline;) {
      data.totalSamples = data.droppedSamples = data.nonUsrKernelsTotalSamples = 0;
      data.totalNumPcs = data.remainingNumPcs = data.hardwareBufferFull = 0;
      const CUptiResult status = cuptiPCSamplingGetData(&get);
      if (status == CUPTI_ERROR_OUT_OF_MEMORY || data.hardwareBufferFull) {
        ++sums.full_buffers;
        return;
      }
      check(status, "cuptiPCSamplingGetData");
      add(data, sums);
      const bool waiting = configured_.data.totalNumPcs || configured_.data.remainingNumPcs;
      if (!waiting && !data.remainingNumPcs && data.totalNumPcs < kRecordsAtOnce) return;
      empty = data.totalNumPcs ? 0 : empty + 1;
    }
  }

  // A drain does not wait for CUPTI's decoding threads. Disabling does, and puts the rest in the configured buffer.
  void close(Sums& sums) {
    auto stop = GPUWHY_PARAMS(CUpti_PCSamplingStopParams, context_);
    check(cuptiPCSamplingStop(&stop), "cuptiPCSamplingStop");
    drain(sums);
    release();
    if (!configured_.data.totalNumPcs) return;
    add(configured_.data, sums);
    sums.discarded_records += configured_.data.remainingNumPcs;
  }

 private:
  // A GPU may make records as fast as they are taken, and the program may be waiting.
  static constexpr std::chrono::seconds kLongestDrain{2};
  static constexpr int kMostEmptyCalls = 16;  // in a row; a range with only the driver's kernels has no records

  // The hardware's buffer is the program's GPU memory, so it is CUPTI's 512 MiB only where samples come fast.
  static size_t hardware_bytes(uint32_t period) { return size_t{32} << 20 << (16 - std::clamp(period, 12u, 16u)); }

  // A function's name is never freed: CUPTI has one string for it, and gives the same one to later windows.
  void add(const CUpti_PCSamplingData& data, Sums& sums) const {
    sums.total += data.totalSamples;
    sums.dropped += data.droppedSamples;
    sums.unattributed += data.nonUsrKernelsTotalSamples;
    for (size_t i = 0; i < std::min(data.totalNumPcs, kRecordsAtOnce); ++i) {
      const CUpti_PCSamplingPCData& record = data.pPcData[i];
      const uint32_t function = sums.function(record.cubinCrc, record.functionIndex, record.functionName);
      for (size_t j = 0; j < std::min(record.stallReasonCount, reason_count_); ++j) {
        const auto position = positions_.find(record.stallReason[j].pcSamplingStallReasonIndex);
        if (position != positions_.end())
          sums.add(function, record.pcOffset, position->second, record.stallReason[j].samples);
      }
    }
  }

  // Each reason comes twice, and the one that ends in _not_issued is a part of the other. All are collected, as is
  // CUPTI's default: its counts of total and dropped samples are among them.
  void find_reasons() {
    auto count = GPUWHY_PARAMS(CUpti_PCSamplingGetNumStallReasonsParams, context_);
    count.numStallReasons = &reason_count_;
    check(cuptiPCSamplingGetNumStallReasons(&count), "cuptiPCSamplingGetNumStallReasons");
    std::vector<uint32_t> indices(reason_count_);
    std::vector<std::array<char, CUPTI_STALL_REASON_STRING_SIZE + 1>> texts(reason_count_);
    std::vector<char*> pointers;
    for (auto& text : texts) pointers.push_back(text.data());
    auto list = GPUWHY_PARAMS(CUpti_PCSamplingGetStallReasonsParams, context_);
    list.numStallReasons = reason_count_;
    list.stallReasonIndex = indices.data();
    list.stallReasons = pointers.data();
    check(cuptiPCSamplingGetStallReasons(&list), "cuptiPCSamplingGetStallReasons");
    const std::string prefix = "issue_stalled_";
    for (size_t i = 0; i < reason_count_; ++i) {
      const std::string name = pointers[i];
      const size_t at = name.find(prefix);
      if (at == std::string::npos || name.find("_not_issued") != std::string::npos) continue;
      positions_[indices[i]] = names_.size();
      names_.push_back(name.substr(at + prefix.size()));
    }
    if (names_.empty()) throw CuptiError(CUPTI_ERROR_NOT_SUPPORTED, "");
    configured_.prepare(reason_count_);
    taken_.prepare(reason_count_);
  }

  void configure(uint32_t period, bool serialised) {
    std::vector<CUpti_PCSamplingConfigurationInfo> settings;
    const auto add = [&](CUpti_PCSamplingConfigurationAttributeType type) -> auto& {
      settings.emplace_back().attributeType = type;
      return settings.back().attributeData;
    };
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE).collectionModeData = {
        serialised ? CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED
                   : CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL).enableStartStopControlData = {1};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER).samplingDataBufferData = {&configured_.data};
    if (period) {
      add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD).samplingPeriodData = {period};
      add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE).hardwareBufferSizeData = {
          hardware_bytes(period)};
    }
    exchange(cuptiPCSamplingSetConfigurationAttribute, settings);
    settings.clear();
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD);
    exchange(cuptiPCSamplingGetConfigurationAttribute, settings);
    period_ = settings[0].attributeData.samplingPeriodData.samplingPeriod;
    if (period && period_ != period) throw CuptiError(CUPTI_ERROR_INVALID_OPERATION, "setting the period");
  }

  template <class Call>
  void exchange(Call call, std::vector<CUpti_PCSamplingConfigurationInfo>& settings) const {
    auto all = GPUWHY_PARAMS(CUpti_PCSamplingConfigurationInfoParams, context_);
    all.numAttributes = settings.size();
    all.pPCSamplingConfigurationInfo = settings.data();
    check(call(&all), "configuring PC sampling");
    for (const auto& setting : settings) check(setting.attributeStatus, "configuring PC sampling");
  }

  // Only disabling gives back the counters and the GPU's memory. Where enabling fails, so will the next window.
  void release() {
    if (std::exchange(is_released_, true)) return;
    disable_sampling(context_);
    auto enable = GPUWHY_PARAMS(CUpti_PCSamplingEnableParams, context_);
    cuptiPCSamplingEnable(&enable);
  }

  const CUcontext context_;
  Buffer &configured_, &taken_;
  bool is_released_ = false;
  uint32_t period_ = 0;
  size_t reason_count_ = 0;
  std::map<uint32_t, uint32_t> positions_;  // in `names_`, by CUPTI's index
  std::vector<std::string> names_;
};

}  // namespace gpuwhy
