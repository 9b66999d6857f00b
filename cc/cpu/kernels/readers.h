// A vector across a source's row, as a state.

#ifndef TPS_CPU_KERNELS_READERS_H_
#define TPS_CPU_KERNELS_READERS_H_

#include "cc/cpu/kernels/usual.h"

namespace tps::cpu {
namespace {

// Reads rows of data, and lifts them to states.
template <class Monoid, class T>
class RowReader {
 public:
  using V = VectorOf<Monoid>;
  using Element = T;
  static constexpr int kPlanes = 1;
  static constexpr bool kIsBusy = kIsUsual<Monoid, T>;

  TPS_INLINE explicit RowReader(const Source& source)
      : weights_(static_cast<const LaneOf<V>*>(source.weights)),
        padded_(static_cast<const T*>(source.data), source.size) {}

  // What all the columns of an entry share.
  TPS_INLINE Row<V> Scalars([[maybe_unused]] int64_t entry) const {
    Row<V> row = {};
    if constexpr (Monoid::kReadsWeights) row.weight = Splat<V>(weights_[entry]);
    if constexpr (Monoid::kReadsPositions) row.position = Splat<V>(entry);
    return row;
  }

  template <bool kPastRow>
  TPS_INLINE typename Monoid::State Read(const T* at, Row<V> row) const {
    row.value = Load<V>(kPastRow ? padded_(at) : at);
    return Monoid::Lift(row);
  }

 private:
  const LaneOf<V>* weights_;
  Padded<T, kLanes<V>> padded_;
};

template <class Monoid>
class StateReader {
 public:
  using V = VectorOf<Monoid>;
  using Element = LaneOf<V>;
  static constexpr int kPlanes = Monoid::kFields;
  static constexpr bool kIsBusy = false;

  TPS_INLINE explicit StateReader(const Source& source) : plane_(source.size) {}

  TPS_INLINE Row<V> Scalars(int64_t /*entry*/) const { return {V{}, V{}, V{}}; }

  template <bool kPastRow>
  TPS_INLINE typename Monoid::State Read(const Element* at, Row<V>) const {
    return LoadState<Monoid>(at, plane_, 0);
  }

 private:
  int64_t plane_;
};

template <class Reader>
TPS_INLINE auto ReadEntry(const Reader& reader, const Source& source, int64_t entry,
                          int64_t column) {
  const auto* data = static_cast<const typename Reader::Element*>(source.data);
  return reader.template Read<true>(data + source.lookup.Map(entry) * source.width + column,
                                    reader.Scalars(entry));
}

template <class Reader>
TPS_INLINE void PrefetchEntry(const Source& source, int64_t entry, int64_t ahead, int64_t column) {
  const int64_t row =
      source.lookup ? source.lookup[Least(entry + ahead, source.entries - 1)] : entry + ahead;
  constexpr int64_t kBytes = sizeof(typename Reader::Element);
  const int64_t at = row * source.width + column;
  Prefetch<false>(source.data, at * kBytes);
  if (source.lookup) Prefetch<false>(source.data, (at + kLanes<typename Reader::V>)*kBytes - 1);
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_READERS_H_
