// What a solve makes and destroys. None of it comes from a pool.
#pragma once

#include <cublas_v2.h>

#include <gpuwhy.hpp>

#define BLAS_CHECK(call) check_blas((call), #call)

inline void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::fprintf(stderr, "%s failed: %s\n", call, cublasGetStatusString(status));
  std::exit(1);
}

// One cudaMalloc, and one cudaFree.
class Doubles {
 public:
  static inline long made = 0, freed = 0;

  explicit Doubles(size_t count) {
    GPUWHY_CHECK(cudaMalloc(&data_, count * sizeof(double)));
    ++made;
  }
  ~Doubles() {
    GPUWHY_CHECK(cudaFree(data_));
    ++freed;
  }
  Doubles(const Doubles&) = delete;
  operator double*() const { return data_; }

 private:
  double* data_ = nullptr;
};

// A cuBLAS handle, with a workspace of its own.
class Blas {
 public:
  static constexpr size_t WORKSPACE_BYTES = 4 << 20;

  Blas(cudaStream_t stream, cublasPointerMode_t mode) : workspace_(WORKSPACE_BYTES / sizeof(double)) {
    {
      gpuwhy::Range range("cublasCreate");
      BLAS_CHECK(cublasCreate(&handle_));
    }
    BLAS_CHECK(cublasSetStream(handle_, stream));  // first, since it resets the workspace
    BLAS_CHECK(cublasSetWorkspace(handle_, workspace_, WORKSPACE_BYTES));
    BLAS_CHECK(cublasSetPointerMode(handle_, mode));
  }
  ~Blas() {
    gpuwhy::Range range("cublasDestroy");
    BLAS_CHECK(cublasDestroy(handle_));
  }
  Blas(const Blas&) = delete;
  operator cublasHandle_t() const { return handle_; }

 private:
  Doubles workspace_;
  cublasHandle_t handle_ = nullptr;
};

// What `queue` puts on a stream, captured once.
class Graph {
 public:
  template <class Queue>
  Graph(cudaStream_t stream, Queue queue) : stream_(stream) {
    cudaGraph_t graph;
    GPUWHY_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    queue();
    GPUWHY_CHECK(cudaStreamEndCapture(stream, &graph));
    GPUWHY_CHECK(cudaGraphInstantiateWithFlags(&replay_, graph, 0));
    GPUWHY_CHECK(cudaGraphDestroy(graph));
  }
  ~Graph() { GPUWHY_CHECK(cudaGraphExecDestroy(replay_)); }
  Graph(const Graph&) = delete;
  void launch() const { GPUWHY_CHECK(cudaGraphLaunch(replay_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t replay_ = nullptr;
};
