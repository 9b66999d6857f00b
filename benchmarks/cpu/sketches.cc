// The smallest kernels that give a workload's results: no checks, no care for NaN or rounding,
// and the width and reductions known to the compiler. They show what a machine allows.

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#define EACH_COLUMN _Pragma("omp simd") for (int c = 0; c < WIDTH; ++c)

struct bfloat16 {
  bfloat16(float value) : bits(__builtin_bit_cast(uint32_t, value) >> 16) {}
  operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }
  uint16_t bits;
};

using T = ELEMENT;
using A = ACCUMULATOR;
using Row = T[WIDTH];

// In the order of the results.
enum Name { kSum, kMean, kMin, kMax, kStd, kLogSumExp };
constexpr bool Has(Name name) { return NAMES >> name & 1; }
constexpr A kHighest = std::numeric_limits<A>::max(), kLowest = std::numeric_limits<A>::lowest();

struct Call {
  const Row* x;
  const int32_t* index;  // the splits, ranges or ids
  const bool* mask;
  const int32_t* gather;  // with 16 more to fetch ahead by
  int64_t rows, groups;
  Row* results;  // of each reduction in turn
  const Row* upstream;
  Row* gradient;  // null for the forward pass alone
};

inline void Fetch(const Row& row, int ahead) {
  for (size_t at = 0; at < sizeof row; at += 64) __builtin_prefetch((const char*)row + at + ahead);
  if (GATHERS && sizeof row % 64) __builtin_prefetch(row + WIDTH - 1);
  asm volatile("");  // or GCC would drop the call
}

struct Statistics {
  __attribute__((always_inline)) Statistics(const Call& call, int start, int end)
      : count(end - start) {
    EACH_COLUMN sum[c] = spread[c] = 0, least[c] = kHighest, greatest[c] = kLowest;
    for (int at = start; at < end; ++at) {
      const Row& row = call.x[GATHERS ? call.gather[at] : at];
      if (GATHERS) Fetch(call.x[call.gather[at + 16]], 0);
      if (!GATHERS && sizeof row >= 32) Fetch(row, 4096);
      const bool counts = !MASKS || call.mask[at];
      EACH_COLUMN {
        const A value = row[c];
        if (Has(kSum) || Has(kMean) || Has(kStd)) sum[c] += counts ? value : 0;
        if (Has(kMin)) least[c] = std::min(least[c], value);
        if (Has(kMax) || Has(kLogSumExp))
          greatest[c] = std::max(greatest[c], counts ? value : kLowest);
      }
    }
    for (int at = start; at < end && (Has(kStd) || Has(kLogSumExp)); ++at) {
      EACH_COLUMN {
        const A centred = call.x[at][c] - (Has(kStd) ? sum[c] / count : greatest[c]);
        spread[c] += Has(kStd) ? centred * centred : std::exp(centred);
      }
    }
    if (Has(kStd)) EACH_COLUMN spread[c] = std::sqrt(spread[c] / count);
    if (Has(kLogSumExp)) EACH_COLUMN spread[c] = greatest[c] + std::log(spread[c]);
  }

  alignas(64) A sum[WIDTH], least[WIDTH], greatest[WIDTH], spread[WIDTH], count;
};

