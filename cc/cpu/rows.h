// Writing rows in scalar code.

#ifndef TPS_CPU_ROWS_H_
#define TPS_CPU_ROWS_H_

#include <algorithm>
#include <cstring>

#include "cc/cpu/bits.h"

namespace tps::cpu {

// With the low bytes of `bits`.
inline void FillRow(uint64_t bits, int64_t element_bytes, int64_t width, void* row) {
  const auto fill = [=](auto value) {
    std::fill_n(static_cast<decltype(value)*>(row), width, value);
  };
  if (element_bytes == 1) fill(static_cast<uint8_t>(bits));
  if (element_bytes == 2) fill(static_cast<uint16_t>(bits));
  if (element_bytes == 4) fill(static_cast<uint32_t>(bits));
  if (element_bytes == 8) fill(bits);
}

// For 16-bit floats, the number must be 0.
inline uint64_t BitsOf(double number, DType dtype) {
  uint64_t bits = 0;
  const auto hold = [&](auto value) { std::memcpy(&bits, &value, sizeof value); };
  if (dtype == DType::kFloat32) hold(static_cast<float>(number));
  if (dtype == DType::kFloat64) hold(number);
  return IsFloat(dtype) ? bits : static_cast<int64_t>(number);
}

// An array like x.
inline void FillRows(Host& host, double number, const Problem& problem, void* rows) {
  ParallelFor(host, problem.positions(), problem.width, [&](int64_t begin, int64_t end) {
    FillRow(BitsOf(number, problem.dtype), SizeOf(problem.dtype), (end - begin) * problem.width,
            Advance(rows, begin * problem.row_bytes()));
  });
}

// Calls body(copy), where copy(from, to) copies a row. As in Blank, short ones take two moves and
// no call.
template <class Body>
void WithRowCopy(int64_t bytes, Body body) {
  const auto both_ends = [=](auto size) {
    body([=](const char* from, char* to) {
      std::memcpy(to, from, size);
      std::memcpy(to + bytes - size, from + bytes - size, size);
    });
  };
  if (bytes == 1) return both_ends(std::integral_constant<int, 1>{});
  if (bytes < 4) return both_ends(std::integral_constant<int, 2>{});
  if (bytes <= 8) return both_ends(std::integral_constant<int, 4>{});
  if (bytes < 16) return both_ends(std::integral_constant<int, 8>{});
  if (bytes <= 32) return both_ends(std::integral_constant<int, 16>{});
  body([=](const char* from, char* to) { std::memcpy(to, from, bytes); });
}

// Zeroes those of some rows that are not in the set `kept`.
inline void Blank(const uint64_t* kept, Span rows, int64_t row_bytes, void* data) {
  const auto for_each = [=](auto zero) {
    for (int64_t word = rows.start / kWordBits; word * kWordBits < rows.end; ++word) {
      uint64_t bits = ~kept[word];
      if (word == rows.start / kWordBits) bits &= ~BitsBelow(rows.start);
      if (word == rows.end / kWordBits) bits &= BitsBelow(rows.end);
      for (; bits; bits &= bits - 1) {
        zero(Advance(data, (word * kWordBits + __builtin_ctzll(bits)) * row_bytes));
      }
    }
  };
  // A size that the compiler knows is a store and not a call. Two of them cover up to twice it.
  const auto both_ends = [=](auto zeros) {
    for_each([=](char* row) {
      std::memcpy(row, &zeros, sizeof zeros);
      std::memcpy(row + row_bytes - sizeof zeros, &zeros, sizeof zeros);
    });
  };
  if (row_bytes < 4) return both_ends(uint16_t{});
  if (row_bytes < 8) return both_ends(uint32_t{});
  if (row_bytes <= 16) return both_ends(uint64_t{});
  for_each([=](char* row) { std::memset(row, 0, row_bytes); });
}

}  // namespace tps::cpu

#endif  // TPS_CPU_ROWS_H_
