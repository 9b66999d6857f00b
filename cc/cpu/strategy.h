// The choices between algorithms, as pure functions. Those that count scratch are in tiling.h. No
// choice depends on the number of threads, so neither do the bits of a result.

#ifndef TPS_CPU_STRATEGY_H_
#define TPS_CPU_STRATEGY_H_

#include <vector>

#include "cc/core/problem.h"
#include "cc/cpu/census.h"
#include "cc/cpu/groups.h"

namespace tps::cpu {

enum class Strategy {
  kScatter,    // unsorted ids: each row goes straight to its group
  kSort,       // unsorted ids: sort them, and choose again
  kPresorted,  // with a gather, in the place of a sort: the edges came sorted
  kDirect,     // each group reads its own rows
  kHeads,      // with that, in the kernels that have a weight for each head
  kCoarse,     // few ranges: fold the intervals between their bounds, and choose again
  kSliding,    // each range is a suffix of older rows and a prefix of newer ones
  kTiles,      // ranges lie near their neighbours: a small pyramid for each tile of entries
  kPyramid,    // ranges lie anywhere: one pyramid, in stages if memory is short
  kBands,      // it is shorter still: take some columns at a time, and choose again
};

const char* NameOf(Strategy strategy);

struct Job {
  Job Of(const Problem& band) const {
    return {band, reductions, backward, wants_weights, wants_x, true};
  }

  const Problem& problem;
  std::vector<Reduction> reductions;
  bool backward;
  bool wants_weights = false;  // their gradient
  bool wants_x = true;
  bool is_band = false;      // some columns of a wider problem
  bool holds_bytes = false;  // each uint32 is four columns of uint8
};

Strategy ChooseStrategy(const Job& job, const Census& census);

// Whether to count unsorted ids before that choice, as short groups would have a cheaper tally.
bool ShouldCountIds(const Job& job);
// Forward.
const TallyKernels& TallyOf(const Kernels& kernels, const Census& census);

// Whether to fold rows of uint8 as words, and so widen none of them.
bool ShouldPackBytes(const Job& job);

// Whether the groups, which are then disjoint, will take kHeads. If not, several heads take turns.
bool ShouldUseHeads(const Job& job);

// With that, whether a table's attention finds its gradients with no fold of the rows first.
bool ShouldAttendOnce(const Job& job, const Census& census);

// Of one row.
inline int64_t WeightBytes(const Problem& problem) {
  return problem.heads * SizeOf(RealOf(problem.dtype));
}

// Whether the kernels take weights, and their gradients, in the order of the entries.
bool ShouldPickWeights(const Job& job);

// Those that the job uses for a reduction of rows of this dtype.
Kernels KernelsFor(const Job& job, Reduction reduction, DType dtype);
// The same if it took no kernels for heads.
Kernels KernelsWithoutHeads(const Problem& problem, Reduction reduction, DType dtype);

// Whether messages are added to a pyramid as scalars.
bool ShouldUseScalars(int64_t width);

SlideKernel ChooseSlide(const MonoidKernels& monoid, const Source& source);

// A sort is stable, so its shards may follow the workers.
int ShardsOfSort(int64_t items, int64_t keys, int workers);

// Whether one pass with a cursor for each key beats a radix sort.
bool ShouldSortAtOnce(int64_t items, int64_t keys);

// Whether a sort takes the values along, which one pass would look up afterwards.
bool ShouldCarryValues(int64_t items, int64_t keys);

// For each pass of a radix sort by so many bits.
int DigitBits(int64_t items, int bits);

// How many parts of the rows get their own copy of the states.
int64_t ShardsOfScatter(const Problem& problem);
// Whether a number for each group, in so many bytes, is worth asking for ahead of its rows.
bool ShouldFetchByGroup(int64_t bytes);

Across ChooseLanes(const Source& source, const MonoidKernels& monoid, const Groups& groups);

// The same for the gradients of groups, of which none is cut into pieces.
Across ChooseLanesBackward(const Source& source, int lanes, const Groups& groups);

// The most entries that one kernel call should fold for one group.
int64_t LongestPiece(const Source& source, const std::vector<MonoidKernels>& monoids);
// The same for writing gradients, where no roundings add up.
int64_t LongestDelivery(const Source& source, const MonoidKernels& message);

// Whether one fused monoid should serve the monoids that are its parts.
bool ShouldFuse(const Source& source, const MonoidKernels& fused, int parts, Strategy strategy);

// For ids that had to be sorted: whether the rows then get their gradients in their own order.
bool ShouldSendByIds(const Job& job);

// Whether the gradient of a gathered x is summed from one message for each group or interval,
// with none written out for each entry.
bool ShouldSumMessages(const Job& job, const Census& census);

// How the backward pass writes the gradient of an entry.
struct Writes {
  bool meets_twice;          // it may come back to add to it
  bool starts_at_zero;       // some step skips entries, or only adds
  bool blanks = false;       // masked rows get a gradient as the others do, and are then zeroed
  bool rounds_last = false;  // it then keeps accumulators for rows of 16 bits
};

Writes ChooseWrites(const Job& job, const Census& census);

// How the kernels come to see only the rows that are not masked.
enum class Compaction {
  kPositions,  // they look each one up
  kRows,       // from a copy, which is no larger than a few indices
  kBounds,     // they read none
};

Compaction ChooseCompaction(const Job& job, const Census& census);

// For ids that had to be sorted: whether the rows are copied into the order of their groups.
bool ShouldPickRows(const Job& job);

// The only array that a fold's one monoid is for.
struct Results {
  void* data = nullptr;
  bool are_states = false;  // so any kernel can fold into them
  FinishingKernel fold_and_finish = nullptr;
};

// How a fold's states get into its results.
enum class Outlet {
  kApart,     // by a later step
  kInPlace,   // the states are folded there
  kFinished,  // by a kernel that finishes each group as it goes
  kStreamed,  // the same, past the caches
};

Outlet ChooseOutlet(const Source& source, const MonoidKernels& monoid, const Groups& groups,
                    const Results& results);

// Whether a job's rows are read once, from main memory.
bool StreamsRows(const Job& job);
// Whether an output had better be written past the caches.
bool IsLargeOutput(int64_t rows, int64_t row_bytes);
// Whether it is, and any kernel can do so.
bool ShouldStream(const void* data, int64_t rows, int64_t row_bytes);
// Rows that are not whole lines get there joined in registers, or else through a copy.
bool ShouldJoinRows(const Source& source, int lanes);
bool ShouldBuffer(int64_t row_bytes);
// Rows that are only copied are joined as words of four bytes.
bool ShouldStreamCopies(const void* data, int64_t rows, int64_t row_bytes);

}  // namespace tps::cpu

#endif  // TPS_CPU_STRATEGY_H_
