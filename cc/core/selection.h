// Order statistics: the problem behind the op Select, and the rules that every backend shares.
//
// Each column of each group is put in order by its keys, and equal keys by their place. A rank
// counts from 0 in that order.

#ifndef TPS_CORE_SELECTION_H_
#define TPS_CORE_SELECTION_H_

#include <cstdint>
#include <vector>

#include "cc/core/dtype.h"
#include "cc/core/inline.h"

namespace tps {

// A source is the number of an element of x itself, in row-major order, so with a gather it lies in
// the table. The gradient is a sum over sources.
enum class Statistic {
  kQuantile,   // in RealOf(dtype)
  kLower,      // the source of the rank at or below the quantile
  kUpper,      // that of the rank at or above it
  kFraction,   // the share of the upper one, in RealOf(dtype)
  kDistinct,   // the int64 number of distinct keys
  kTop,        // the k greatest values, descending. These three are [slices, groups, k, width]
  kTopPlace,   // their rows within the slice
  kTopSource,  // their sources
};

// In the order of Statistic. SavedModels store these names.
inline constexpr const char* kStatisticNames[] = {"quantile", "lower", "upper",     "fraction",
                                                  "nunique",  "top",   "top_place", "top_source"};

TPS_INLINE bool IsOfQuantile(Statistic statistic) { return statistic < Statistic::kDistinct; }
TPS_INLINE bool IsOfTop(Statistic statistic) { return statistic > Statistic::kDistinct; }

// Unsigned numbers in the order of the values. The two zeros have one key, and so have all NaNs,
// above infinity. `Key` has at least the bits of the data.
template <class Key>
class KeyCode {
 public:
  // Descending keys are for the top values.
  KeyCode(DType dtype, bool descends)
      : sign_(Key{1} << (8 * SizeOf(dtype) - 1)),
        infinity_(static_cast<Key>(dtype == DType::kFloat16    ? 0x7c00
                                   : dtype == DType::kBFloat16 ? 0x7f80
                                   : dtype == DType::kFloat32  ? 0x7f800000
                                   : dtype == DType::kFloat64  ? 0x7ff0000000000000
                                                               : 0)),
        flip_((descends ? ~Key{0} : 0) ^ (infinity_ || dtype >= DType::kUInt8 ? 0 : sign_)) {}

  TPS_INLINE bool is_float() const { return infinity_ != 0; }

  // Of float data. It is that of the plain quiet NaN, whose low bits a sort may skip.
  TPS_INLINE Key nan() const { return (sign_ | infinity_ | infinity_ >> 1) ^ flip_; }

  // Takes the bits of a value with zeros in front, or a vector of such.
  template <class Bits>
  TPS_INLINE Bits operator()(Bits bits) const {
    if (!is_float()) return bits ^ flip_;
    const Bits size = bits & (sign_ - 1);
    const Bits key = (bits == size ? sign_ + size : sign_ - size) ^ flip_;
    return size > infinity_ ? Bits{} + nan() : key;
  }

 private:
  Key sign_, infinity_, flip_;
};

// The ranks that a quantile reads. `upper` is `lower` or the next.
struct Neighbours {
  int64_t lower, upper;
  double fraction;
};

// The rows of a slice and the terms of a quantile are at most this, so that their product fits.
inline constexpr int64_t kMostRanks = INT32_MAX;

// A fraction from 0 to 1, so that ranks are exact on every route.
struct Quantile {
  // Among `count` values, at least one, of which `numbers` are not NaN. The first NaN wins.
  TPS_INLINE Neighbours Among(int64_t count, int64_t numbers) const {
    if (numbers < count) return {numbers, numbers, 0};
    const int64_t scaled = (count - 1) * numerator;
    const int64_t lower = scaled / denominator, part = scaled % denominator;
    return {lower, lower + (part > 0), static_cast<double>(part) / denominator};
  }

  int64_t numerator = 0, denominator = 1;
};

// From the nearer end, so that it is monotonic. Narrower floats are interpolated in float64 too.
TPS_INLINE double Interpolate(double lower, double upper, double fraction) {
  const double gap = upper - lower;
  if (!(gap <= 0x1.fffffffffffffp1023)) {
    return lower == upper ? lower : lower * (1 - fraction) + upper * fraction;
  }
  const int nearer = fraction >= 0.5;
  const double ends[] = {lower, upper};  // as a branch would be mispredicted
  return ends[nearer] + gap * (fraction - nearer);
}

// One output of the op.
struct Selected {
  Statistic statistic;
  Quantile quantile = {};  // if the statistic is of one
  void* data = nullptr;
};

struct Selection {
  bool is_top() const { return IsOfTop(results[0].statistic); }

  std::vector<Selected> results;  // all of the top values, or none of them
  // In the device's memory: for each result, the bits that fill an empty group or a short top.
  const int64_t* empty = nullptr;
  int64_t k = 0;
  bool skipna = false;  // never with the top values
};

}  // namespace tps

#endif  // TPS_CORE_SELECTION_H_
