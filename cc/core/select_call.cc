#include "cc/core/select_call.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cc/core/error.h"

namespace tps {
namespace {

Statistic ParseStatistic(const std::string& name, Element element) {
  const auto found = std::find(std::begin(kStatisticNames), std::end(kStatisticNames), name);
  if (found == std::end(kStatisticNames)) Fail("unknown statistic '", name, "'");
  const auto statistic = static_cast<Statistic>(found - kStatisticNames);
  if (element.kind == kComplex || (IsOfQuantile(statistic) && element.kind != kFloat)) {
    Fail("there is no '", name, "' of ", element.name(), " data");
  }
  return statistic;
}

}  // namespace

SelectCall::SelectCall(Call operands, const std::vector<std::string>& statistics,
                       const std::vector<int64_t>& numerators,
                       const std::vector<int64_t>& denominators, int64_t k, bool skipna)
    : rows(std::move(operands)), selection{{}, nullptr, k, skipna} {
  if (statistics.empty()) Fail("statistics must name at least one");
  if (numerators.size() != statistics.size() || denominators.size() != statistics.size()) {
    Fail("numerators and denominators need one number for each statistic");
  }
  for (size_t at = 0; at < statistics.size(); ++at) {
    const int64_t numerator = numerators[at], denominator = denominators[at];
    if (numerator < 0 || numerator > denominator || denominator < 1 || denominator > kMostRanks) {
      Fail("the quantile ", numerator, "/", denominator, " is not from 0 to 1 in 31-bit terms");
    }
    const Statistic statistic = ParseStatistic(statistics[at], rows.like_x.element);
    selection.results.push_back({statistic, {numerator, denominator}});
    if (IsOfTop(statistic) != selection.is_top()) Fail("the top values need an op of their own");
  }
  if (k < 0) Fail("k = ", k, " is negative");
  if (selection.is_top() && skipna) Fail("the top values take no skipna");
  rows.op = Op::kPool;
  rows.reductions = {Reduction::kCount};
  rows.empty = {0};
  rows.CheckTypes();
}

Element SelectCall::ResultElement(Statistic statistic) const {
  const Element element = rows.like_x.element;
  if (statistic == Statistic::kTop) return element;
  const bool is_real = statistic == Statistic::kQuantile || statistic == Statistic::kFraction;
  return Element::Of(is_real ? RealOf(element.storage) : DType::kInt64);
}

Shape SelectCall::ResultShape(const Geometry& geometry) const {
  Shape shape = geometry.ResultShape();
  if (selection.is_top()) shape.insert(shape.begin() + AxisOfTop(geometry), selection.k);
  return shape;
}

Problem SelectCall::Read() const {
  empty.ExpectElement("empty", Element::Of(DType::kInt64));
  empty.ExpectShape("empty", {static_cast<int64_t>(selection.results.size())});
  Call counted = rows;
  if (Shape* given = rows.result_shape ? &*counted.result_shape : nullptr) {
    // Ids take their number of groups from a pool's shape, which lacks the dimension of k.
    const size_t axis = AxisOfTop(Resolve(rows.Shapes()));
    if (selection.is_top() && axis < given->size()) given->erase(given->begin() + axis);
  }
  const Problem problem = counted.Read();
  if (problem.rows > kMostRanks) {
    Fail("order statistics take fewer than 2**31 rows along the axis, not ", problem.rows);
  }
  return problem;
}

Selection SelectCall::WithOutputs(const Problem& problem, const Outputs& outputs) const {
  Selection filled = selection;
  filled.empty = static_cast<const int64_t*>(empty.data);
  int at = 0;
  for (Selected& result : filled.results) {
    result.data = outputs(at++, {ResultElement(result.statistic), ResultShape(problem.geometry)});
  }
  return filled;
}

}  // namespace tps
