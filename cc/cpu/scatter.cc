#include "cc/cpu/scatter.h"

#include <atomic>
#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/senders.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {
namespace {

// Calls visit(first position, owners) for all positions, in parallel.
template <class Visitor>
void ForAllIds(const Problem& problem, Host& host, Visitor visit) {
  std::atomic<bool> sound = true;
  ParallelFor(host, problem.positions(), problem.width + 4, [&](int64_t begin, int64_t end) {
    if (!ForEachOwners(problem, begin, end, visit)) sound = false;
  });
  if (!sound) ValidateGrouping(problem);
}

// Returns the state of group 0. Group -1 exists too, and takes the rows of no group, which spares a
// branch. Each shard of the rows has its own copy of the states.
char* Tally(const Problem& problem, const TallyKernels& kernels, int64_t width, Host& host) {
  const int64_t positions = problem.positions(), groups = problem.all_groups();
  const int64_t bytes = width * kernels.column_bytes, shards = ShardsOfScatter(problem);
  const int64_t size = (CheckedProduct(groups + 1, bytes) / 64 + 2) * 64;
  char* states = host.New<char>(shards * size) + bytes;
  std::atomic<bool> sound = true;
  const int workers = WorkersFor(host, (width + 7.0) * positions);
  Share(host, workers, shards, [&](int64_t shard, int64_t end, int) {
    for (; shard < end; ++shard) {
      char* own = states + shard * size;
      kernels.clear(own - bytes, groups + 1, width);
      const auto add = [&](int64_t first, Owners owners) {
        kernels.add(problem.x, first, owners, width, own, ShouldFetchByGroup(size));
      };
      const int64_t begin = positions * shard / shards, stop = positions * (shard + 1) / shards;
      if (!ForEachOwners(problem, begin, stop, add)) sound = false;
    }
  });
  if (!sound) ValidateGrouping(problem);
  ParallelFor(host, groups, 2 * shards * width, [&](int64_t begin, int64_t end) {
    for (int64_t shard = 1; shard < shards; ++shard) {
      kernels.merge(states + shard * size + begin * bytes, end - begin, width,
                    states + begin * bytes);
    }
  });
  return states;
}

const int64_t* CountRows(const Problem& problem, Host& host) {
  TallyKernels ones = FindKernels(Reduction::kSum, DType::kInt64, false).tally;
  ones.add = [](const void*, int64_t, Owners owners, int64_t, void* counts, bool) {
    const auto group_of = [=](int64_t at) { return owners.groups[at]; };
    CountKeys(0, owners.count, group_of, static_cast<int64_t*>(counts));
  };
  return reinterpret_cast<const int64_t*>(Tally(problem, ones, 1, host));
}

void SpreadLinear(const Problem& problem, const Upstream& upstream, void* out, Host& host) {
  const int64_t row_bytes = problem.row_bytes();
  const void* messages = MessagesByIds(problem, upstream, host);
  const void* zeros = std::memset(host.New<char>(row_bytes), 0, row_bytes);
  const bool streams = ShouldStreamCopies(out, problem.positions(), row_bytes);
  ForAllIds(problem, host, [=](int64_t first, Owners owners) {
    FindIndexKernels().copy_rows(messages, zeros, owners, row_bytes,
                                 Advance(out, first * row_bytes), streams);
  });
}

}  // namespace

const void* MessagesByIds(const Problem& problem, const Upstream& upstream, Host& host) {
  if (upstream.reduction == Reduction::kSum) return upstream.data;
  const int64_t width = problem.width, row_bytes = problem.row_bytes();
  const std::vector<Sender> senders = {
      {FindKernels(upstream.reduction, problem.dtype, false), upstream.data, row_bytes}};
  const Groups groups =
      FromGivenLengths(host, {CountRows(problem, host), true}, problem.all_groups());
  void* messages = host.New<char>(groups.count * row_bytes);
  const Bundling bundling(host, groups.count, 0, width, Passes::kOne);
  Seeder seeder(host, senders, bundling);
  bundling.Run(host, groups, [&](const Bundle& bundle) {
    senders[0].kernels.round(seeder.Seed(bundle).states->data, bundle.bounds.count * width,
                             Advance(messages, bundle.first * row_bytes));
  });
  return messages;
}

