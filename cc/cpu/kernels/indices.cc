// The passes over arrays of indices, for the target TPS_TARGET.

#include "cc/core/lanes.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/row_stream.h"

namespace tps::cpu {
namespace {

using Longs = Vector<int64_t>;

template <class Index>
TPS_INLINE Extremes Survey(const Index* numbers, int64_t count, int64_t* totals) {
  using Own = Vector<Index>;
  Own least = Own{} + Limits<Index>::kHighest, greatest = {};
  Extremes found = {Limits<int64_t>::kHighest, 0};
  for (int64_t first = 0; first < count; first += kCheckpoint) {
    const int64_t end = Least(first + kCheckpoint, count);
    Vector<uint64_t> sums = {};
    int64_t at = first;
    for (; at + kLanes<Own> <= end; at += kLanes<Own>) {
      Prefetch(numbers + at, kBytesAhead);
      const Own values = Load<Own>(numbers + at);
      least = values < least ? values : least;
      greatest = values > greatest ? values : greatest;
#pragma GCC unroll 2
      for (int lane = 0; lane < kLanes<Own>; lane += kLanes<Longs>) {
        sums += BitCast<Vector<uint64_t>>(Load<Longs>(numbers + at + lane));
      }
    }
    uint64_t total = 0;
    for (; at < end; ++at) {
      found = {Least<int64_t>(found.least, numbers[at]),
               Greatest<int64_t>(found.greatest, numbers[at])};
      total += numbers[at];
    }
    if (!totals) continue;
    for (int lane = 0; lane < kLanes<Longs>; ++lane) total += sums[lane];
    *totals++ = total;
  }
  for (int lane = 0; lane < kLanes<Own>; ++lane) {
    found = {Least<int64_t>(found.least, least[lane]),
             Greatest<int64_t>(found.greatest, greatest[lane])};
  }
  return found;
}

template <int kShift>
TPS_INLINE Longs RunningTotals(Longs values) {
  if constexpr (kShift < kLanes<Longs>) {
    return RunningTotals<2 * kShift>(values + ShiftUp<kShift>(values, EachLane<Longs>{}));
  } else {
    return values;
  }
}

template <class Index>
TPS_INLINE void Accumulate(const Index* lengths, int64_t count, int64_t start, int64_t* splits) {
  *splits++ = start;
  int64_t at = 0;
  // A lane holds two lengths of 32 bits, which halves the shuffles.
  for (; sizeof(Index) == 4 && at + 2 * kLanes<Longs> <= count; at += 2 * kLanes<Longs>) {
    Prefetch(lengths + at, kBytesAhead);
    const auto pairs = BitCast<Vector<uint64_t>>(Load<Vector<Index>>(lengths + at));
    const Longs second = BitCast<Longs>(pairs >> 32);
    const Longs totals = RunningTotals<1>(BitCast<Longs>(pairs & 0xffffffff) + second);
    const Longs ends = totals + start;
    Store(Zip<0>(ends - second, ends, EachLane<Longs>{}), splits + at);
    Store(Zip<kLanes<Longs> / 2>(ends - second, ends, EachLane<Longs>{}),
          splits + at + kLanes<Longs>);
    start += totals[kLanes<Longs> - 1];
  }
  for (; at + kLanes<Longs> <= count; at += kLanes<Longs>) {
    Prefetch(lengths + at, kBytesAhead);
    const Longs totals = RunningTotals<1>(Load<Longs>(lengths + at));
    Store(totals + start, splits + at);
    start += totals[kLanes<Longs> - 1];
  }
  for (; at < count; ++at) splits[at] = start += lengths[at];
}

template <class Index>
TPS_INLINE void WidenAll(const Index* numbers, int64_t count, int64_t* out) {
  for (int64_t at = 0; at < count; at += kLanes<Longs>) {
    Prefetch(numbers + at, kBytesAhead);
    StoreAtMost(LoadAtMost<Longs>(numbers + at, count - at), out + at, count - at);
  }
}

template <class Index>
TPS_INLINE bool ReadRanges(const Index* pairs, int64_t count, int64_t rows, int64_t offset,
                           int64_t* starts, int64_t* ends, RangeSurvey& survey) {
  using Unsigned = Vector<uint64_t>;  // bad bounds may wrap
  constexpr int kStep = kLanes<Longs>;
  const auto side = [](const Index* from, int which) __attribute__((always_inline)) {
    const Longs picks = 2 * Iota<Longs>() + which;
    return BitCast<Unsigned>(Permute(Load<Longs>(from), Load<Longs>(from + kStep), picks));
  };
  Unsigned faults = {}, overlaps = {}, retreats = {}, leaves_gap = {}, total = {};
  Longs shortest = Longs{} + Limits<int64_t>::kHighest, longest = {}, furthest = {};
  for (int64_t at = 0; at < count; at += kStep) {
    Prefetch(pairs + 2 * at, kBytesAhead);
    const Unsigned start = side(pairs + 2 * at, 0), end = side(pairs + 2 * at, 1);
    const Unsigned last_start = side(pairs + 2 * at - 2, 0), last_end = side(pairs + 2 * at - 2, 1);
    const Longs length = BitCast<Longs>(end - start);
    faults |= start | end | (end - start - 1) | (rows - end);
    overlaps |= start - last_end;
    retreats |= (start - last_start) | (end - last_end);
    leaves_gap |= (last_end - start) | (end - last_start);
    total += end - start;
    shortest = length < shortest ? length : shortest;
    longest = length > longest ? length : longest;
    furthest = BitCast<Longs>(end) > furthest ? BitCast<Longs>(end) : furthest;
    Store(BitCast<Longs>(start + offset), starts + at);
    Store(BitCast<Longs>(end + offset), ends + at);
  }
  if (Any(BitCast<Longs>(faults) < 0)) return false;
  survey.order.overlaps = -Any(BitCast<Longs>(overlaps) < 0);
  survey.order.retreats = -Any(BitCast<Longs>(retreats) < 0);
  survey.order.leaves_gap = -Any(BitCast<Longs>(leaves_gap) < 0);
  for (int lane = 0; lane < kStep; ++lane) {
    survey.total += total[lane];
    survey.shortest = Least<int64_t>(survey.shortest, shortest[lane]);
    survey.longest = Greatest<int64_t>(survey.longest, longest[lane]);
    survey.order.furthest = Greatest<int64_t>(survey.order.furthest, furthest[lane] + offset);
  }
  return true;
}

// Returns whether all ids are groups, and only then has written their owners.
template <class Index>
TPS_INLINE bool ReadPlainIds(const Index* ids, int64_t count, int64_t groups, int64_t offset,
                             int64_t* out) {
  using Unsigned = Vector<uint64_t>;  // a bad id may wrap
  Unsigned faults = {};
#pragma GCC unroll 4
  for (int64_t at = 0; at < count; at += kLanes<Longs>) {
    Prefetch(ids + at, kBytesAhead);
    const Unsigned id = BitCast<Unsigned>(Load<Longs>(ids + at));
    faults |= id | (groups - 1 - id);
    Store(BitCast<Longs>(id + offset), out + at);
  }
  return !Any(BitCast<Longs>(faults) < 0);
}

template <class Index>
TPS_INLINE bool ReadIds(const Index* ids, int64_t count, int64_t groups, int64_t offset,
                        const bool* mask, int64_t* out) {
  using Unsigned = Vector<uint64_t>;  // a bad id may wrap
  if (!mask && count % kLanes<Longs> == 0 && ReadPlainIds(ids, count, groups, offset, out))
    return true;
  Longs greatest = Longs{} - 1;
  for (int64_t at = 0; at < count; at += kLanes<Longs>) {
    Prefetch(ids + at, kBytesAhead);
    const Longs id = LoadAtMost<Longs>(ids + at, count - at);
    greatest = id > greatest ? id : greatest;
    const auto is_group = BitCast<Unsigned>(id) < static_cast<uint64_t>(groups);
    Longs owner = is_group ? BitCast<Longs>(BitCast<Unsigned>(id) + offset) : Longs{} - 1;
    if (mask) {
      owner |= (LoadAtMost<Longs>(reinterpret_cast<const uint8_t*>(mask) + at, count - at) & 1) - 1;
    }
    Store(owner, out + at);
  }
  // Lanes past the end hold 0, which is an id unless there are no groups.
  for (int64_t at = 0; groups == 0 && at < count; ++at) {
    if (ids[at] >= 0) return false;
  }
  return groups == 0 || !Any(greatest >= groups);
}

template <class Index>
TPS_INLINE bool MarkEnds(const Index* ids, int64_t count, int64_t groups, int64_t first_row,
                         int64_t* ends) {
  using Keys = Vector<std::make_unsigned_t<Index>>;
  const auto* keys = reinterpret_cast<const LaneOf<Keys>*>(ids);
  bool sound = true;
  for (int64_t first = 0; sound && first < count; first += kWordBits) {
    uint64_t changes = 0, descents = 0;
    const auto compare = [&](int64_t size) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int at = 0; at < size; at += kLanes<Keys>) {
        Prefetch(keys + first + at, kBytesAhead);
        const Keys own = LoadAtMost<Keys>(keys + first + at, size - at);
        const Keys next = LoadAtMost<Keys>(keys + first + at + 1, size - at);
        changes |= BitsOf(own != next) << at;
        descents |= BitsOf(own > next);
      }
    };
    first + kWordBits <= count ? compare(kWordBits) : compare(count - first);
    sound = descents == 0;
    for (; changes; changes &= changes - 1) {
      const int64_t row = first + __builtin_ctzll(changes), id = ids[row];
      sound &= id < groups;
      // Atomic only because threads may meet in ids that turn out to be unsorted.
      if (id >= 0 && id < groups)
        __atomic_store_n(ends + id, first_row + row + 1, __ATOMIC_RELAXED);
    }
  }
  return sound;
}

