#include <limits>

#include "cc/cuda/layout.h"

namespace tps::cuda {
namespace {

// Sorts the rows of each example by id: first those in no group, and last those with a bad id,
// which makes all the example's bounds bad.
void SortIds(const Problem& problem, Layout& layout, Device& device) {
  const int64_t outer = problem.outer, rows = problem.rows, groups = problem.groups;
  const int64_t keys = groups + 2, slots = problem.positions();
  const int64_t entries = outer == 0 ? 0 : CheckedProduct(problem.batch, groups + 1);
  const Faults faults = layout.faults;
  const Indices ids = problem.index;
  KeyedItems items = AllocateKeyedItems(device, problem.batch * rows, problem.batch * keys - 1);
  ForEach(device, items.count, [=] __device__(int64_t at) {
    const int64_t example = at / rows, id = Least(Greatest<int64_t>(ids[at], -1), groups);
    if (id == groups) faults.Report(example);
    items.Set(at, example * keys + id + 1);
  });
  Sort(device, items);
  int64_t* positions = Allocate<int64_t>(device, slots);
  int64_t* splits = Allocate<int64_t>(device, entries);
  ForEach(device, Greatest(slots, entries), [=] __device__(int64_t at) {
    if (at < slots) {
      const int64_t slice = at / rows, shift = (slice - slice / outer) * rows;
      positions[at] = items.Item(at - shift) + shift;
    }
    if (at >= entries) return;
    const int64_t example = at / (groups + 1), first = example * rows;
    const bool is_bad = rows > 0 && items.Key(first + rows - 1) == (example + 1) * keys - 1;
    splits[at] = is_bad ? -1 : items.FirstWith(at + example + 1) - first;
  });
  layout.bounds.index = {splits, true};
  layout.sequence.positions = positions;
}

// Where there are no groups or no slices, no other kernel looks at the bounds.
void CheckUnusedBounds(const Problem& problem, const Layout& layout, Device& device) {
  const Faults faults = layout.faults;
  Bounds bounds = layout.bounds;
  bounds.outer = 1;
  const bool has_one_split = problem.grouping() == Grouping::kSplits && problem.groups == 0;
  ForEach(device, problem.batch * (has_one_split ? 1 : problem.groups), [=] __device__(int64_t at) {
    if (has_one_split ? bounds.index[at] < 0 || bounds.index[at] > bounds.rows
                      : bounds[at].size() < 0) {
      faults.Report(0);
    }
  });
}

}  // namespace

Layout LowerWithoutSort(const Problem& problem, Device& device) {
  const Grouping grouping = problem.grouping();
  Layout layout = {};
  layout.sequence = {nullptr, problem.mask, problem.gather, problem.rows_of_x()};
  if (device.can_raise() && (grouping != Grouping::kWhole || problem.gathers())) {
    layout.flag_on_host = device.NewFlag();
    layout.faults.flag = OnDevice(layout.flag_on_host);
  }
  Bounds& bounds = layout.bounds;
  bounds = {{}, problem.slices(), problem.outer, problem.rows, problem.groups, problem.groups + 1};
  switch (grouping) {
    case Grouping::kRanges:
      bounds.are_ranges = true;
      bounds.entries = 2 * problem.groups;
      [[fallthrough]];
    case Grouping::kSplits:
      bounds.index = problem.index;
      break;
    case Grouping::kLengths:
      bounds.are_totals = true;
      bounds.entries = problem.groups;
      bounds.index = {
          TotalsOfLengths(device, problem.index, problem.batch * problem.groups, problem.rows),
          true};
      break;
    case Grouping::kIds:
    case Grouping::kWhole:
      break;
  }
  if (bounds.index && bounds.count() == 0 && layout.faults.flag) {
    CheckUnusedBounds(problem, layout, device);
  }
  return layout;
}

Layout Lower(const Problem& problem, Device& device) {
  Layout layout = LowerWithoutSort(problem, device);
  if (problem.grouping() == Grouping::kIds) SortIds(problem, layout, device);
  return layout;
}

void CountGroups(const Problem& problem, Device& device, std::function<void(int64_t)> next) {
  if (!device.can_raise()) Fail("ids need num_groups where shapes must be static");
  constexpr int64_t kGreatestId = std::numeric_limits<int64_t>::max() - 1;
  const Indices ids = problem.index;
  int64_t* count = AllocateZeros<int64_t>(device, 1);
  RaiseToGreatest(device, count, problem.batch * problem.rows,
                  [=] __device__(int64_t at) { return Least(ids[at], kGreatestId) + 1; });
  device.Then(count, sizeof *count, [next](const void* copy) { next(WordAt(copy)); });
}

}  // namespace tps::cuda
