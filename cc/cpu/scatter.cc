#include "cc/cpu/scatter.h"

#include <atomic>
#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/senders.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// A size that the compiler knows spares a loop, or makes a copy one instruction and not a call.
template <int64_t kSize>
using Known = std::integral_constant<int64_t, kSize>;

// Calls visit(position, group) for all positions, in parallel.
template <class Visitor>
void ForAllIds(const Problem& problem, Host& host, Visitor visit) {
  std::atomic<bool> sound = true;
  ParallelFor(host, problem.positions(), problem.width + 4, [&](int64_t begin, int64_t end) {
    if (!ForEachId(problem, begin, end, visit)) sound = false;
  });
  if (!sound) ValidateGrouping(problem);
}

// Folds lift(element of x, its state) into [groups, width] states. Group -1 exists too, and takes
// the rows of no group, which spares a branch. The shards depend on the shapes alone, which keeps
// the bits the same at any number of threads.
template <class Monoid, class Lift>
typename Monoid::State* Tally(const Problem& problem, int64_t width, Host& host, Lift lift) {
  using State = typename Monoid::State;
  const int64_t positions = problem.positions(), groups = problem.all_groups();
  const int64_t size = CeilDivide(CheckedProduct(groups + 1, width), kSlack) * kSlack;
  const int64_t affordable =
      positions / Greatest(kRowsPerShardedState * groups, tuning.batch_elements);
  const int64_t least = positions > Greatest(groups, tuning.batch_elements) ? 2 : 1;
  const int64_t shards = std::clamp(affordable & -2, least, kMostShards);
  State* states = host.New<State>(shards * size);
  std::atomic<bool> sound = true;
  Share(host, WorkersFor(host, 8.0 * positions), shards, [&](int64_t shard, int64_t end, int) {
    for (; shard < end; ++shard) {
      std::fill_n(states + shard * size, size, Monoid::Identity());
      const auto add_rows = [&, own = states + shard * size + width](auto columns) {
        const auto add = [=](int64_t position, int64_t group) {
          for (int64_t column = 0; column < columns; ++column) {
            const int64_t at = position * columns + column, state = group * columns + column;
            own[state] = Monoid::Combine(own[state], lift(at, state));
          }
        };
        const int64_t begin = positions * shard / shards, end = positions * (shard + 1) / shards;
        if (!ForEachId(problem, begin, end, add)) sound = false;
      };
      width == 1 ? add_rows(Known<1>{}) : add_rows(width);
    }
  });
  if (!sound) ValidateGrouping(problem);
  ParallelFor(host, size, 2 * shards, [=](int64_t begin, int64_t end) {
    for (int64_t shard = 1; shard < shards; ++shard) {
      for (int64_t at = begin; at < end; ++at) {
        states[at] = Monoid::Combine(states[at], states[shard * size + at]);
      }
    }
  });
  return states + width;
}

const Fields<int64_t, 1>* CountRows(const Problem& problem, Host& host) {
  return Tally<Total<int64_t>>(problem, 1, host, [](auto, auto) { return Fields<int64_t, 1>{1}; });
}

// One reduction in scalar code, computed in V.
template <template <class> class Over, class T, class V>
class Scatter {
 public:
  static constexpr bool kSpreads = kIsFloat<T> && Over<V>::Summary::kReadsRows;

  Scatter(const Problem& problem, Host& host) : problem_(problem), host_(host) {}

  void Pool(const Result& result) const {
    const auto* states = Fold();
    const int64_t width = problem_.width;
    bool needs_counts = On::kReadsCount;
    if (!IsLinear(result.reduction) || result.empty != 0) {
      for (int64_t group = 0; group < problem_.all_groups(); ++group) {
        needs_counts |= states[group * width].at[0] == On::Forward::Identity().at[0];
      }
    }
    const auto* counts = needs_counts ? CountRows(problem_, host_) : nullptr;
    T empty;
    std::memcpy(&empty, &result.empty, sizeof empty);
    T* out = static_cast<T*>(result.data);
    ParallelFor(host_, problem_.all_groups(), 4 * width, [=](int64_t group, int64_t end) {
      for (; group < end; ++group) {
        const V count = counts ? counts[group].at[0] : 1;
        for (int64_t at = group * width; at < (group + 1) * width; ++at) {
          out[at] = count == 0 ? empty : static_cast<T>(On::Finish(states[at], {count, V(empty)}));
        }
      }
    });
  }

