// A wavelet matrix: the order statistics of any range of some numbers, in a step for each bit.

#ifndef TPS_CPU_WAVELET_H_
#define TPS_CPU_WAVELET_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/span.h"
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

  // The number at this rank among those of the range.
  uint32_t Select(Span range, int64_t rank) const {
    uint32_t number = 0;
    for (int level = levels_; level-- > 0;) {
      Descend(level, range, [&](int64_t zeros) {
        const int64_t is_one = rank >= zeros;
        rank -= zeros & -is_one;
        number = 2 * number + is_one;
        return is_one;
      });
    }
    return number;
  }

  // `limit` is below the count.
  int64_t CountUpTo(Span range, uint32_t limit) const {
    int64_t less = 0;
    for (int level = levels_; level-- > 0;) {
      Descend(level, range, [&](int64_t zeros) {
        const int64_t is_one = limit >> level & 1;
        less += zeros & -is_one;
        return is_one;
      });
    }
    return less + range.size();
  }

 private:
  static int LevelsFor(int64_t count) { return 64 - __builtin_clzll(count | 1); }

  // Takes the side that choose(zeros in the range) names. Masks stand in for branches on it.
  template <class Choice>
  void Descend(int level, Span& range, Choice choose) const {
    const auto ones_before = [&](int64_t at) {
      const Word word = words_[level * stride_ + (at >> 5)];
      return word.ones_before + CountBits(word.bits & BitsBelow(at & 31));
    };
    const Span ones = {ones_before(range.start), ones_before(range.end)};
    const int64_t to_ones = -choose(range.size() - ones.size());
    range = {((zeros_[level] + ones.start) & to_ones) | ((range.start - ones.start) & ~to_ones),
             ((zeros_[level] + ones.end) & to_ones) | ((range.end - ones.end) & ~to_ones)};
  }

  int levels_;
  int64_t stride_;
  const Word* words_;
  int64_t zeros_[32];
};

}  // namespace tps::cpu

#endif  // TPS_CPU_WAVELET_H_
