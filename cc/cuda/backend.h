// The ops on a CUDA device. This header needs neither CUDA nor TensorFlow.
//
// Every pointer to data is a device pointer. A call puts its work on the device's stream and may
// return before that work is done. The same input on the same card gives the same bits.

#ifndef TPS_CUDA_BACKEND_H_
#define TPS_CUDA_BACKEND_H_

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cc/core/problem.h"
#include "cc/core/rolling.h"
#include "cc/core/selection.h"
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

  // If so, a call only allocates, and puts nothing on the stream.
  virtual bool rehearses() const { return false; }

  // If so, a call that has indices ends in Then, whose `next` throws InvalidArgument for bad
  // indices. If not, bad indices turn float results into NaN.
  virtual bool can_raise() const = 0;

  // A word of pinned host memory that holds 0. Kernels set it for a bad index, so that a check
  // costs the stream no fill and no copy. It lives until the op's work on the stream is done, even
  // if the call throws. It needs a device that can raise.
  virtual int32_t* NewFlag() = 0;

  // Copies `bytes` of device memory to the host once the stream gets there, and then calls
  // next(copy), perhaps on another thread and after the call has returned. `next` may throw, queue
  // more work and call Then again. Operands, outputs, scratch and this Device live until the last
  // `next` has returned.
  //
  // With 0 bytes nothing is copied, and `next` still comes after the work that was queued.
  // It needs a device that can raise, and is the last thing that its caller queues. `next` owns the
  // host state that it uses. It waits for the stream only to name a bad index.
  virtual void Then(const void* report, int64_t bytes, std::function<void(const void*)> next) = 0;
};

// A call into the CUDA runtime failed.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Hands on the largest id plus one, for ids without num_groups. It needs a device that can raise.
void CountGroups(const Problem& problem, Device& device, std::function<void(int64_t)> next);

// `fault`, unless it is empty, is the message for a bad index.
void Pool(const Problem& problem, const std::vector<Result>& results, const std::string& fault,
          Device& device);

// Writes the sum of the gradients of all upstreams. The gradient of a gathered x is sparse if
// `allocate_rows` is set, which needs a device that can raise, and else [rows_of_x, width].
void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Device& device);

// Where nothing can raise, a bad index gives its group NaN, and -1 for each integer.
void Select(const Problem& problem, const Selection& selection, Device& device);

// That op is only a shortcut for the CPU. Here a scan is a pool over ranges.
inline void Scan(const Problem&, Reduction, ScanOrder, void*, Device&) {
  throw DeviceError("the op Scan has no GPU kernel; trace tps.scan again with the GPU visible");
}

// So is this one.
inline void LogSoftmax(const Problem&, void*, Device&) {
  throw DeviceError(
      "the op LogSoftmax has no GPU kernel; trace tps.log_softmax again with the GPU visible");
}

// Makes the card with this CUDA ordinal the thread's current one.
void UseCard(int card);

// Copies device memory to the host, and waits for the stream.
void CopyToHost(void* to, const void* from, int64_t bytes, Device& device);

// Writes [rows, 2] bounds.
void WindowRanges(const Windows& windows, int64_t* ranges, Device& device);

// Where nothing can raise, a bad time or window gives its example the bad range [1, 0).
void RollingRanges(const Rolling& rolling, const RollingOutputs& outputs, Device& device);

// Why these kernels cannot run on this machine's driver and cards, with the remedy. Empty if they
// can. If any cards are listed, by their CUDA ordinals, the others do not count.
std::string Obstacle(const std::vector<int>& cards = {});

// Whether the obstacle is an old driver. Unlike Obstacle() it does not start CUDA, which would stop
// the process from forking or choosing its cards, so it may be called while a library loads.
bool DriverIsTooOld();

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKEND_H_