void ToBits(const bool* mask, int64_t count, uint64_t* words) {
  using Bytes = Vector<uint8_t>;
  const auto* bytes = reinterpret_cast<const uint8_t*>(mask);
  for (int64_t first = 0; first < count; first += kWordBits) {
    uint64_t bits = 0;
    for (int64_t at = first; at < Least(first + kWordBits, count); at += kLanes<Bytes>) {
      bits |= BitsOf((LoadAtMost<Bytes>(bytes + at, count - at) & 1) != 0) << (at - first);
    }
    *words++ = bits;
  }
}

// Two parts of kBytes cover a row.
template <int kBytes>
TPS_INLINE void PackRows(const char* rows, const uint64_t* words, int64_t count, int64_t bytes,
                         char* out) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return PackRows<kBytes / 2>(rows, words, count, bytes, out);
  }
  for (const uint64_t* end = words + count; words < end; ++words, rows += kWordBits * bytes) {
#ifdef __AVX512F__
    if (kBytes >= 4 && bytes == kBytes) {
      constexpr int kRows = kVectorBytes / kBytes;
      for (int row = 0; row < kWordBits; row += kRows) {
        const char* from = rows + row * kBytes;
        const uint64_t bits = *words >> row & ((uint64_t{1} << kRows % 64) - 1);
        const __m512i kept =
            kBytes == 4 ? _mm512_maskz_compress_epi32(bits, _mm512_maskz_loadu_epi32(bits, from))
                        : _mm512_maskz_compress_epi64(bits, _mm512_maskz_loadu_epi64(bits, from));
        const int size = __builtin_popcountll(bits) * kBytes;
        Prefetch(from, kBytesAhead);
        _mm512_mask_storeu_epi32(out, (1 << size / 4) - 1, kept);
        out += size;
      }
      continue;
    }
#endif
    for (uint64_t bits = *words; bits; bits &= bits - 1, out += bytes) {
      const char* row = rows + __builtin_ctzll(bits) * bytes;
      std::memcpy(out, row, kBytes);
      std::memcpy(out + bytes - kBytes, row + bytes - kBytes, kBytes);
    }
  }
}

