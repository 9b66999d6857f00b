// The pyramid backward: ranges add their messages to its slots, which pass them down to entries.

#ifndef TPS_CPU_KERNELS_DESCENT_H_
#define TPS_CPU_KERNELS_DESCENT_H_

#include "cc/cpu/kernels/parts.h"
#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// The monoid is over vectors, or over scalars for the narrowest rows: a vector there would cover
// several slots, and each load would wait for the last store to a neighbour.
template <class Monoid>
class Descent {
 public:
  static void Clear(Inbox& inbox) {
    const Descent descent(inbox);
    const int64_t slots = inbox.pyramid.slots_backward();
    descent.Reset(0, slots);
    std::memset(inbox.counts, 0, slots);
    inbox.spares = 0;
  }

  static void Receive(Inbox& inbox, Bounds ranges, States messages, UpstreamRows upstream) {
    const Descent descent(inbox);
    for (int64_t first = 0; first < ranges.count; first += Parts::kMost) {
      const int64_t size = Least(Parts::kMost, ranges.count - first);
      const Parts parts(inbox.pyramid, ranges.Part(first, size));
      for (uint64_t bits = parts.within_blocks; bits; bits &= bits - 1) {
        const int64_t at = first + __builtin_ctzll(bits);
        const Span range = inbox.pyramid.Clip(ranges.starts[at], ranges.ends[at]);
        for (int64_t entry = range.start; entry < range.end; ++entry) {
          descent.Add(inbox, messages, at, inbox.pyramid.OfEntry(entry));
        }
      }
      for (int64_t at = 0; at < size; ++at) {
        const int64_t later = (first + at) * upstream.row_bytes + 2 * kBytesAhead;
        if (kStep > 1) PrefetchAll<false>(upstream.data, later, upstream.row_bytes);
        if (!parts.heads[at]) continue;
        descent.Add(inbox, messages, first + at, parts.heads[at]);
        descent.Add(inbox, messages, first + at, parts.tails[at]);
        if (parts.lefts[at]) descent.Add(inbox, messages, first + at, parts.lefts[at]);
        if (parts.rights[at]) descent.Add(inbox, messages, first + at, parts.rights[at]);
      }
    }
  }

