#include "cc/cpu/strategy.h"

#include "cc/cpu/scatter.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// Whether all the rows of a group have one gradient.
bool HasOneGradientPerGroup(const Job& job) {
  const Reduction first = job.reductions[0];
  return job.reductions.size() == 1 && FamilyOf(first) == Family::kFold && IsLinear(first) &&
         !job.problem.weighted();
}

bool ShouldScatter(const Job& job) {
  const Problem& problem = job.problem;
  if (problem.gathers() || problem.weighted() || job.reductions.size() > 1) return false;
  if (job.backward && HasOneGradientPerGroup(job)) return tuning.widest_scatter > 0;
  return problem.width <= tuning.widest_scatter && CanScatter(job.reductions[0], problem.dtype);
}

bool FitsAlongRows(const Source& source, const MonoidKernels& monoid) {
  return monoid.narrow_rows && !source.lookup && source.width < monoid.lanes &&
         monoid.lanes % source.width == 0 && (source.width == 1 || !monoid.reads_row_scalars);
}

bool ShouldReadDirectly(const Census& census) {
  return tuning.direct_rows_per_range >= 0 &&
         census.total <= tuning.direct_rows_per_range * census.groups + 4 * census.entries;
}

}  // namespace

const char* NameOf(Strategy strategy) {
  switch (strategy) {
    case Strategy::kScatter:
      return "scatter";
    case Strategy::kSort:
      return "sort";
    case Strategy::kDirect:
      return "direct";
    case Strategy::kPyramid:
      break;
  }
  return "pyramid";
}

Strategy ChooseStrategy(const Job& job, const Census& census) {
  switch (census.order) {
    case Order::kUnsortedIds:
      return ShouldScatter(job) ? Strategy::kScatter : Strategy::kSort;
    case Order::kDisjoint:
      return Strategy::kDirect;
    case Order::kAny:
      break;
  }
  return ShouldReadDirectly(census) ? Strategy::kDirect : Strategy::kPyramid;
}

bool AreTiny(const Source& source, int lanes, const Groups& groups) {
  return !source.lookup && 2 * source.width <= lanes && groups.are_consecutive() &&
         2 * groups.lengths.total <= tuning.tiny_rows_per_pair * groups.count;
}

Across ChooseLanes(const Source& source, const MonoidKernels& monoid, const Groups& groups) {
  if (source.holds_states) return Across::kColumns;
  if (monoid.tiny_groups && AreTiny(source, monoid.lanes, groups)) return Across::kGroups;
  return FitsAlongRows(source, monoid) ? Across::kRows : Across::kColumns;
}

int64_t LongestPiece(const Source& source, const std::vector<MonoidKernels>& monoids) {
  if (source.holds_states && !source.lookup) return kMostStatesPerPiece;
  int64_t longest =
      std::clamp(tuning.piece_elements / source.width, kFewestRowsPerPiece, kMostRowsPerPiece);
  for (const MonoidKernels& monoid : monoids) {
    if (source.holds_states || !FitsAlongRows(source, monoid)) continue;
    longest = Least(longest, kChunk * monoid.lanes / source.width);
  }
  return longest;
}

bool ShouldFuse(const Source& source, const MonoidKernels& fused, int parts, Strategy strategy) {
  // With two parts, the arithmetic of the other two costs more than a second pass through L1.
  return parts >= 3 && strategy == Strategy::kDirect && 2 * source.width > fused.lanes;
}

bool ShouldSumMessages(const Job& job, const Census& census) {
  return HasOneGradientPerGroup(job) && census.order == Order::kDisjoint;
}

Writes ChooseWrites(const Job& job, const Census& census) {
  const bool overlaps = census.order != Order::kDisjoint, is_list = job.reductions.size() > 1;
  Writes writes = {is_list && overlaps, false};
  for (const Reduction reduction : job.reductions) {
    switch (FamilyOf(reduction)) {
      case Family::kPick:
        writes = {is_list, true};
        break;
      case Family::kProduct:
        writes = {is_list || overlaps, is_list || overlaps};
        break;
      case Family::kFold:
      case Family::kPlace:
      case Family::kCount:
        break;
    }
  }
  return writes;
}

bool ShouldStream(const void* data, int64_t rows, int64_t row_bytes) {
  const bool is_whole_lines = (reinterpret_cast<uintptr_t>(data) | row_bytes) % 64 == 0;
  return is_whole_lines && rows * row_bytes >= tuning.streamed_bytes;
}

}  // namespace tps::cpu
