// The backward pass.

#include <algorithm>
#include <optional>
#include <vector>

#include "cc/cuda/backend.h"
#include "cc/cuda/backward/deliver.h"
#include "cc/cuda/backward/product.h"
#include "cc/cuda/backward/table.h"
#include "cc/cuda/census.h"
#include "cc/cuda/settle.h"

namespace tps::cuda {
namespace {

// Whether each row can look up its gradient by its id, with no sort and no other check.
bool LooksUpIds(const Problem& problem, const std::vector<Upstream>& upstreams) {
  const auto is_sum = [](const Upstream& upstream) {
    return upstream.reduction == Reduction::kSum;
  };
  return problem.grouping() == Grouping::kIds && !problem.gathers() && problem.outer > 0 &&
         problem.width > 0 && std::all_of(upstreams.begin(), upstreams.end(), is_sum);
}

// What the upstreams share. Each takes the census or folds its summaries before it delivers, which
// checks the grouping.
class Routes {
 public:
  Routes(const Problem& problem, const std::vector<Upstream>& upstreams, Device& device)
      : problem_(problem), device_(device) {
    if (LooksUpIds(problem, upstreams)) {
      layout = LowerWithoutSort(problem, device);
      census_.emplace();
    } else {
      layout = Lower(problem, device);
      if (!device.can_raise() && (problem.grouping() != Grouping::kWhole || problem.gathers())) {
        layout.faults = {nullptr, Allocate<bool>(device, problem.batch + 1), problem.batch};
      }
    }
    rows = RowsOf(problem, layout, device);
    coverage = Cover(problem, layout, device);
    if (problem.width == 0) census();
  }

  const Census& census() {
    if (census_) return *census_;
    // The table's gradient checks the gather.
    Layout ungathered = layout;
    ungathered.sequence.gather = {};
    return census_.emplace(TakeCensus(ungathered, device_));
  }

  const FoldPlan& plan() {
    return plan_ ? *plan_ : plan_.emplace(PlanFold(problem_, layout, device_));
  }

  Layout layout;
  Rows rows;
  Coverage coverage;

