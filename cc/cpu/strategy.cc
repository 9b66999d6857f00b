#include "cc/cpu/strategy.h"

#include "cc/cpu/bits.h"
#include "cc/cpu/kernels/attention.h"
#include "cc/cpu/skipping.h"
#include "cc/cpu/tiling.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// Whether a gathered x is all that gets a gradient, and its messages need no more than counts.
bool NeedsOnlyEdges(const Job& job) {
  const Problem& problem = job.problem;
  const Reduction reduction = job.reductions[0];
  if (!job.backward || job.reductions.size() > 1 || job.wants_weights) return false;
  return reduction == Reduction::kSum ||
         (FamilyOf(reduction) == Family::kFold && IsLinear(reduction) && !problem.weighted() &&
          problem.dtype == RealOf(problem.dtype));
}

bool ShouldScatter(const Job& job, const Census& census) {
  const Problem& problem = job.problem;
  if (!problem.missing.is_default()) return false;
  if (problem.gathers()) return NeedsOnlyEdges(job) && tuning.widest_scatter > 0;
  if (problem.weighted() || job.reductions.size() > 1) return false;
  const Reduction reduction = job.reductions[0];
  if (job.backward && FamilyOf(reduction) == Family::kFold && IsLinear(reduction))
    return tuning.widest_scatter > 0;
  const Kernels kernels = FindKernels(reduction, problem.dtype, false);
  const TallyKernels& tally = job.backward ? kernels.tally_backward : TallyOf(kernels, census);
  if (!tally.add || tuning.widest_scatter == 0) return false;
  if (job.backward && problem.positions() / ShardsOfScatter(problem) >= kMostRowsPerShard)
    return false;
  if (problem.width <= tuning.widest_scatter) {
    const double states = 1.0 * ShardsOfScatter(problem) * problem.all_groups();
    const double free = 1.0 * kIndexBytes * (problem.positions() + problem.all_groups());
    return states * problem.width * tally.column_bytes <= Greatest<double>(free, kFreeTallyBytes);
  }
  const int64_t vector_bytes = kernels.forward.lanes * kernels.forward.element_bytes;
  const bool is_laborious = !job.backward && tally.column_bytes > SizeOf(problem.dtype) &&
                            problem.width * tally.column_bytes > kMostWidenedVectors * vector_bytes;
  if (is_laborious && problem.positions() < tuning.streamed_bytes / problem.row_bytes())
    return false;
  return problem.positions() / kRowsPerShardedState >= problem.all_groups() &&
         problem.all_groups() * problem.width <= tuning.scattered_bytes / tally.column_bytes;
}

bool Attends(const Job& job) {
  return std::count(job.reductions.begin(), job.reductions.end(), Reduction::kAttention) > 0;
}

bool MayAttendOnce(const Job& job) {
  const Problem& problem = job.problem;
  return job.backward && problem.gathers() && Attends(job) && ShouldUseHeads(job) &&
         problem.heads <= kMostAttendingHeads && problem.head_width() > 1 &&
         problem.head_width() <= tuning.widest_attending_head;
}

bool AreTiny(const Source& source, int lanes, const Groups& groups) {
  const int64_t together = lanes / source.width;
  const int64_t most =
      tuning.tiny_rows_per_pair - (together == kFewestGroupsPerVector) * kTinyRowsLess;
  return !source.lookup && together >= kFewestGroupsPerVector && groups.are_consecutive() &&
         2 * groups.lengths.total <= most * groups.count;
}

// The other choice takes a group in half as many steps if it can run along the rows.
bool AreShort(const Source& source, int lanes, const Groups& groups, bool along_rows) {
  return groups.are_consecutive() && source.width <= lanes &&
         groups.lengths.total * (along_rows ? 2 : 1) <= tuning.flat_rows_per_group * groups.count;
}

bool FitsAlongRows(const Source& source, const MonoidKernels& monoid) {
  return monoid.narrow_rows && !source.lookup && 2 * source.width <= monoid.lanes &&
         (source.width == 1 || !monoid.reads_row_scalars);
}

