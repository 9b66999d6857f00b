// The ops on a CUDA device. This header needs neither CUDA nor TensorFlow.
//
// Every pointer to data is a device pointer. A call puts its work on the device's stream and may
// return before that work is done. The same input on the same card gives the same bits.

#ifndef TPS_CUDA_BACKEND_H_
#define TPS_CUDA_BACKEND_H_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "cc/core/problem.h"
#include "cc/core/windows.h"

namespace tps::cuda {

// What the caller lends to one op. The stream's card must be the thread's current one.
class Device {
 public:
  virtual ~Device() = default;

  // A cudaStream_t.
  virtual void* stream() const = 0;

  // Device memory, aligned to 16 bytes, that lives until the op's work on the stream is done.
  // `bytes` is positive. Throws ResourceExhausted.
  virtual void* Allocate(int64_t bytes) = 0;

  // If so, a call waits for at most one small read back, and throws InvalidArgument for bad
  // indices. If not, it never waits, and bad indices turn float results into NaN.
  virtual bool can_raise() const = 0;
};

// A call into the CUDA runtime failed.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The largest id plus one, for ids without num_groups. It needs a device that can raise.
int64_t CountGroups(const Problem& problem, Device& device);

void Pool(const Problem& problem, const std::vector<Result>& results, Device& device);

// Writes the sum of the gradients of all upstreams. The gradient of a gathered x is sparse if
// `allocate_rows` is set, which needs a device that can raise, and else [rows_of_x, width].
void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Device& device);

// Writes [rows, 2] bounds.
void WindowRanges(const Windows& windows, int64_t* ranges, Device& device);

// Why these kernels cannot run on this machine's driver and cards, with the remedy. Empty if they
// can.
std::string Obstacle();

// Whether the obstacle is an old driver. Unlike Obstacle() it does not start CUDA, which would stop
// the process from forking or choosing its cards, so it may be called while a library loads.
bool DriverIsTooOld();

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKEND_H_
