#include <utility>

#include "cc/cuda/order/wavelet.h"

namespace tps::cuda {

Wavelet BuildWavelet(Device& device, Code* codes, Code* spare, int64_t count, int64_t greatest) {
  const int levels = BitWidth(greatest);
  const Wavelet wavelet = {AllocateBits(device, levels * WordsFor(count)), count, levels};
  CubScratch scratch;
  for (int bit = levels - 1; bit >= 0; --bit) {
    const Bits level = wavelet.Level(bit);
    SetBits(device, level, count, scratch,
            [=] __device__(int64_t at) { return codes[at] >> bit & 1; });
    ForEach(device, bit > 0 ? count : 0, [=] __device__(int64_t at) {
      const Code code = codes[at];
      const int64_t ones = level.OnesBefore(at);
      spare[code >> bit & 1 ? count - level.OnesBefore(count) + ones : at - ones] = code;
    });
    std::swap(codes, spare);
  }
  return wavelet;
}

}  // namespace tps::cuda
