// The few driver calls that the sampler needs. The driver has loaded us, so it is found and not linked.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string>

namespace gpuwhy::driver {

template <class... Arguments>
bool call(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto function = reinterpret_cast<CUresult (*)(Arguments...)>(library ? dlsym(library, name) : nullptr);
  return function && function(arguments...) == CUDA_SUCCESS;
}

inline CUcontext current_context() {
  CUcontext context = nullptr;
  call("cuCtxGetCurrent", &context);
  return context;
}

// Makes a context the calling thread's, for as long as the object lasts. With none, it does nothing.
struct Current {
  explicit Current(CUcontext context)
      : pushed(context && context != current_context() && call("cuCtxPushCurrent_v2", context)) {}
  ~Current() {
    CUcontext popped;
    if (pushed) call("cuCtxPopCurrent_v2", &popped);
  }
  const bool pushed;
};

inline void synchronise(CUcontext context) {
  const Current pushed(context);
  call("cuCtxSynchronize");
}

struct Gpu {
  std::string name;
  int major = 0;  // of its compute capability
};

inline Gpu current_gpu() {
  Gpu gpu;
  CUdevice device;
  char name[256] = "";
  if (call("cuCtxGetDevice", &device) && call("cuDeviceGetName", &name[0], int{sizeof name - 1}, device))
    call("cuDeviceGetAttribute", &gpu.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  gpu.name = name;
  return gpu;
}

}  // namespace gpuwhy::driver
