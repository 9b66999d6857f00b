// Fills a pyramid, and answers ranges from it.

#ifndef TPS_CPU_KERNELS_PYRAMIDS_H_
#define TPS_CPU_KERNELS_PYRAMIDS_H_

#include "cc/cpu/kernels/parts.h"
#include "cc/cpu/kernels/readers.h"

namespace tps::cpu {
namespace {

template <class Monoid, class Reader>
void Scan(const Source& given, const Pyramid& shape, Span blocks, States slots) {
  using State = typename Monoid::State;
  const Source source = given;
  const Pyramid pyramid = shape;
  const Reader reader(source);
  const int64_t width = source.width, size = pyramid.block_size();
  const Span entries = pyramid.entries();
  for (int64_t block = blocks.start; block < blocks.end; ++block) {
    const int64_t first = block * size, count = Least(size, entries.size() - first);
    const int64_t room = (blocks.end - block) * size * width;
    ForEachColumn<Monoid>(width, [&](int64_t column) __attribute__((always_inline)) {
      const auto read = [&](int64_t at) __attribute__((always_inline)) {
        return ReadEntry(reader, source, entries.start + first + at, column);
      };
      State prefix = Monoid::Identity(), suffix = prefix;
      for (int64_t at = 0; at < count; ++at) {
        PrefetchEntry<Reader>(source, entries.start + first + at, size, column);
        prefix = Monoid::Combine(prefix, read(at));
        suffix = Monoid::Combine(suffix, read(count - 1 - at));
        const int64_t left = room - (size - count + at) * width - column;
        StoreStateAtMost(prefix, slots, pyramid.OfPrefix(first + at) * width + column, left);
        StoreStateAtMost(suffix, slots, pyramid.OfSuffix(first + count - 1 - at) * width + column,
                         left);
      }
    });
  }
}

template <class Monoid>
TPS_INLINE typename Monoid::State SlotAt(States slots, int64_t slot, int64_t width,
                                         int64_t column) {
  return LoadState<Monoid>(slots.data, slots.plane, slot * width + column);
}

template <class Monoid>
void Raise(const Pyramid& shape, int level, Span blocks, int64_t width, States slots) {
  const Pyramid pyramid = shape;
  for (int64_t at = 2 * blocks.start; at < 2 * blocks.end; ++at) {
    const Pyramid::Halves halves = pyramid.HalvesOf(level, at & 1, at >> 1);
    const int64_t to = pyramid.OfBlock(level, at & 1, at >> 1) * width;
    ForEachColumn<Monoid>(width, [&](int64_t column) __attribute__((always_inline)) {
      const auto both = Monoid::Combine(SlotAt<Monoid>(slots, halves.own, width, column),
                                        SlotAt<Monoid>(slots, halves.other, width, column));
      StoreStateAtMost(both, slots, to + column, (2 * blocks.end - at) * width - column);
    });
  }
}

// From so many vectors a row on, and with several fields, leaving out an absent part saves more
// than a misprediction costs.
constexpr int64_t kFewestVectorsToBranch = 8;

// Other rows have no branch to mispredict, so the loads of many ranges are in flight at once.
template <class Monoid>
int64_t Join(const Pyramid& pyramid, States slots, int64_t width, Bounds ranges, States out,
             int64_t* within_blocks) {
  // A number, so that with kNoSlot, which is 0, `|` tests both at once.
  const int64_t takes_all =
      Monoid::kFields == 1 || width < kFewestVectorsToBranch * kLanes<VectorOf<Monoid>>;
  int64_t count = 0;
  for (int64_t first = 0; first < ranges.count; first += Parts::kMost) {
    const int64_t size = Least(Parts::kMost, ranges.count - first);
    const Parts parts(pyramid, ranges.Part(first, size));
    for (uint64_t bits = parts.within_blocks; bits; bits &= bits - 1) {
      within_blocks[count++] = first + __builtin_ctzll(bits);
    }
    for (int64_t at = 0; at < size; ++at) {
      const int64_t head = parts.heads[at], left = parts.lefts[at];
      const int64_t right = parts.rights[at], tail = parts.tails[at];
      ForEachColumn<Monoid>(width, [&](int64_t column) __attribute__((always_inline)) {
        const auto part = [&](int64_t slot) __attribute__((always_inline)) {
          return SlotAt<Monoid>(slots, slot, width, column);
        };
        auto front = part(head), back = part(tail);
        if (left | takes_all) Assign(Monoid::Combine(front, part(left)), front);
        if (right | takes_all) Assign(Monoid::Combine(part(right), back), back);
        StoreState(Monoid::Combine(front, back), out, (first + at) * width + column);
      });
    }
  }
  return count;
}

template <class Monoid>
void Merge(States from, int64_t elements, States into) {
  for (int64_t at = 0; at < elements; at += kLanes<VectorOf<Monoid>>) {
    const auto both = Monoid::Combine(LoadState<Monoid>(into.data, into.plane, at),
                                      LoadState<Monoid>(from.data, from.plane, at));
    StoreState(both, into, at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PYRAMIDS_H_
