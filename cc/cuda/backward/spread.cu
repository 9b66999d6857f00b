// The backward pass.

#include <algorithm>
#include <optional>
#include <vector>

#include "cc/cuda/backend.h"
#include "cc/cuda/backward/deliver.h"
#include "cc/cuda/backward/heads.h"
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
  return problem.grouping() == Grouping::kIds && problem.outer > 0 && problem.width > 0 &&
         std::all_of(upstreams.begin(), upstreams.end(), is_sum);
}

// What the upstreams share. Each sees to it that the grouping is checked before it delivers, as a
// census or a fold of summaries does.
class Routes {
 public:
  Routes(const Problem& problem, const std::vector<Upstream>& upstreams, Device& device)
      : problem_(problem), device_(device), looks_up_ids_(LooksUpIds(problem, upstreams)) {
    layout = looks_up_ids_ ? LowerWithoutSort(problem, device) : Lower(problem, device);
    const bool can_spoil =
        problem.gathers() || (problem.grouping() != Grouping::kWhole && !looks_up_ids_);
    if (can_spoil && !device.can_raise()) {
      layout.faults = {nullptr, Allocate<bool>(device, problem.batch + 1), problem.batch};
      if (looks_up_ids_) ClearSpoiled(layout.faults, device);
    }
    rows = RowsOf(problem, layout, device);
    coverage = Cover(problem, layout, device);
    // A table is spoiled as a whole, at the end. Until then kernels may write what is spoiled.
    if (problem.gathers()) coverage.faults.spoiled = nullptr;
    if (problem.width == 0) Check();
  }

  void Check() {
    if (!looks_up_ids_ && !coverage.has_ranges()) census();
  }

  const Census& census() {
    if (census_) return *census_;
    // The Uses check the gather, and the Endpoints have checked any ranges.
    Layout counted = layout;
    counted.sequence.gather = {};
    if (coverage.has_ranges()) counted.faults = {};
    return census_.emplace(TakeCensus(counted, device_));
  }

  const FoldPlan& plan() {
    if (!plan_) plan_ = PlanFold(layout.bounds, layout.faults, problem_, device_);
    return *plan_;
  }

  Layout layout;
  Rows rows;
  Coverage coverage;

 private:
  const Problem& problem_;
  Device& device_;
  bool looks_up_ids_;
  std::optional<Census> census_;
  std::optional<FoldPlan> plan_;
};

template <class On, class A>
Totals<A> SummariesOf(Routes& routes, Reduction reduction, Device& device) {
  if (On::Summary::kReadsRows) {
    const Totals<A> summaries = AllocateTotals<A>(device, On::Summary::kFields,
                                                  routes.layout.bounds.count(), routes.rows.width);
    FloatFolds<A>::Summarize(routes.rows, routes.plan(), reduction, summaries, device);
    return summaries;
  }
  routes.Check();
  return {{}, On::kReadsCount ? routes.census().counts : nullptr};
}

template <class On, class A>
Delivery<A> SendMessages(const Problem& problem, Routes& routes, const Coverage& coverage,
                         const Upstream& upstream, Device& device) {
  using M = typename On::Message;
  const AnyRule<A> rule = AnyRule<A>::template Holding<On>();
  Inbox<A> inbox = {coverage,
                    {SummariesOf<On, A>(routes, upstream.reduction, device),
                     {upstream.data, problem.dtype},
                     problem.all_groups(),
                     problem.width}};
  if (coverage.has_ranges()) {
    const bool are_upstream = upstream.reduction == Reduction::kSum && upstream.data &&
                              problem.dtype == RealOf(problem.dtype);
    inbox.of_groups = are_upstream ? States<A>{static_cast<A*>(const_cast<void*>(upstream.data))}
                                   : StoreMessages(rule, inbox.seeds, device);
    const MessageOfGroup<M, A> message = {inbox.of_groups, problem.width};
    inbox.of_nodes = FoldCrossings<M, A>(coverage.endpoints, problem.width, message, device).states;
    inbox.monoid = Messages<AnyRule<A>>::template Holding<M>();
  }
  return {rule, !kScalesUpstream<On, A>, routes.rows, problem.positions(), inbox};
}

