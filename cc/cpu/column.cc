#include "cc/cpu/column.h"

#include <cstring>
#include <utility>

#include "cc/cpu/bits.h"
#include "cc/cpu/lists.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

template <class Bits, class Key>
void CopyColumn(const Source& source, Span entries, int64_t column, Key* out) {
  const int64_t count = entries.size(), stride = source.width * sizeof(Bits);
  const char* top = Advance(source.data, column * sizeof(Bits));
  const auto copy = [=](auto row_of) {
    for (int64_t at = 0; at < count; ++at) {
      Bits bits;
      std::memcpy(&bits, top + row_of(entries.start + at) * stride, sizeof bits);
      out[at] = bits;
    }
  };
  if (source.lookup) {
    source.lookup.Visit([=](const auto* rows) { copy([=](int64_t at) { return rows[at]; }); });
  } else if (stride == sizeof(Key) && sizeof(Bits) == sizeof(Key)) {
    std::memcpy(out, top + entries.start * stride, count * stride);
  } else {
    copy([](int64_t at) { return at; });
  }
}

uint64_t Pair(uint32_t coarse, int64_t entry) { return uint64_t{coarse} << 32 | entry; }

// Turns counts into the totals before them.
void Accumulate(uint32_t* counts, int64_t size) {
  uint32_t total = 0;
  for (int64_t at = 0; at < size; ++at) total += std::exchange(counts[at], total);
}

}  // namespace

Column::Column(const Source& source, bool descends, int64_t room, Host& host)
    : source_(source),
      descends_(descends),
      coarse_(host.New<uint32_t>(room + kSpareKeys)),
      exact_(SizeOf(source.dtype) == 8 ? host.New<uint64_t>(room + kSpareKeys) : nullptr),
      nans_before_(host.New<uint32_t>(room + 1)),
      words_(host.New<uint32_t>(kSpareKeys)),
      order_(host.New<uint32_t>(room)),
      pairs_{host.New<uint64_t>(room), host.New<uint64_t>(room)} {}

void Column::Load(Span entries, int64_t column) {
  const int64_t count = entries.size(), bytes = SizeOf(source_.dtype);
  first_ = entries.start;
  column_ = column;
  if (count == 0) return;
  if (exact_) {
    const KeyCode<uint64_t> code(source_.dtype, descends_);
    CopyColumn<uint64_t>(source_, entries, column, exact_);
    coarseness_ = kernels_.encode_wide(code, count, exact_, coarse_);
    return CountNaNs(exact_, count, code.nan());
  }
  if (bytes == 1) CopyColumn<uint8_t>(source_, entries, column, coarse_);
  if (bytes == 2) CopyColumn<uint16_t>(source_, entries, column, coarse_);
  if (bytes == 4) CopyColumn<uint32_t>(source_, entries, column, coarse_);
  coarseness_ = kernels_.encode({source_.dtype, descends_}, count, coarse_);
  CountNaNs(coarse_, count, coarseness_.greatest);
}

template <class Key>
void Column::CountNaNs(const Key* keys, int64_t count, Key nan) {
  if (!coarseness_.ends_in_nan) return;
  uint32_t total = nans_before_[0] = 0;
  for (int64_t at = 0; at < count; ++at) nans_before_[at + 1] = total += keys[at] == nan;
}

const uint32_t* Column::SortInLine(Span entries) {
  const int64_t count = entries.size();
  if (FitsNetwork(entries)) {
    const SortedEntries sorted = Sort(entries);
    for (int64_t rank = 0; rank < count; ++rank) order_[rank] = sorted[rank];
    return order_;
  }
  for (int64_t at = 0; at < count; ++at) {
    pairs_[0][at] = Pair(coarse_[entries.start + at], entries.start + at);
  }
  return SortPairs(count);
}

