#include "cc/core/call.h"

#include <algorithm>

#include "cc/core/edges.h"
#include "cc/core/error.h"

namespace tps {
namespace {

const Element kInt32 = Element::Of(DType::kInt32), kInt64 = Element::Of(DType::kInt64);

void CheckIndices(const char* name, const std::optional<Array>& array) {
  if (array) array->ExpectIndices(name);
}

// A spread may have only some of its pool's reductions.
bool MayIgnoreWeights(const Call& call) {
  return call.op == Op::kSpread ||
         std::any_of(call.reductions.begin(), call.reductions.end(),
                     [](Reduction one) { return PropertiesOf(one).weights != Weights::kNever; });
}

void CheckReduction(const Call& call, Reduction reduction) {
  const Properties& properties = PropertiesOf(reduction);
  const Element element = call.like_x.element;
  const bool weighted = call.weights.has_value();
  const bool ignores = properties.ignores_weights() && MayIgnoreWeights(call);
  if ((!ignores && properties.weights == (weighted ? Weights::kNever : Weights::kRequired)) ||
      !(element.kind & (weighted ? int{kFloat} : properties.kinds))) {
    Fail("there is no '", properties.name, "' of ", element.name(), " data ",
         weighted ? "with" : "without", " weights");
  }
  if (call.op == Op::kPool) return;
  if (!IsFloat(element.storage)) Fail(element.name(), " data has no gradient");
  if (IsIndexValued(reduction)) Fail("'", properties.name, "' has no gradient");
  if (!call.x && (weighted || !properties.linear)) {
    Fail("the gradient of '", properties.name, "' needs x");
  }
}

void CheckMissing(const Call& call) {
  const Missing& missing = call.missing;
  if (missing.min_count < 1) Fail("min_count must be at least 1, not ", missing.min_count);
  if (missing.ddof < 0 || missing.ddof == INT64_MAX) Fail("there is no ddof of ", missing.ddof);
  const Element element = call.like_x.element;
  const bool is_plain = element.kind == kFloat && SizeOf(element.storage) >= 4 && !call.weights;
  for (const Reduction reduction : call.reductions) {
    if (call.weights && missing.Ddof(reduction)) Fail("with weights, var and std need ddof=0");
    if (missing.skipna && !(is_plain && CanSkip(reduction))) {
      Fail("the op has no skipna for this '", PropertiesOf(reduction).name, "'");
    }
  }
}

void CheckScan(const Call& call) {
  if (call.grouping == Grouping::kRanges || call.gather) Fail("scan takes no ranges and no gather");
  const Element element = call.like_x.element;
  const bool has_floats = element.kind == kFloat && SizeOf(element.storage) >= 4;
  if (!has_floats && !(element == kInt64)) Fail("cannot scan ", element.name(), " data");
  const auto is = [&](Reduction one) { return call.reductions == std::vector{one}; };
  if (!is(Reduction::kSum) && !is(Reduction::kProd) && !is(Reduction::kMin) &&
      !is(Reduction::kMax)) {
    Fail("the op scans one of sum, prod, min and max");
  }
  if (call.weights && !(has_floats && is(Reduction::kSum) && call.scan_order.exclusive)) {
    Fail("only an exclusive sum of floats takes weights in a scan");
  }
}

const int32_t* SortedEdgesOf(const Call& call, size_t at, const Problem& problem) {
  if (at >= call.sorted_edges.size()) return nullptr;
  const Array& sorted = call.sorted_edges[at];
  if (sorted.shape == Shape{kRowsOfSortedEdges, 0}) return nullptr;
  call.gather->ExpectRank("a gather with sorted edges", 1);
  sorted.ExpectShape("sorted edges", {kRowsOfSortedEdges, problem.rows});
  return static_cast<const int32_t*>(sorted.data);
}

}  // namespace

void Call::CheckTypes() const {
  if (groups.has_value() == (grouping == Grouping::kWhole)) {
    Fail("groups must be given for every grouping but 'whole'");
  }
  if (num_groups && grouping != Grouping::kIds) Fail("num_groups goes with ids only");
  if (!x && op != Op::kSpread) Fail("x must be given");
  if (sparse && !gather) Fail("only the gradient of a gathered x can be sparse");
  if (wanted == Wanted::kWeights && (sparse || !weights)) {
    Fail("gradients='weights' needs weights, and cannot be sparse");
  }
  if (sorted_edges.size() > (gather && grouping == Grouping::kIds ? 2 : 0)) {
    Fail("gather takes one tensor, and with ids at most two of sorted edges after it");
  }
  for (const Array& sorted : sorted_edges) sorted.ExpectElement("sorted edges", kInt32);
  CheckIndices("groups", groups);
  CheckIndices("gather", gather);
  if (x) x->ExpectElement("x", like_x.element);
  if (mask) mask->ExpectElement("mask", {DType::kUInt8, kBool});
  if (weights) weights->ExpectElement("weights", Element::Of(RealOf(like_x.element.storage)));
  if (num_groups) num_groups->ExpectElement("num_groups", kInt64);
  for (const Array& upstream : upstreams) upstream.ExpectElement("an upstream", like_x.element);
  switch (op) {
    case Op::kLogSoftmax:
      if (const Element own = like_x.element; !(own == Element::Of(RealOf(own.storage)))) {
        Fail("the op LogSoftmax takes float32 or float64, not ", own.name());
      }
      [[fallthrough]];
    case Op::kSoftmax:
      if (grouping == Grouping::kRanges) Fail("softmax takes no ranges, as they may overlap");
      if (gather || weights) Fail("softmax takes no gather and no weights");
      return CheckReduction(*this, Reduction::kLogSumExp);
    case Op::kScan:
      return CheckScan(*this);
    case Op::kPool:
      CheckMissing(*this);
      if (empty.size() != reductions.size()) Fail("empty needs one value for each reduction");
      break;
    case Op::kSpread:
      if (upstreams.size() != reductions.size()) {
        Fail("upstreams needs one tensor for each reduction");
      }
      break;
  }
  if (reductions.empty()) Fail("reductions must name at least one");
  for (const Reduction reduction : reductions) CheckReduction(*this, reduction);
}

Element Call::ResultElement(Reduction reduction) const {
  return IsIndexValued(reduction) ? kInt64 : like_x.element;
}

Signature Call::Shapes() const {
  const auto shape_of = [](const std::optional<Array>& array) {
    return array ? std::optional<Shape>(array->shape) : std::nullopt;
  };
  return {grouping,        axis,
          like_x.shape,    groups ? groups->shape : Shape(),
          shape_of(mask),  shape_of(weights),
          shape_of(gather)};
}

bool Call::MustCountGroups() const {
  if (op == Op::kScan) return false;  // its result has no axis of groups
  return grouping == Grouping::kIds && !num_groups && !result_shape && upstreams.empty();
}

Problem Call::Read() const {
  CheckTypes();
  for (const int64_t size : like_x.shape) {
    if (size < 0) Fail("x_shape (or num_rows) holds the negative size ", size);
  }
  if (x) x->ExpectShape("x", like_x.shape);
  if (op == Op::kScan && weights) weights->ExpectShape("weights", like_x.shape);
  Problem problem(Shapes(), like_x.element.storage, like_x.element.parts());
  problem.missing = missing;
  if (x) problem.x = x->data;
  if (groups) problem.index = IndicesOf(*groups);
  if (mask) problem.mask = static_cast<const bool*>(mask->data);
  if (weights) problem.weights = weights->data;
  if (gather) problem.gather = IndicesOf(*gather);
  problem.by_group = SortedEdgesOf(*this, 0, problem);
  problem.by_row = SortedEdgesOf(*this, 1, problem);
  if (num_groups) {
    num_groups->ExpectRank("num_groups", 0);
    problem.SetGroups(*static_cast<const int64_t*>(num_groups->data));
  } else if (grouping == Grouping::kIds && op != Op::kScan && !MustCountGroups()) {
    // A result of another rank fails the check of its shape.
    const Shape& result = result_shape ? *result_shape : upstreams[0].shape;
    const bool has_rank = result.size() == problem.geometry.data.size();
    problem.SetGroups(has_rank ? result[problem.geometry.axis] : 0);
  }
  for (const Array& upstream : upstreams) {
    upstream.ExpectShape(
        "the values of the groups (the x of broadcast, the queries of dot, or an upstream "
        "gradient)",
        problem.geometry.ResultShape());
  }
  return problem;
}

std::vector<Result> ResultsOf(const Call& call, const Problem& problem, const Outputs& outputs) {
  std::vector<Result> results;
  for (size_t at = 0; at < call.reductions.size(); ++at) {
    const Reduction reduction = call.reductions[at];
    void* data = outputs(at, {call.ResultElement(reduction), problem.geometry.ResultShape()});
    results.push_back({reduction, data, static_cast<uint64_t>(call.empty[at])});
  }
  return results;
}

std::vector<Upstream> UpstreamsOf(const Call& call) {
  // The softmax of a group is the gradient of its logsumexp.
  if (call.op == Op::kSoftmax) return {{Reduction::kLogSumExp, nullptr}};
  std::vector<Upstream> upstreams;
  for (size_t at = 0; at < call.reductions.size(); ++at) {
    upstreams.push_back({call.reductions[at], call.upstreams[at].data});
  }
  return upstreams;
}

Gradients GradientsOf(const Call& call, const Outputs& outputs) {
  Gradients gradients;
  gradients.wanted = call.wanted;
  if (call.sparse) {
    gradients.allocate_rows = [like_x = call.like_x, outputs](int64_t count) -> SparseRows {
      Array values = like_x;
      values.shape[0] = count;
      return {static_cast<int64_t*>(outputs(kSparseRows, {kInt64, {count}})),
              outputs(kXGradient, values)};
    };
  } else if (gradients.wants_x()) {
    gradients.x = outputs(kXGradient, call.like_x);
  }
  if (call.weights && gradients.wants_weights()) {
    gradients.weights = outputs(kWeightsGradient, *call.weights);
  }
  return gradients;
}

Windows WindowsCall::Read() const {
  times.ExpectRank("times", 1);
  window.ExpectRank("window", 0);
  for (const auto& [name, element] :
       {std::pair{"times", times.element}, {"window", window.element}}) {
    if (SizeOf(element.storage) != 8 || element.kind == kComplex) {
      Fail(name, " must be int64, uint64 or float64, not ", element.name());
    }
  }
  if (closed != "right" && closed != "left" && closed != "both" && closed != "neither") {
    Fail("unknown closed '", closed, "'");
  }
  CheckIndices("lengths", lengths);
  Windows windows = WindowsOf(window.element.storage, window.data, closed);
  windows.dtype = times.element.storage;
  windows.times = times.data;
  windows.rows = times.shape[0];
  if ((windows.has_lengths = lengths.has_value())) {
    lengths->ExpectRank("lengths", 1);
    windows.lengths = IndicesOf(*lengths);
    windows.series = lengths->shape[0];
  }
  return windows;
}

}  // namespace tps