bool AreFew(const Census& census) {
  return !census.is_coarse && census.entries >= tuning.coarse_entries_per_range * census.groups;
}

bool ShouldReadDirectly(const Job& job, const Census& census) {
  if (job.backward || census.is_coarse) return false;
  if (StateBytes(job) == 0) return true;
  const int64_t passes = AreFew(census) ? kPassesOfCoarse : kPassesOfPyramid;
  return tuning.direct_rows_per_range >= 0 &&
         census.total <= tuning.direct_rows_per_range * census.groups + passes * census.entries;
}

}  // namespace

const char* NameOf(Strategy strategy) {
  switch (strategy) {
    case Strategy::kScatter:
      return "scatter";
    case Strategy::kSort:
      return "sort";
    case Strategy::kPresorted:
      return "presorted";
    case Strategy::kDirect:
      return "direct";
    case Strategy::kHeads:
      return "heads";
    case Strategy::kCoarse:
      return "coarse";
    case Strategy::kSliding:
      return "sliding";
    case Strategy::kTiles:
      return "tiles";
    case Strategy::kBands:
      return "bands";
    case Strategy::kPyramid:
      break;
  }
  return "pyramid";
}

Strategy ChooseStrategy(const Job& job, const Census& census) {
  switch (census.order) {
    case Order::kUnsortedIds:
      return ShouldScatter(job, census) ? Strategy::kScatter : Strategy::kSort;
    case Order::kDisjoint:
      return Strategy::kDirect;
    case Order::kSliding:
    case Order::kAny:
      break;
  }
  if (ShouldReadDirectly(job, census)) return Strategy::kDirect;
  if (AreFew(census)) return Strategy::kCoarse;
  if (ShouldSlide(job, census)) return Strategy::kSliding;
  return ShouldTile(job, census) ? Strategy::kTiles : Strategy::kPyramid;
}

bool ShouldCountIds(const Job& job) {
  const Problem& problem = job.problem;
  return problem.width > kWidestUncountedTally &&
         problem.positions() / kLongestShortTally < problem.all_groups() / kLongestPerAverage &&
         FindKernels(job.reductions[0], problem.dtype, false).short_tally.add &&
         ShouldScatter(job, OfUnsortedIds(kLongestShortTally));
}

const TallyKernels& TallyOf(const Kernels& kernels, const Census& census) {
  const bool is_short = kernels.short_tally.add && census.longest <= kLongestShortTally;
  return is_short ? kernels.short_tally : kernels.tally;
}

bool ShouldPackBytes(const Job& job) {
  const Problem& problem = job.problem;
  const auto packs = [](Reduction one) {
    return FindKernels(one, DType::kUInt8, false).packed.rows;
  };
  return problem.dtype == DType::kUInt8 && problem.width % sizeof(uint32_t) == 0 &&
         problem.grouping() != Grouping::kRanges && !problem.missing.skipna &&
         std::all_of(job.reductions.begin(), job.reductions.end(), packs);
}

bool ShouldUseHeads(const Job& job) {
  const Problem& problem = job.problem;
  if (!problem.weighted() || problem.grouping() == Grouping::kRanges) return false;
  if (job.backward && job.reductions.size() > 1) return false;
  for (const Reduction reduction : job.reductions) {
    if (!job.backward && PropertiesOf(reduction).ignores_weights()) continue;
    if (!FindKernels(reduction, problem.dtype, true).fold_heads) return false;
  }
  if (problem.heads > 1) return true;
  // The other kernels have less to do for each group, but always work out both gradients.
  const bool is_partial = job.backward && !(job.wants_x && job.wants_weights);
  const bool are_long = problem.positions() >= tuning.rows_of_single_head * problem.all_groups();
  const bool spares_scratch = job.backward && problem.gathers() && Attends(job);
  return spares_scratch || (problem.width >= tuning.narrowest_single_head && are_long &&
                            (is_partial || (Attends(job) && (job.backward || problem.gathers()))));
}

