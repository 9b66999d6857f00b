// The kernels of a scan, for the target TPS_TARGET. They take each group's rows one after another,
// in 64 bits, so that a float32 sum stays accurate with no partial sums.

#include "cc/cpu/running.h"

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <template <class> class Over>
struct Combining {
  static constexpr bool kHasFactors = false;
  template <class V>
  static TPS_INLINE V Next(V state, V value, V /*factor*/) {
    return Over<V>::Forward::Combine({state}, {value}).at[0];
  }
};

// A factor of 0 starts afresh, even after a NaN.
struct Recurrence {
  static constexpr bool kHasFactors = true;
  template <class V>
  static TPS_INLINE V Next(V state, V value, V factor) {
    return factor == V{} ? value : factor * state + value;
  }
};

template <class Rule, class T>
class Runner {
 public:
  static void Run(const Running& given, Bounds groups) {
    const Runner runner(given);
    const int64_t width = given.width;
    for (int64_t group = 0; group < groups.count; ++group) {
      const int64_t start = groups.starts[group], count = groups.ends[group] - start;
      if (count == 0) continue;
      const int64_t first = runner.step_ > 0 ? start : start + count - 1;
      if (width == 1) {
        runner.DownColumn(first, count);
        continue;
      }
      for (int64_t column = 0; column < width; column += kColumns) {
        runner.AcrossRows(first, count, column, Least(kColumns, width - column));
      }
    }
  }

 private:
  using Accumulator = std::conditional_t<kIsFloat<T>, double, T>;
  using V = Vector<Accumulator>;
  // Their states take a quarter of L1.
  static constexpr int64_t kColumns = 1024;
  static constexpr int64_t kRowsAhead = 8;

  TPS_INLINE explicit Runner(const Running& scan)
      : x_(static_cast<const T*>(scan.x)),
        factors_(static_cast<const T*>(Rule::kHasFactors ? scan.factors : scan.x)),
        out_(static_cast<T*>(scan.out)),
        width_(scan.width),
        step_(scan.reverse ? -1 : 1),
        positions_(scan.positions),
        exclusive_(scan.exclusive),
        empty_(scan.empty) {}

  TPS_INLINE void DownColumn(int64_t entry, int64_t count) const {
    int64_t at = positions_.Map(entry);
    Accumulator state = x_[at];
    out_[at] = exclusive_ ? empty_ : state;
    while (--count > 0) {
      at = positions_.Map(entry += step_);
      const Accumulator next = Rule::template Next<Accumulator>(state, x_[at], factors_[at]);
      out_[at] = exclusive_ ? state : next;
      state = next;
    }
  }

  TPS_INLINE void AcrossRows(int64_t entry, int64_t count, int64_t first, int64_t columns) const {
    V states[kColumns / kLanes<V>];
    for (int64_t row = 0; row < count; ++row, entry += step_) {
      const int64_t start = positions_.Map(entry) * width_ + first;
      const int64_t later = positions_.Map(entry + step_ * Least(kRowsAhead, count - 1 - row));
      for (int64_t column = 0; column < columns; column += kCacheLine / sizeof(T)) {
        Prefetch<false>(x_, (later * width_ + first + column) * sizeof(T));
      }
      V* state = states;
      for (int64_t column = 0; column < columns; column += kLanes<V>, ++state) {
        const int64_t at = start + column, room = columns - column;
        const V value = LoadAtMost<V>(x_ + at, room);
        const V factor = Rule::kHasFactors ? LoadAtMost<V>(factors_ + at, room) : V{};
        const V before = row == 0 ? V{} + empty_ : *state;
        *state = row == 0 ? value : Rule::Next(before, value, factor);
        StoreAtMost(exclusive_ ? before : *state, out_ + at, room);
      }
    }
  }

  const T *x_, *factors_;
  T* out_;
  int64_t width_, step_;
  Indices positions_;
  bool exclusive_;
  Accumulator empty_;
};

// Sums and products of integers wrap.
template <class T, class Wrapping = T>
TPS_INLINE RunningKernel KernelOf(Reduction reduction, [[maybe_unused]] bool has_factors) {
  if constexpr (kIsFloat<T>) {
    if (has_factors) return Runner<Recurrence, T>::Run;
  }
  return reduction == Reduction::kSum    ? Runner<Combining<Sum>, Wrapping>::Run
         : reduction == Reduction::kProd ? Runner<Combining<Prod>, Wrapping>::Run
         : reduction == Reduction::kMin  ? Runner<Combining<Min>, T>::Run
                                         : Runner<Combining<Max>, T>::Run;
}

}  // namespace

namespace TPS_TARGET {

RunningKernel RunningKernelOf(Reduction reduction, DType dtype, bool has_factors) {
  return dtype == DType::kFloat32   ? KernelOf<float>(reduction, has_factors)
         : dtype == DType::kFloat64 ? KernelOf<double>(reduction, has_factors)
                                    : KernelOf<int64_t, uint64_t>(reduction, has_factors);
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
