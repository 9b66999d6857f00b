// Groups that may overlap, at a cost that does not follow their total length.
//
// The entries are cut into blocks. A range is the suffix of one block, some whole blocks, and the
// prefix of another. On level k the blocks form stretches of 2^k, and on some level the whole
// blocks are in turn the suffix of one stretch and the prefix of the next. A pyramid keeps the
// state of every such suffix and prefix, so a range of any length is four lookups, each within the
// range. A range inside one block is read directly.

#ifndef TPS_CPU_OVERLAP_H_
#define TPS_CPU_OVERLAP_H_

#include <array>
#include <cstdint>
#include <vector>

#include "cc/cpu/fold.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {

// Numbers the pyramid's slots: the identity, the levels from 1 up, and then the entries by page.
class Pyramid {
 public:
  enum Side { kSuffix, kPrefix };
  static constexpr int64_t kIdentity = 0;

  // Each page has `runs` times kPage slots, of which the first two runs are its sides.
  Pyramid(const Sequence& sequence, int runs);

  bool IsInOneBlock(Span range) const {
    return range.size() == 0 || range.start >> bits_ == (range.end - 1) >> bits_;
  }

  int levels() const { return levels_; }
  int64_t blocks() const { return blocks_; }
  int64_t block_size() const { return int64_t{1} << bits_; }
  int64_t pages() const { return CeilDivide(blocks_ << bits_, kPage); }
  int64_t slots() const { return OfEntry(0, pages() * kPage); }

  int64_t OfEntry(int run, uint64_t entry) const {
    return first_entry_ + (entry / kPage * runs_ + run) * kPage + entry % kPage;
  }
  // The slots of a level are consecutive. On level 0 both sides are the whole block.
  int64_t OfBlock(int level, int side, int64_t block) const {
    return level == 0 ? OfEntry(kSuffix, block << bits_)
                      : gap_ + 1 + (level - 1) * per_level() + 2 * block + side;
  }

  // The kParts slots that make up a range that is not in one block.
  void WriteParts(Span range, int64_t* slots) const {
    const int64_t left = (range.start >> bits_) + 1;
    const int64_t right = ((range.end - 1) >> bits_) - 1;
    const int level = Least(63 - __builtin_clzll((left ^ right) | 1), levels_);
    const int64_t suffix = OfBlock(level, kSuffix, left), prefix = OfBlock(level, kPrefix, right);
    slots[0] = OfEntry(kSuffix, range.start);
    slots[1] = left <= right ? suffix : kIdentity;
    slots[2] = left < right ? prefix : kIdentity;
    slots[3] = OfEntry(kPrefix, range.end - 1);
  }

  // The slots one level down that make up a slot: its own half of the stretch, and the other half
  // if that lies on its side.
  std::array<int64_t, 2> HalvesOf(int level, int side, int64_t block) const {
    const int64_t half = int64_t{1} << (level - 1), middle = (block & -2 * half) + half;
    const bool crosses = side == kSuffix ? block < middle && middle < blocks_ : block >= middle;
    return {OfBlock(level - 1, side, block),
            crosses ? OfBlock(level - 1, side, middle - side) : kIdentity};
  }

 private:
  int64_t per_level() const { return 2 * blocks_ + gap_; }

  // Unused slots after a level keep a vector that is read from it out of one that is being written.
  int64_t gap_;
  int64_t runs_, blocks_;
  int bits_ = 2, levels_ = 0;
  int64_t first_entry_;
};

Batching BatchingFor(const Host& host, const Sequence& sequence, Strategy strategy);

void FoldGroups(Host& host, const Sequence& sequence, Strategy strategy, const Monoids& monoids,
                const Batching& batching, const Consumer& consume);

// The transpose: combines, for each entry, the messages of all the groups that hold it. Each slot
// has a list of what it hears from, so there are no races and no order that depends on threads.
class Transpose {
 public:
  Transpose(Host& host, const Sequence& sequence, Strategy strategy);

  // The store that Run takes has this many states. The first are the groups' messages.
  int64_t states() const { return first_slot_ + (uses_pyramid_ ? pyramid_.OfEntry(0, 0) : 0); }

  // Passes on batches of entries, with no bounds but their count.
  void Run(const MonoidKernels& monoid, const Store& messages, const Consumer& consume) const;

 private:
  Lists ListsOfSlots() const;
  Lists ListsOfEntries() const;

  Host& host_;
  const Sequence& sequence_;
  bool uses_pyramid_;
  Pyramid pyramid_;
  int64_t first_slot_;
  Lists lists_;
};

}  // namespace tps::cpu

#endif  // TPS_CPU_OVERLAP_H_