 private:
  const Problem& problem_;
  Device& device_;
  std::optional<Census> census_;
  std::optional<FoldPlan> plan_;
};

template <class On, class A>
Seeds<A> SeedsOf(const Problem& problem, Routes& routes, const Upstream& upstream, Device& device) {
  Seeds<A> seeds = {{}, {upstream.data, problem.dtype}, problem.all_groups(), problem.width};
  Totals<A>& summaries = seeds.summaries;
  if (!On::Summary::kReadsRows) {
    summaries.counts = routes.census().counts;
    return seeds;
  }
  summaries = AllocateTotals<A>(device, On::Summary::kFields, seeds.groups, seeds.width);
  VisitDType(problem.dtype, [&](auto tag) {
    RowFolds<FoldedAs<typename decltype(tag)::Type>>::Summarize(
        problem, routes.rows, routes.plan(), upstream.reduction, summaries.states.data,
        summaries.counts, device);
  });
  return seeds;
}

// Returns the groups' messages, if the target is the table.
template <class On, class A>
const A* SendMessages(const Problem& problem, Routes& routes, const Coverage& coverage,
                      const Upstream& upstream, const Target<A>& target, Device& device) {
  using M = typename On::Message;
  Inbox<A> inbox = {coverage, SeedsOf<On, A>(problem, routes, upstream, device)};
  const auto store_messages = [&] {
    const bool are_upstream = upstream.reduction == Reduction::kSum && upstream.data &&
                              problem.dtype == RealOf(problem.dtype);
    if (!are_upstream) return StoreMessages<On>(inbox.seeds, device);
    return States<A>{static_cast<A*>(const_cast<void*>(upstream.data))};
  };
  if (coverage.has_ranges()) {
    inbox.of_groups = store_messages();
    const MessageOfGroup<M, A> message = {inbox.of_groups, problem.width};
    inbox.of_nodes = FoldCrossings<M, A>(coverage.endpoints, problem.width, message, device).states;
  }
  const Delivery<A> delivery = {routes.rows, problem.dtype, problem.positions(), inbox, target};
  if constexpr (On::Forward::kReadsWeights) DeliverToWeights<On>(delivery, device);
  if (target.is_table) return store_messages().data;
  DeliverToRows<On>(delivery, device);
  return nullptr;
}

template <class A>
const A* SpreadFold(const Problem& problem, Routes& routes, const Upstream& upstream,
                    const Target<A>& target, Device& device) {
  const A* messages = nullptr;
  VisitRecipe<A>(upstream.reduction, problem.weighted(), [&](auto tag) {
    if constexpr (kHasMessage<decltype(tag)>) {
      using On = typename decltype(tag)::template On<A>;
      messages = SendMessages<On>(problem, routes, routes.coverage, upstream, target, device);
    }
  });
  return messages;
}

// The coverage by ranges that each hold only a group's first or last row.
Coverage CoverPicked(const Layout& layout, Census census, Reduction reduction, Device& device) {
  const int64_t groups = layout.bounds.count();
  Span* spans = Allocate<Span>(device, groups);
  ForEach(device, groups, [=] __device__(int64_t group) {
    const int64_t rows = census.counts[group] > 0, at = rows ? census.Pick(reduction, group) : 0;
    spans[group] = {at, at + rows};
  });
  const Bounds ranges = {{spans, true}, 1, 1, layout.bounds.slots(), groups, 2 * groups, true};
  return {layout.bounds, layout.faults, {}, SortEndpoints(ranges, device)};
}

template <class A>
void SpreadOne(const Problem& problem, Routes& routes, const Upstream& upstream,
               const Target<A>& target, Device& device) {
  switch (FamilyOf(upstream.reduction)) {
    case Family::kFold:
      SpreadFold(problem, routes, upstream, target, device);
      return;
    case Family::kPick:
      SendMessages<Sum<A>>(problem, routes,
                           CoverPicked(routes.layout, routes.census(), upstream.reduction, device),
                           {Reduction::kSum, upstream.data}, target, device);
      return;
    case Family::kProduct:
      routes.census();
      return SpreadProduct(routes.rows, routes.layout.bounds, routes.coverage,
                           {upstream.data, problem.dtype}, target, device);
    case Family::kPlace:
    case Family::kCount:
      return;  // they have no gradient
  }
}

// Whether the table's gradient can be summed from the groups' messages, so that the gradient of the
// gathered rows is never built.
bool SumsByGroup(const Problem& problem, const std::vector<Upstream>& upstreams) {
  return problem.gathers() && problem.grouping() != Grouping::kRanges && upstreams.size() == 1 &&
         IsLinear(upstreams[0].reduction) && FamilyOf(upstreams[0].reduction) == Family::kFold;
}

// Writes the gradients of the weights and, unless x is gathered, of x. If it is, returns the terms.
template <class A>
Terms SpreadAll(const Problem& problem, Routes& routes, const std::vector<Upstream>& upstreams,
                const Gradients& gradients, Device& device) {
  A* weights = static_cast<A*>(gradients.weights);
  if (SumsByGroup(problem, upstreams)) {
    return {SpreadFold<A>(problem, routes, upstreams[0], {{}, {}, weights, true}, device), true};
  }
  // 16-bit gradients are rounded once, by the last upstream.
  const DType real = RealOf(problem.dtype);
  A* running = static_cast<A*>(gradients.x);
  if (problem.gathers() || (problem.dtype != real && upstreams.size() > 1)) {
    running = Allocate<A>(device, problem.positions() * problem.width);
  }
  for (const Upstream& upstream : upstreams) {
    const bool adds = &upstream != &upstreams.front();
    Target<A> target = {adds ? running : nullptr, {running, real}, weights, false};
    if (&upstream == &upstreams.back() && !problem.gathers()) {
      target.rows = {gradients.x, problem.dtype};
    }
    SpreadOne(problem, routes, upstream, target, device);
  }
  return {running, false};
}

}  // namespace

void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Device& device) {
  if (upstreams.empty()) Fail("a gradient needs at least one reduction");
  if (gradients.allocate_rows && !device.can_raise()) Fail("a sparse gradient has no static shape");
  if (problem.heads != 1) Fail("weights for heads have no GPU kernel yet");
  if (gradients.wanted != Wanted::kBoth) Fail("one gradient alone has no GPU kernel yet");
  for (const Upstream& upstream : upstreams) {
    if (problem.weighted() && PropertiesOf(upstream.reduction).ignores_weights())
      Fail("the gradient of first or last beside weights has no GPU kernel yet");
  }
  Routes routes(problem, upstreams, device);
  const Terms terms = problem.dtype == DType::kFloat64
                          ? SpreadAll<double>(problem, routes, upstreams, gradients, device)
                          : SpreadAll<float>(problem, routes, upstreams, gradients, device);
  if (!problem.gathers()) return Settle(problem, routes.layout, "", device);
  SumIntoTable(problem, routes.layout, routes.coverage, terms, gradients, device);
}

}  // namespace tps::cuda
