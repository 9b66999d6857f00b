#include "cc/cpu/groupings.h"

#include <atomic>
#include <optional>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/ranges.h"

namespace tps::cpu {
namespace {

// Wraps, where bad bounds would overflow.
int64_t Difference(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}

// Calls visit(group, example, group of the example, first position of the slice) for the groups
// [begin, end) of all slices.
template <class Visitor>
void ForEachGroup(const Problem& problem, int64_t begin, int64_t end, Visitor visit) {
  const int64_t groups = problem.groups;
  for (int64_t group = begin; group < end;) {
    const int64_t slice = group / groups, example = slice / problem.outer;
    const int64_t first = slice * groups, offset = slice * problem.rows;
    for (const int64_t stop = Least(end, first + groups); group < stop; ++group) {
      visit(group, example, group - first, offset);
    }
  }
}

// Repeats each example's consecutive groups, which have these lengths, for its slices.
// split_of(example, g) is sound.
template <class SplitOf>
Groups Flatten(const Problem& problem, Lengths lengths, Host& host, SplitOf split_of) {
  const int64_t count = problem.all_groups();
  lengths.total *= problem.outer;
  const bool has_gaps = lengths.total < problem.positions();
  int64_t* starts = host.New<int64_t>(count + 1);
  int64_t* ends = has_gaps ? host.New<int64_t>(count) : starts + 1;
  starts[0] = 0;
  ParallelFor(host, count, 2, [=](int64_t begin, int64_t end) {
    ForEachGroup(problem, begin, end, [=](auto group, auto example, auto own, auto offset) {
      if (has_gaps) starts[group] = offset + split_of(example, own);
      ends[group] = offset + split_of(example, own + 1);
    });
  });
  return {{starts, ends, count}, lengths};
}

template <class Index>
Groups ReadSplits(const Problem& problem, const Index* splits, Host& host) {
  const int64_t groups = problem.groups;
  Lengths lengths;
  std::atomic<bool> sound = true;
  for (int64_t example = 0; example < problem.batch; ++example) {
    const Index* own = splits + example * (groups + 1);
    lengths.Add(SurveyAll(host, groups, [own, &sound](int64_t begin, int64_t end) {
      Lengths part;
      Index signs = 0;
      for (int64_t at = begin; at < end; ++at) {
        part.Add(Difference(own[at + 1], own[at]));
        signs |= own[at + 1];
      }
      if (signs < 0) sound = false;
      return part;
    }));
    if (own[0] < 0 || own[groups] > problem.rows) sound = false;
  }
  if (!sound || lengths.shortest < 0) ValidateGrouping(problem);
  if (problem.slices() != 1) {
    return Flatten(problem, lengths, host, [=](int64_t example, int64_t at) {
      return splits[example * (groups + 1) + at];
    });
  }
  if constexpr (std::is_same_v<Index, int64_t>) {
    return FromSplits(splits, groups, lengths);
  } else {
    return {{nullptr, nullptr, groups}, lengths, {splits, false}};
  }
}

Groups ReadLengths(const Problem& problem, Host& host) {
  const int64_t groups = problem.groups;
  Groups all = FromGivenLengths(host, problem.index, problem.batch * groups);
  bool sound = all.lengths.shortest >= 0 && all.lengths.longest <= problem.rows &&
               all.lengths.total <= problem.batch * problem.rows;
  if (!sound) ValidateGrouping(problem);
  if (problem.slices() == 1) return all;
  all = all.WrittenOut(host);
  const auto split_of = [=](int64_t example, int64_t at) {
    return all.starts[example * groups + at] - all.starts[example * groups];
  };
  for (int64_t example = 0; sound && example < problem.batch; ++example) {
    sound = split_of(example, groups) <= problem.rows;
  }
  if (!sound) ValidateGrouping(problem);
  const bool fills_every_slice = all.lengths.total == problem.positions();
  return problem.outer == 1 && fills_every_slice ? all
                                                 : Flatten(problem, all.lengths, host, split_of);
}

// Negative ids, which pad, sort last.
uint64_t SortKey(int64_t id, int64_t groups) { return Least<uint64_t>(id, groups); }

// Sets ends[id] to the row after the last one with that id, for the rows [begin, end) of an
// example. Returns false if the ids are not sorted and sound.
bool MarkEnds(const Problem& problem, int64_t example, int64_t begin, int64_t end, int64_t* ends) {
  const int64_t rows = problem.rows, origin = example * rows;
  if (end == rows) {
    const int64_t last = problem.index[origin + --end];
    if (last >= problem.groups) return false;
    if (last >= 0) __atomic_store_n(ends + last, rows, __ATOMIC_RELAXED);
  }
  return FindIndexKernels().mark_ends(problem.index, origin + begin, end - begin, problem.groups,
                                      origin, ends);
}

std::optional<Groups> ReadSortedIds(const Problem& problem, Host& host) {
  if (LookUnsorted(problem)) return std::nullopt;
  const int64_t rows = problem.rows, groups = problem.groups;
  const int64_t size = CheckedProduct(problem.batch, groups + 1);
  int64_t* splits = host.New<int64_t>(size);
  Zero(host, splits, size * sizeof(int64_t));
  std::atomic<bool> sorted = true;
  ParallelFor(host, problem.batch * rows, 4, [&](int64_t begin, int64_t end) {
    for (int64_t example = begin / rows; sorted && example * rows < end; ++example) {
      const int64_t first = example * rows;
      if (!MarkEnds(problem, example, Greatest<int64_t>(begin - first, 0), Least(end - first, rows),
                    splits + example * (groups + 1) + 1)) {
        sorted = false;
      }
    }
  });
  if (!sorted) return std::nullopt;
  Lengths lengths;
  for (int64_t* own = splits; own < splits + size; own += groups + 1) {
    int64_t split = 0, longest = 0, shortest = lengths.shortest;
    for (int64_t group = 1; group <= groups; ++group) {
      const int64_t end = own[group] = Greatest(own[group], split);
      longest = Greatest(longest, end - split);
      shortest = Least(shortest, end - split);
      split = end;
    }
    lengths.Add({split, longest, shortest});
  }
  if (problem.slices() == 1) return FromSplits(splits, groups, lengths);
  return Flatten(problem, lengths, host,
                 [=](int64_t example, int64_t at) { return splits[example * (groups + 1) + at]; });
}

std::optional<Sequence> ReadEdgesByGroup(const Problem& problem, Host& host) {
  const std::optional<SortedEdges> edges = ReadSortedEdges(problem, /*by_rows=*/false, host);
  if (!edges) return std::nullopt;
  const std::optional<Groups> groups = GroupsOfKeys(problem, *edges, problem.groups, host);
  if (!groups) return std::nullopt;
  Take(Strategy::kPresorted);
  Sequence sequence = {*groups, Order::kDisjoint, edges->count, {edges->positions}, {}};
  sequence.gathered = {edges->values};
  return sequence;
}

// Calls place(number, cursor++) with the cursor of its group, for each of the owners that is one.
template <class Place>
void AdvanceCursors(Owners owners, int64_t* cursors, int64_t groups, Place place) {
  const auto each = [=](auto fetches) {
    const auto owner_of = [=](int64_t at) {
      if (fetches) Prefetch(cursors, owners.groups[at + kOwnersAhead] * sizeof *cursors);
      return owners.groups[at];
    };
    InBatches(
        0, owners.count, owner_of,
        [=](int64_t, int64_t group) { return group < 0 ? -1 : cursors[group]++; },
        [=](int64_t at, int64_t to) {
          if (to >= 0) place(at, to);
        });
  };
  ShouldFetchByGroup(groups * sizeof *cursors) ? each(std::true_type{}) : each(std::false_type{});
}

Sequence SortIds(const Problem& problem, Host& host) {
  const int64_t keys = problem.all_groups();
  std::atomic<bool> sound = true;
  const auto count = [&](int64_t begin, int64_t end, int64_t* counts) {
    const auto visit = [=](int64_t, Owners owners) {
      AdvanceCursors(owners, counts, keys, [](int64_t, int64_t) {});
    };
    if (!ForEachOwners(problem, begin, end, visit)) sound = false;
  };
  const IndexArray positions(host, problem.positions(), problem.positions());
  const auto place = [&](int64_t begin, int64_t end, int64_t* next) {
    ForEachOwners(problem, begin, end, [=](int64_t first, Owners owners) {
      AdvanceCursors(owners, next, keys, [=](int64_t at, int64_t to) {
        positions.Fetch(to);
        positions.Set(to, first + at);
      });
    });
  };
  const Groups groups = CountingSort(host, problem.positions(), keys, count, place);
  if (!sound) ValidateGrouping(problem);
  return {groups, Order::kDisjoint, groups.Hull().end, positions, {}};
}

}  // namespace

bool LookUnsorted(const Problem& problem) {
  if (problem.grouping() != Grouping::kIds) return false;
  const int64_t step = 1 + problem.rows / kIdSamples;
  for (int64_t row = step; row < problem.rows; row += step) {
    if (SortKey(problem.index[row], problem.groups) <
        SortKey(problem.index[row - step], problem.groups)) {
      return true;
    }
  }
  return false;
}

std::optional<Groups> GroupsOfKeys(Problem problem, const SortedEdges& edges, int64_t bound,
                                   Host& host) {
  problem.index = {edges.keys};
  problem.groups = bound;
  const std::optional<Groups> groups = ReadSortedIds(problem, host);
  return groups && groups->Hull().end == edges.count ? groups : std::nullopt;
}

Sequence ReadGrouping(const Problem& problem, Host& host) {
  const auto in_order = [&](const Groups& groups) {
    return Sequence{groups, Order::kDisjoint, problem.positions(), {}, {}};
  };
  return problem.index.Visit([&](const auto* index) {
    switch (problem.grouping()) {
      case Grouping::kRanges:
        return ReadRanges(problem, host);
      case Grouping::kSplits:
        return in_order(ReadSplits(problem, index, host));
      case Grouping::kLengths:
        return in_order(ReadLengths(problem, host));
      case Grouping::kIds: {
        if (const auto groups = ReadSortedIds(problem, host)) return in_order(*groups);
        const std::optional<Sequence> sorted = ReadEdgesByGroup(problem, host);
        return sorted ? *sorted : SortIds(problem, host);
      }
      case Grouping::kWhole:
        break;
    }
    return in_order(
        FromLengths(host, problem.slices(), [rows = problem.rows](int64_t) { return rows; }));
  });
}

int64_t CountGroups(const Problem& problem, Host& host) {
  const int64_t count = problem.batch * problem.rows;
  const int64_t largest = ExtremesOf(host, problem.index, count).longest;
  // Far below the largest int64, a count is already refused as too large.
  if (largest > 0) return Least(largest, std::numeric_limits<int64_t>::max() - 1) + 1;
  return problem.index.Visit([=](const auto* ids) { return std::count(ids, ids + count, 0) > 0; });
}

}  // namespace tps::cpu
