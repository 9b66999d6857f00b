// Writes rows that follow each other past the caches, whatever their width. Such stores must be
// aligned, so the rows are cut and joined again in registers.

#ifndef TPS_CPU_KERNELS_ROW_STREAM_H_
#define TPS_CPU_KERNELS_ROW_STREAM_H_

#include "cc/cpu/kernels/shuffles.h"

namespace tps::cpu {
namespace {

// ShouldJoinRows never asks for more.
template <class T>
constexpr bool kJoinsRows = kPermutesFast && sizeof(T) > 2;

// Where a vector lies in its row.
enum class Part {
  kFirst,  // a whole vector, which may end the row too
  kMiddle,
  kLast,  // moved back to end with the row
  kAll,   // all of a row that may be narrower
};

// Calls body(column, part) for the vectors of a row that has at least one.
template <class V, class Body>
TPS_INLINE void ForEachPart(int64_t width, Body body) {
  const int64_t last = width - kLanes<V>;
  body(0, Part::kFirst);
  for (int64_t column = kLanes<V>; column < last; column += kLanes<V>) body(column, Part::kMiddle);
  if (last > 0) body(last, Part::kLast);
}

// Rows need be aligned only as a T is.
template <class T, class V>
class RowStream {
 public:
  TPS_INLINE RowStream(T* start, int64_t width)
      : unused_(-width & (kLanes<V> - 1)), all_unused_(Integers{} + Lane(unused_)) {
    Open(start);
  }

  TPS_INLINE void Open(T* start) {
    foreign_ = held_ = reinterpret_cast<uintptr_t>(start) / sizeof(T) % kLanes<V>;
    to_ = start - held_;
    sources_ = Iota<Integers>() - Lane(held_);
  }

  TPS_INLINE void Append(V value, Part part) {
    const V turned = Permute(value, part == Part::kLast ? sources_ + all_unused_ : sources_);
    pending_ = sources_ < 0 ? pending_ : turned;
    if (part == Part::kLast || part == Part::kAll) {
      sources_ += all_unused_;
      if ((held_ -= unused_) < 0) {  // the vector is not full yet
        held_ += kLanes<V>;
        sources_ -= kLanes<V>;
        return;
      }
    }
    if ((part == Part::kFirst || part == Part::kAll) && __builtin_expect(foreign_ > 0, 0)) {
      StreamLanes(kLanes<V>);
      foreign_ = 0;
    } else {
      Stream(pending_, to_);
    }
    pending_ = turned;
    to_ += kLanes<V>;
  }

  // Call it after the last row.
  TPS_INLINE void Close() const {
    if (held_ > foreign_) StreamLanes(held_);
  }

 private:
  using Integers = IntegersLike<V>;
  using Lane = LaneOf<Integers>;

  // An ordinary store would wait for a line that the streamed ones then throw out.
  TPS_INLINE void StreamLanes(int64_t end) const {
    T elements[kLanes<V>];
    Store(pending_, elements);
#pragma GCC unroll 1
    for (int64_t lane = foreign_; lane < end; ++lane) StreamOne(elements[lane], to_ + lane);
  }

  const int64_t unused_;  // of the lanes of a row's last vector
  const Integers all_unused_;
  // The first `held_` lanes of the vector at `to_` are taken. The first `foreign_` of those lie
  // before the first row, and the others are in `pending_`.
  T* to_;
  V pending_ = {};
  int64_t held_, foreign_;
  Integers sources_;  // for each lane that is not taken, its lane in the next value
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_ROW_STREAM_H_
