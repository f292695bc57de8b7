// Jacobi-preconditioned conjugate gradient from x = 0, in several ways. Each makes the same iterates.
#pragma once

#include <cmath>
#include <optional>

#include "kernels.cuh"
#include "resources.hpp"

// What the caller owns, on the device.
struct Problem {
  int n;
  int columns;  // of the snapshot. Those beyond n only make each matvec read more.
  const double *a, *b;
  double* x;
  cudaStream_t stream;
};

// The solver's snapshot of the matrix, and the preconditioner.
struct Prepared {
  const Problem& problem;
  Doubles a, inverse;

  explicit Prepared(const Problem& of) : problem(of), a(static_cast<size_t>(of.n) * of.columns), inverse(of.n) {
    const size_t n = of.n, extra = n * (of.columns - n);
    if (extra) GPUWHY_CHECK(cudaMemsetAsync(a + n * n, 0, extra * sizeof(double), of.stream));
  }

  void fill() {
    gpuwhy::Range range("prepare");
    const size_t bytes = sizeof(double) * problem.n * problem.n;
    GPUWHY_CHECK(cudaMemcpyAsync(a, problem.a, bytes, cudaMemcpyDeviceToDevice, problem.stream));
    launch(invert_diagonal, blocks_for(problem.n), THREADS, problem.stream, problem.n, a, inverse);
  }
};

// A way to iterate, with the vectors that it needs.
class Method {
 public:
  explicit Method(const Problem& of)
      : n(of.n), columns(of.columns), b(of.b), x(of.x), stream(of.stream), r(n), z(n), p(n), q(columns), s(SCALARS) {
    static const double constants[SCALARS] = {1, 0};
    GPUWHY_CHECK(cudaMemcpyAsync(s, constants, sizeof constants, cudaMemcpyHostToDevice, stream));
  }
  virtual ~Method() = default;

  // Returns the number of iterations. Each makes one matvec, and the host tests each one's residual.
  int solve(const Prepared& with, double tolerance) {
    gpuwhy::Range range("iterate");
    start(with);
    int iterations = 0;
    do {
      iterate(with);
    } while (++iterations < n && std::sqrt(squared_residual()) > tolerance);
    return iterations;
  }

 protected:
  virtual void start(const Prepared& with) {
    launch(first_direction, blocks_for(n), THREADS, stream, n, b, with.inverse, x, r, p);
  }
  virtual void iterate(const Prepared& with) = 0;
  virtual double squared_residual() {
    double rr;
    GPUWHY_CHECK(cudaMemcpyAsync(&rr, s + RR, sizeof rr, cudaMemcpyDeviceToHost, stream));
    GPUWHY_CHECK(cudaStreamSynchronize(stream));
    return rr;
  }

  const int n, columns;
  const double* b;
  double* x;
  cudaStream_t stream;
  Doubles r, z, p, q, s;
};

class OwnKernels : public Method {
 public:
  using Method::Method;

 protected:
  void iterate(const Prepared& with) override {
    launch(matvec, n, THREADS, stream, n, with.a, p, q);
    launch(fused_update, 1, THREADS, stream, n, with.inverse, q, x, r, p, s);
  }
};

// Each dot product makes the host wait for its value.
class HostScalars : public Method {
 public:
  explicit HostScalars(const Problem& of) : Method(of), blas(stream, CUBLAS_POINTER_MODE_HOST) {}

 protected:
  void start(const Prepared& with) override {
    Method::start(with);
    rz = dot(r, p);
  }

  void iterate(const Prepared& with) override {
    const double one = 1, zero = 0;
    BLAS_CHECK(cublasDgemv(blas, CUBLAS_OP_T, n, columns, &one, with.a, n, p, 1, &zero, q, 1));
    const double alpha = rz / dot(p, q), minus_alpha = -alpha;
    BLAS_CHECK(cublasDaxpy(blas, n, &alpha, p, 1, x, 1));
    BLAS_CHECK(cublasDaxpy(blas, n, &minus_alpha, q, 1, r, 1));
    BLAS_CHECK(cublasDdgmm(blas, CUBLAS_SIDE_LEFT, n, 1, r, n, with.inverse, 1, z, n));
    const double next_rz = dot(r, z), beta = next_rz / rz;
    rz = next_rz;
    BLAS_CHECK(cublasDscal(blas, n, &beta, p, 1));
    BLAS_CHECK(cublasDaxpy(blas, n, &one, z, 1, p, 1));
  }

  double squared_residual() override { return dot(r, r); }

 private:
  double dot(const double* u, const double* v) {
    double result;
    BLAS_CHECK(cublasDdot(blas, n, u, 1, v, 1, &result));
    return result;
  }

  Blas blas;
  double rz = 0;
};

// The host waits once an iteration, for the residual.
class DeviceScalars : public Method {
 public:
  explicit DeviceScalars(const Problem& of) : Method(of), blas(stream, CUBLAS_POINTER_MODE_DEVICE) {}

 protected:
  void start(const Prepared& with) override {
    Method::start(with);
    BLAS_CHECK(cublasDdot(blas, n, r, 1, p, 1, s + RZ));
  }

  void iterate(const Prepared& with) override {
    BLAS_CHECK(cublasDgemv(blas, CUBLAS_OP_T, n, columns, s + ONE, with.a, n, p, 1, s + ZERO, q, 1));
    BLAS_CHECK(cublasDdot(blas, n, p, 1, q, 1, s + PQ));
    launch(step_length, 1, 1, stream, s);
    BLAS_CHECK(cublasDaxpy(blas, n, s + ALPHA, p, 1, x, 1));
    BLAS_CHECK(cublasDaxpy(blas, n, s + MINUS_ALPHA, q, 1, r, 1));
    BLAS_CHECK(cublasDdgmm(blas, CUBLAS_SIDE_LEFT, n, 1, r, n, with.inverse, 1, z, n));
    BLAS_CHECK(cublasDdot(blas, n, r, 1, z, 1, s + NEXT_RZ));
    launch(direction_weight, 1, 1, stream, s);
    BLAS_CHECK(cublasDscal(blas, n, s + BETA, p, 1));
    BLAS_CHECK(cublasDaxpy(blas, n, s + ONE, z, 1, p, 1));
    BLAS_CHECK(cublasDdot(blas, n, r, 1, r, 1, s + RR));
  }

 private:
  Blas blas;
};

// The same calls, replayed from two graphs. They hold addresses, so every solve must be given the same Prepared.
class Replayed : public DeviceScalars {
 public:
  using DeviceScalars::DeviceScalars;

 protected:
  void start(const Prepared& with) override {
    if (!starting) {
      DeviceScalars::start(with);  // cuBLAS loads its kernels on first use, which must come before the capture
      DeviceScalars::iterate(with);
      GPUWHY_CHECK(cudaStreamSynchronize(stream));
      starting.emplace(stream, [&] { DeviceScalars::start(with); });
      iterating.emplace(stream, [&] { DeviceScalars::iterate(with); });
    }
    starting->launch();
  }

  void iterate(const Prepared&) override { iterating->launch(); }

 private:
  std::optional<Graph> starting, iterating;
};
