// Folds consecutive groups of a few rows that each fit a vector, with no loop over the groups.

#ifndef TPS_CPU_KERNELS_FOLD_FLAT_H_
#define TPS_CPU_KERNELS_FOLD_FLAT_H_

#include "cc/cpu/kernels/chain.h"
#include "cc/cpu/kernels/fold_wide.h"

namespace tps::cpu {
namespace {

// Each entry writes its group's state so far, and the last one stays. All entries wait for each
// other, so the monoid must be a cheap one.
template <class Monoid, class T>
class FlatFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    const int64_t width = source.width;
    while (groups.count > 0) {
      const Chain<Mark> chain(groups, width);
      if (chain.groups == 0) {
        WideFold<Monoid, Reader>::Run(source, groups.Part(0, 1), longest, out);
      } else {
        (source.lookup ? Entries<true> : Entries<false>)(source, chain, out);
      }
      for (int64_t at = 0; chain.may_have_empty_group && at < chain.groups; ++at) {
        if (groups.starts[at] < groups.ends[at]) continue;
        StoreStateAtMost(Monoid::Identity(), out, at * width, width);
      }
      const int64_t done = Greatest<int64_t>(chain.groups, 1);
      groups = groups.Part(done, groups.count - done);
      out.data = static_cast<LaneOf<V>*>(out.data) + done * width;
    }
  }

 private:
  using V = VectorOf<Monoid>;
  using Reader = RowReader<Monoid, T>;
  using Integers = IntegersLike<V>;
  using Mark = LaneOf<Integers>;
  static_assert(Monoid::kFields == 1);
  static constexpr int64_t kRowsAhead = 32;

  template <bool kLooksUp>
  static void Entries(const Source& given, const Chain<Mark>& chain, States out) {
    Source source = given;
    if (!kLooksUp) source.lookup = {};
    const Reader reader(source);
    const int64_t ahead = Lookahead::BytesAheadOfWrites();
    typename Monoid::State sum = Monoid::Identity();
    const auto add = [&](int64_t entry, int64_t to, Mark is_first) __attribute__((always_inline)) {
      PrefetchEntry<Reader>(source, entry, kLooksUp ? kRowsAhead : 8 * kRowsAhead, 0);
      const auto next = ReadEntry(reader, source, entry, 0);
      const V alone = Monoid::Combine(Monoid::Identity(), next).at[0];
      sum.at[0] = Integers{} + is_first == 0 ? Monoid::Combine(sum, next).at[0] : alone;
      Prefetch(static_cast<LaneOf<V>*>(out.data) + to, ahead);
      StoreState(sum, out, to);
    };
    chain.ForEachEntry(add);
  }
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_FLAT_H_
