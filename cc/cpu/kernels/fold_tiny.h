// Folds with vectors across groups, for consecutive groups of a few narrow rows.

#ifndef TPS_CPU_KERNELS_FOLD_TINY_H_
#define TPS_CPU_KERNELS_FOLD_TINY_H_

#include "cc/cpu/kernels/fold_wide.h"
#include "cc/cpu/kernels/splits.h"

namespace tps::cpu {
namespace {

// Each lane is one column of one group. The rows of all those groups lie in a window of two or four
// vectors, from which each step picks the next row of every group.
template <class Monoid, class T>
class TinyFold {
 public:
  static void Run(const Source& source, Bounds all, int64_t longest, States out) {
    const int64_t width = source.width, together = kLanes<V> / width;
    const auto from = [=](int64_t group) {
      return States{static_cast<LaneOf<V>*>(out.data) + group * width, out.plane};
    };
    for (int64_t done = 0; done < all.count;) {
      const Splits<V> splits(all.Part(done, all.count - done), width);
      const Bounds groups = all.Part(done, splits.groups);
      // Most vectors need no more steps than these. Taking them anyway spares a misprediction.
      const int64_t entries = groups.starts[groups.count] - groups.starts[0];
      const int64_t steps = 1 + 3 * Greatest<int64_t>(entries - groups.count, 0) / groups.count;
      auto fold = WhileTheyFit<4>;
      if constexpr (Monoid::kFields == 1) fold = steps == 1 ? WhileTheyFit<2> : fold;
      for (int64_t first = 0; first < groups.count; first += together) {
        first = fold(source, groups, splits, first, Least<int64_t>(steps, kLanes<V>), from(done));
        if (first >= groups.count) break;
        WideFold<Monoid, RowReader<Monoid, T>>::Run(
            source, groups.Part(first, Least(together, groups.count - first)), longest,
            from(done + first));
      }
      done += groups.count;
    }
  }

 private:
  using V = VectorOf<Monoid>;
  using Integers = IntegersLike<V>;

  // Returns the first group of a vector whose rows are too many, or too near the end of the data.
  template <int kVectors>
  static int64_t WhileTheyFit(const Source& source, const Bounds groups, const Splits<V>& splits,
                              int64_t first, int64_t usual_steps, const States out) {
    constexpr int kWindow = kVectors * kLanes<V>;
    const T* data = static_cast<const T*>(source.data);
    const int64_t width = source.width, together = kLanes<V> / width, last = source.size - kWindow;
    const int64_t ahead = Lookahead::BytesAheadOfWrites();
    // Spare lanes repeat the first group.
    const Integers owners = FirstLanes<V>(together * width) & LanePattern<V>::Rows(width);
    const Integers columns = LanePattern<V>::Columns(width);
    for (int64_t at = groups.starts[first] * width, end; first < groups.count;
         first += together, at = end) {
      end = groups.starts[Least(first + together, groups.count)] * width;
      if (__builtin_expect(end - at > kWindow || at > last, 0)) break;
      Integers picks = splits.Starts(first), ends = splits.Ends(first);
      if (width > 1) picks = Permute(picks, owners) + columns, ends = Permute(ends, owners);
      V rows[kVectors];
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) {
        const T* own = data + at + k * kLanes<V>;
        if (k * sizeof(T) * kLanes<V> % kCacheLine == 0) Prefetch(own, kBytesAhead);
        rows[k] = Load<V>(own);
      }
      typename Monoid::State sum = Monoid::Identity();
      int64_t steps = usual_steps;
      do {
        Row<V> row = {Permute(rows[0], rows[1], picks), V{}, V{}};
        if constexpr (kVectors > 2)
          row.value = picks < kWindow / 2 ? row.value : Permute(rows[2], rows[3], picks);
        sum = Choose(picks < ends, Monoid::Combine(sum, Monoid::Lift(row)), sum);
        picks += static_cast<LaneOf<Integers>>(width);
      } while (--steps > 0 || Any(picks < ends));
      Prefetch(static_cast<LaneOf<V>*>(out.data) + first * width, ahead);
      StoreState(sum, out, first * width);
    }
    return first;
  }
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_TINY_H_
