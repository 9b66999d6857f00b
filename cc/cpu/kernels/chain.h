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
  TPS_INLINE Chain(Bounds all, int64_t width) : first(all.starts[0]) {
    std::memset(marks_, 0, sizeof marks_);
    int64_t group = 0, start = 0, shortest = 1;
    for (Mark mark = 1; group < all.count && start < kRoom; ++group, mark += width) {
      const int64_t end = all.ends[group] - first;
      if (end - start > kChunk) break;
      marks_[start] = mark;
      shortest = Least(shortest, end - start);
      start = end;
    }
    groups = group;
    entries = start;
    has_empty_group = shortest == 0;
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
  bool has_empty_group;

 private:
  static constexpr int64_t kRoom = 256;

  Mark marks_[kRoom + kChunk];
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_CHAIN_H_
