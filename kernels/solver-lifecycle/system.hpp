// The linear system and its check, on the host. eager.py makes the same system.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

// Element `index` of SplitMix64's sequence, in [-1, 1). It has no state, so NumPy can give the same bits.
inline double uniform(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return static_cast<double>((z ^ (z >> 31)) >> 11) * 0x1p-52 - 1;
}

// A = S (DIAGONAL I + R) S. The symmetric R has its eigenvalues within about 1.2 of zero at any size, so A is positive
// definite, and the iterations hardly vary with n. The scales S are what the Jacobi preconditioner undoes.
struct System {
  static constexpr double DIAGONAL = 6;
  size_t n;
  std::vector<double> a, b;

  System(size_t size, uint64_t seed) : n(size), a(n * n), b(n) {
    std::vector<double> scale(n);
    for (size_t i = 0; i < n; ++i) {
      scale[i] = 3 + 2 * uniform(seed, n * n + i);
      b[i] = uniform(seed, n * n + n + i);
    }
    const double root = std::sqrt(static_cast<double>(n));
    for (size_t i = 0; i < n; ++i) {
      for (size_t j = 0; j < n; ++j) {
        const double value = i == j ? DIAGONAL : uniform(seed, i < j ? i * n + j : j * n + i) / root;
        a[i * n + j] = scale[i] * scale[j] * value;
      }
    }
  }

  double tolerance(double rtol, double atol) const {
    double squares = 0;
    for (double value : b) squares += value * value;
    return std::fmax(rtol * std::sqrt(squares), atol);
  }

  // ‖b − A x‖, from the host's own matrix: it shares nothing with the solver's running residual.
  double true_residual(const std::vector<double>& x) const {
    double squares = 0;
    for (size_t i = 0; i < n; ++i) {
      double rest = b[i];
      for (size_t j = 0; j < n; ++j) rest -= a[i * n + j] * x[j];
      squares += rest * rest;
    }
    return std::sqrt(squares);
  }
};
