#include "cc/cpu/tiling.h"

#include "cc/cpu/pyramid.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// The bytes of a row of states, in the monoids that a job folds and in those of its messages.
struct StateSizes {
  explicit StateSizes(const Job& job) {
    for (const Reduction reduction : job.reductions) {
      const Kernels kernels = KernelsWithoutHeads(job.problem, reduction, job.problem.dtype);
      const MonoidKernels& monoid = job.backward ? kernels.summary : kernels.forward;
      const int64_t field_bytes = kernels.forward.element_bytes * job.problem.width;
      if (monoid.reads_rows) folded += monoid.fields * field_bytes;
      if (job.backward) messages += kernels.message.fields * field_bytes;
    }
  }

  int64_t both() const { return folded + messages; }

  int64_t folded = 0, messages = 0;
};

// With its levels, a pyramid has about three states for each entry, and an inbox one more.
constexpr int64_t kSlotsPerEntry = 3;

int64_t PyramidBytesPerEntry(const Job& job) {
  return kSlotsPerEntry * Greatest<int64_t>(StateBytes(job), 1);
}

int64_t ScratchBytes(const Job& job) {
  const Problem& problem = job.problem;
  const int64_t rows = problem.rows_of_x() + problem.all_groups() * job.reductions.size();
  return Greatest(kScratchPerData * rows * problem.row_bytes(),
                  kFreeScratchTiles * tuning.tile_bytes);
}

// The gradient of each entry, if that is not written straight to its place.
int64_t StagedBytes(const Job& job, const Census& census) {
  const Problem& problem = job.problem;
  if (!job.backward) return 0;
  if (problem.gathers() ? ShouldSumMessages(job, census) : !ChooseWrites(job, census).rounds_last)
    return 0;
  const int64_t rows =
      problem.gathers() && !census.is_coarse ? census.entries : problem.positions();
  return rows * problem.width * SizeOf(RealOf(problem.dtype));
}

// With that, the states of any intervals, and those that ranges keep between stages and as
// messages.
int64_t KeptBytes(const Job& job, const Census& census, Strategy strategy, bool has_stages) {
  const StateSizes sizes(job);
  const int64_t per_range = has_stages ? sizes.both() : sizes.messages;
  return StagedBytes(job, census) + (census.is_coarse ? census.entries * sizes.both() : 0) +
         (strategy == Strategy::kPyramid ? census.groups * per_range : 0);
}

// Of one inbox, if the ranges are alike and spread evenly. Within a block, each entry is sent to.
int64_t SpareBytes(const Job& job, const Census& census, const Tiling& tiling) {
  const bool are_short = census.total <= Pyramid::kLargestBlock * census.groups;
  const int64_t messages = 4 * census.groups + (are_short ? int64_t(census.total) : 0);
  const int64_t inboxes = CeilDivide(Greatest<int64_t>(census.entries, 1), tiling.inbox_entries);
  return SparesFor(messages / inboxes) * StateSizes(job).messages;
}

// For the tiles or the pyramid, beside that. Below some size, bands cost less than more stages.
int64_t Room(const Job& job, const Census& census, Strategy strategy, bool has_stages = false) {
  const int64_t aim = ScratchBytes(job);
  if (job.is_band) return aim;
  const int64_t left = kMostScratchPerAim * aim - KeptBytes(job, census, strategy, has_stages);
  const bool has_whole_vectors_in_half = job.problem.width >= 2 * kSlack;
  return std::clamp<int64_t>(left, aim / (has_whole_vectors_in_half ? 2 : 4), aim);
}

int64_t Stages(const Job& job, const Census& census) {
  const int64_t bytes = kSlotsPerEntry * census.entries * StateSizes(job).folded;
  if (bytes <= Room(job, census, Strategy::kPyramid)) return 1;
  return Least(CeilDivide(bytes, Room(job, census, Strategy::kPyramid, true)), kMostStages);
}

// The suffixes and prefixes about one cut.
int64_t SlidingStates(const Census& census) { return Least(2 * census.longest, census.entries); }

int64_t TileEntries(const Job& job, const Census& census) {
  const int64_t cached = tuning.tile_bytes / PyramidBytesPerEntry(job);
  return std::max({cached, tuning.tile_reaches * census.reach, int64_t{1}});
}

