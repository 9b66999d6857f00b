// The problem behind window_ranges: for each row, the rows of its series within a trailing window.

#ifndef TPS_CORE_WINDOWS_H_
#define TPS_CORE_WINDOWS_H_

#include <cstdint>
#include <string>
#include <type_traits>

#include "cc/core/error.h"
#include "cc/core/problem.h"

namespace tps {

// How far back a window reaches.
struct Reach {
  // The window must be 0 or more.
  template <class Number>
  static TPS_INLINE Reach Of(Number window, bool closed) {
    const bool is_endless = std::is_floating_point_v<Number> && window >= 0x1p64;
    const uint64_t whole = is_endless ? ~uint64_t{0} : static_cast<uint64_t>(window);
    const bool goes_on = is_endless || static_cast<Number>(whole) < window;
    return {static_cast<double>(window), whole, closed, closed || goes_on};
  }

  // Whether the window that ends `now` goes back to `then`, which is no later.
  template <class Time>
  TPS_INLINE bool Covers(Time now, Time then) const {
    if constexpr (std::is_floating_point_v<Time>) {
      // At a large time, now - window may round back to now.
      if (then == now) return closed || window > 0;
      return closed ? then >= now - window : then > now - window;
    } else {
      // Unsigned, the difference of any two times fits.
      const uint64_t age = static_cast<uint64_t>(now) - static_cast<uint64_t>(then);
      return covers_whole ? age <= whole : age < whole;
    }
  }

  double window;
  uint64_t whole;  // the window, rounded down
  bool closed;
  bool covers_whole;
};

struct Windows {
  TPS_INLINE int64_t LengthOf(int64_t at) const { return has_lengths ? lengths[at] : rows; }

  template <class Visitor>
  auto Visit(Visitor visit) const {
    return dtype == DType::kInt64    ? visit(static_cast<const int64_t*>(times))
           : dtype == DType::kUInt64 ? visit(static_cast<const uint64_t*>(times))
                                     : visit(static_cast<const double*>(times));
  }

  DType dtype;  // kInt64, kUInt64 or kFloat64
  const void* times;
  int64_t rows;
  Reach reach;
  bool holds_present;  // rows at the very time that the window ends
  bool has_lengths = false;
  Indices lengths;
  int64_t series = 1;
};

// All but the times and lengths, for the number of type `dtype` at `window`. `closed` is "right",
// "left", "both" or "neither". Throws InvalidArgument for a negative window.
inline Windows WindowsOf(DType dtype, const void* window, const std::string& closed) {
  Windows windows = {};
  windows.dtype = dtype;
  windows.times = window;
  windows.reach = windows.Visit([&](const auto* length) {
    if (!(static_cast<double>(*length) >= 0)) Fail("window = ", *length, " is not 0 or more");
    return Reach::Of(*length, closed == "left" || closed == "both");
  });
  windows.holds_present = closed == "right" || closed == "both";
  return windows;
}

}  // namespace tps

#endif  // TPS_CORE_WINDOWS_H_