// The coverage by ranges that each hold only a group's first or last row.
Coverage CoverPicked(const Coverage& whole, Census census, Reduction reduction, Device& device) {
  const int64_t groups = whole.bounds.count();
  Span* spans = Allocate<Span>(device, groups);
  ForEach(device, groups, [=] __device__(int64_t group) {
    const int64_t rows = census.counts[group] > 0, at = rows ? census.Pick(reduction, group) : 0;
    spans[group] = {at, at + rows};
  });
  const Bounds ranges = {{spans, true}, 1, 1, whole.bounds.slots(), groups, 2 * groups, true};
  return {whole.bounds, whole.faults, {}, SortEndpoints(ranges, {}, device)};
}

// For the families kFold and kPick.
template <class A>
Delivery<A> DeliveryOf(const Problem& problem, Routes& routes, const Upstream& upstream,
                       Device& device) {
  if (FamilyOf(upstream.reduction) == Family::kPick) {
    const Coverage picked =
        CoverPicked(routes.coverage, routes.census(), upstream.reduction, device);
    return SendMessages<Sum<A>, A>(problem, routes, picked, {Reduction::kSum, upstream.data},
                                   device);
  }
  Delivery<A> delivery = {};
  VisitRecipe<A>(upstream.reduction, problem.weighted(), [&](auto recipe) {
    if constexpr (kHasMessage<decltype(recipe)>) {
      using On = typename decltype(recipe)::template On<A>;
      delivery = SendMessages<On, A>(problem, routes, routes.coverage, upstream, device);
    }
  });
  return delivery;
}

template <class A>
void MultiplyOut(Routes& routes, const Upstream& upstream, const Target<A>& target,
                 Device& device) {
  routes.Check();
  SpreadProduct(routes.rows, routes.layout.bounds, routes.coverage,
                {upstream.data, routes.rows.dtype}, target, device);
}

bool TakesWeights(const Upstream& upstream) {
  return PropertiesOf(upstream.reduction).weights != Weights::kNever;
}

// Gives each upstream its target among the weights' gradient, which may be none.
template <class A>
class WeightTargets {
 public:
  WeightTargets(const Problem& problem, const std::vector<Upstream>& upstreams, void* gradient,
                Device& device)
      : WeightTargets(problem, std::count_if(upstreams.begin(), upstreams.end(), TakesWeights),
                      gradient, device) {}

  Target<A> For(const Upstream& upstream) {
    return TakesWeights(upstream) ? targets_.Next() : Target<A>{};
  }

 private:
  WeightTargets(const Problem& problem, int terms, void* gradient, Device& device)
      : targets_(gradient, RealOf(problem.dtype), 0, terms, device) {
    if (gradient && terms == 0) {
      Zero(device, gradient, problem.positions() * problem.heads * sizeof(A));
    }
  }

  Targets<A> targets_;
};

template <class A>
void SpreadToRows(const Problem& problem, Routes& routes, const std::vector<Upstream>& upstreams,
                  const Gradients& gradients, Device& device) {
  WeightTargets<A> of_weights(problem, upstreams, gradients.weights, device);
  Targets<A> of_x(gradients.x, problem.dtype, problem.positions() * problem.width,
                  gradients.wants_x() ? upstreams.size() : 0, device);
  for (const Upstream& upstream : upstreams) {
    if (FamilyOf(upstream.reduction) == Family::kProduct) {
      MultiplyOut(routes, upstream, of_x.Next(), device);
      continue;
    }
    const Delivery<A> delivery = DeliveryOf<A>(problem, routes, upstream, device);
    if (const Target<A> weights = of_weights.For(upstream); weights.sums.data) {
      DeliverToHeads(delivery, {weights}, device);
    }
    if (gradients.wants_x()) DeliverToRows(delivery, of_x.Next(), device);
  }
  Settle(problem, routes.layout, "", device);
}