bool ShouldAttendOnce(const Job& job, const Census& census) {
  return MayAttendOnce(job) && census.longest <= kChunk * kChunk;
}

bool ShouldPickWeights(const Job& job) {
  return job.problem.heads == 1 || WeightBytes(job.problem) <= tuning.picked_weight_bytes ||
         MayAttendOnce(job);
}

Kernels KernelsWithoutHeads(const Problem& problem, Reduction reduction, DType dtype) {
  if (!problem.missing.skipna) return FindKernels(reduction, dtype, problem.weighted());
  Kernels kernels;
  kernels.forward = FindSkippingKernels(reduction, dtype).forward;
  return kernels;
}

Kernels KernelsFor(const Job& job, Reduction reduction, DType dtype) {
  if (job.holds_bytes) {
    Kernels of_words = FindKernels(Reduction::kSum, dtype, false);  // whose Finish copies
    of_words.forward = FindKernels(reduction, DType::kUInt8, false).packed;
    return of_words;
  }
  if (!ShouldUseHeads(job)) return KernelsWithoutHeads(job.problem, reduction, dtype);
  const bool folds_heads = job.problem.heads > 1 || Attends(job);
  Kernels kernels = FindKernels(reduction, dtype, !folds_heads || reduction != Reduction::kSum);
  kernels.deliver = kernels.deliver_heads;
  if (!folds_heads) return kernels;
  for (MonoidKernels* monoid : {&kernels.forward, &kernels.summary}) {
    monoid->rows = monoid->states = kernels.fold_heads;
    monoid->narrow_rows = monoid->tiny_groups = monoid->short_groups = nullptr;
  }
  kernels.fused_field = -1;
  kernels.fold_and_finish = nullptr;
  return kernels;
}

bool ShouldUseScalars(int64_t width) { return width <= kWidestScalars; }

SlideKernel ChooseSlide(const MonoidKernels& monoid, const Source& source) {
  if (source.width == 1 && monoid.slide_column && source.entries <= tuning.greatest_32_bit_index)
    return monoid.slide_column;
  const bool is_narrow = source.width * monoid.element_bytes <= kShortVectorBytes;
  return is_narrow && monoid.slide_narrow ? monoid.slide_narrow : monoid.slide;
}

int ShardsOfSort(int64_t items, int64_t keys, int workers) {
  return static_cast<int>(Least<int64_t>(workers, 1 + kKeysPerItem * items / (keys + 1)));
}

bool ShouldSortAtOnce(int64_t items, int64_t keys) { return keys <= Least(items, kMostKeysAtOnce); }

bool ShouldCarryValues(int64_t items, int64_t keys) {
  return !ShouldSortAtOnce(items, keys) || items > tuning.most_values_looked_up;
}

int DigitBits(int64_t items, int bits) {
  const int most = std::clamp(BitWidth(items | 1) - 1, kFewestDigitBits, kMostDigitBits);
  return CeilDivide(bits, Greatest(CeilDivide(bits, most), 1));
}

int64_t ShardsOfScatter(const Problem& problem) {
  const int64_t positions = problem.positions(), groups = problem.all_groups();
  const int64_t affordable =
      positions / Greatest(kRowsPerShardedState * groups, tuning.bundle_elements);
  const int64_t least = positions > Greatest(groups, tuning.bundle_elements) ? 2 : 1;
  return std::clamp(affordable & -2, least, kMostShards);
}

bool ShouldFetchByGroup(int64_t bytes) { return bytes > kCachedBytesByGroup; }

Across ChooseLanes(const Source& source, const MonoidKernels& monoid, const Groups& groups) {
  if (source.holds_states) return Across::kColumns;
  if (monoid.tiny_groups && AreTiny(source, monoid.lanes, groups)) return Across::kGroups;
  const bool along_rows = FitsAlongRows(source, monoid);
  if (along_rows && kFewestGroupsPerVector * source.width <= monoid.lanes) return Across::kRows;
  if (monoid.short_groups && AreShort(source, monoid.lanes, groups, along_rows))
    return Across::kEntries;
  const bool fill_vectors = groups.lengths.total >= kFewestRowsAlong * groups.count;
  return along_rows && fill_vectors ? Across::kRows : Across::kColumns;
}

