// Every grouping, mask and gather in one form: each group is a span of slots, and each slot reads a
// row. Kernels work both out from the caller's indices as they go, and trust none of them.
//
// Slots are the positions, in their own order unless ids sort them by group.

#ifndef TPS_CUDA_LAYOUT_H_
#define TPS_CUDA_LAYOUT_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/core/span.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {

// The span of a group that has a bad bound.
TPS_INLINE Span NoSpan() { return {1, 0}; }

// In place of a number of rows, where an index is bad.
inline constexpr int kBadCount = -1;

__device__ inline int64_t JoinCounts(int64_t a, int64_t b) {
  return (a | b) < 0 ? kBadCount : a + b;
}

// indices[at], as two halves. A branch on the type would part each load from its neighbours.
__device__ inline int64_t IndexAt(const Indices& indices, int64_t at) {
  const int32_t* halves = static_cast<const int32_t*>(indices.data) + (at << indices.is_64_bit);
  const int32_t low = halves[0], high = halves[indices.is_64_bit];
  const uint64_t upper = indices.is_64_bit ? high : low >> 31;
  return static_cast<int64_t>(upper << 32 | static_cast<uint32_t>(low));
}

struct GroupSpan {
  int64_t group;
  Span span;
};

// The spans of all the groups of all slices.
struct Bounds {
  // One slice, with count + 1 splits.
  static Bounds OfSplits(const int64_t* splits, int64_t count, int64_t slots) {
    return {{splits, true}, 1, 1, slots, count, count + 1};
  }

  TPS_INLINE int64_t count() const { return slices * groups; }
  TPS_INLINE int64_t slots() const { return slices * rows; }

  __device__ int64_t ExampleOf(int64_t group) const { return group / (outer * groups); }

  __device__ Span operator[](int64_t group) const {
    const int64_t slice = group / groups;
    return InSlice(slice, FirstEntry(slice), group - slice * groups);
  }

  // For groups that follow one another: the first in the slot's slice that ends after the slot,
  // with NoSpan() if there is none. Among bad bounds it may be any.
  __device__ GroupSpan Near(int64_t slot) const {
    const int64_t slice = slot / rows, first = FirstEntry(slice);
    int64_t at = 0;
    if (index) {
      const int64_t row = slot - slice * rows + Origin(first);
      at = FirstToFail({0, groups},
                       [&](int64_t group) { return IndexAt(index, first + group + 1) <= row; });
    }
    return {slice * groups + at, at < groups ? InSlice(slice, first, at) : NoSpan()};
  }

  __device__ int64_t FirstEntry(int64_t slice) const { return slice / outer * entries; }
  __device__ int64_t Origin(int64_t first) const { return are_totals ? IndexAt(index, first) : 0; }

  __device__ Span InSlice(int64_t slice, int64_t first, int64_t at) const {
    Span span = {0, rows};
    if (index) {
      const int64_t entry = first + (are_ranges ? 2 * at : at), origin = Origin(first);
      span = {IndexAt(index, entry) - origin, IndexAt(index, entry + 1) - origin};
    }
    if (are_ranges && span.start == span.end) return {0, 0};
    if (span.start < 0 || span.start > span.end || span.end > rows) return NoSpan();
    return {slice * rows + span.start, slice * rows + span.end};
  }

  Indices index;  // splits, unless said otherwise. Without any, each slice is one group
  int64_t slices, outer;
  int64_t rows, groups;     // of a slice
  int64_t entries;          // from one example's first in `index` to the next one's
  bool are_ranges = false;  // the only groups that may overlap or be out of order
  bool are_totals = false;  // of lengths, which run on from one example to the next
};

// What a position adds to its groups.
struct Entry {
  int64_t position;
  int64_t row;  // of x. It is 0 unless the count is 1
  int count;    // 1, or 0 if it is masked, or kBadCount
};

struct Sequence {
  // Fills in entries whose `position` holds their slot. It takes each step for all of them at once,
  // so that their loads are under way together.
  template <int kCount>
  __device__ void Locate(Entry (&entries)[kCount]) const {
    if (positions) {
#pragma unroll
      for (Entry& entry : entries) entry.position = positions[entry.position];
    }
    Fill(entries);
  }

  template <int kCount>
  __device__ void Fill(Entry (&entries)[kCount]) const {
#pragma unroll
    for (Entry& entry : entries) entry = {entry.position, entry.position, 1};
    if (gather) {
#pragma unroll
      for (Entry& entry : entries) {
        const int64_t row = IndexAt(gather, entry.position);
        const bool is_sound = static_cast<uint64_t>(row) < static_cast<uint64_t>(rows_of_x);
        entry = {entry.position, is_sound ? row : 0, is_sound ? 1 : kBadCount};
      }
    }
    if (mask) {
#pragma unroll
      for (Entry& entry : entries) {
        const bool keeps = mask[entry.position];
        entry = {entry.position, keeps ? entry.row : 0, keeps ? entry.count : 0};
      }
    }
  }

  __device__ Entry AtSlot(int64_t slot) const { return At(positions ? positions[slot] : slot); }

  __device__ Entry At(int64_t position) const {
    Entry entries[] = {{position}};
    Fill(entries);
    return entries[0];
  }

  const int64_t* positions;  // each slot's, if they differ
  const bool* mask;
  Indices gather;
  int64_t rows_of_x;  // if it is gathered
};

// Where kernels report a bad index. Either may be null.
struct Faults {
  __device__ void Report(int64_t example) const {
    if (flag) *flag = 1;
    if (spoiled) spoiled[example] = spoiled[examples] = true;
  }

  int32_t* flag;  // in pinned memory, if the device can raise
  // For a gradient where it cannot: whether each example has a bad index, and then whether any has.
  // The first kernels that check clear this before they report, which spares a step.
  bool* spoiled;
  int64_t examples;
};

struct Layout {
  Bounds bounds;
  Sequence sequence;
  Faults faults;
  int32_t* flag_on_host;
};

// The layout but for the order and the bounds of ids, which take a sort.
Layout LowerWithoutSort(const Problem& problem, Device& device);

Layout Lower(const Problem& problem, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_LAYOUT_H_
