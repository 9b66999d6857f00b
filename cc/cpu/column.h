// One column of some neighbouring entries, as keys, and the ways to sort them.

#ifndef TPS_CPU_COLUMN_H_
#define TPS_CPU_COLUMN_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/span.h"
#include "cc/cpu/host.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/order_kernels.h"

namespace tps::cpu {

// One thread's. Entries count from the first that was loaded, and a sort lasts until the next.
class Column {
 public:
  static int64_t BytesPerEntry(DType dtype) { return SizeOf(dtype) == 8 ? 36 : 28; }

  // With room for so many entries.
  Column(const Source& source, bool descends, int64_t room, Host& host);

  void Load(Span entries, int64_t column);
  int64_t first() const { return first_; }
  int64_t column() const { return column_; }

  // Ascending keys only.
  int64_t CountNaNs(Span entries) const {
    return coarseness_.ends_in_nan ? nans_before_[entries.end] - nans_before_[entries.start] : 0;
  }

  uint32_t FirstNaN(Span entries) const {
    const uint32_t* first = nans_before_ + entries.start;
    return std::upper_bound(first, first + entries.size(), *first) - nans_before_ - 1;
  }

  uint64_t KeyOf(uint32_t entry) const { return exact_ ? exact_[entry] : coarse_[entry]; }

  bool FitsNetwork(Span entries) const { return entries.size() <= kernels_.most_sorted; }

  // There is at least one entry.
  SortedEntries Sort(Span entries) {
    if (!FitsNetwork(entries)) return {SortInLine(entries)};
    SortedEntries sorted = {words_, static_cast<uint32_t>(entries.start)};
    const bool collides = kernels_.sort(coarse_ + entries.start, entries.size(), words_, sorted);
    if (coarseness_.spare_bits >= sorted.vector_bits + sorted.lane_bits || !collides) return sorted;
    return {Repaired(sorted, entries.size())};
  }

  const uint32_t* SortInLine(Span entries);

  // Sorts only the entries whose keys are near those of some spans of ranks. For each span, it
  // tells how many of the entries before it are left out.
  const uint32_t* SortAround(Span entries, const Span* ranks, int count, int64_t* left_out);

  // Two arrays for all entries, which the next sort overwrites.
  uint32_t* Spare(int which) const { return reinterpret_cast<uint32_t*>(pairs_[which]); }

 private:
  template <class Key>
  void CountNaNs(const Key* keys, int64_t count, Key nan);
  const uint32_t* SortFewPairs(int64_t count);
  const uint32_t* SortPairs(int64_t count);
  const uint32_t* Repaired(const SortedEntries& sorted, int64_t count);
  void Repair(int64_t count, uint32_t ignored_bits);

  const Source& source_;
  const OrderKernels& kernels_ = FindOrderKernels();
  bool descends_;
  int64_t first_ = 0, column_ = 0;
  Coarseness coarseness_ = {};
  uint32_t* coarse_;
  uint64_t* exact_;  // unless the coarse keys are
  uint32_t *nans_before_, *words_, *order_;
  uint64_t* pairs_[2];  // a coarse key and its entry
};

}  // namespace tps::cpu

#endif  // TPS_CPU_COLUMN_H_
