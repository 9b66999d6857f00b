// Short groups as one run of entries. A loop over each group's own entries would be mispredicted
// at nearly every group, which costs more than its rows do.

#ifndef TPS_CPU_KERNELS_CHAIN_H_
#define TPS_CPU_KERNELS_CHAIN_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// As many consecutive groups as fit, up to the first of more than kChunk entries. That may be none.
template <class Mark>
class Chain {
 public:
  __attribute__((noinline)) Chain(Bounds all, int64_t width) : first(all.starts[0]) {
    Measure(all);
    std::memset(marks_, 0, entries * sizeof(Mark));
    Mark mark = 1;
#pragma GCC unroll 4
    for (int64_t group = 0, count = groups, origin = first; group < count; ++group, mark += width) {
      marks_[all.starts[group] - origin] = mark;
    }
  }

  // Calls body(entry, where its group's row of states starts, 0 unless it is the group's first).
  template <class Body>
  TPS_INLINE void ForEachEntry(Body body) const {
    Mark latest = 0;
    for (int64_t at = 0, count = entries, entry = first; at < count; ++at, ++entry) {
      latest = Greatest(latest, marks_[at]);
      body(entry, int64_t{latest} - 1, marks_[at]);
    }
  }

  int64_t first, entries, groups;
  bool may_have_empty_group;

 private:
  static constexpr int64_t kRoom = 256;

  TPS_INLINE void Measure(Bounds all) {
    using Longs = Vector<int64_t>;
    const int64_t limit = first + kRoom;
    // Most chains have no empty or long group, which one test at their end can tell.
    static_assert((kChunk & (kChunk - 1)) == 0);
    Longs bits = {};
    int64_t at = 0;
    for (; at + kLanes<Longs> <= all.count && all.starts[at + kLanes<Longs>] <= limit;
         at += kLanes<Longs>)
      bits |= Load<Longs>(all.ends + at) - Load<Longs>(all.starts + at) - 1;
    if (Any((bits & -kChunk) != 0)) at = 0;
    uint64_t empty = 0;
    for (;; at += kLanes<Longs>) {
      const Longs starts = LoadAtMost<Longs>(all.starts + at, all.count - at);
      const Longs lengths = LoadAtMost<Longs>(all.ends + at, all.count - at) - starts;
      const uint64_t fit = BitsOf(FirstLanes<Longs>(all.count - at)) & BitsOf(lengths <= kChunk) &
                           BitsOf(starts < limit);
      empty |= BitsOf(lengths == 0) & fit;
      if (fit + 1 == 1 << kLanes<Longs>) continue;
      groups = at + __builtin_ctzll(~fit);
      break;
    }
    entries = all.starts[groups] - first;
    may_have_empty_group = empty != 0;
  }

  Mark marks_[kRoom + kChunk];
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_CHAIN_H_
