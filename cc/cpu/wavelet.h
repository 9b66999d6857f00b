// A wavelet matrix: the order statistics of any range of some numbers, in a step for each bit.

#ifndef TPS_CPU_WAVELET_H_
#define TPS_CPU_WAVELET_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cc/cpu/bits.h"

namespace tps::cpu {

// A level has one bit of each number, from the highest down. The next level has the numbers whose
// bit was 0 before those whose bit was 1, so that a range becomes one range on either side.
class Wavelet {
 public:
  struct Word {
    uint32_t bits, ones_before;
  };

  static int64_t WordsFor(int64_t count) { return LevelsFor(count) * (count / 32 + 1); }

  // Of `count` numbers below `count`. It overwrites them and `spare`.
  Wavelet(uint32_t* numbers, int64_t count, uint32_t* spare, Word* words)
      : levels_(LevelsFor(count)), stride_(count / 32 + 1), words_(words) {
    for (int level = levels_; level-- > 0;) {
      uint32_t zeros = 0, ones = 0;
      for (int64_t at = 0; at < stride_; ++at) {
        Word word = {0, ones};
        for (int64_t bit = 0, size = Least<int64_t>(count - 32 * at, 32); bit < size; ++bit) {
          const uint32_t number = numbers[32 * at + bit], is_one = number >> level & 1;
          numbers[zeros] = spare[ones] = number;
          zeros += 1 - is_one;
          ones += is_one;
          word.bits |= is_one << bit;
        }
        words[level * stride_ + at] = word;
      }
      std::copy_n(spare, ones, numbers + zeros);
      zeros_[level] = zeros;
    }
  }

  // A range of the numbers, and what is asked about it.
  struct Query {
    uint32_t start, end, asked, answer = 0;
  };

  // Finds the number at the rank that is asked.
  void Select(Query* queries, int64_t count) const {
    Descend(queries, count, [](int, uint32_t zeros, Query& query) {
      const uint32_t is_one = query.asked >= zeros;
      query.asked -= zeros & -is_one;
      query.answer = 2 * query.answer + is_one;
      return is_one;
    });
  }

  // Counts the numbers up to the one that is asked, which is below their count.
  void CountUpTo(Query* queries, int64_t count) const {
    Descend(queries, count, [](int level, uint32_t zeros, Query& query) {
      const uint32_t is_one = query.asked >> level & 1;
      query.answer += zeros & -is_one;
      return is_one;
    });
    for (int64_t at = 0; at < count; ++at)
      queries[at].answer += queries[at].end - queries[at].start;
  }

 private:
  static int LevelsFor(int64_t count) { return BitWidth(count | 1); }

  // Each range takes the side that choose(level, its zeros, query) names. All take a level
  // together, so that none waits for its own load. Masks stand in for branches.
  template <class Choice>
  void Descend(Query* queries, int64_t count, Choice choose) const {
    for (int level = levels_; level-- > 0;) {
      const Word* words = words_ + level * stride_;
      const Word* next = level > 0 ? words - stride_ : words;
      const uint32_t zeros = zeros_[level];
      for (Query* at = queries; at < queries + count; ++at) {
        Query query = *at;
        const Word first = words[query.start / 32], last = words[query.end / 32];
        const auto [in_first, in_last] = CountBitsOfBoth(first.bits & BitsBelow(query.start % 32),
                                                         last.bits & BitsBelow(query.end % 32));
        const uint32_t start = first.ones_before + in_first, end = last.ones_before + in_last;
        const uint32_t to_ones = -choose(level, (query.end - end) - (query.start - start), query);
        query.start = ((zeros + start) & to_ones) | ((query.start - start) & ~to_ones);
        query.end = ((zeros + end) & to_ones) | ((query.end - end) & ~to_ones);
        *at = query;
        __builtin_prefetch(next + query.start / 32);
        __builtin_prefetch(next + query.end / 32);
      }
    }
  }

  static std::pair<uint32_t, uint32_t> CountBitsOfBoth(uint64_t low, uint64_t high) {
    const uint64_t totals = CountBitsUpToEachByte(high << 32 | low);
    return {totals >> 24 & 0xff, (totals >> 56) - (totals >> 24 & 0xff)};
  }

  int levels_;
  int64_t stride_;
  const Word* words_;
  uint32_t zeros_[32];
};

}  // namespace tps::cpu

#endif  // TPS_CPU_WAVELET_H_
