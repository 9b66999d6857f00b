// Every choice between algorithms, as pure functions. No choice depends on the number of threads,
// so neither do the bits of a result.

#ifndef TPS_CPU_STRATEGY_H_
#define TPS_CPU_STRATEGY_H_

#include <vector>

#include "cc/core/problem.h"
#include "cc/cpu/census.h"
#include "cc/cpu/groups.h"

namespace tps::cpu {

enum class Strategy {
  kScatter,  // unsorted ids: each row goes straight to its group
  kSort,     // unsorted ids: sort them, and choose again
  kDirect,   // each group reads its own rows
  kPyramid,  // each range is four lookups
};

const char* NameOf(Strategy strategy);

struct Job {
  const Problem& problem;
  std::vector<Reduction> reductions;
  bool backward;
};

Strategy ChooseStrategy(const Job& job, const Census& census);

// What the lanes of a vector run across.
enum class Across { kColumns, kRows, kGroups };

// Whether consecutive groups are short and narrow enough for several to share a vector.
bool AreTiny(const Source& source, int lanes, const Groups& groups);

Across ChooseLanes(const Source& source, const MonoidKernels& monoid, const Groups& groups);

// The most entries that one kernel call should fold for one group.
int64_t LongestPiece(const Source& source, const std::vector<MonoidKernels>& monoids);

// Whether one fused monoid should serve the monoids that are its parts.
bool ShouldFuse(const Source& source, const MonoidKernels& fused, int parts, Strategy strategy);

// Whether the gradient of a gathered x is summed from one message for each group, with none written
// out for each entry.
bool ShouldSumMessages(const Job& job, const Census& census);

// How the backward pass writes the gradient of an entry.
struct Writes {
  bool meets_twice;     // it may come back to add to it, so it keeps accumulators
  bool starts_at_zero;  // some step skips entries, or only adds
};

Writes ChooseWrites(const Job& job, const Census& census);

// Whether to write an output past the caches.
bool ShouldStream(const void* data, int64_t rows, int64_t row_bytes);

}  // namespace tps::cpu

#endif  // TPS_CPU_STRATEGY_H_