// For rows of kBytes or more. The last part of a row is moved back to end with it.
template <int kBytes>
TPS_INLINE void CopyRows(const char* rows, const char* none, Owners owners, int64_t bytes,
                         char* out, bool streams) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return CopyRows<kBytes / 2>(rows, none, owners, bytes, out, streams);
  }
  const auto row_of = [=](int64_t at, int64_t size) __attribute__((always_inline)) {
    const int64_t group = owners.groups[at];
    return (group < 0 ? none : rows) + Greatest<int64_t>(group, 0) * size;
  };
  // With a size that the compiler knows, the loads of many rows are in flight at once.
  const auto copy_known = [=](int64_t size) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < owners.count; ++at)
      std::memcpy(out + at * size, row_of(at, size), size);
  };
  if (kBytes < kVectorBytes && bytes == kBytes) return copy_known(kBytes);
  if (kBytes < kVectorBytes && bytes == kBytes * 3 / 2) return copy_known(kBytes * 3 / 2);
  constexpr int64_t kRowsAhead = 16;
  const auto later_than = [=](int64_t at) __attribute__((always_inline)) {
    return owners.groups[Least(at + kRowsAhead, owners.count - 1)] * bytes;
  };
  if (kJoinsRows<uint32_t> && kBytes == kVectorBytes && streams &&
      (reinterpret_cast<uintptr_t>(out) | bytes) % kBytes) {
    const int64_t width = bytes / sizeof(uint32_t);
    RowStream<uint32_t, Words> stream(reinterpret_cast<uint32_t*>(out), width);
    for (int64_t at = 0; at < owners.count; ++at) {
      const auto* from = reinterpret_cast<const uint32_t*>(row_of(at, bytes));
      const int64_t later = later_than(at);
      Prefetch<false>(rows, later + bytes - 1);
      ForEachPart<Words>(width, [&](int64_t column, Part part) __attribute__((always_inline)) {
        Prefetch<false>(rows, later + column * sizeof *from);
        stream.Append(Load<Words>(from + column), part);
      });
    }
    return stream.Close();
  }
  [[maybe_unused]] const Lookahead writes = Lookahead::OfWrites(/*may_be_short=*/false);
  for (int64_t at = 0; at < owners.count; ++at, out += bytes) {
    const char* from = row_of(at, bytes);
    if constexpr (kBytes == kVectorBytes) {
      const int64_t later = later_than(at);
      for (int64_t column = 0; column + kBytes <= bytes; column += kBytes) {
        Prefetch<false>(rows, later + column);
        const auto part = Load<Vector<char>>(from + column);
        if (!streams) writes.Fetch(out + column);
        streams ? Stream(part, out + column) : Store(part, out + column);
      }
      if (bytes % kBytes == 0) continue;
      Prefetch<false>(rows, later + bytes - 1);
    } else {
      std::memcpy(out, from, kBytes);
    }
    std::memcpy(out + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
}

// A line that it fills only in part goes through the cache.
void StreamBytes(const void* given, int64_t bytes, void* out) {
  const char* from = static_cast<const char*>(given);
  char* to = static_cast<char*>(out);
  const int64_t head = Least<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine, bytes);
  const int64_t tail = bytes - (bytes - head) % kCacheLine;
  if (tail < bytes) Prefetch(to, tail);
  std::memcpy(to, from, head);
  for (int64_t at = head; at < tail; at += kVectorBytes)
    Stream(Load<Vector<char>>(from + at), to + at);
  std::memcpy(to + tail, from + tail, bytes - tail);
}

}  // namespace

