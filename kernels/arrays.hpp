// What the kernel studies share: arrays that live on both host and device, and a check of one against a reference.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "gpuwhy.hpp"

// A fixed, scattered value from 0 to 1 for each index. It has 8 bits, so that half precision holds it exactly.
inline float scattered(size_t index) { return (static_cast<uint32_t>(index) * 2654435761u >> 24) / 256.0f; }

template <class T>
class Array {
 public:
  // An output. It starts as all ones, which is NaN or -1, so that an element left unwritten fails the check.
  explicit Array(size_t size) : host_(size) {
    GPUWHY_CHECK(cudaMalloc(&device_, bytes()));
    GPUWHY_CHECK(cudaMemset(device_, 0xff, bytes()));
  }

  template <class Value>
  Array(size_t size, Value value) : Array(size) {
    for (size_t i = 0; i < size; ++i) host_[i] = value(i);
    GPUWHY_CHECK(cudaMemcpy(device_, host_.data(), bytes(), cudaMemcpyHostToDevice));
  }

  Array(const Array&) = delete;
  ~Array() { cudaFree(device_); }

  T* device() const { return device_; }
  T operator[](size_t index) const { return host_[index]; }

  // The first element that is further from `expected` than the tolerance allows, in words; or "".
  template <class Expected>
  std::string differs(Expected expected, double tolerance) {
    GPUWHY_CHECK(cudaMemcpy(host_.data(), device_, bytes(), cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < host_.size(); ++i) {
      const double found = host_[i], wanted = expected(i);
      if (!(std::abs(found - wanted) <= tolerance * std::abs(wanted))) {
        return "element " + std::to_string(i) + " is " + std::to_string(found) + ", not " + std::to_string(wanted);
      }
    }
    return "";
  }

 private:
  size_t bytes() const { return host_.size() * sizeof(T); }

  std::vector<T> host_;
  T* device_ = nullptr;
};

// A costly function of `scattered`, worked out once for each of its 256 values.
template <class Function>
auto tabulated(Function function) {
  std::vector<double> table(256);
  for (int i = 0; i < 256; ++i) table[i] = function(i / 256.0);
  return [table](size_t index) { return table[static_cast<int>(scattered(index) * 256)]; };
}