const uint32_t* Column::SortAround(Span entries, const Span* ranks, int count, int64_t* left_out) {
  const int bits = Least(BitWidth(entries.size()), kMostKeyDigitBits);
  const int buckets = 1 << bits, shift = 32 - bits;
  const uint32_t* coarse = coarse_;
  uint32_t before[(1 << kMostKeyDigitBits) + 1];
  std::fill_n(before, buckets + 1, 0);
  const auto bucket_at = [=](int64_t entry) { return coarse[entry] >> shift; };
  CountKeys(entries.start, entries.end, bucket_at, before);
  Accumulate(before, buckets + 1);
  const auto bucket_of = [&](int64_t rank) {
    return std::upper_bound(before, before + buckets, rank) - before - 1;
  };
  bool is_kept[1 << kMostKeyDigitBits] = {};
  for (const Span* span = ranks; span < ranks + count; ++span) {
    std::fill(is_kept + bucket_of(span->start), is_kept + bucket_of(span->end - 1) + 1, true);
  }
  uint64_t* pairs = pairs_[0];
  int64_t kept = 0;
  InBatches(
      entries.start, entries.end, [&](int64_t entry) { return is_kept[bucket_at(entry)]; },
      [&](int64_t entry, bool keeps) {
        pairs[kept] = Pair(coarse[entry], entry);
        kept += keeps;
      });
  const uint32_t* order = FitsNetwork({0, kept}) ? SortFewPairs(kept) : SortPairs(kept);
  for (const Span* span = ranks; span < ranks + count; ++span) {
    const uint32_t bucket = bucket_of(span->start);
    const auto is_before = [=](uint32_t entry) { return coarse[entry] >> shift < bucket; };
    *left_out++ = before[bucket] - (std::partition_point(order, order + kept, is_before) - order);
  }
  return order;
}

// There is room for more than the network takes.
const uint32_t* Column::SortFewPairs(int64_t count) {
  uint32_t* coarse = Spare(1);
  for (int64_t at = 0; at < count; ++at) coarse[at] = pairs_[0][at] >> 32;
  SortedEntries sorted = {words_};
  const bool collides = kernels_.sort(coarse, count, words_, sorted);
  for (int64_t rank = 0; rank < count; ++rank) order_[rank] = pairs_[0][sorted[rank]];
  if (collides) Repair(count, sorted.mask);
  return order_;
}

// A radix sort from the lowest digit, over the bits that the coarse keys use.
const uint32_t* Column::SortPairs(int64_t count) {
  const int bits = std::clamp(32 - coarseness_.spare_bits, 1, 32);
  const int passes =
      CeilDivide(bits, count < 1 << kMostKeyDigitBits ? kFewestKeyDigitBits : kMostKeyDigitBits);
  const int digit = CeilDivide(bits, passes);
  const uint32_t mask = (1u << digit) - 1;
  uint64_t *from = pairs_[0], *spare = pairs_[1];
  const auto sort_into = [&](auto* sorted, int shift) {
    const auto digit_of = [=](int64_t at) { return from[at] >> shift & mask; };
    uint32_t next[1 << kMostKeyDigitBits];
    std::fill_n(next, mask + 1, 0);
    CountKeys(0, count, digit_of, next);
    Accumulate(next, mask + 1);
    PlaceKeys(0, count, digit_of, next, [=](int64_t at, int64_t to) { sorted[to] = from[at]; });
  };
  for (int pass = 0; pass < passes - 1; ++pass, std::swap(from, spare)) {
    sort_into(spare, 64 - bits + pass * digit);
  }
  sort_into(order_, 64 - bits + (passes - 1) * digit);
  if (coarseness_.spare_bits < 0) Repair(count, 0);
  return order_;
}

const uint32_t* Column::Repaired(const SortedEntries& sorted, int64_t count) {
  for (int64_t rank = 0; rank < count; ++rank) order_[rank] = sorted[rank];
  Repair(count, sorted.mask);
  return order_;
}

// Entries whose coarse keys differ only in the ignored bits are still in the order of their places.
void Column::Repair(int64_t count, uint32_t ignored_bits) {
  uint32_t* const end = order_ + count;
  const auto has_less = [this](uint32_t a, uint32_t b) { return KeyOf(a) < KeyOf(b); };
  for (uint32_t* last = order_; (last = std::is_sorted_until(last, end, has_less)) < end;) {
    const uint32_t own = coarse_[*last];
    uint32_t* first = last;
    while (first > order_ && (coarse_[first[-1]] ^ own) <= ignored_bits) --first;
    while (last < end && (coarse_[*last] ^ own) <= ignored_bits) ++last;
    std::sort(first, last, [this](uint32_t a, uint32_t b) {
      return std::pair(KeyOf(a), a) < std::pair(KeyOf(b), b);
    });
  }
}

}  // namespace tps::cpu