  // For min and max. Three passes without a branch beat two that follow the count of the ties.
  void Spread(const void* upstream, void* gradient) const {
    const int64_t width = problem_.width;
    const auto is_tied = [x = x(), best = Fold()](int64_t at, int64_t state) {
      return (x[at] == best[state].at[0]) | (x[at] != x[at]);
    };
    const auto* ties = Tally<Total<int64_t>>(problem_, width, host_, [=](auto at, auto state) {
      return Fields<int64_t, 1>{is_tied(at, state)};
    });
    const T* shares = Tabulate<T>(host_, problem_.all_groups() * width + 1, [=](int64_t at) {
      return at == 0 ? 0 : static_cast<const T*>(upstream)[at - 1] / ties[at - 1].at[0];
    });
    ForAllIds(problem_, host_, [=, out = static_cast<T*>(gradient)](auto position, auto group) {
      for (int64_t column = 0; column < width; ++column) {
        const int64_t at = position * width + column, state = group * width + column;
        out[at] = shares[(state + 1) * (is_tied(at, state) & (group >= 0))];
      }
    });
  }

 private:
  using On = Over<V>;

  const T* x() const { return static_cast<const T*>(problem_.x); }

  const Fields<V, 1>* Fold() const {
    using Monoid = typename On::Forward;
    return Tally<Monoid>(problem_, problem_.width, host_, [x = x()](int64_t at, int64_t) {
      return Monoid::Lift({static_cast<V>(x[at]), 0, 0});
    });
  }

  const Problem& problem_;
  Host& host_;
};

// Calls visit(Tag<Scatter>) if there is one for this reduction and dtype. Floats
// are added in float64, which makes any order accurate enough.
template <class Visitor>
void VisitScatter(Reduction reduction, DType dtype, Visitor visit) {
  VisitDType(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (std::is_signed_v<T> && sizeof(T) >= 4) {
      VisitRecipe<T>(reduction, false, [&](auto recipe) {
        using Wide = std::conditional_t<kIsFloat<T>, double, int64_t>;
        using Wrapping = std::conditional_t<kIsFloat<T>, double, uint64_t>;
        using On = typename decltype(recipe)::template On<T>;
        if constexpr (std::is_same_v<On, Min<T>>) visit(Tag<Scatter<Min, T, T>>{});
        if constexpr (std::is_same_v<On, Max<T>>) visit(Tag<Scatter<Max, T, T>>{});
        if constexpr (std::is_same_v<On, Sum<T>>) visit(Tag<Scatter<Sum, T, Wrapping>>{});
        if constexpr (std::is_same_v<On, Mean<T>>) visit(Tag<Scatter<Mean, T, Wide>>{});
      });
    }
  });
}

// For each group, the gradient of each of its rows.
const void* Messages(const Problem& problem, const Upstream& upstream, Host& host) {
  if (upstream.reduction == Reduction::kSum) return upstream.data;
  const int64_t width = problem.width, row_bytes = problem.row_bytes();
  const std::vector<Sender> senders = {
      {FindKernels(upstream.reduction, problem.dtype, false), upstream.data, row_bytes}};
  const auto* counts = CountRows(problem, host);
  const Groups groups =
      FromLengths(host, problem.all_groups(), [=](int64_t group) { return counts[group].at[0]; });
  void* messages = host.New<char>(groups.count * row_bytes);
  const Batching batching(host, groups.count, 0, width);
  const Seeder seeder(host, senders, batching);
  batching.Run(host, groups, [&](int64_t first, Bounds bounds, int worker) {
    const Batch batch = seeder.Seed({first, bounds, nullptr, worker});
    senders[0].kernels.round(batch.states->data, bounds.count * width,
                             Advance(messages, first * row_bytes));
  });
  return messages;
}

void SpreadLinear(const Problem& problem, const Upstream& upstream, void* out, Host& host) {
  const int64_t row_bytes = problem.row_bytes();
  const void* messages = Messages(problem, upstream, host);
  const void* zeros = std::memset(host.New<char>(row_bytes), 0, row_bytes);
  const auto copy_rows = [&](auto bytes) {
    ForAllIds(problem, host, [=](int64_t position, int64_t group) {
      std::memcpy(Advance(out, position * bytes),
                  group < 0 ? zeros : Advance(messages, group * bytes), bytes);
    });
  };
  row_bytes == 4    ? copy_rows(Known<4>{})
  : row_bytes == 8  ? copy_rows(Known<8>{})
  : row_bytes == 12 ? copy_rows(Known<12>{})
                    : copy_rows(row_bytes);
}

}  // namespace

bool CanScatter(Reduction reduction, DType dtype) {
  bool exists = false;
  VisitScatter(reduction, dtype, [&](auto) { exists = true; });
  return exists;
}

void PoolByScatter(const Problem& problem, const Result& result, Host& host) {
  VisitScatter(result.reduction, problem.dtype,
               [&](auto tag) { typename decltype(tag)::Type(problem, host).Pool(result); });
}

void SpreadByIds(const Problem& problem, const Upstream& upstream, void* gradient, Host& host) {
  if (IsLinear(upstream.reduction)) return SpreadLinear(problem, upstream, gradient, host);
  VisitScatter(upstream.reduction, problem.dtype, [&](auto tag) {
    using Chosen = typename decltype(tag)::Type;
    if constexpr (Chosen::kSpreads) Chosen(problem, host).Spread(upstream.data, gradient);
  });
}

}  // namespace tps::cpu
