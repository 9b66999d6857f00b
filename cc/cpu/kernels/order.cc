// Keys, and a bitonic sorting network.

#include "cc/cpu/kernels/shuffles.h"
#include "cc/cpu/order_kernels.h"

namespace tps::cpu {
namespace {

constexpr int kWords = kLanes<Words>;

constexpr int Log2(int number) { return number > 1 ? 1 + Log2(number / 2) : 0; }

template <class V>
TPS_INLINE V Lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TPS_INLINE V Greater(V a, V b) {
  return a < b ? b : a;
}

template <int kXor, class V, int... kLane>
TPS_INLINE V SwapLanes(V lanes, std::integer_sequence<int, kLane...>) {
  return Shuffle<(kLane ^ kXor)...>(lanes, lanes);
}

template <int kXor, class V>
TPS_INLINE V SwapLanes(V lanes) {
  return SwapLanes<kXor>(lanes, EachLane<V>());
}

template <class V, int kXor = kLanes<V> / 2>
TPS_INLINE auto LeastLane(V lanes) {
  if constexpr (kXor == 0) {
    return lanes[0];
  } else {
    return LeastLane<V, kXor / 2>(Lesser(lanes, SwapLanes<kXor>(lanes)));
  }
}

template <class Key>
Coarseness Encode(const KeyCode<Key>& given, int64_t count, Key* keys, uint32_t* coarse) {
  using Keys = Vector<Key>;
  constexpr int kBits = 8 * sizeof(Key);
  const KeyCode<Key> code = given;  // which the stores then cannot change
  Store(Keys{} + keys[0], keys + count);
  const Key first = code(keys[0]);
  Keys least = Keys{} + first, greatest = least, changes = {};
  for (int64_t at = 0; at < count; at += kLanes<Keys>) {
    const Keys some = code(Load<Keys>(keys + at));
    Store(some, keys + at);
    least = Lesser(least, some);
    greatest = Greater(greatest, some);
    changes |= some ^ first;
  }
  const Key low = LeastLane(least), high = ~LeastLane(~greatest);
  Key changed = 0;
  for (int lane = 0; lane < kLanes<Keys>; ++lane) changed |= changes[lane];
  const int shift = __builtin_clzll((high - low) | 1) - (64 - kBits);
  for (int64_t at = 0; at < count; at += kLanes<Keys>) {
    Store((Load<Keys>(keys + at) - low) << shift >> (kBits - 32), coarse + at);
  }
  return {changed ? __builtin_ctzll(changed) + shift - (kBits - 32) : 32,
          code.is_float() && high == code.nan(),
          static_cast<uint32_t>((high - low) << shift >> (kBits - 32))};
}

// `high` in the lanes that have this bit, and `low` in the others.
template <int kBit, int... kLane>
TPS_INLINE Words Blend(Words low, Words high, std::integer_sequence<int, kLane...>) {
  return Shuffle<(kLane + (kLane & kBit ? kWords : 0))...>(low, high);
}

template <int kBit>
TPS_INLINE Words Blend(Words low, Words high) {
  return Blend<kBit>(low, high, EachLane<Words>());
}

TPS_INLINE void Exchange(Words& low, Words& high) {
  const Words lesser = Lesser(low, high);
  high = Greater(low, high);
  low = lesser;
}

// Ranks run down each lane in turn, so that most exchanges are between whole vectors. A merge
// compares two sorted runs from their far ends, and then cleans each half at halving distances.
template <int kVectors>
TPS_INLINE void CleanDown(Words* vectors) {
  if constexpr (kVectors > 1) {
#pragma GCC unroll 16
    for (int at = 0; at < kVectors / 2; ++at) Exchange(vectors[at], vectors[at + kVectors / 2]);
    CleanDown<kVectors / 2>(vectors);
    CleanDown<kVectors / 2>(vectors + kVectors / 2);
  }
}

template <int kDistance>
TPS_INLINE Words CleanAcross(Words lanes) {
  if constexpr (kDistance == 0) {
    return lanes;
  } else {
    const Words other = SwapLanes<kDistance>(lanes);
    return CleanAcross<kDistance / 2>(
        Blend<kDistance>(Lesser(lanes, other), Greater(lanes, other)));
  }
}

template <int kVectors>
TPS_INLINE void SortDown(Words* vectors) {
  if constexpr (kVectors > 1) {
    SortDown<kVectors / 2>(vectors);
    SortDown<kVectors / 2>(vectors + kVectors / 2);
#pragma GCC unroll 16
    for (int at = 0; at < kVectors / 2; ++at) Exchange(vectors[at], vectors[kVectors - 1 - at]);
    CleanDown<kVectors / 2>(vectors);
    CleanDown<kVectors / 2>(vectors + kVectors / 2);
  }
}

// Merges sorted runs of kRun lanes, until one is left.
template <int kVectors, int kRun = 1>
TPS_INLINE void MergeAcross(Words* vectors) {
  if constexpr (kRun < kWords) {
#pragma GCC unroll 16
    for (int at = 0; at < (kVectors + 1) / 2; ++at) {
      Words low = vectors[at], high = SwapLanes<2 * kRun - 1>(vectors[kVectors - 1 - at]);
      Exchange(low, high);
      vectors[kVectors - 1 - at] =
          CleanAcross<kRun / 2>(SwapLanes<2 * kRun - 1>(Blend<kRun>(high, low)));
      vectors[at] = CleanAcross<kRun / 2>(Blend<kRun>(low, high));
    }
    CleanDown<kVectors>(vectors);
    MergeAcross<kVectors, 2 * kRun>(vectors);
  }
}

template <int kVectors>
bool SortVectors(const uint32_t* coarse, int count, uint32_t* words, SortedEntries& sorted) {
  constexpr uint32_t kMask = kVectors * kWords - 1;
  Words vectors[kVectors];
#pragma GCC unroll 32
  for (int at = 0; at < kVectors; ++at) {
    const auto places = Iota<Vector<int32_t>>() + at * kWords;
    vectors[at] = (Load<Words>(coarse + at * kWords) & ~kMask) | BitCast<Words>(places);
    if (at >= kVectors / 2) vectors[at] |= BitCast<Words>(places >= count);
  }
  SortDown<kVectors>(vectors);
  MergeAcross<kVectors>(vectors);
  // Padding differs from itself in no bit, which wraps around.
  Words closest =
      (vectors[kVectors - 1] ^ ShiftUp<kWords - 1>(vectors[0], EachLane<Words>(), vectors[0])) - 1;
#pragma GCC unroll 32
  for (int at = 0; at < kVectors; ++at) {
    Store(vectors[at], words + at * kWords);
    if (at > 0) closest = Lesser(closest, (vectors[at] ^ vectors[at - 1]) - 1);
  }
  sorted.mask = kMask;
  sorted.vector_bits = Log2(kVectors);
  sorted.lane_bits = Log2(kWords);
  return Any(closest < kMask);
}

// Baseline x86-64 takes several instructions for an exchange, which would be long to compile.
constexpr int kMostVectors = kWords == 8 ? 32 : 16;
static_assert(kMostVectors * kWords <= kSpareKeys);

template <int kVectors = 1>
TPS_INLINE bool Sort(const uint32_t* coarse, int count, uint32_t* words, SortedEntries& sorted) {
  if constexpr (kVectors < kMostVectors) {
    if (count > kVectors * kWords) return Sort<2 * kVectors>(coarse, count, words, sorted);
  }
  return SortVectors<kVectors>(coarse, count, words, sorted);
}

}  // namespace

namespace TPS_TARGET {

void AddOrderKernels(OrderKernels& kernels) {
  kernels.encode = [](const KeyCode<uint32_t>& code, int64_t count, uint32_t* bits) {
    return Encode(code, count, bits, bits);
  };
  kernels.encode_wide = Encode<uint64_t>;
  kernels.sort = [](const uint32_t* coarse, int count, uint32_t* words, SortedEntries& sorted) {
    return Sort(coarse, count, words, sorted);
  };
  kernels.most_sorted = kMostVectors * kWords;
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
