#include "cc/cpu/sorted_edges.h"

#include <algorithm>

#include "cc/core/error.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/gather_gradient.h"
#include "cc/cpu/groupings.h"

namespace tps::cpu {
namespace {

void Fill(int32_t* numbers, int64_t count, int32_t value, Host& host) {
  ParallelFor(host, count, 1, [=](int64_t begin, int64_t end) {
    std::fill(numbers + begin, numbers + end, value);
  });
}

// There are none if an index is bad, or too large for int32.
std::optional<Edges> EdgesToSort(const Problem& problem, bool by_rows, Host& host) {
  if (!by_rows && !LookUnsorted(problem)) return std::nullopt;  // a call reads sorted ids as fast
  try {
    return EdgesByIds(problem, host);
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

}  // namespace

void SortEdges(const EdgesCall& call, int32_t* sorted, Host& host) {
  const Array result = call.Result();
  const int64_t size = result.shape[1];
  if (size == 0) return;
  PreferHugePages(sorted, result.bytes());
  int32_t *keys = sorted, *values = keys + size, *positions = values + size;
  const std::optional<Edges> edges = EdgesToSort(call.Read(), call.by_rows, host);
  if (!edges) return Fill(sorted, kRowsOfSortedEdges * size, kUnsorted, host);

  const int64_t count = edges->count;
  const Indices by = call.by_rows ? edges->rows : edges->messages;
  SortByKey(by, call.by_rows ? edges->messages : edges->rows, edges->positions, count,
            ExtremesOf(host, by, count).longest + 1, {keys, values, positions}, host);
  for (int32_t* row : {keys, values, positions}) Fill(row + count, size - count, -1, host);
}

std::optional<SortedEdges> ReadSortedEdges(const Problem& problem, bool by_rows, Host& host) {
  const int32_t* sorted = by_rows ? problem.by_row : problem.by_group;
  const int64_t size = problem.positions();
  if (!sorted || sorted[0] == kUnsorted) return std::nullopt;
  // A masked id is not among the edges, but must be a group too.
  if (problem.masked() && ExtremesOf(host, problem.index, size).longest >= problem.groups) {
    return std::nullopt;
  }
  const auto is_used = [](int32_t key) { return key >= 0; };
  const int64_t count = std::partition_point(sorted, sorted + size, is_used) - sorted;
  const SortedEdges edges = {count, sorted, sorted + size, sorted + 2 * size};
  const bool reads_positions = !by_rows || problem.weighted();
  const bool is_sound =
      (!reads_positions || AreBelow(host, {edges.positions}, count, size)) &&
      AreBelow(host, {edges.values}, count, by_rows ? problem.groups : problem.rows_of_x());
  return is_sound ? std::optional(edges) : std::nullopt;
}

}  // namespace tps::cpu
