// The end of a call: the host hears of a bad index once the stream has passed the call's work.

#ifndef TPS_CUDA_SETTLE_H_
#define TPS_CUDA_SETTLE_H_

#include <cstdint>
#include <functional>
#include <string>

#include "cc/cuda/layout.h"

namespace tps::cuda {

// If the device can raise, it later throws for a bad index. `fault`, unless it is empty, is the
// message.
void Settle(const Problem& problem, const Layout& layout, const std::string& fault, Device& device);

// The same for a call that goes on, if all is well, with a number from the device.
void SettleAndRead(const Problem& problem, const Layout& layout, const int64_t* number,
                   Device& device, std::function<void(int64_t)> next);

}  // namespace tps::cuda

#endif  // TPS_CUDA_SETTLE_H_
