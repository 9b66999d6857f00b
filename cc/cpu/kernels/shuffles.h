// Moving values between the lanes of vectors.

#ifndef TPS_CPU_KERNELS_SHUFFLES_H_
#define TPS_CPU_KERNELS_SHUFFLES_H_

#include <utility>

#include "cc/cpu/kernels/vector.h"

namespace tps::cpu {
namespace {

// Narrower targets have no instruction for a permutation that is known only at run time.
constexpr bool kPermutesFast = kVectorBytes >= 32;

// Picks count modulo the lanes.
template <class V>
TPS_INLINE V Permute(V lanes, IntegersLike<V> picks) {
#ifdef __clang__
  V picked{};
  for (int lane = 0; lane < kLanes<V>; ++lane) picked[lane] = lanes[picks[lane] & (kLanes<V> - 1)];
  return picked;
#else
  return __builtin_shuffle(lanes, picks);
#endif
}

// The same from two vectors, end to end.
template <class V>
TPS_INLINE V Permute(V low, V high, IntegersLike<V> picks) {
#ifdef __clang__
  return (picks & kLanes<V>) == 0 ? Permute(low, picks) : Permute(high, picks);
#else
  return __builtin_shuffle(low, high, picks);
#endif
}

// The same for picks that the compiler knows.
template <int... kPick, class V>
TPS_INLINE V Shuffle(V low, V high) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(low, high, kPick...);
#else
  return __builtin_shuffle(low, high, IntegersLike<V>{kPick...});
#endif
}

template <class V>
using EachLane = std::make_integer_sequence<int, kLanes<V>>;

// In units of kUnit lanes: (a0, b0, a2, b2, ...), or (a1, b1, a3, b3, ...) if kOdd.
template <int kUnit, bool kOdd, class V, int... kLane>
TPS_INLINE V Interleave(V a, V b, std::integer_sequence<int, kLane...>) {
  return Shuffle<((kLane & kUnit ? kLanes<V> - kUnit : 0) + kLane + kOdd * kUnit)...>(a, b);
}

// Moves each value kShift lanes up, and those of `fill` in below them.
template <int kShift, class V, int... kLane>
TPS_INLINE V ShiftUp(V lanes, std::integer_sequence<int, kLane...>, V fill = V{}) {
  return Shuffle<(kLanes<V> - kShift + kLane)...>(fill, lanes);
}

// Whether any lane of a comparison holds.
template <class Mask>
TPS_INLINE bool Any(Mask holds) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(BitCast<__m512i>(holds), BitCast<__m512i>(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_epi8(BitCast<__m256i>(holds));
#else
  const auto halves = BitCast<Vector<uint64_t>>(holds);
  return halves[0] | halves[1];
#endif
}

// A bit for each lane of a comparison.
template <class Mask>
TPS_INLINE uint64_t BitsOf(Mask holds) {
  [[maybe_unused]] constexpr int kBytes = sizeof(LaneOf<Mask>);
#if defined(__AVX512F__)
  const __m512i lanes = BitCast<__m512i>(holds);
  return kBytes == 1   ? _mm512_movepi8_mask(lanes)
         : kBytes == 4 ? _mm512_movepi32_mask(lanes)
                       : _mm512_movepi64_mask(lanes);
#elif defined(__AVX2__)
  return static_cast<uint32_t>(kBytes == 1   ? _mm256_movemask_epi8(BitCast<__m256i>(holds))
                               : kBytes == 4 ? _mm256_movemask_ps(BitCast<__m256>(holds))
                                             : _mm256_movemask_pd(BitCast<__m256d>(holds)));
#else
  uint64_t bits = 0;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes<Mask>; ++lane) bits |= holds[lane] & uint64_t{1} << lane;
  return bits;
#endif
}

// Where the lanes of V fall among rows of a width below kLanes<V>.
template <class V>
class LanePattern {
 public:
  using Integers = IntegersLike<V>;

  static TPS_INLINE Integers Rows(int64_t width) { return Load<Integers>(kTable.rows[width]); }
  static TPS_INLINE Integers Columns(int64_t width) {
    return Load<Integers>(kTable.columns[width]);
  }

 private:
  struct Table {
    LaneOf<Integers> rows[kLanes<V>][kLanes<V>], columns[kLanes<V>][kLanes<V>];
  };

  static constexpr Table kTable = [] {
    Table table = {};
    for (int width = 1; width < kLanes<V>; ++width) {
      for (int lane = 0; lane < kLanes<V>; ++lane) {
        table.rows[width][lane] = lane / width;
        table.columns[width][lane] = lane % width;
      }
    }
    return table;
  }();
};

template <class V, int... kLane>
TPS_INLINE V EvenLanes(V low, V high, std::integer_sequence<int, kLane...>) {
  return Shuffle<(2 * kLane)...>(low, high);
}

// (a0, b0, a1, b1, ...), from lane kFirst of each on.
template <int kFirst, class V, int... kLane>
TPS_INLINE V Zip(V a, V b, std::integer_sequence<int, kLane...>) {
  return Shuffle<(kFirst + kLane / 2 + kLane % 2 * kLanes<V>)...>(a, b);
}

// Up to a vector of bounds, less `origin`. Differences must fit the lanes, or else they wrap.
template <class V>
TPS_INLINE IntegersLike<V> LoadBounds(const int64_t* bounds, int64_t room, int64_t origin) {
  using Integers = IntegersLike<V>;
  using Unsigned = Vector<std::make_unsigned_t<LaneOf<Integers>>>;
  constexpr int kHalf = kLanes<Vector<uint64_t>>;
  const auto read = [&](int64_t at) __attribute__((always_inline)) {
    const auto* numbers = reinterpret_cast<const uint64_t*>(bounds);
    return BitCast<Unsigned>(LoadAtMost<Vector<uint64_t>>(numbers + at, room - at));
  };
  const Unsigned low = sizeof(LaneOf<V>) == 8
                           ? read(0)
                           : EvenLanes(read(0), read(Least<int64_t>(kHalf, room)), EachLane<V>{});
  return BitCast<Integers>(low - static_cast<LaneOf<Unsigned>>(origin));
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_SHUFFLES_H_
