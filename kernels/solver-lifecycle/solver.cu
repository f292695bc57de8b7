// A dense FP64 conjugate-gradient solver, measured over several boundaries.
#include <gpuwhy.hpp>
#include <memory>
#include <string>
#include <vector>

#include "methods.cuh"
#include "system.hpp"

const char* USAGE =
    "usage: solver fresh|reused|workspace|prepare device|host|graph|own N SEED RTOL ATOL [WIDTH]\n"
    "N is 2 to 16384. WIDTH, 1 to 16, multiplies what each cuBLAS matvec reads.\n";

enum class Boundary { FRESH, REUSED, WORKSPACE, PREPARE };
enum class Way { DEVICE, HOST, GRAPH, OWN };

class Solver : public gpuwhy::Workload {
 public:
  Solver(Boundary boundary, Way way, int n, uint64_t seed, double rtol, double atol, int width)
      : boundary_(boundary),
        way_(way),
        system_(n, seed),
        tolerance_(system_.tolerance(rtol, atol)),
        a_(system_.a.size()),
        b_(n),
        x_(n),
        problem_{n, n * width, a_, b_, x_, nullptr} {
    GPUWHY_CHECK(cudaStreamCreateWithFlags(&problem_.stream, cudaStreamNonBlocking));
    GPUWHY_CHECK(cudaMemcpy(a_, system_.a.data(), system_.a.size() * sizeof(double), cudaMemcpyHostToDevice));
    GPUWHY_CHECK(cudaMemcpy(b_, system_.b.data(), n * sizeof(double), cudaMemcpyHostToDevice));
    if (boundary == Boundary::REUSED) construct(true, true);
    GPUWHY_CHECK(cudaDeviceSynchronize());
  }

  cudaStream_t stream() override { return problem_.stream; }

  void reset() override {
    if (solves()) poison();
  }

  void run() override {
    const long made = Doubles::made, freed = Doubles::freed;
    const bool keeps = boundary_ == Boundary::REUSED;
    if (!keeps) construct(boundary_ != Boundary::WORKSPACE, boundary_ != Boundary::PREPARE);
    if (prepared_) prepared_->fill();
    const int iterations = solves() ? method_->solve(*prepared_, tolerance_) : 0;
    if (!keeps) destroy();
    count("iterations", iterations);
    count("matvecs", iterations);
    paid_as_stated_ = Doubles::made - made == Doubles::freed - freed && (Doubles::made == made) == keeps;
  }

  std::string wrong() override {
    if (!paid_as_stated_) return "the run did not allocate and free as its boundary says";
    if (!solves()) {
      // A probe destroys all that it makes. So the same code makes it once more, and that must solve the system.
      poison();
      construct(true, true);
      prepared_->fill();
      method_->solve(*prepared_, tolerance_);
      const std::vector<double> inverse = download(prepared_->inverse);
      destroy();
      for (size_t i = 0; i < system_.n; ++i) {
        const double product = inverse[i] * system_.a[i * system_.n + i];
        if (!(std::fabs(product - 1) < 1e-14)) return "the preconditioner is wrong in row " + std::to_string(i);
      }
    }
    const double residual = system_.true_residual(download(x_));
    if (residual <= tolerance_) return "";
    char text[96];
    std::snprintf(text, sizeof text, "the true residual is %.3g, and may be %.3g", residual, tolerance_);
    return text;
  }

 private:
  bool solves() const { return boundary_ == Boundary::FRESH || boundary_ == Boundary::REUSED; }

  void poison() { GPUWHY_CHECK(cudaMemsetAsync(x_, 0xFF, system_.n * sizeof(double), stream())); }  // NaN

  void construct(bool prepared, bool method) {
    gpuwhy::Range range("construct");
    if (prepared) prepared_ = std::make_unique<Prepared>(problem_);
    if (!method) return;
    if (way_ == Way::DEVICE) method_ = std::make_unique<DeviceScalars>(problem_);
    if (way_ == Way::HOST) method_ = std::make_unique<HostScalars>(problem_);
    if (way_ == Way::GRAPH) method_ = std::make_unique<Replayed>(problem_);
    if (way_ == Way::OWN) method_ = std::make_unique<OwnKernels>(problem_);
  }

  void destroy() {
    GPUWHY_CHECK(cudaStreamSynchronize(stream()));  // so that the range below holds no wait for earlier work
    gpuwhy::Range range("destroy");
    method_.reset();
    prepared_.reset();
  }

  std::vector<double> download(const double* from) {
    std::vector<double> values(system_.n);
    GPUWHY_CHECK(cudaDeviceSynchronize());
    GPUWHY_CHECK(cudaMemcpy(values.data(), from, values.size() * sizeof(double), cudaMemcpyDeviceToHost));
    return values;
  }

  const Boundary boundary_;
  const Way way_;
  const System system_;
  const double tolerance_;
  Doubles a_, b_, x_;
  Problem problem_;
  std::unique_ptr<Prepared> prepared_;
  std::unique_ptr<Method> method_;
  bool paid_as_stated_ = false;
};

int position(const std::string& word, const std::vector<std::string>& words) {
  const auto found = std::find(words.begin(), words.end(), word);
  return found == words.end() ? -1 : static_cast<int>(found - words.begin());
}

int main(int argc, char** argv) {
  if (argc == 7 || argc == 8) {
    const int boundary = position(argv[1], {"fresh", "reused", "workspace", "prepare"});
    const int way = position(argv[2], {"device", "host", "graph", "own"});
    const int n = std::atoi(argv[3]), width = argc == 8 ? std::atoi(argv[7]) : 1;
    if (boundary >= 0 && way >= 0 && n >= 2 && n <= 16384 && width >= 1 && width <= 16) {
      const uint64_t seed = std::strtoull(argv[4], nullptr, 10);
      const double rtol = std::atof(argv[5]), atol = std::atof(argv[6]);
      return Solver(static_cast<Boundary>(boundary), static_cast<Way>(way), n, seed, rtol, atol, width).measure();
    }
  }
  std::fputs(USAGE, stderr);
  return 2;
}
