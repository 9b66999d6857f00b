#include "cc/cpu/scatter.h"

#include <atomic>
#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

bool Serves(const Problem& problem, Reduction reduction) {
  return problem.grouping() == Grouping::kIds && !problem.gathers() && !problem.weighted() &&
         IsLinear(reduction) && !PicksOneRow(reduction);
}

// Adds visit(position, the totals of its group) into `columns` totals per group. The shards depend
// on the shapes alone, which keeps the bits the same at any number of threads.
template <class Total, class Visitor>
const Total* Tally(const Problem& problem, int64_t columns, Host& host, Visitor visit) {
  constexpr int64_t kMostShards = 16, kRowsPerTotal = 16;
  const int64_t positions = problem.positions(), groups = problem.all_groups();
  // Rows of no group go to a spare group in front, which spares a branch.
  const int64_t size = CeilDivide(CheckedProduct(groups + 1, columns), kSlack) * kSlack;
  const int64_t affordable = positions / Greatest(kRowsPerTotal * groups, tuning.batch_elements);
  const int64_t least = positions > Greatest(groups, tuning.batch_elements) ? 2 : 1;
  const int64_t shards = std::clamp(affordable & -2, least, kMostShards);
  Total* totals = host.New<Total>(shards * size);
  std::atomic<bool> sound = true;
  Share(host, WorkersFor(host, 8.0 * positions), shards, [&](int64_t shard, int64_t end, int) {
    for (; shard < end; ++shard) {
      std::fill_n(totals + shard * size, size, 0);
      Total* own = totals + shard * size + columns;
      const auto add = [=](int64_t position, int64_t group) {
        visit(position, own + group * columns);
      };
      if (!ForEachId(problem, positions * shard / shards, positions * (shard + 1) / shards, add)) {
        sound = false;
      }
    }
  });
  if (!sound) ValidateGrouping(problem);
  ParallelFor(host, size, 2 * shards, [=](int64_t begin, int64_t end) {
    for (int64_t shard = 1; shard < shards; ++shard) {
      for (int64_t at = begin; at < end; ++at) totals[at] += totals[shard * size + at];
    }
  });
  return totals + columns;
}

// Float totals are kept in float64, which makes any order of adding accurate enough.
template <class T, class Total>
void Scatter(const Problem& problem, const Result& result, Host& host) {
  const T* x = static_cast<const T*>(problem.x);
  const int64_t width = problem.width;
  const bool counts = result.reduction != Reduction::kSum || result.empty != 0;
  const int64_t columns = width + counts;
  const auto add_row = [=](int64_t position, Total* totals) {
    for (int64_t column = 0; column < width; ++column) {
      totals[column] += x[position * width + column];
    }
    if (counts) ++totals[width];
  };
  const auto add_one = [=](int64_t position, Total* total) { *total += x[position]; };
  const Total* totals = columns == 1 ? Tally<Total>(problem, 1, host, add_one)
                                     : Tally<Total>(problem, columns, host, add_row);
  T empty;
  std::memcpy(&empty, &result.empty, sizeof empty);
  T* out = static_cast<T*>(result.data);
  ParallelFor(host, problem.all_groups(), 4 * width, [&](int64_t group, int64_t end) {
    for (; group < end; ++group) {
      const Total* own = totals + group * columns;
      const Total count = counts ? own[width] : 1;
      const Total divisor = result.reduction == Reduction::kMean    ? count
                            : result.reduction == Reduction::kSqrtN ? Total(std::sqrt(count))
                                                                    : 1;
      for (int64_t column = 0; column < width; ++column) {
        out[group * width + column] = count == 0 ? empty : static_cast<T>(own[column] / divisor);
      }
    }
  });
}

// Consecutive groups with the lengths of the real ones.
Groups SizesOfGroups(const Problem& problem, Host& host) {
  const int64_t* sizes = Tally<int64_t>(problem, 1, host, [](int64_t, int64_t* size) { ++*size; });
  return FromLengths(host, problem.all_groups(), [sizes](int64_t group) { return sizes[group]; });
}

}  // namespace

bool PoolByScatter(const Problem& problem, const std::vector<Result>& results, Host& host) {
  const Result& result = results[0];
  if (results.size() > 1 || !Serves(problem, result.reduction) ||
      problem.width > tuning.widest_scatter || !LookUnsorted(problem)) {
    return false;
  }
  switch (problem.dtype) {
    case DType::kFloat32:
      return Scatter<float, double>(problem, result, host), true;
    case DType::kFloat64:
      return Scatter<double, double>(problem, result, host), true;
    case DType::kInt32:
      return Scatter<int32_t, int64_t>(problem, result, host), true;
    case DType::kInt64:
      if (result.reduction != Reduction::kSum) return false;
      return Scatter<uint64_t, uint64_t>(problem, result, host), true;
    default:
      return false;
  }
}

bool SpreadByIds(const Problem& problem, const std::vector<Upstream>& upstreams,
                 const Gradients& gradients, Host& host) {
  const Upstream& upstream = upstreams[0];
  if (upstreams.size() > 1 || !Serves(problem, upstream.reduction) || tuning.widest_scatter == 0) {
    return false;
  }
  const int64_t width = problem.width, row_bytes = problem.row_bytes();
  const Sender sender = {FindKernels(upstream.reduction, problem.dtype, false), upstream.data,
                         row_bytes};
  const void* rows = upstream.data;
  if (upstream.reduction != Reduction::kSum) {
    const Groups groups = SizesOfGroups(problem, host);
    void* scaled = host.New<char>(groups.count * row_bytes);
    const Batching batching(host, groups.count, 0, width);
    const auto workspace = batching.Workspace(host, sender.kernels.message, batching.size);
    batching.Run(host, [&](int64_t first, int64_t count, int worker) {
      const States own = workspace[worker].From(0);
      sender.Seed({}, {first, groups.Slice(first, count), nullptr, worker}, width, own);
      sender.kernels.round(own.data, count * width, Advance(scaled, first * row_bytes));
    });
    rows = scaled;
  }
  char* zeros = host.New<char>(row_bytes);
  std::memset(zeros, 0, row_bytes);
  std::atomic<bool> sound = true;
  const auto copy_rows = [&](auto bytes) {
    ParallelFor(host, problem.positions(), width + 4, [&](int64_t begin, int64_t end) {
      const auto copy = [=, out = gradients.x](int64_t position, int64_t group) {
        std::memcpy(Advance(out, position * bytes),
                    group < 0 ? zeros : Advance(rows, group * bytes), bytes);
      };
      if (!ForEachId(problem, begin, end, copy)) sound = false;
    });
  };
  // A copy of a known size is one instruction, and not a call.
  row_bytes == 4   ? copy_rows(std::integral_constant<int64_t, 4>{})
  : row_bytes == 8 ? copy_rows(std::integral_constant<int64_t, 8>{})
                   : copy_rows(row_bytes);
  if (!sound) ValidateGrouping(problem);
  return true;
}

}  // namespace tps::cpu
