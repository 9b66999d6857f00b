// Windows of a fixed number of rows, which need no ranges. Only the CPU has this shortcut.

#ifndef TPS_CORE_LAST_ROWS_H_
#define TPS_CORE_LAST_ROWS_H_

#include <array>
#include <cstdint>

#include "cc/core/call.h"
#include "cc/core/error.h"

namespace tps {

// The result for row i reduces the `size` rows up to row i - lag, or as many as there are.
struct LastRows {
  // The attributes that are numbers, in the order of `numbers`.
  static constexpr const char* kNames[] = {"size", "lag", "min_count", "ddof", "empty", "axis"};

  auto numbers() { return std::array{&size, &lag, &min_count, &ddof, &empty, &axis}; }

  // Throws InvalidArgument.
  void Check() const {
    if (axis >= 0 || axis < -static_cast<int64_t>(x.shape.size())) {
      Fail("axis must count from the end of x, which is ", ToString(x.shape), ", but is ", axis);
    }
    if (x.element.kind != kFloat || SizeOf(x.element.storage) < 4) {
      Fail("x must be float32 or float64, not ", x.element.name());
    }
    if (size < 1 || lag < 0 || ddof < 0 || min_count <= ddof) {
      Fail("size must be 1 or more, lag and ddof 0 or more, and min_count more than ddof");
    }
  }

  Array x;
  Reduction reduction;
  int64_t size, lag;
  int64_t min_count;  // with fewer rows, a window is empty
  int64_t ddof;       // it is taken off the count
  int64_t empty;      // the bits of the result for an empty window
  int64_t axis = -2;  // of the rows, from the end
};

template <class Device>
void Run(const LastRows& problem, const Outputs& outputs, Device& device) {
  problem.Check();
  PoolLastRows(problem, outputs(0, problem.x), device);
}

}  // namespace tps

#endif  // TPS_CORE_LAST_ROWS_H_
