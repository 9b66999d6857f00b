#include <limits>
#include <vector>

#include "cc/core/validation.h"
#include "cc/cuda/layout.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// The part of a Problem that kernels need.
struct Extent {
  explicit Extent(const Problem& problem)
      : outer(problem.outer), rows(problem.rows), groups(problem.groups) {}

  __device__ int64_t ExampleOfGroup(int64_t group) const { return group / (outer * groups); }

  int64_t outer, rows, groups;
};

struct Faults {
  explicit Faults(const Layout& layout) : spoiled(layout.spoiled), survey(layout.survey) {}

  __device__ void Report(int64_t example) const {
    spoiled[example] = true;
    survey->faulty = 1;
  }

  bool* spoiled;
  Survey* survey;
};

int64_t EntriesOfGrouping(const Problem& problem) {
  int64_t entries = problem.grouping() == Grouping::kWhole ? 0 : 1;
  for (const int64_t size : problem.signature.groups) entries *= size;
  return entries;
}

void ValidateGroupingOnHost(Problem problem, Device& device) {
  std::vector<char> storage;
  problem.index = Download(device, problem.index, EntriesOfGrouping(problem), storage);
  ValidateGrouping(problem);
}

[[noreturn]] void FailOnFault(Problem problem, const Survey& survey, Device& device) {
  ValidateGroupingOnHost(problem, device);
  if (survey.bad_gather == 0) Fail("the grouping changed while it was in use");
  std::vector<char> storage;
  problem.gather = Download(device, problem.gather, problem.positions(), storage);
  FailOnGatherIndex(problem, problem.positions() - survey.bad_gather);
}

// Fills the spans from rows_of(example, group), which need not be sound.
template <class RowsOf>
void FillSpans(const Problem& problem, const Layout& layout, Device& device, RowsOf rows_of) {
  const Extent extent(problem);
  const Faults faults(layout);
  Span* spans = layout.spans;
  RaiseToGreatest(device, &layout.survey->longest, layout.groups, [=] __device__(int64_t group) {
    const int64_t slice = group / extent.groups, example = slice / extent.outer;
    const Span rows = rows_of(example, group - slice * extent.groups);
    if (rows.start < 0 || rows.start > rows.end || rows.end > extent.rows) {
      faults.Report(example);
      spans[group] = NoSpan();
      return int64_t{0};
    }
    spans[group] = {slice * extent.rows + rows.start, slice * extent.rows + rows.end};
    return rows.size();
  });
}

void LowerBounds(const Problem& problem, const Layout& layout, Device& device) {
  const Grouping grouping = problem.grouping();
  const int64_t groups = problem.groups, rows = problem.rows;
  Indices index = problem.index;
  if (grouping == Grouping::kLengths) {
    index = {TotalsOfLengths(device, index, problem.batch * groups, rows), true};
  }
  if (grouping == Grouping::kSplits && groups == 0) {
    const Faults faults(layout);
    ForEach(device, problem.batch, [=] __device__(int64_t example) {
      if (index[example] < 0 || index[example] > rows) faults.Report(example);
    });
  }
  FillSpans(problem, layout, device, [=] __device__(int64_t example, int64_t group) {
    const int64_t at = example * groups + group;
    if (grouping == Grouping::kRanges) {
      const Span range = {index[2 * at], index[2 * at + 1]};
      return range.start == range.end ? Span{0, 0} : range;
    }
    if (grouping == Grouping::kSplits) return Span{index[at + example], index[at + example + 1]};
    if (grouping == Grouping::kWhole) return Span{0, rows};
    const int64_t before = index[example * groups];
    return Span{index[at] - before, index[at + 1] - before};
  });
}

// Each example has groups + 1 keys, the first of which is for rows in no group.
KeyedItems KeyIds(const Problem& problem, const Layout& layout, Device& device) {
  const Extent extent(problem);
  const Faults faults(layout);
  const Indices ids = problem.index;
  const KeyedItems items = AllocateKeyedItems(
      device, problem.batch * problem.rows, CheckedProduct(problem.batch, problem.groups + 1) - 1);
  RaiseToGreatest(device, &layout.survey->unsorted_ids, items.count, [=] __device__(int64_t at) {
    const int64_t example = at / extent.rows, id = Greatest<int64_t>(ids[at], -1);
    if (id >= extent.groups) faults.Report(example);
    items.Set(at, example * (extent.groups + 1) + (id < extent.groups ? id + 1 : 0));
    return at > example * extent.rows && ids[at - 1] > id;
  });
  return items;
}

void LowerIds(const Problem& problem, Layout& layout, Device& device) {
  const Extent extent(problem);
  KeyedItems items = KeyIds(problem, layout, device);
  if (layout.known.unsorted_ids) {
    Sort(device, items);
    int64_t* positions = Allocate<int64_t>(device, layout.slots);
    ForEach(device, layout.slots, [=] __device__(int64_t slot) {
      const int64_t slice = slot / extent.rows;
      const int64_t shift = (slice - slice / extent.outer) * extent.rows;
      positions[slot] = items.Item(slot - shift) + shift;
    });
    layout.positions = {positions};
  }
  const bool* spoiled = layout.spoiled;
  FillSpans(problem, layout, device, [=] __device__(int64_t example, int64_t group) {
    if (spoiled[example]) return NoSpan();
    const int64_t key = example * (extent.groups + 1) + group + 1;
    const Span ranks = items.RanksOf({key, key + 1});
    return Span{ranks.start - example * extent.rows, ranks.end - example * extent.rows};
  });
}

