// The bounds of tiny groups, in the form that vectors across them need.

#ifndef TPS_CPU_KERNELS_SPLITS_H_
#define TPS_CPU_KERNELS_SPLITS_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Where the first of some consecutive groups start, in elements and in integers like V. Those may
// wrap, so only the differences between near ones mean anything.
template <class V>
class Splits {
 public:
  using Integers = IntegersLike<V>;

  __attribute__((noinline)) Splits(Bounds all, int64_t width) : groups(Least(all.count, kMost)) {
    for (int64_t at = 0; at <= groups; at += kLanes<V>) {
      const Integers rows = LoadBounds<V>(all.starts + at, groups + 1 - at, 0);
      Store(BitCast<Unsigned>(rows) * static_cast<Lane>(width), own_ + at);
    }
    Store(Unsigned{} + static_cast<Lane>(all.starts[groups] * width), own_ + groups + 1);
  }

  // Of the groups from `first` on, and from the start of that. Past the last, they are empty.
  TPS_INLINE Integers Starts(int64_t first) const { return From(first, first); }
  TPS_INLINE Integers Ends(int64_t first) const { return From(first + 1, first); }

  const int64_t groups;

 private:
  using Lane = std::make_unsigned_t<LaneOf<Integers>>;
  using Unsigned = Vector<Lane>;
  static constexpr int64_t kMost = 512;

  TPS_INLINE Integers From(int64_t split, int64_t origin) const {
    return BitCast<Integers>(Load<Unsigned>(own_ + split) - own_[origin]);
  }

  alignas(kCacheLine) Lane own_[kMost + 1 + kLanes<V>];
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_SPLITS_H_