Across ChooseLanesBackward(const Source& source, int lanes, const Groups& groups) {
  if (AreTiny(source, lanes, groups)) return Across::kGroups;
  if (kFewestGroupsPerVector * source.width <= lanes) return Across::kRows;
  return AreShort(source, lanes, groups, source.width < lanes) ? Across::kEntries
                                                               : Across::kColumns;
}

int64_t LongestPiece(const Source& source, const std::vector<MonoidKernels>& monoids) {
  if (source.holds_states && !source.lookup) return kMostStatesPerPiece;
  int64_t state_bytes = 0;
  for (const MonoidKernels& monoid : monoids) state_bytes += monoid.fields * monoid.element_bytes;
  const int64_t for_states =
      source.holds_states ? 0 : kPiecePerState * state_bytes / SizeOf(source.dtype);
  int64_t longest = std::clamp(Greatest(tuning.piece_elements / source.width, for_states),
                               kFewestRowsPerPiece, kMostRowsPerPiece);
  for (const MonoidKernels& monoid : monoids) {
    if (source.holds_states || !FitsAlongRows(source, monoid)) continue;
    longest = Least(longest, kChunk * RowsPerVector(monoid.lanes, source.width));
  }
  return longest;
}

int64_t LongestDelivery(const Source& source, const MonoidKernels& message) {
  // Each long group keeps its messages, so their size counts in what is long.
  return Greatest(LongestPiece(source, {message}), tuning.bundle_elements / source.width);
}

bool ShouldFuse(const Source& source, const MonoidKernels& fused, int parts, Strategy strategy) {
  return parts >= kFewestFusedParts && strategy == Strategy::kDirect &&
         2 * source.width > fused.lanes;
}

bool ShouldSendByIds(const Job& job) {
  const Problem& problem = job.problem;
  const Reduction reduction = job.reductions[0];
  if (problem.gathers() || problem.weighted() || job.reductions.size() > 1) return false;
  if (FamilyOf(reduction) != Family::kFold || IsLinear(reduction)) return false;
  const MonoidKernels message = FindKernels(reduction, problem.dtype, false).message;
  const int64_t field_bytes = problem.width * message.element_bytes;
  return problem.width <= tuning.widest_scatter && field_bytes <= kMostBytesSentByIds &&
         message.fields <= kMostFieldsSentByIds &&
         problem.all_groups() <= kIndexBytes * problem.positions() / (message.fields * field_bytes);
}

bool ShouldSumMessages(const Job& job, const Census& census) {
  const Problem& problem = job.problem;
  if (ShouldUseHeads(job)) return true;
  // A row of 16 bits would be rounded once for each reduction.
  if (job.reductions.size() > 1 && problem.dtype != RealOf(problem.dtype)) return false;
  for (const Reduction reduction : job.reductions) {
    if (FamilyOf(reduction) != Family::kFold || (problem.weighted() && !IsLinear(reduction)))
      return false;
  }
  return census.order == Order::kDisjoint || census.is_coarse;
}

Writes ChooseWrites(const Job& job, const Census& census) {
  const bool overlaps = census.order != Order::kDisjoint, is_list = job.reductions.size() > 1;
  const Problem& problem = job.problem;
  Writes writes = {is_list && overlaps, false,
                   !overlaps && !problem.weighted() && !problem.gathers()};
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
  writes.rounds_last = writes.meets_twice && problem.dtype != RealOf(problem.dtype);
  return writes;
}

