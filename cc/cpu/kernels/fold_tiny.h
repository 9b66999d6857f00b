// Folds with vectors across groups, for consecutive groups of a few narrow rows.

#ifndef TPS_CPU_KERNELS_FOLD_TINY_H_
#define TPS_CPU_KERNELS_FOLD_TINY_H_

#include "cc/cpu/kernels/fold_wide.h"
#include "cc/cpu/kernels/shuffles.h"

namespace tps::cpu {
namespace {

// Each lane is one column of one group. The rows of all those groups lie in four vectors, from
// which each step picks the next row of every group.
template <class Monoid, class T>
void TinyFold(const Source& source, Bounds groups, int64_t longest, States out) {
  using V = VectorOf<Monoid>;
  using Integers = IntegersLike<V>;
  constexpr int kWindow = 4 * kLanes<V>;
  const T* data = static_cast<const T*>(source.data);
  const Padded<T, kWindow> padded(data, source.size);
  const LaneOf<Integers> width = source.width;
  const int64_t together = kLanes<V> / width;
  const Integers owners = LanePattern<V>::Rows(width), columns = LanePattern<V>::Columns(width);
  const Lookahead reads = Lookahead::OfReads(), writes = Lookahead::OfWrites(/*may_be_short=*/true);
  // Most vectors need no more steps than these. Taking them anyway spares a misprediction.
  const int64_t entries = groups.starts[groups.count] - groups.starts[0];
  const int64_t usual_steps = 1 + 3 * Greatest<int64_t>(entries - groups.count, 0) / groups.count;
  const int64_t usual_size = usual_steps <= 2 ? kWindow / 2 : -1;
  for (int64_t first = 0; first < groups.count; first += together) {
    const int64_t room = groups.count - first, count = Least(together, room);
    const int64_t origin = groups.starts[first];
    const int64_t size = (groups.starts[first + count] - origin) * width;
    if (__builtin_expect(size > kWindow, 0)) {
      const States own = {static_cast<LaneOf<V>*>(out.data) + first * width, out.plane};
      WideFold<Monoid, RowReader<Monoid, T>>::Run(source, groups.Part(first, count), longest, own);
      continue;
    }
    const auto is_used = owners < static_cast<LaneOf<Integers>>(count);
    const auto in_elements = [&](const int64_t* bounds) __attribute__((always_inline)) {
      const Integers rows = PickBounds<V>(bounds + first, room, origin, owners, width > 1);
      return (is_used ? rows : Integers{}) * width;
    };
    const Integers ends = in_elements(groups.ends);
    Integers picks = in_elements(groups.starts) + columns;
    const T* window = padded(data + origin * width);
    V rows[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      if (k * sizeof(T) * kLanes<V> % kCacheLine == 0) reads.Fetch(window + k * kLanes<V>);
      rows[k] = Load<V>(window + k * kLanes<V>);
    }
    typename Monoid::State sum = Monoid::Identity();
    int64_t steps = Least<int64_t>(usual_steps, kWindow);
    const bool is_long = size > usual_size;
    do {
      Row<V> row = {Permute(rows[0], rows[1], picks), V{}, V{}};
      if (is_long) row.value = picks < kWindow / 2 ? row.value : Permute(rows[2], rows[3], picks);
      sum = Choose(picks < ends, Monoid::Combine(sum, Monoid::Lift(row)), sum);
      picks += width;
    } while (--steps > 0 || Any(picks < ends));
    writes.Fetch(static_cast<LaneOf<V>*>(out.data) + first * width);
    StoreState(sum, out, first * width);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_TINY_H_