namespace TPS_TARGET {

void AddIndexKernels(IndexKernels& kernels) {
  kernels.survey = [](Indices numbers, int64_t first, int64_t count, int64_t* totals) {
    return numbers.Visit([=](const auto* data) { return Survey(data + first, count, totals); });
  };
  kernels.accumulate = [](Indices lengths, int64_t first, int64_t count, int64_t start,
                          int64_t* splits) {
    lengths.Visit([=](const auto* data) { Accumulate(data + first, count, start, splits); });
  };
  kernels.read_ranges = [](Indices pairs, int64_t first, int64_t count, int64_t rows,
                           int64_t offset, int64_t* starts, int64_t* ends, RangeSurvey& survey) {
    return pairs.Visit([&](const auto* data) {
      return ReadRanges(data + 2 * first, count, rows, offset, starts, ends, survey);
    });
  };
  kernels.read_ids = [](Indices ids, int64_t first, int64_t count, int64_t groups, int64_t offset,
                        const bool* mask, int64_t* out) {
    return ids.Visit(
        [=](const auto* data) { return ReadIds(data + first, count, groups, offset, mask, out); });
  };
  kernels.mark_ends = [](Indices ids, int64_t first, int64_t count, int64_t groups, int64_t origin,
                         int64_t* ends) {
    return ids.Visit([=](const auto* data) {
      return MarkEnds(data + first, count, groups, first - origin, ends);
    });
  };
  kernels.to_bits = ToBits;
  kernels.stream = StreamBytes;
  kernels.pack_rows = [](const void* rows, const uint64_t* words, int64_t count, int64_t row_bytes,
                         void* out) {
    PackRows<8>(static_cast<const char*>(rows), words, count, row_bytes, static_cast<char*>(out));
  };
  kernels.copy_rows = [](const void* rows, const void* none, Owners owners, int64_t row_bytes,
                         void* out, bool streams) {
    CopyRows<kVectorBytes>(static_cast<const char*>(rows), static_cast<const char*>(none), owners,
                           row_bytes, static_cast<char*>(out), streams);
  };
  kernels.widen = [](Indices numbers, int64_t first, int64_t count, int64_t* out) {
    numbers.Visit([=](const auto* data) { WidenAll(data + first, count, out); });
  };
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