Compaction ChooseCompaction(const Job& job, const Census& census) {
  const Problem& problem = job.problem;
  const auto all = [&](auto holds) {
    return std::all_of(job.reductions.begin(), job.reductions.end(), holds);
  };
  const bool are_folds = all([](Reduction one) { return FamilyOf(one) == Family::kFold; });
  if (!are_folds || problem.weighted() || problem.gathers()) return Compaction::kPositions;
  if (job.backward && !ChooseWrites(job, census).blanks) return Compaction::kPositions;
  if (job.backward && all(IsLinear)) return Compaction::kBounds;
  return problem.row_bytes() <= kMostCopiedRowBytes ? Compaction::kRows : Compaction::kPositions;
}

bool ShouldPickRows(const Job& job) {
  const Problem& problem = job.problem;
  const auto count = [&](Family family) {
    return std::count_if(job.reductions.begin(), job.reductions.end(),
                         [=](Reduction one) { return FamilyOf(one) == family; });
  };
  const size_t folds = count(Family::kFold);
  if (folds == 0 || folds + count(Family::kCount) < job.reductions.size()) return false;
  if (problem.gathers() || (job.backward && !ShouldSendByIds(job))) return false;
  return problem.row_bytes() <= kMostCopiedRowBytes;
}

Outlet ChooseOutlet(const Source& source, const MonoidKernels& monoid, const Groups& groups,
                    const Results& results) {
  const int64_t row_bytes = source.width * SizeOf(source.dtype);
  const bool may_finish = results.fold_and_finish && source.width >= monoid.lanes &&
                          groups.lengths.total <= kChunk * groups.count &&
                          ChooseLanes(source, monoid, groups) == Across::kColumns;
  const double distinct_rows = Least<double>(groups.lengths.total, source.size / source.width);
  const bool would_leave_caches =
      IsLargeOutput(groups.count, row_bytes) ||
      distinct_rows * row_bytes >= kInputsThatEvict * tuning.streamed_bytes;
  if (may_finish && would_leave_caches && SizeOf(source.dtype) > 2 &&
      ShouldJoinRows(source, monoid.lanes))
    return Outlet::kStreamed;
  if (results.are_states && !ShouldStream(results.data, groups.count, row_bytes))
    return Outlet::kInPlace;
  return may_finish ? Outlet::kFinished : Outlet::kApart;
}

bool StreamsRows(const Job& job) {
  const Problem& problem = job.problem;
  return !job.backward && job.reductions.size() == 1 && problem.grouping() != Grouping::kRanges &&
         problem.rows_of_x() * problem.row_bytes() >= tuning.streamed_bytes;
}

bool IsLargeOutput(int64_t rows, int64_t row_bytes) {
  return rows * row_bytes >= tuning.streamed_output_bytes;
}

bool ShouldStream(const void* data, int64_t rows, int64_t row_bytes) {
  return (reinterpret_cast<uintptr_t>(data) | row_bytes) % 64 == 0 &&
         IsLargeOutput(rows, row_bytes);
}

bool ShouldJoinRows(const Source& source, int lanes) {
  const int64_t width = source.width;
  // Targets with short vectors have no fast permutation, and most no streamed store.
  if (lanes * SizeOf(RealOf(source.dtype)) <= kShortVectorBytes) return false;
  // Rounding to 16 bits already takes longer than memory does.
  if (SizeOf(source.dtype) == 2) return width % lanes == 0;
  return kThirdsOfJoinedVectors * CeilDivide<int64_t>(width, lanes) * lanes <= 3 * width;
}

bool ShouldStreamCopies(const void* data, int64_t rows, int64_t row_bytes) {
  if (ShouldStream(data, rows, row_bytes)) return true;
  const Source words = {data, 0, row_bytes / 4};
  return (reinterpret_cast<uintptr_t>(data) | row_bytes) % 4 == 0 &&
         IsLargeOutput(rows, row_bytes) &&
         ShouldJoinRows(words, FindKernels(Reduction::kSum, words.dtype, false).forward.lanes);
}

bool ShouldBuffer(int64_t row_bytes) {
  return row_bytes >= tuning.narrowest_buffered_bytes && row_bytes <= kMostBufferedRowBytes;
}

}  // namespace tps::cpu
