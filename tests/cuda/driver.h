// Runs examples on the backend, through the CUDA runtime: a real one, or the shim.

#ifndef TPS_TESTS_CUDA_DRIVER_H_
#define TPS_TESTS_CUDA_DRIVER_H_

#include <cuda_runtime.h>

#include <vector>

#include "cc/cuda/backend.h"
#include "tests/cuda/example.h"

namespace tps::testing {

// Of the last call that was completed. Only the shim counts steps and blocks.
struct Cost {
  int steps;  // launches, fills and copies, with a call of CUB as one
  int64_t most_blocks;
};
inline Cost last_cost;

// Each array is an allocation of its own and of its exact size, so that a sanitizer sees its ends.
class TestDevice : public cuda::Device {
 public:
  explicit TestDevice(bool can_raise, bool misaligns = false);
  ~TestDevice() override;

  void* stream() const override { return stream_; }
  void* Allocate(int64_t bytes) override;
  bool can_raise() const override { return can_raise_; }
  int32_t* NewFlag() override;
  void Then(const void* report, int64_t bytes, std::function<void(const void*)> next) override;

  // Makes a call, and only then runs each `next`. It throws if a device that cannot raise lends
  // more scratch than a rehearsal foretold, and under the shim if anything waits.
  void Complete(const std::function<void(cuda::Device&)>& call);

  // Null if it is empty, as a framework's may be.
  void* NewArray(DType dtype, int64_t count);
  void* Upload(DType dtype, const Numbers& numbers);
  Indices Upload(const Integers& integers, bool is_64_bit);
  Numbers Download(DType dtype, const void* data, int64_t count);

 private:
  bool can_raise_, misaligns_;
  cudaStream_t stream_;
  std::vector<void*> allocations_, flags_;
  int64_t allocated_ = 0;
  std::vector<char> report_;
  std::function<void(const void*)> next_;
};

struct Spreading {
  Numbers x, weights;
  Numbers rows;  // of a sparse gradient
};

// Whether a bad index raises, and if so whether a gathered x gets a sparse gradient.
enum class Mode { kNeverRaises, kRaises, kSparse };

// Its shapes, with no operands.
Problem ProblemOf(const Example& example);

std::vector<Numbers> RunPool(const Example& example, const std::vector<Reduction>& reductions,
                             Mode mode);
Spreading RunSpread(const Example& example, const std::vector<Seed>& seeds, Mode mode);
// `selection` has no addresses. All but the values are filled with -1.
std::vector<Numbers> RunSelect(const Example& example, Selection selection, Mode mode);
int64_t RunCountGroups(const Example& example);

DType ResultType(const Example& example, Reduction reduction);

}  // namespace tps::testing

#endif  // TPS_TESTS_CUDA_DRIVER_H_
