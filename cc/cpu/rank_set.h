// A set of numbers that changes a little at a time, and finds the member at a rank.

#ifndef TPS_CPU_RANK_SET_H_
#define TPS_CPU_RANK_SET_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "cc/cpu/bits.h"

namespace tps::cpu {

// For each byte, the places of its set bits.
inline constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> places = {};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, found = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) places[byte][found++] = bit;
    }
  }
  return places;
}();

// The place of the set bit that has `rank` others below it.
TPS_INLINE int SelectBit(uint64_t bits, uint64_t rank) {
  constexpr uint64_t kOnes = 0x0101010101010101, kHighs = kOnes << 7;
  const uint64_t totals = CountBitsUpToEachByte(bits);
  const int shift = __builtin_ctzll(~((rank * kOnes | kHighs) - totals) & kHighs) - 7;
  return shift + kSetBits[bits >> shift & 0xff][rank - (totals << 8 >> shift & 0xff)];
}

// A cursor stays at the word where it last found a member, which is seldom far from the next.
class RankSet {
 public:
  struct Word {
    uint64_t bits;
    int64_t count;
  };
  struct Cursor {
    int64_t word, members_before;
  };

  static int64_t WordsFor(int64_t bound) { return bound / 64 + 1; }

  // An empty set of numbers below `bound`.
  RankSet(int64_t bound, Word* words, Cursor* cursors, int cursor_count)
      : words_(words), cursors_(cursors), end_of_cursors_(cursors + cursor_count) {
    std::fill_n(words, WordsFor(bound), Word{});
    std::fill_n(cursors, cursor_count, Cursor{});
  }

  // A change of 1 adds the number, and one of -1 removes it.
  template <int kChange>
  TPS_INLINE void Change(uint32_t number) {
    const int64_t word = number / 64;
    words_[word].bits ^= uint64_t{1} << number % 64;
    words_[word].count += kChange;
    for (Cursor* cursor = cursors_; cursor < end_of_cursors_; ++cursor) {
      cursor->members_before += kChange * (word < cursor->word);
    }
  }

  TPS_INLINE uint32_t Select(int cursor, int64_t rank) {
    auto [word, before] = cursors_[cursor];
    if (static_cast<uint64_t>(rank - before) >= static_cast<uint64_t>(words_[word].count)) {
      for (; rank < before; ++steps_) before -= words_[--word].count;
      for (; rank >= before + words_[word].count; ++steps_) before += words_[word++].count;
      cursors_[cursor] = {word, before};
    }
    return 64 * word + SelectBit(words_[word].bits, rank - before);
  }

  // The same for `rank + step`, given the member at `rank`. The step is 0 or 1.
  TPS_INLINE uint32_t SelectAfter(int cursor, int64_t rank, uint32_t member, int step) {
    const uint64_t rest = words_[member / 64].bits >> member % 64 >> step;
    return rest ? member + step + __builtin_ctzll(rest) : Select(cursor, rank + step);
  }

  // How many words the cursors have passed.
  int64_t steps() const { return steps_; }

 private:
  Word* words_;
  Cursor *cursors_, *end_of_cursors_;
  int64_t steps_ = 0;
};

}  // namespace tps::cpu

#endif  // TPS_CPU_RANK_SET_H_
