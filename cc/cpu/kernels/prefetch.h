// Asks for memory before it is needed.

#ifndef TPS_CPU_KERNELS_PREFETCH_H_
#define TPS_CPU_KERNELS_PREFETCH_H_

#include <cstdint>

#include "cc/core/inline.h"

namespace tps::cpu {
namespace {

constexpr int kCacheLine = 64;

// Into L1, or else L2. The offset is added as an integer, because it may lead past the array.
template <bool kNear = true>
TPS_INLINE void Prefetch(const void* data, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + bytes), 0,
                     kNear ? 3 : 2);
  asm volatile("");  // or GCC would drop a loop that does nothing else
}

// The same for each line of some bytes.
template <bool kNear = true>
TPS_INLINE void PrefetchAll(const void* data, int64_t offset, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) Prefetch<kNear>(data, offset + at);
}

TPS_INLINE bool IsIntel() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// Fetches rows that lie anywhere. Intel's cores have room for far more lines on their way into L2
// than into L1. AMD's with AVX-512 have room in L1 too, and gain a tenth by it.
class ScatteredRows {
 public:
  // Calls body(fetch), where fetch(at) asks for one line.
  template <class Body>
  TPS_INLINE void Fetch(Body body) const {
#ifdef __AVX512F__
    if (!is_intel_)
      return body([](const void* at) __attribute__((always_inline)) { Prefetch(at, 0); });
#endif
    body([](const void* at) __attribute__((always_inline)) { Prefetch<false>(at, 0); });
  }

 private:
  [[maybe_unused]] bool is_intel_ = IsIntel();
};

// So much ahead covers the latency of main memory.
constexpr int64_t kBytesAhead = 4096;
constexpr int64_t kPageBytes = 4096;

// Fetches a later line for each line of an array that is gone through in order.
//
// Intel's own prefetcher stops at the end of each page, but follows many pages at once. So there
// the first eighth of a page is asked for eight pages early, the second seven, and so on. With
// eight pages on their way, a core reads a quarter faster. Other cores gain a tenth if they have
// looked up each page long before they reach it.
class Lookahead {
 public:
  // Fetches the very line that it is given.
  static TPS_INLINE Lookahead None() { return {0, 0}; }

  static TPS_INLINE Lookahead OfReads() {
    return IsIntel() ? Lookahead(kBytesAhead, kEighthOfPage) : Lookahead(kBytesAhead, 0, kFar);
  }

  // On AMD's cores before AVX-512, the core's own prefetcher has more lines on their way from main
  // memory than ours can, but only while it leads. That gains a tenth for a loop with next to no
  // arithmetic, and loses as much where the data is in a cache.
  static TPS_INLINE bool ShouldTrail() {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
  }
  static TPS_INLINE Lookahead Trailing() { return {kTrailingBytes, 0, kFar}; }

  // AMD's cores write faster left alone. Past a short array, eight pages would only crowd L1.
  static TPS_INLINE Lookahead OfWrites(bool may_be_short) {
    if (!IsIntel()) return None();
    return may_be_short ? Lookahead(kBytesAhead / 2, 0) : OfReads();
  }

  // The same for a loop that has no arithmetic to spare.
  static TPS_INLINE int64_t BytesAheadOfWrites() { return OfWrites(/*may_be_short=*/true).bytes_; }

  TPS_INLINE void Fetch(const void* at) const {
    Prefetch(at, bytes_ + (~reinterpret_cast<uintptr_t>(at) & spread_) * 8);
  }

  // Call it at least once for each page. It takes the last line of a later one, because the first
  // would mislead the core's own prefetcher.
  TPS_INLINE void FetchPage(const void* at) const {
    Prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) | (kPageBytes - 1)),
             far_);
  }

 private:
  static constexpr int64_t kFar = 16 * kPageBytes, kTrailingBytes = 256;
  // These bits of an address say which eighth of its page it is in.
  static constexpr int64_t kEighthOfPage = 7 << 9;

  TPS_INLINE Lookahead(int64_t bytes, int64_t spread, int64_t far = 0)
      : bytes_(bytes), spread_(spread), far_(far) {}

  int64_t bytes_, spread_, far_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PREFETCH_H_
