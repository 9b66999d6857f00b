// The problem behind rolling: an order of the rows by key and time, and windows as ranges over it.

#ifndef TPS_CORE_ROLLING_H_
#define TPS_CORE_ROLLING_H_

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "cc/core/call.h"

namespace tps {

// Arrays of [examples, count], each of which may be null.
struct Events {
  TPS_INLINE bool IsUsed(int64_t at) const { return !mask || mask[at]; }

  const void* times = nullptr;
  const int64_t* keys = nullptr;
  const bool* mask = nullptr;
  int64_t count = 0;
};

// Numbers that compare as the times or keys do. -0 is 0.
TPS_INLINE uint64_t SortCode(uint64_t time) { return time; }
TPS_INLINE uint64_t SortCode(int64_t time) { return static_cast<uint64_t>(time) ^ 1ULL << 63; }
TPS_INLINE uint64_t SortCode(double time) {
  const double number = time == 0 ? 0.0 : time;
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits >> 63 ? ~bits : bits | 1ULL << 63;
}

TPS_INLINE double FloatOfSortCode(uint64_t code) {
  const uint64_t bits = code >> 63 ? code ^ 1ULL << 63 : ~code;
  double time;
  memcpy(&time, &bits, sizeof time);
  return time;
}

// Which rows of a query's key its window holds. The times are sort codes, and each of the two
// tests holds for a prefix of those rows.
struct WindowRule {
  // `window` must be 0 or more.
  template <class Number>
  TPS_INLINE void SetLength(Number window, bool holds_oldest) {
    reach = Reach::Of(window, holds_oldest);
    is_endless = reach.window == Limits<double>::kHighest;
  }

  TPS_INLINE bool IsBeforeEnd(uint64_t now, uint64_t then) const {
    return holds_present ? then <= now : then < now;
  }
  // For a row before the end.
  TPS_INLINE bool IsBeforeStart(uint64_t now, uint64_t then) const {
    if (is_endless) return false;
    return has_float_times ? !reach.Covers(FloatOfSortCode(now), FloatOfSortCode(then))
                           : !reach.Covers(now, then);
  }

  bool has_float_times, holds_present;
  bool is_sound = false;  // whether the window is 0 or more. If not, the tests mean nothing
  bool is_endless = false;
  Reach reach = {};
};

// Each example is a problem of its own. Its rows are sorted by key, then time, then place, and the
// masked ones follow by place. So are its queries, which are the rows unless `has_queries`. Without
// times, a row's time is its place in that order.
struct Rolling {
  // It reads the window, so it runs where the operands are.
  TPS_INLINE WindowRule ReadRule() const {
    WindowRule rule = {dtype == DType::kFloat64, holds_present};
    if (window_dtype == DType::kFloat64) {
      const double length = *static_cast<const double*>(window);
      if ((rule.is_sound = length >= 0)) rule.SetLength(length, holds_oldest);
    } else {
      const uint64_t length = *static_cast<const uint64_t*>(window);
      rule.is_sound = window_dtype == DType::kUInt64 || length >> 63 == 0;
      rule.SetLength(length, holds_oldest);
    }
    return rule;
  }

  // Calls visit with the times, which may be null, as a typed pointer.
  template <class Visitor>
  auto VisitTimes(const Events& events, Visitor visit) const {
    return dtype == DType::kInt64    ? visit(static_cast<const int64_t*>(events.times))
           : dtype == DType::kUInt64 ? visit(static_cast<const uint64_t*>(events.times))
                                     : visit(static_cast<const double*>(events.times));
  }

  DType dtype, window_dtype;  // kInt64, kUInt64 or kFloat64. The first is that of the times
  int64_t examples;
  Events rows, queries;
  bool has_times, has_queries;
  const void* window;
  bool holds_oldest, holds_present;  // the two ends of a window
  int64_t max_rows;                  // a window keeps the last so many
};

// All count within their own example.
struct RollingOutputs {
  int64_t* order;  // [examples, rows]: the row at each place of the order
  // [examples, queries, 2]: places in the order, for the sorted queries, so neither bound ever
  // decreases. A masked query has the number of unmasked rows as both.
  int64_t* ranges;
  int64_t* places;  // [examples, queries]: where each query's range is
};

struct RollingCall {
  // The operands, in the order of the op's inputs, which end with the window.
  enum Operand { kTimes, kKeys, kMask, kAt, kAtKeys, kAtMask, kOperands };
  static constexpr const char* kNames[] = {"times", "keys", "mask", "at", "at_keys", "at_mask"};

  // Checks all but the values of the times and the window.
  Rolling Read() const;

  std::optional<Array> operands[kOperands];
  Array window;
  std::string closed;
  int64_t max_rows = -1;  // negative for no limit
};

// Throws InvalidArgument for a window below 0, or a NaN among the unmasked times. Those operands
// must be in host memory.
void ValidateRolling(const Rolling& rolling);

template <class Device>
void Run(const RollingCall& call, const Outputs& outputs, Device& device) {
  const Rolling rolling = call.Read();
  const auto output = [&](int at, const Shape& shape) {
    return static_cast<int64_t*>(outputs(at, {Element::Of(DType::kInt64), shape}));
  };
  const int64_t examples = rolling.examples, queries = rolling.queries.count;
  RollingRanges(rolling,
                RollingOutputs{output(0, {examples, rolling.rows.count}),
                               output(1, {examples, queries, 2}), output(2, {examples, queries})},
                device);
}

}  // namespace tps

#endif  // TPS_CORE_ROLLING_H_
