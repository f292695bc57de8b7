#include <chrono>
#include <cstdio>
#include <numeric>
#include <vector>

#include "tone.h"

int main() {
  const int side = 4096, frames = 300;
  std::vector<float> image(side * side);
  for (size_t i = 0; i < image.size(); ++i) image[i] = (i * 2654435761u % 1000 + 1) / 1000.f;
  float *in, *out;
  const size_t bytes = image.size() * sizeof(float);
  cudaMalloc(&in, bytes), cudaMalloc(&out, bytes);
  cudaMemcpy(in, image.data(), bytes, cudaMemcpyHostToDevice);
  blur_and_tone(in, out, side);
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < frames; ++i) blur_and_tone(in, out, side);
  cudaDeviceSynchronize();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  cudaMemcpy(image.data(), out, bytes, cudaMemcpyDeviceToHost);
  std::printf("mean brightness %.6f\n", std::accumulate(image.begin(), image.end(), 0.0) / image.size());
  std::printf("%.1f frames/s\n", frames / seconds);
}