extern "C" void packed(const Call* given) {
  const Call call = *given;
#pragma omp parallel for firstprivate(call) schedule(dynamic, call.groups / 256 + 1)
  for (int64_t group = 0; group < call.groups; ++group) {
    const Statistics own(call, call.index[group], call.index[group + 1]);
    Row* out = call.results + group - call.groups;
    if (Has(kSum) && (out += call.groups)) EACH_COLUMN out[0][c] = own.sum[c];
    if (Has(kMean) && (out += call.groups)) EACH_COLUMN out[0][c] = own.sum[c] / own.count;
    if (Has(kMin) && (out += call.groups)) EACH_COLUMN out[0][c] = own.least[c];
    if (Has(kMax) && (out += call.groups)) EACH_COLUMN out[0][c] = own.greatest[c];
    if (NAMES >> kStd && (out += call.groups)) EACH_COLUMN out[0][c] = own.spread[c];
  }
  if (!call.gradient) return;
#pragma omp parallel for firstprivate(call) schedule(dynamic, call.groups / 256 + 1)
  for (int64_t group = 0; group < call.groups; ++group) {
    const int start = call.index[group], end = call.index[group + 1];
    const Statistics own(call, start, NAMES >> kMin ? end : start);
    A slope[WIDTH], ties[WIDTH] = {}, share = A(1) / (end - start);
    EACH_COLUMN slope[c] = own.spread[c] > 0 ? share / own.spread[c] : 0;
    for (int at = start; at < end && Has(kMax); ++at)
      EACH_COLUMN ties[c] += call.x[at][c] == own.greatest[c];
    if (Has(kMax)) EACH_COLUMN ties[c] = 1 / ties[c];
    for (int at = start; at < end; ++at) {
      const bool counts = !MASKS || call.mask[at];
      EACH_COLUMN {
        const A value = call.x[at][c];
        A part = Has(kSum) + Has(kMean) * share;
        if (Has(kMin)) part += value == own.least[c];
        if (Has(kMax)) part += (value == own.greatest[c]) * ties[c];
        if (Has(kStd)) part += (value - own.sum[c] * share) * slope[c];
        if (Has(kLogSumExp)) part += std::exp(value - own.spread[c]);
        call.gradient[at][c] = counts * part * call.upstream[group][c];
      }
    }
  }
}

// All that follows has only sum and max.
constexpr A kIdentity = Has(kMax) ? kLowest : 0;
inline A Combine(A a, A b) { return Has(kMax) ? std::max(a, b) : a + b; }

// Each thread has its own copy of the results.
extern "C" void scattered(const Call* given) {
  const Call call = *given;
  const int64_t threads = omp_get_max_threads();
  static std::vector<T> memory;
  memory.resize(std::max<size_t>(memory.size(), threads * call.groups * WIDTH), 0);
  Row* copies = reinterpret_cast<Row*>(memory.data());
#pragma omp parallel firstprivate(call)
  {
    Row* own = omp_get_thread_num() ? copies + omp_get_thread_num() * call.groups : call.results;
    std::fill_n(own[0], call.groups * WIDTH, kIdentity);
#pragma omp for
    for (int64_t at = 0; at < call.rows; ++at) {
      if (WIDTH > 8) Fetch(own[call.index[std::min(at + 16, call.rows - 1)]], 0);
      Row& state = own[call.index[at]];
      EACH_COLUMN state[c] = Combine(state[c], call.x[at][c]);
    }
#pragma omp for
    for (int64_t group = 0; group < call.groups; ++group) {
      for (int64_t at = group + call.groups; at < threads * call.groups; at += call.groups) {
        EACH_COLUMN call.results[group][c] = Combine(call.results[group][c], copies[at][c]);
      }
    }
#pragma omp for
    for (int64_t at = 0; at < (call.gradient ? call.rows : 0); ++at) {
      if (WIDTH > 8) Fetch(call.upstream[call.index[std::min(at + 16, call.rows - 1)]], 0);
      const int group = call.index[at];
      EACH_COLUMN {
        const bool counts = Has(kSum) || call.x[at][c] == call.results[group][c];
        call.gradient[at][c] = counts * call.upstream[group][c];
      }
    }
  }
}

// A value, and backward for max also how many rows tie, or a share of the gradient.
template <bool kTies>
struct Slot {
  template <bool kGreatest>
  void Add(const Slot& other) {
    EACH_COLUMN {
      const A a = value[c], b = other.value[c];
      value[c] = kGreatest || Has(kSum) ? Combine(a, b) : std::min(a, b);
      if (kTies) ties[c] = (a == value[c] ? ties[c] : 0) + (b == value[c] ? other.ties[c] : 0);
    }
  }
  A value[WIDTH], ties[kTies * WIDTH];
};

extern "C" {
int64_t scratch_bytes;  // of the last call, in all threads
}

