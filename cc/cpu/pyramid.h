// Where a pyramid keeps its states. It answers any range over some entries in four lookups.
//
// The entries are cut into blocks. A range is the suffix of one block, some whole blocks, and the
// prefix of another. On level k the blocks form stretches of 2^k, and on some level the whole
// blocks are in turn the suffix of one stretch and the prefix of the next. The pyramid has a slot
// for every such suffix and prefix. A range inside one block is read directly.
//
// Backward, a range adds its message to the same slots, and they pass it down to the entries.

#ifndef TPS_CPU_PYRAMID_H_
#define TPS_CPU_PYRAMID_H_

#include <cstdint>

#include "cc/core/span.h"

namespace tps::cpu {

class Pyramid {
 public:
  enum Side { kSuffix, kPrefix };
  // Slot 0 holds the identity, and stands for a part that is not there.
  static constexpr int64_t kNoSlot = 0;
  static constexpr int64_t kLargestBlock = 32;

  // For ranges of up to `longest` entries. `gap` slots are left unused after each run of slots, so
  // that a vector that is read from one does not reach another that a thread is writing.
  TPS_INLINE Pyramid(Span entries, int64_t longest, int64_t gap) : entries_(entries), gap_(gap) {
    // Small blocks leave few ranges inside one, and large ones keep the levels small and few.
    while ((block_size() << levels_) < longest - block_size()) {
      ++(8 * levels_ < block_size() + 12 || block_size() == kLargestBlock ? levels_ : bits_);
    }
    blocks_ = CeilDivide(entries.size(), block_size());
    per_level_ = 2 * blocks_ + gap;
    suffixes_ = OfBlock(levels_ + 1, 0, int64_t{0});
    prefixes_ = suffixes_ + (blocks_ << bits_) + gap;
  }

  TPS_INLINE Span entries() const { return entries_; }
  TPS_INLINE int levels() const { return levels_; }
  TPS_INLINE int64_t blocks() const { return blocks_; }
  TPS_INLINE int block_bits() const { return bits_; }
  TPS_INLINE int64_t block_size() const { return int64_t{1} << bits_; }
  TPS_INLINE int64_t slots() const { return OfEntry(0); }
  TPS_INLINE int64_t slots_backward() const { return OfEntry(blocks_ << bits_); }

  // The part of a range that the pyramid has. In this and all that follows, entries count from its
  // first. Where they are a template's type, they may be vectors.
  TPS_INLINE Span Clip(int64_t start, int64_t end) const {
    return {Greatest(start, entries_.start) - entries_.start,
            Least(end, entries_.end) - entries_.start};
  }

  // A block's suffixes lie in the order in which they are found, the shortest first.
  template <class Entry>
  TPS_INLINE Entry OfSuffix(Entry entry) const {
    return suffixes_ + (entry ^ (block_size() - 1));
  }
  template <class Entry>
  TPS_INLINE Entry OfPrefix(Entry entry) const {
    return prefixes_ + entry;
  }
  // Only backward.
  TPS_INLINE int64_t OfEntry(int64_t entry) const { return 2 * prefixes_ - suffixes_ + entry; }
  // On level 0 both sides are the whole block.
  template <class Level, class Block>
  TPS_INLINE Block OfBlock(Level level, int side, Block block) const {
    return 1 + gap_ + level * per_level_ + 2 * block + side;
  }

  struct Halves {
    int64_t own, other;  // the other may be kNoSlot
  };

  // The slots one level down that make up a slot: its own half of the stretch, and the other half
  // if that lies on its side.
  TPS_INLINE Halves HalvesOf(int level, int side, int64_t block) const {
    if (level == 0) return {OfSuffix(block << bits_), kNoSlot};
    const int64_t half = int64_t{1} << (level - 1), middle = (block & -2 * half) + half;
    const bool crosses = side == kSuffix ? (block < middle) & (middle < blocks_) : block >= middle;
    return {OfBlock(level - 1, side, block),
            OfBlock(level - 1, side, middle - side) & -int64_t{crosses}};
  }

 private:
  Span entries_;
  int64_t gap_, blocks_ = 0, per_level_ = 0, suffixes_ = 0, prefixes_ = 0;
  int bits_ = 2, levels_ = 0;
};

}  // namespace tps::cpu

#endif  // TPS_CPU_PYRAMID_H_
