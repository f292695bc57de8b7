// A few cuBLAS calls on the CPU, for unit strides. A scalar on the wrong side for the pointer mode aborts.
#pragma once

#include "cuda_runtime.h"

using cublasStatus_t = int;
enum { CUBLAS_STATUS_SUCCESS, CUBLAS_OP_T, CUBLAS_SIDE_LEFT };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false, on_device = false;

  // A host's scalar is read now, and a device's when the work runs.
  std::function<double()> scalar(const double* at) const {
    REQUIRE(fake::on_device(at, sizeof *at) == on_device);
    if (on_device) return [at] { return *at; };
    return [value = *at] { return value; };
  }

  int queue(std::vector<std::pair<const double*, size_t>> arrays, std::function<void()> work) const {
    REQUIRE(has_workspace);
    for (auto [at, count] : arrays) REQUIRE(fake::on_device(at, count * sizeof *at));
    return fake::queue(stream, work);
  }
};
using cublasHandle_t = cublasContext*;

inline const char* cublasGetStatusString(int) { return ""; }
inline int cublasCreate(cublasHandle_t* made) { return ++fake::calls["cublasCreate"], *made = new cublasContext, 0; }
inline int cublasDestroy(cublasHandle_t h) { return ++fake::calls["cublasDestroy"], delete h, fake::drain(); }
inline int cublasSetStream(cublasHandle_t h, cudaStream_t on) { return h->stream = on, h->has_workspace = false, 0; }
inline int cublasSetWorkspace(cublasHandle_t h, void* at, size_t bytes) { return h->has_workspace = fake::on_device(at, bytes), 0; }
inline int cublasSetPointerMode(cublasHandle_t h, cublasPointerMode_t mode) { return h->on_device = mode, 0; }

inline int cublasDdot(cublasHandle_t h, int n, const double* x, int, const double* y, int, double* result) {
  REQUIRE(fake::on_device(result, sizeof *result) == h->on_device);
  h->queue({{x, n}, {y, n}}, [=] {
    *result = 0;
    for (int i = 0; i < n; ++i) *result += x[i] * y[i];
  });
  return h->on_device ? 0 : fake::drain();
}
inline int cublasDaxpy(cublasHandle_t h, int n, const double* alpha, const double* x, int, double* y, int) {
  return h->queue({{x, n}, {y, n}}, [=, a = h->scalar(alpha)] { for (int i = 0; i < n; ++i) y[i] += a() * x[i]; });
}
inline int cublasDscal(cublasHandle_t h, int n, const double* alpha, double* x, int) {
  return h->queue({{x, n}}, [=, a = h->scalar(alpha)] { for (int i = 0; i < n; ++i) x[i] *= a(); });
}
inline int cublasDdgmm(cublasHandle_t h, int side, int m, int n, const double* a, int lda, const double* x, int, double* c, int ldc) {
  REQUIRE(side == CUBLAS_SIDE_LEFT && n == 1 && lda >= m && ldc >= m);
  return h->queue({{a, m}, {x, m}, {c, m}}, [=] { for (int i = 0; i < m; ++i) c[i] = x[i] * a[i]; });
}
inline int cublasDgemv(cublasHandle_t h, int op, int m, int n, const double* alpha, const double* a, int lda,
                       const double* x, int, const double* beta, double* y, int) {
  REQUIRE(op == CUBLAS_OP_T && lda >= m);
  return h->queue({{a, size_t(lda) * n}, {x, m}, {y, n}}, [=, scale = h->scalar(alpha), keep = h->scalar(beta)] {
    for (int j = 0; j < n; ++j) {
      double sum = 0;
      for (int i = 0; i < m; ++i) sum += a[size_t(j) * lda + i] * x[i];
      y[j] = scale() * sum + (keep() ? keep() * y[j] : 0);
    }
  });
}