// A disjoint sparse table over the rows of some neighbouring ranges. On level k a row has its
// suffix of a stretch of 2^k, or its prefix if that stretch is odd. The top level has a twin with
// the rest.
template <bool kBackward>
void AnswerRanges(const Call& call, int64_t first, int64_t end, int top) {
  using Own = Slot<kBackward && Has(kMax)>;
  const auto [least, most] = std::minmax_element(call.index + 2 * first, call.index + 2 * end);
  const int origin = *least, rows = *most - origin, size = (top + 2) * rows;
  thread_local std::vector<Own> memory;
  memory.resize(std::max<size_t>(memory.size(), 2 * size));
  const int64_t bytes = omp_get_num_threads() * 2 * size * sizeof(Own);
#pragma omp critical
  scratch_bytes = std::max(scratch_bytes, bytes);
  Own *table = memory.data(), *inbox = table + size;
  const auto for_each_stretch = [=](auto visit) {
    for (int level = 1; level <= top + 1; ++level) {
      for (int start = 0, bits = std::min(level, top); start < rows; start += 1 << bits) {
        const int last = std::min(start + (1 << bits), rows) - 1;
        const bool is_prefix = (start >> bits & 1) != (level > top);
        is_prefix ? visit(level * rows, start, last, 1) : visit(level * rows, last, start, -1);
      }
    }
  };
  for (int at = 0; at < rows; ++at) {
    EACH_COLUMN table[at].value[c] = call.x[origin + at][c];
    std::fill_n(table[at].ties, sizeof table->ties / sizeof(A), 1);
  }
  if (!kBackward || Has(kMax)) {
    for_each_stretch([=](int level, int at, int last, int step) {
      for (Own sum = table[at]; table[level + at] = sum, at != last;)
        sum.template Add<true>(table[at += step]);
    });
  }
  Own none = {};
  if (Has(kMax)) EACH_COLUMN none.value[c] = kHighest;
  if (kBackward) std::fill_n(inbox, size, none);
  for (int64_t group = first; group < end; ++group) {
    const int left = call.index[2 * group] - origin, right = call.index[2 * group + 1] - 1 - origin;
    const int bit = 31 - __builtin_clz((left ^ right) | 1);
    const int level = rows * (bit < top ? bit : top + (left >> top & 1));
    Own both = table[level + left];
    if (left != right) both.template Add<true>(table[level + right]);
    if (!kBackward) {
      EACH_COLUMN call.results[group][c] = both.value[c];
      continue;
    }
    if (Has(kSum)) EACH_COLUMN both.value[c] = call.upstream[group][c];
    if (Has(kMax)) EACH_COLUMN both.ties[c] = call.upstream[group][c] / both.ties[c];
    inbox[level + left].template Add<false>(both);
    if (left != right) inbox[level + right].template Add<false>(both);
  }
  if (!kBackward) return;
  for_each_stretch([=](int level, int last, int at, int step) {
    for (Own sum = inbox[level + at]; inbox[at].template Add<false>(sum), at != last;)
      sum.template Add<false>(inbox[level + (at -= step)]);
  });
  for (int at = 0; at < rows; ++at) {
    const Own& own = inbox[at];
    EACH_COLUMN {
      const A part = Has(kSum) ? own.value[c] : own.ties[c] * (own.value[c] == table[at].value[c]);
      call.gradient[origin + at][c] = call.gradient[origin + at][c] + part;
    }
  }
}

// For ranges that have rows, and lie near their neighbours.
extern "C" void overlapping(const Call* given) {
  const Call call = *given;
  int longest = 2;
  scratch_bytes = 0;
#pragma omp parallel for simd reduction(max : longest)
  for (int64_t at = 0; at < 2 * call.groups; at += 2)
    longest = std::max(longest, call.index[at + 1] - call.index[at]);
  const int top = 32 - __builtin_clz(longest - 1);
  const int64_t step = 2 * longest * call.groups / call.rows;
#pragma omp parallel firstprivate(call)
  {
#pragma omp for
    for (int64_t first = 0; first < call.groups; first += step)
      AnswerRanges<false>(call, first, std::min(first + step, call.groups), top);
#pragma omp for
    for (int64_t at = 0; at < (call.gradient ? call.rows : 0); ++at)
      EACH_COLUMN call.gradient[at][c] = 0;
    // Neighbours share rows, so they take turns.
    for (int turn = 0; turn < 2 && call.gradient; ++turn) {
#pragma omp for
      for (int64_t first = turn * step; first < call.groups; first += 2 * step)
        AnswerRanges<true>(call, first, std::min(first + step, call.groups), top);
    }
  }
}
