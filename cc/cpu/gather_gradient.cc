#include "cc/cpu/gather_gradient.h"

#include "cc/core/validation.h"
#include "cc/cpu/bits.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/sorted_edges.h"

namespace tps::cpu {
namespace {

// The same, with an empty list for each row that is not read.
Readers WithAllRows(Readers readers, int64_t table, Host& host) {
  const Groups lists = readers.lists.groups.WrittenOut(host);
  int64_t* splits = host.New<int64_t>(table + 1);
  for (int64_t row = 0, list = 0; row <= table; ++row) {
    splits[row] = lists.starts[list];
    list += list < lists.count && readers.rows[list] == row;
  }
  readers.lists.groups = FromSplits(splits, table, {lists.lengths.total, lists.lengths.longest, 0});
  readers.rows = nullptr;
  return readers;
}

// Whether SumByRow can take a row that is not read as an empty list.
bool MayListAllRows(const std::vector<Term>& terms, const Gradients& gradients) {
  return !gradients.allocate_rows && terms.size() == 1 && terms[0].delivery_copies;
}

Readers SortByRow(const Problem& problem, const Edges& edges, bool keeps_positions,
                  decltype(Transpose) sort, Host& host) {
  const int64_t bound = Greatest(edges.count, 2 * problem.all_groups());
  Readers readers = sort(edges.rows, keeps_positions ? Indices{} : edges.messages, edges.count,
                         problem.rows_of_x(), bound, host);
  if (keeps_positions) {
    Indices& values = readers.lists.values;
    readers.positions = PickIndices(edges.positions, values, edges.count, host);
    values = PickIndices(edges.messages, values, edges.count, host);
  }
  return readers;
}

// If it may, it lists all rows where that is less work than to leave some out.
Readers ReadersByIds(const Problem& problem, bool may_list_all, Host& host) {
  const std::optional<SortedEdges> sorted = ReadSortedEdges(problem, /*by_rows=*/true, host);
  const int64_t table = problem.rows_of_x();
  std::optional<Readers> readers;
  if (sorted && may_list_all && table <= sorted->count) {
    const std::optional<Groups> all = GroupsOfKeys(problem, *sorted, table, host);
    if (all) readers = {nullptr, {*all, {sorted->values}}};
  } else if (sorted) {
    readers = TransposeSorted(sorted->keys, sorted->values, sorted->count, table, host);
  }
  if (!readers) {
    const Edges edges = EdgesByIds(problem, host);
    const bool lists_all = may_list_all && ShouldSortAtOnce(edges.count, table);
    return SortByRow(problem, edges, problem.weighted(), lists_all ? TransposeAll : Transpose,
                     host);
  }
  Take(Strategy::kPresorted);
  readers->positions = {sorted->positions};
  return *readers;
}

}  // namespace

Edges EdgesByIds(const Problem& problem, Host& host) {
  const int64_t positions = problem.positions();
  Sequence sequence;
  Indices owners = problem.index;
  const bool is_one_list = !problem.masked() && problem.slices() == 1;
  int64_t count = problem.batch * problem.rows;
  while (is_one_list && count > 0 && owners[count - 1] < 0) --count;  // padding
  const Lengths ids = ExtremesOf(host, owners, count);
  if (ids.longest >= problem.groups) ValidateGrouping(problem);
  if (is_one_list && ids.shortest >= 0) {
    sequence.entries = count;
  } else {
    const IndexArray all(host, positions, problem.all_groups());
    uint64_t* kept = host.New<uint64_t>(WordsFor(positions));
    ParallelFor(host, WordsFor(positions), 4 * kWordBits, [&](int64_t word, int64_t end) {
      std::fill(kept + word, kept + end, 0);
      const auto visit = [=](int64_t first, Owners some) {
        for (int64_t at = first; at < first + some.count; ++at) {
          all.Set(at, some.groups[at - first]);
          kept[at >> 6] |= uint64_t{some.groups[at - first] >= 0} << (at & 63);
        }
      };
      ForEachOwners(problem, word * kWordBits, Least(end * kWordBits, positions), visit);
    });
    const Ranks ranks(host, kept, positions);
    sequence.entries = ranks.size();
    sequence.positions = ranks.Members(host);
    owners = PickIndices(all, sequence.positions, sequence.entries, host);
  }
  return {sequence.entries, GatheredRows(problem, sequence, host), sequence.positions, owners};
}

Readers ReadersOf(const Problem& problem, const Edges& edges, bool keeps_positions, Host& host) {
  return SortByRow(problem, edges, keeps_positions, Transpose, host);
}

Readers ReadersInGroups(const Problem& problem, const Sequence& sequence, const Groups& groups,
                        Host& host) {
  const IndexArray group_of(host, sequence.entries, groups.count);
  Bundling(host, groups, 1, Passes::kOne).Run(host, groups, [=](const Bundle& bundle) {
    const Bounds bounds = bundle.bounds;
    for (int64_t at = 0; at < bounds.count; ++at) {
      for (int64_t entry = bounds.starts[at]; entry < bounds.ends[at]; ++entry) {
        group_of.Set(entry, bundle.first + at);
      }
    }
  });
  const Edges edges = {sequence.entries, sequence.source.lookup, sequence.positions, group_of};
  return ReadersOf(problem, edges, problem.weighted(), host);
}

Term Term::OfRows(const Job& job, const void* rows, int64_t count, DType dtype,
                  const void* levels) {
  const Problem& problem = job.problem;
  Source source;
  source.data = rows;
  source.size = count * problem.width;
  source.width = problem.width;
  source.dtype = dtype;
  source.weights = problem.weights;
  source.levels = levels;
  const Kernels sum = FindKernels(Reduction::kSum, problem.dtype, false);
  const Kernels of_rows = KernelsFor(job, Reduction::kSum, dtype);
  return {source, of_rows.forward, sum.deliver, sum.finish_copies,
          dtype == problem.dtype ? of_rows.fold_and_finish : nullptr};
}

void SumByRow(const Job& job, Readers readers, const std::vector<Term>& terms,
              const Gradients& gradients, Host& host) {
  const Problem& problem = job.problem;
  const int64_t row_bytes = problem.row_bytes(), table = problem.rows_of_x();
  const Lists& lists = readers.lists;
  // A sum is folded straight into the table if that has no rows to skip.
  if (MayListAllRows(terms, gradients) && lists.groups.count < table &&
      table <= kMostRowsPerReadRow * lists.groups.count) {
    readers = WithAllRows(readers, table, host);
  }
  const int64_t count = lists.groups.count;

  void* out = gradients.x;
  if (gradients.allocate_rows) {
    const SparseRows sparse = gradients.allocate_rows(count);
    ParallelFor(host, count, 2, [&](int64_t begin, int64_t end) {
      std::copy(readers.rows + begin, readers.rows + end, sparse.rows + begin);
    });
    PreferHugePages(out = sparse.values, count * row_bytes);
  } else if (count < table) {
    Zero(host, out, table * row_bytes);
  }
  Source x = {problem.x, table * problem.width, problem.width, false, {readers.rows, true}, count};
  x.dtype = problem.dtype;
  Sink sink = {out, false, false, gradients.allocate_rows || count == table ? Indices{} : x.lookup};
  sink.streams = terms.size() == 1 && ShouldStream(out, count, row_bytes);
  for (const Term& term : terms) {
    Source source = term.messages;
    source.lookup = lists.values;
    source.entries = lists.size();
    if (source.weights) SetWeights(job, readers.positions, source, host);
    const Results results = {sink.lookup || sink.adds ? nullptr : out,
                             term.delivery_copies && term.monoid.fields == 1,
                             terms.size() == 1 ? term.fold_and_deliver : nullptr};
    const auto deliver = [&](const Bundle& bundle) {
      if (bundle.is_finished) return;
      const Bounds each = {nullptr, nullptr, bundle.bounds.count};
      term.deliver(x, {each, bundle.first, nullptr, kAnyLength}, bundle.states[0], sink);
    };
    Fold(host, source, lists.groups, {term.monoid},
         Bundling(host, lists.groups, problem.width, Passes::kOne), deliver, results);
    sink.adds = true;
  }
}

void SumByIds(const Job& job, const std::vector<Term>& terms, const Gradients& gradients,
              Host& host) {
  const Readers readers = ReadersByIds(job.problem, MayListAllRows(terms, gradients), host);
  SumByRow(job, readers, terms, gradients, host);
}

}  // namespace tps::cpu
