// A set of positions is one bit for each, with a spare word at the end.

#ifndef TPS_CPU_BITS_H_
#define TPS_CPU_BITS_H_

#include "cc/cpu/lists.h"

namespace tps::cpu {

// The number must not be 0.
inline int BitWidth(uint64_t number) { return 64 - __builtin_clzll(number); }

inline int64_t WordsFor(int64_t positions) { return positions / kWordBits + 1; }

inline uint64_t BitsBelow(int64_t position) { return (uint64_t{1} << (position & 63)) - 1; }

inline uint64_t CountBitsUpToEachByte(uint64_t bits) {
  bits -= (bits >> 1) & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101;
}

// Baseline x86-64 has no instruction for this, and the builtin would be a call.
inline int64_t CountBits(uint64_t bits) { return CountBitsUpToEachByte(bits) >> 56; }

// Numbers the members of a set in order.
class Ranks {
 public:
  Ranks(Host& host, const uint64_t* bits, int64_t positions)
      : bits_(bits),
        words_(WordsFor(positions)),
        before_(
            FromLengths(host, words_, [bits](int64_t at) { return CountBits(bits[at]); }).starts) {}

  int64_t size() const { return before_[words_]; }

  int64_t CountBefore(int64_t position) const {
    const int64_t word = position >> 6;
    return before_[word] + CountBits(bits_[word] & BitsBelow(position));
  }

  Indices Members(Host& host) const {
    const IndexArray members(host, size(), words_ * kWordBits);
    ParallelFor(host, words_, 2 * kWordBits, [*this, members](int64_t word, int64_t end) {
      for (int64_t next = before_[word]; word < end; ++word) {
        for (uint64_t bits = bits_[word]; bits; bits &= bits - 1) {
          members.Set(next++, word * kWordBits + __builtin_ctzll(bits));
        }
      }
    });
    return members;
  }

  // A copy of the rows of the members, each of up to 16 bytes.
  const void* RowsOfMembers(Host& host, const void* rows, int64_t row_bytes) const {
    char* copy = host.New<char>(size() * row_bytes);
    ParallelFor(host, words_, kWordBits, [=](int64_t word, int64_t end) {
      FindIndexKernels().pack_rows(Advance(rows, word * kWordBits * row_bytes), bits_ + word,
                                   end - word, row_bytes, copy + before_[word] * row_bytes);
    });
    return copy;
  }

  // The groups from each member to the next, with their splits as given.
  Groups Intervals(Host& host) const {
    const Indices splits = Members(host);
    const Lengths lengths = SurveyAll(host, size() - 1, [splits](int64_t begin, int64_t end) {
      Lengths part;
      for (int64_t at = begin; at < end; ++at) part.Add(splits[at + 1] - splits[at]);
      return part;
    });
    return {{nullptr, nullptr, size() - 1}, lengths, splits};
  }

  // The same groups, with their bounds counted in members. They need starts and ends.
  Groups Renumbered(Host& host, const Groups& groups) const {
    if (groups.is_consecutive()) {
      return FromSplitsOf(host, groups.count,
                          [*this, groups](int64_t at) { return CountBefore(groups.starts[at]); });
    }
    return FromSpans(host, groups.count, [*this, groups](int64_t group) {
      return Span{CountBefore(groups.starts[group]), CountBefore(groups.ends[group])};
    });
  }

 private:
  const uint64_t* bits_;
  int64_t words_;
  const int64_t* before_;
};

}  // namespace tps::cpu

#endif  // TPS_CPU_BITS_H_
