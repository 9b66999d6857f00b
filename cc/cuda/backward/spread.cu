// The backward pass.

#include <optional>
#include <vector>

#include "cc/cuda/backend.h"
#include "cc/cuda/backward/deliver.h"
#include "cc/cuda/backward/product.h"
#include "cc/cuda/backward/table.h"

namespace tps::cuda {
namespace {

// A layout, with what upstreams share. Each plan is made when the first one needs it.
struct Routes {
  Routes(const Layout& lowered, Device& device)
      : layout(lowered), coverage(Cover(layout, device)) {}

  Layout layout;
  Coverage coverage;
  std::optional<FoldPlan> summaries;
  std::optional<OverlapPlan> overlap;
};

// Where one upstream's gradients go.
template <class A>
struct Target {
  const A* earlier;  // the sum of the upstreams before it, if any
  Floats<A> rows;    // null where the groups' messages go to the table as they are
  A* weights;
};

template <class On, class A>
States<A> MessagesOfGroups(const Problem& problem, Routes& routes, const Upstream& upstream,
                           Device& device) {
  const Layout& layout = routes.layout;
  if (upstream.reduction == Reduction::kSum && upstream.data &&
      problem.dtype == RealOf(problem.dtype)) {
    return {static_cast<A*>(const_cast<void*>(upstream.data)), 0};
  }
  States<A> summaries;
  if (On::Summary::kReadsRows) {
    if (!routes.summaries) routes.summaries = PlanFold(problem, layout, device);
    summaries = AllocateStates<A>(device, On::Summary::kFields, layout.groups, problem.width);
    VisitDType(problem.dtype, [&](auto tag) {
      RowFolds<typename decltype(tag)::Type>::Summarize(problem, RowsOf(problem, layout),
                                                        *routes.summaries, upstream.reduction,
                                                        summaries.data, device);
    });
  }
  return Seed<On, A>(layout, problem.width, summaries, {upstream.data, problem.dtype}, device);
}

template <class On, class A>
void Deliver(const Problem& problem, const Layout& layout, const Inbox<A>& inbox,
             const Target<A>& target, Device& device) {
  const Delivery<A> delivery = {RowsOf(problem, layout), problem.dtype, layout.slots, inbox};
  if (target.rows.data) DeliverToRows<On>(delivery, target.earlier, target.rows, device);
  if constexpr (On::Forward::kReadsWeights) DeliverToWeights<On>(delivery, target.weights, device);
}

// Returns the groups' messages.
template <class A>
const A* SendMessages(const Problem& problem, Routes& routes, const Upstream& upstream,
                      const Target<A>& target, Device& device) {
  const Layout& layout = routes.layout;
  Inbox<A> inbox = {routes.coverage, {}, {}, &layout.survey->overlap};
  VisitRecipe<A>(upstream.reduction, problem.weighted(), [&](auto tag) {
    if constexpr (kHasMessage<decltype(tag)>) {
      using On = typename decltype(tag)::template On<A>;
      inbox.of_groups = MessagesOfGroups<On, A>(problem, routes, upstream, device);
      if (layout.known.overlap > 0) {
        if (!routes.overlap) {
          routes.overlap =
              PlanOverlap(layout, inbox.overlap, layout.known.overlap, problem.width, device);
        }
        inbox.of_slots =
            CombineMessages<typename On::Message>(*routes.overlap, inbox.of_groups, device);
      }
      Deliver<On>(problem, layout, inbox, target, device);
    }
  });
  return inbox.of_groups.data;
}

template <class A>
void SpreadOne(const Problem& problem, Routes& routes, const Upstream& upstream,
               const Target<A>& target, Device& device) {
  switch (FamilyOf(upstream.reduction)) {
    case Family::kFold:
      SendMessages(problem, routes, upstream, target, device);
      return;
    case Family::kPick: {
      Routes one_row(KeepOneRow(routes.layout, upstream.reduction, device), device);
      SendMessages(problem, one_row, {Reduction::kSum, upstream.data}, target, device);
      return;
    }
    case Family::kProduct: {
      const Floats<A> data = {upstream.data, problem.dtype};
      const Inbox<A> inbox = ProductInbox(problem, routes.layout, routes.coverage, data, device);
      return Deliver<Sum<A>>(problem, routes.layout, inbox, target, device);
    }
    case Family::kPlace:
    case Family::kCount:
      return;  // they have no gradient
  }
}

// Whether the table's gradient can be summed from the groups' messages, so that the gradient of the
// gathered rows is never built.
bool SumsByGroup(const Problem& problem, const Layout& layout,
                 const std::vector<Upstream>& upstreams) {
  return problem.gathers() && layout.known.overlap == 0 && upstreams.size() == 1 &&
         IsLinear(upstreams[0].reduction) && FamilyOf(upstreams[0].reduction) == Family::kFold;
}

// Writes the gradients of the weights and, unless x is gathered, of x. If it is, returns the terms.
template <class A>
SlotGradients SpreadAll(const Problem& problem, Routes& routes,
                        const std::vector<Upstream>& upstreams, const Gradients& gradients,
                        Device& device) {
  A* weights = static_cast<A*>(gradients.weights);
  if (problem.weighted()) Zero(device, weights, problem.positions() * sizeof(A));
  if (SumsByGroup(problem, routes.layout, upstreams)) {
    return {SendMessages<A>(problem, routes, upstreams[0], {nullptr, {}, weights}, device), true};
  }
  // 16-bit gradients are rounded once, by the last upstream.
  const DType real = RealOf(problem.dtype);
  A* running = static_cast<A*>(gradients.x);
  if (problem.gathers() || (problem.dtype != real && upstreams.size() > 1)) {
    running = Allocate<A>(device, problem.positions() * problem.width);
  }
  for (const Upstream& upstream : upstreams) {
    Target<A> target = {
        &upstream == &upstreams.front() ? nullptr : running, {running, real}, weights};
    if (&upstream == &upstreams.back() && !problem.gathers()) {
      target.rows = {gradients.x, problem.dtype};
    }
    SpreadOne(problem, routes, upstream, target, device);
  }
  return {running, false};
}

// Turns the part of `data` that belongs to each spoiled example into NaN. Where the examples share
// all of it, `per_example` is 0.
void Spoil(const Layout& layout, void* data, int64_t bytes, int64_t per_example, Device& device) {
  const bool* spoiled = layout.spoiled;
  ForEachIf(device, {&layout.survey->faulty, 1}, bytes, [=] __device__(int64_t at) {
    if (per_example == 0 || spoiled[at / per_example]) {
      static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(kSpoiledBits);
    }
  });
}

void SpoilGradients(const Problem& problem, const Layout& layout, const Gradients& gradients,
                    Device& device) {
  const int64_t per_example = problem.outer * problem.rows;
  Spoil(layout, gradients.x, problem.rows_of_x() * problem.row_bytes(),
        problem.gathers() ? 0 : per_example * problem.row_bytes(), device);
  if (problem.weighted()) {
    const int64_t size = SizeOf(RealOf(problem.dtype));
    Spoil(layout, gradients.weights, problem.positions() * size, per_example * size, device);
  }
}

}  // namespace

void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Device& device) {
  const bool sparse = problem.gathers() && gradients.allocate_rows;
  if (upstreams.empty()) Fail("a gradient needs at least one reduction");
  if (sparse && !device.can_raise()) Fail("a sparse gradient has no static shape");
  Routes routes(Lower(problem, device), device);
  TableUses uses = {};
  if (problem.gathers()) {
    uses = FindTableUses(problem, routes.layout, routes.coverage, sparse, device);
  }
  const SlotGradients terms = problem.dtype == DType::kFloat64
                                  ? SpreadAll<double>(problem, routes, upstreams, gradients, device)
                                  : SpreadAll<float>(problem, routes, upstreams, gradients, device);
  if (sparse) {
    return Settle(problem, routes.layout, "", device, [=, &device](const Survey& survey) {
      Layout layout = routes.layout;
      layout.known = survey;
      SumIntoTable(problem, layout, routes.coverage, uses, terms, gradients, device);
    });
  }
  if (problem.gathers()) {
    SumIntoTable(problem, routes.layout, routes.coverage, uses, terms, gradients, device);
  }
  if (!device.can_raise()) SpoilGradients(problem, routes.layout, gradients, device);
  Settle(problem, routes.layout, "", device);
}

}  // namespace tps::cuda