// Only a product has its terms written out, beside a tree that is larger still.
template <class A>
Terms<A> TermsOf(const Problem& problem, Routes& routes, const Upstream& upstream, Device& device) {
  switch (FamilyOf(upstream.reduction)) {
    case Family::kFold:
      return {Terms<A>::kOfHolders, DeliveryOf<A>(problem, routes, upstream, device)};
    case Family::kPick:
      return {Terms<A>::kOfCoverage, DeliveryOf<A>(problem, routes, upstream, device)};
    case Family::kProduct:
      break;
    case Family::kPlace:
    case Family::kCount:
      Fail("'", PropertiesOf(upstream.reduction).name, "' has no gradient");
  }
  const Floats<A> terms = {Allocate<A>(device, problem.positions() * problem.width),
                           RealOf(problem.dtype)};
  MultiplyOut<A>(routes, upstream, {nullptr, terms}, device);
  const Seeds<A> seeds = {{}, terms, problem.positions(), problem.width};
  return {Terms<A>::kOfPosition,
          {AnyRule<A>::template Holding<Sum<A>>(), false, routes.rows, seeds.groups, {{}, seeds}}};
}

template <class A>
void SpreadToTable(const Problem& problem, Routes& routes, const std::vector<Upstream>& upstreams,
                   const Gradients& gradients, Device& device) {
  WeightTargets<A> of_weights(problem, upstreams, gradients.weights, device);
  const Uses uses = AllocateUses(problem, routes.layout.faults, gradients.wants_x(), device);
  const bool is_alone = upstreams.size() == 1 && problem.width > 0;
  bool are_noted = false;
  std::vector<Terms<A>> all_terms;
  for (const Upstream& upstream : upstreams) {
    Terms<A>& terms = all_terms.emplace_back(TermsOf<A>(problem, routes, upstream, device));
    HeadOutputs<A> outputs = {of_weights.For(upstream)};
    // A factor for each feature would be a row for each position.
    const bool has_few_factors =
        upstream.reduction == Reduction::kSum || problem.heads == 1 || problem.head_width() > 1;
    if (is_alone && has_few_factors && gradients.wants_x() && upstream.data &&
        terms.kind == Terms<A>::kOfHolders && !terms.delivery.reads_x &&
        !routes.coverage.has_ranges()) {
      terms.kind = Terms<A>::kScaled;
      terms.factors = problem.weights;
      if (upstream.reduction != Reduction::kSum) {
        terms.factors = outputs.factors = Allocate<A>(device, problem.positions() * problem.heads);
      }
    }
    if (!outputs.weights.sums.data && !outputs.factors) continue;
    // In a list, a later check would clear what the Uses report.
    if ((are_noted = is_alone)) outputs.uses = uses;
    DeliverToHeads(terms.delivery, outputs, device);
  }
  if (!are_noted) NoteUses(uses, routes.layout, routes.coverage, device);
  SumIntoTable(problem, routes.layout, uses, all_terms, gradients, device);
}

}  // namespace

void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Device& device) {
  if (upstreams.empty()) Fail("a gradient needs at least one reduction");
  if (gradients.allocate_rows && !device.can_raise()) Fail("a sparse gradient has no static shape");
  Routes routes(problem, upstreams, device);
  const bool is_double = problem.dtype == DType::kFloat64;
  const auto spread = problem.gathers() ? (is_double ? SpreadToTable<double> : SpreadToTable<float>)
                                        : (is_double ? SpreadToRows<double> : SpreadToRows<float>);
  spread(problem, routes, upstreams, gradients, device);
}

}  // namespace tps::cuda