bool PoolByScatter(const Job& job, const Result& result, Host& host) {
  const Host::Scope scope(host);
  const Problem& problem = job.problem;
  const int64_t width = problem.width, groups = problem.all_groups();
  const int64_t* counts = ShouldCountIds(job) ? CountRows(problem, host) : nullptr;
  const Census census =
      counts ? OfUnsortedIds(ExtremesOf(host, {counts, true}, groups).longest) : kUnsortedIds;
  if (Take(ChooseStrategy(job, census)) != Strategy::kScatter) return false;
  const TallyKernels kernels = TallyOf(FindKernels(result.reduction, problem.dtype, false), census);
  const char* states = Tally(problem, kernels, width, host);
  if (!counts && kernels.reads_count) counts = CountRows(problem, host);
  std::atomic<bool> may_have_empty = false;
  ParallelFor(host, groups, 4 * width, [&](int64_t first, int64_t end) {
    if (kernels.finish(states, counts, {first, end}, width, result.data)) may_have_empty = true;
  });
  if (!may_have_empty || (IsLinear(result.reduction) && result.empty == 0)) return true;
  if (!counts) counts = CountRows(problem, host);
  ParallelFor(host, groups, width, [&](int64_t group, int64_t end) {
    for (; group < end; ++group) {
      if (counts[group] > 0) continue;
      FillRow(result.empty, SizeOf(problem.dtype), width,
              Advance(result.data, group * problem.row_bytes()));
    }
  });
  return true;
}

void SpreadByIds(const Problem& problem, const Upstream& upstream, void* gradient, Host& host) {
  if (IsLinear(upstream.reduction)) return SpreadLinear(problem, upstream, gradient, host);
  const TallyKernels kernels = FindKernels(upstream.reduction, problem.dtype, false).tally_backward;
  const int64_t width = problem.width, bytes = width * kernels.column_bytes;
  char* states = Tally(problem, kernels, width, host);
  std::memset(states - bytes, 0, bytes);
  ParallelFor(host, problem.all_groups(), 8 * width, [&](int64_t first, int64_t end) {
    kernels.seed(states, upstream.data, {first, end}, width);
  });
  ForAllIds(problem, host, [&](int64_t first, Owners owners) {
    kernels.gradient(problem.x, first, owners, width, states, gradient);
  });
}

void SendByIds(const Problem& problem, const Kernels& kernels, States messages, double unused,
               void* gradient, Host& host) {
  const int64_t width = problem.width, bytes = kernels.message.element_bytes;
  const int64_t plane = kIdsPerBundle * width + kSlack;
  Source x = {problem.x, problem.positions() * width, width};
  x.dtype = problem.dtype;
  const uint64_t unused_bits = BitsOf(unused, problem.dtype);
  ForAllIds(problem, host, [&](int64_t first, Owners owners) {
    constexpr int64_t kPlaneBytes = kIdsPerBundle * kMostBytesSentByIds + kSlack * sizeof(double);
    alignas(64) char own[kMostFieldsSentByIds * kPlaneBytes];
    const char none[kMostBytesSentByIds] = {};
    for (int field = 0; field < kernels.message.fields; ++field) {
      FindIndexKernels().copy_rows(Advance(messages.data, field * messages.plane * bytes), none,
                                   owners, width * bytes, own + field * plane * bytes, false);
    }
    kernels.deliver(x, {{nullptr, nullptr, owners.count}, first, nullptr, kAnyLength}, {own, plane},
                    {gradient});
    for (int64_t at = 0; at < owners.count; ++at) {
      if (owners.groups[at] >= 0) continue;
      FillRow(unused_bits, SizeOf(problem.dtype), width,
              Advance(gradient, (first + at) * problem.row_bytes()));
    }
  });
}

}  // namespace tps::cpu