// Moves the masked rows behind all the others, out of every span.
void ApplyMask(const bool* mask, Layout& layout, Device& device) {
  const Lookup unmasked = layout.positions;
  const int64_t slots = layout.slots;
  const int64_t* kept_before = TotalsBefore(
      device, slots, [=] __device__(int64_t slot) { return int64_t{mask[unmasked[slot]]}; });
  int64_t* positions = Allocate<int64_t>(device, slots);
  ForEach(device, slots, [=] __device__(int64_t slot) {
    const int64_t kept = kept_before[slot];
    const bool keeps = kept_before[slot + 1] > kept;
    positions[keeps ? kept : kept_before[slots] + (slot - kept)] = unmasked[slot];
  });
  Span* spans = layout.spans;
  ForEach(device, layout.groups, [=] __device__(int64_t group) {
    const Span span = spans[group];
    if (span.size() >= 0) spans[group] = {kept_before[span.start], kept_before[span.end]};
  });
  layout.positions = {positions};
}

// A bad index counts only within a span, and then that span is dropped: nothing reads through it.
void ApplyGather(const Problem& problem, Layout& layout, Device& device) {
  const Extent extent(problem);
  const Faults faults(layout);
  const Indices gather = problem.gather;
  const Lookup positions = layout.positions;
  const int64_t rows_of_x = problem.rows_of_x(), slots = layout.slots;
  int64_t* sources = Allocate<int64_t>(device, slots);
  const int64_t* bad_before = TotalsBefore(device, slots, [=] __device__(int64_t slot) {
    const int64_t source = sources[slot] = gather[positions[slot]];
    return int64_t{source < 0 || source >= rows_of_x};
  });
  Span* spans = layout.spans;
  RaiseToGreatest(device, &layout.survey->bad_gather, layout.groups, [=] __device__(int64_t group) {
    const Span span = spans[group];
    if (span.size() <= 0 || bad_before[span.start] == bad_before[span.end]) return int64_t{0};
    faults.Report(extent.ExampleOfGroup(group));
    spans[group] = NoSpan();
    const auto is_good = [&](int64_t slot) {
      return bad_before[slot + 1] == bad_before[span.start];
    };
    return slots - positions[FirstToFail(span, is_good)];
  });
  layout.sources = {sources};
}

// There is nothing to compute, but the grouping is checked as that of one slice for each example.
Layout LowerNoSlices(Problem problem, Device& device) {
  problem.outer = 1;
  problem.signature.mask = problem.signature.gather = std::nullopt;
  Layout layout = Lower(problem, device);
  layout.groups = layout.slots = 0;
  return layout;
}

}  // namespace

Layout Lower(const Problem& problem, Device& device) {
  if (problem.outer == 0) return LowerNoSlices(problem, device);
  Layout layout = {};
  layout.groups = problem.all_groups();
  layout.slots = problem.positions();
  layout.spans = Allocate<Span>(device, layout.groups);
  layout.survey = AllocateZeros<Survey>(device, 1);
  layout.spoiled = AllocateZeros<bool>(device, problem.batch);
  layout.known.unsorted_ids = 1;
  layout.known.longest = problem.rows;
  layout.known.overlap = problem.grouping() == Grouping::kRanges ? problem.rows : 0;
  if (problem.grouping() == Grouping::kIds) {
    LowerIds(problem, layout, device);
  } else {
    LowerBounds(problem, layout, device);
  }
  if (problem.masked()) ApplyMask(problem.mask, layout, device);
  layout.sources = layout.positions;
  if (problem.gathers()) ApplyGather(problem, layout, device);
  return layout;
}

void Settle(const Problem& problem, const Layout& layout, const std::string& fault, Device& device,
            std::function<void(const Survey&)> next) {
  if (!device.can_raise()) return;
  ThenRead(device, layout.survey, [=, &device](const Survey& survey) {
    try {
      if (survey.faulty) FailOnFault(problem, survey, device);
    } catch (const InvalidArgument&) {
      if (fault.empty()) throw;
      Fail(fault);
    }
    if (next) next(survey);
  });
}

void CountGroups(const Problem& problem, Device& device, std::function<void(int64_t)> next) {
  if (!device.can_raise()) Fail("ids need num_groups where shapes must be static");
  constexpr int64_t kGreatestId = std::numeric_limits<int64_t>::max() - 1;
  const Indices ids = problem.index;
  int64_t* count = AllocateZeros<int64_t>(device, 1);
  RaiseToGreatest(device, count, problem.batch * problem.rows,
                  [=] __device__(int64_t at) { return Least(ids[at], kGreatestId) + 1; });
  ThenRead(device, count, next);
}

}  // namespace tps::cuda