// Backward, a tile also reads the entries of all ranges that touch it.
int64_t TileBytes(const Job& job, const Census& census) {
  return (TileEntries(job, census) + 2 * census.reach) * PyramidBytesPerEntry(job);
}

}  // namespace

int64_t StateBytes(const Job& job) { return StateSizes(job).both(); }

bool ShouldSlide(const Job& job, const Census& census) {
  if (census.order != Order::kSliding || job.backward) return false;
  const bool is_narrow = job.problem.width <= kSlack;
  const int64_t room =
      is_narrow ? kScratchOfNarrowSlide * ScratchBytes(job) : kMostSlidingTiles * tuning.tile_bytes;
  return SlidingStates(census) <= room / StateBytes(job);
}

bool ShouldTile(const Job& job, const Census& census) {
  return tuning.tile_reaches * census.reach <= census.entries / kFewestTiles &&
         TileBytes(job, census) <= ScratchBytes(job);
}

Tiling ChooseTiling(const Job& job, const Census& census, Strategy strategy) {
  if (strategy == Strategy::kDirect) return {};
  const int64_t scratch = ScratchBytes(job), entries = Greatest<int64_t>(census.entries, 1);
  const int64_t room = Room(job, census, strategy);
  if (strategy == Strategy::kSliding) {
    // A tile starts with a cut of its own.
    const int64_t step = Greatest(2 * tuning.tile_reaches * census.longest, tuning.bundle_elements);
    const int64_t states = SlidingStates(census);
    return {states, CeilDivide(census.groups, Greatest<int64_t>(entries / step, 1)), 0,
            (states + 1) * StateBytes(job), room};
  }
  if (strategy == Strategy::kTiles) {
    const int64_t step = Least(TileEntries(job, census), entries);
    return {step, kMostStages * step, step, TileBytes(job, census), room};
  }
  const auto step_for = [&](int64_t bytes) {
    return CeilDivide(entries,
                      Least(CeilDivide(entries * PyramidBytesPerEntry(job), bytes), kMostStages));
  };
  // A range sends to every inbox that it touches, so long ones get larger inboxes.
  const int64_t length = static_cast<int64_t>(census.total / Greatest<int64_t>(census.groups, 1));
  const int64_t largest = Least(CeilDivide(entries, kFewestTiles), step_for(scratch));
  const int64_t inbox = Greatest(step_for(tuning.tile_bytes), Least(length, largest));
  const int64_t inbox_bytes = (kSlotsPerEntry + 1) * inbox * StateSizes(job).messages;
  return {CeilDivide(entries, Stages(job, census)), census.groups, inbox,
          Greatest<int64_t>(inbox_bytes, 1), room};
}

int64_t ChooseBandWidth(const Job& job, const Census& census, Strategy strategy) {
  const Problem& problem = job.problem;
  const bool keeps_states = census.is_coarse || strategy == Strategy::kPyramid;
  if (job.is_band || (!keeps_states && StagedBytes(job, census) == 0)) return problem.width;
  const Tiling tiling = ChooseTiling(job, census, strategy);
  int64_t needed = KeptBytes(job, census, strategy, false) + tiling.worker_bytes;
  if (strategy == Strategy::kPyramid) {
    needed += SpareBytes(job, census, tiling);
    needed = Greatest(needed, KeptBytes(job, census, strategy, tiling.entries < census.entries) +
                                  kSlotsPerEntry * tiling.entries * StateSizes(job).folded);
  }
  // The narrowest rows may take as much again as their indices.
  const int64_t limit = kMostScratchPerAim * ScratchBytes(job);
  if (needed <= limit + int64_t{sizeof(Span)} * problem.positions()) return problem.width;
  // A band has a whole pyramid, and copies of its columns, which take no more than that.
  int64_t in_bands = KeptBytes(job, census, strategy, true) + 2 * ScratchBytes(job), fewest = 1;
  if (problem.gathers()) {
    // A pyramid over far more entries than rows is too large even in stages. Each band sorts the
    // entries again, so none is narrower than their indices.
    in_bands = Greatest(in_bands, needed + ScratchBytes(job));
    fewest = Least(kIndexBytes / SizeOf(RealOf(problem.dtype)), problem.width);
  }
  const int64_t columns = problem.width / CeilDivide(in_bands, limit);
  return columns > kSlack ? columns / kSlack * kSlack : Greatest(columns, fewest);
}

}  // namespace tps::cpu