  static void Descend(Inbox& inbox) {
    const Descent descent(inbox);
    const Pyramid pyramid = inbox.pyramid;
    for (int64_t spare = inbox.spares; spare-- > 0;) {
      descent.Combine(descent.slots_, pyramid.slots_backward() + spare, inbox.owners[spare]);
    }
    for (int level = pyramid.levels(); level >= 0; --level) {
      for (int64_t at = 0; at < 2 * pyramid.blocks(); ++at) {
        const int64_t slot = pyramid.OfBlock(level, at & 1, at >> 1);
        descent.Combine(descent.slots_, slot, pyramid.HalvesOf(level, at & 1, at >> 1).own);
      }
      if (level > 0) descent.SendToOtherHalves(pyramid, level);
    }
    for (int64_t block = 0; block < pyramid.blocks(); ++block) descent.Unscan(pyramid, block);
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using Element = ElementOf<V>;
  static constexpr int kStep = sizeof(V) / sizeof(Element);
  // A slot's count: of its messages so far, and whether it has a spare.
  static constexpr uint8_t kHasSpare = 0x80;

  TPS_INLINE explicit Descent(const Inbox& inbox)
      : slots_(inbox.slots), width_(inbox.width), counts_(inbox.counts) {}

  static TPS_INLINE State Read(States states, int64_t at) {
    if constexpr (kStep > 1) {
      return LoadState<Monoid>(states.data, states.plane, at);
    } else {
      State state;
#pragma GCC unroll 4
      for (int field = 0; field < Monoid::kFields; ++field) {
        state.at[field] = static_cast<const Element*>(states.data)[field * states.plane + at];
      }
      return state;
    }
  }

  TPS_INLINE void Write(State state, int64_t at, [[maybe_unused]] int64_t room) const {
    if constexpr (kStep > 1) {
      StoreStateAtMost(state, slots_, at, room);
    } else {
#pragma GCC unroll 4
      for (int field = 0; field < Monoid::kFields; ++field) {
        static_cast<Element*>(slots_.data)[field * slots_.plane + at] = state.at[field];
      }
    }
  }

  TPS_INLINE void Reset(int64_t slot, int64_t count) const {
    for (int64_t at = slot * width_, end = at + count * width_; at < end; at += kStep) {
      Write(Monoid::Identity(), at, end - at);
    }
  }

  TPS_INLINE void Combine(States from, int64_t state, int64_t slot) const {
    int64_t column = 0;
    do {
      const int64_t to = slot * width_ + column;
      Write(Monoid::Combine(Read(slots_, to), Read(from, state * width_ + column)), to,
            width_ - column);
    } while ((column += kStep) < width_);
  }

  TPS_INLINE void Add(Inbox& inbox, States from, int64_t state, int64_t slot) const {
    Combine(from, state, slot);
    if (__builtin_expect(++counts_[slot] & kChunk, 0)) Carry(inbox, slot);
  }

  // A full slot moves to its spare, so that a message passes through few roundings however many
  // follow it.
  static __attribute__((noinline)) void Carry(Inbox& inbox, int64_t slot) {
    const Descent descent(inbox);
    const int64_t first_spare = inbox.pyramid.slots_backward();
    if (!(inbox.counts[slot] & kHasSpare)) {
      const int64_t spare = first_spare + inbox.spares;
      inbox.owners[inbox.spares++] = slot;
      inbox.spare_of[slot] = spare;
      inbox.counts[spare] = kChunk - kMessagesPerSpare;
      descent.Reset(spare, 1);
    }
    inbox.counts[slot] = kHasSpare | (slot < first_spare ? 0 : kChunk - kMessagesPerSpare);
    descent.Add(inbox, inbox.slots, slot, inbox.spare_of[slot]);
    descent.Reset(slot, 1);
  }

  // All the slots of a half that reach across the middle send to one slot. They are added up in
  // pairs first, or the rounding error would grow with the length of the ranges.
  TPS_INLINE void SendToOtherHalves(const Pyramid& pyramid, int level) const {
    const int64_t half = int64_t{1} << (level - 1);
    const auto side_of = [=](int64_t block) __attribute__((always_inline)) {
      return block & half ? Pyramid::kPrefix : Pyramid::kSuffix;
    };
    for (int64_t step = 1; step < half; step *= 2) {
      for (int64_t block = step; block < pyramid.blocks(); block += 2 * step) {
        Combine(slots_, pyramid.OfBlock(level, side_of(block), block),
                pyramid.OfBlock(level, side_of(block), block - step));
      }
    }
    for (int64_t block = 0; block < pyramid.blocks(); block += half) {
      const int64_t other = pyramid.HalvesOf(level, side_of(block), block).other;
      if (other) Combine(slots_, pyramid.OfBlock(level, side_of(block), block), other);
    }
  }

  // An entry hears from the suffixes that start up to it, and the prefixes that end from it on.
  TPS_INLINE void Unscan(const Pyramid& pyramid, int64_t block) const {
    const int64_t size = pyramid.block_size(), first = block * size;
    for (int64_t column = 0; column < width_; column += kStep) {
      const auto message = [&](int64_t slot) __attribute__((always_inline)) {
        return Read(slots_, slot * width_ + column);
      };
      State later[Pyramid::kLargestBlock], sum = Monoid::Identity();
      for (int64_t at = size; at-- > 0;) {
        sum = Monoid::Combine(sum, message(pyramid.OfPrefix(first + at)));
        later[at] = Monoid::Combine(sum, message(pyramid.OfEntry(first + at)));
      }
      sum = Monoid::Identity();
      for (int64_t at = 0; at < size; ++at) {
        sum = Monoid::Combine(sum, message(pyramid.OfSuffix(first + at)));
        Write(Monoid::Combine(sum, later[at]), pyramid.OfEntry(first + at) * width_ + column,
              width_ - column);
      }
    }
  }

  States slots_;
  int64_t width_;
  uint8_t* counts_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_DESCENT_H_
