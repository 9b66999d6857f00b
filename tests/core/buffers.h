// Gradients that are written to a buffer, and not to their own rows.

#ifndef TPS_TESTS_CORE_BUFFERS_H_
#define TPS_TESTS_CORE_BUFFERS_H_

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cc/core/error.h"
#include "cc/cpu/kernels.h"

namespace tps::test {

// Its address is the offset of the row that it stands for, so row 0 would be at null.
inline void CheckLowBuffer() {
  constexpr int64_t kAddress = 1 << 20, kWidth = 64, kRow = kAddress / sizeof(float) / kWidth;
  void* buffer =
      mmap(reinterpret_cast<void*>(kAddress), kWidth * sizeof(float), PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (buffer == MAP_FAILED) Fail<std::logic_error>("there is no room for a low buffer");
  std::vector<float> x((kRow + 1) * kWidth), weights(kRow + 1, 2), of_weights(kRow + 1);
  std::vector<float> message(kWidth + cpu::kSlack, 3);
  cpu::Source source = {x.data(), (kRow + 1) * kWidth, kWidth};
  source.weights = weights.data();
  cpu::Sink sink = {buffer};
  sink.weights = of_weights.data();
  sink.first_element = kRow * kWidth;
  cpu::FindKernels(Reduction::kSum, DType::kFloat32, true)
      .deliver(source, {{nullptr, nullptr, 1}, kRow, nullptr, cpu::kAnyLength}, {message.data()},
               sink);
  const float* gradient = static_cast<const float*>(buffer);
  if (std::count(gradient, gradient + kWidth, 6) < kWidth)
    Fail<std::logic_error>("a low buffer has no gradient");
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_BUFFERS_H_
