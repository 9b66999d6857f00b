#include "cc/tensorflow/attributes.h"

#include <string>

#include "cc/tensorflow/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tps::glue {
namespace {

namespace tf = ::tensorflow;

template <class T, class Node>
T Get(const Node& node, const char* name) {
  T value;
  Check(node.GetAttr(name, &value));
  return value;
}

using Types = std::vector<tf::DataType>;

// An optional operand is a list of at most one tensor.
template <class Node>
Inputs FindInputs(Op op, const Node& node) {
  int next = op == Op::kSpread ? Get<int>(node, "N") : 0;
  const auto take = [&](const char* name, size_t count) {
    if (count > 1) Fail(name, " takes at most one tensor, not ", count);
    return count ? std::optional<int>(next++) : std::nullopt;
  };
  Inputs inputs;
  inputs.x_shape = take("x_shape", op == Op::kSpread);
  inputs.x = take("x", op == Op::kSpread ? Get<int>(node, "Nx") : 1);
  inputs.groups = take("groups", Get<Types>(node, "Tgroups").size());
  if (op != Op::kSpread) inputs.num_groups = take("num_groups", Get<int>(node, "Nnum_groups"));
  inputs.mask = take("mask", Get<int>(node, "Nmask"));
  if (op == Op::kSoftmax) return inputs;
  inputs.weights = take("weights", Get<Types>(node, "Tweights").size());
  inputs.gather = take("gather", Get<Types>(node, "Tgather").size());
  return inputs;
}

// The core sees bools as bytes and complex numbers as pairs, which suits only some reductions.
void CheckDisguise(tf::DataType type, Reduction reduction, bool weighted) {
  const bool suits = type == tf::DT_BOOL
                         ? PicksOneRow(reduction) || IsIndexValued(reduction) ||
                               reduction == Reduction::kMin || reduction == Reduction::kMax
                         : !tf::DataTypeIsComplex(type) || (IsLinear(reduction) && !weighted);
  if (suits) return;
  Fail("there is no ", weighted ? "weighted '" : "'", kReductionNames[static_cast<int>(reduction)],
       "' of ", tf::DataTypeString(type), " data");
}

}  // namespace

template <class Node>
Attributes::Attributes(Op op, const Node& node)
    : inputs(FindInputs(op, node)), grouping(ParseGrouping(Get<std::string>(node, "grouping"))) {
  const auto type = Get<tf::DataType>(node, "T");
  dtype = CoreType(type);
  parts = tf::DataTypeIsComplex(type) ? 2 : 1;
  const auto axes = Get<std::vector<int64_t>>(node, "axis");
  if (axes.size() > 1) Fail("axis takes at most one number, not ", axes.size());
  if (!axes.empty()) axis = axes[0];
  if (inputs.groups.has_value() == (grouping == Grouping::kWhole)) {
    Fail("groups must be given for every grouping but 'whole'");
  }
  if (inputs.num_groups && grouping != Grouping::kIds) Fail("num_groups goes with ids only");
  if (op == Op::kSoftmax) {
    if (grouping == Grouping::kRanges) Fail("softmax takes no ranges, as they may overlap");
    reductions = {Reduction::kLogSumExp};
    return;
  }

  const bool weighted = inputs.weights.has_value();
  if (weighted && CoreType(Get<Types>(node, "Tweights")[0]) != RealOf(dtype)) {
    Fail("weights must be float64 for float64 data, and float32 otherwise");
  }
  Types result_types;
  for (const std::string& name : Get<std::vector<std::string>>(node, "reductions")) {
    const Reduction reduction = reductions.emplace_back(ParseReduction(name));
    CheckReduction(reduction, dtype, weighted);
    CheckDisguise(type, reduction, weighted);
    if (op == Op::kSpread) CheckGradient(reduction, dtype, weighted, inputs.x.has_value());
    result_types.push_back(IsIndexValued(reduction) ? tf::DT_INT64 : type);
  }
  if (op == Op::kPool) {
    empty = Get<std::vector<int64_t>>(node, "empty");
    if (empty.size() != reductions.size()) Fail("empty needs one value for each reduction");
    if (Get<Types>(node, "Tresults") != result_types) {
      Fail("Tresults must be ", tf::DataTypeSliceString(result_types));
    }
  } else {
    sparse = Get<bool>(node, "sparse");
    if (sparse && !inputs.gather) Fail("only the gradient of a gathered x can be sparse");
    if (Get<int>(node, "N") != static_cast<int>(reductions.size())) {
      Fail("upstreams needs one tensor for each reduction");
    }
  }
}

template Attributes::Attributes(Op, const tf::shape_inference::InferenceContext&);
template Attributes::Attributes(Op, const tf::OpKernelConstruction&);

DType CoreType(tf::DataType type) {
  switch (type) {
    case tf::DT_HALF:
      return DType::kFloat16;
    case tf::DT_BFLOAT16:
      return DType::kBFloat16;
    case tf::DT_FLOAT:
    case tf::DT_COMPLEX64:
      return DType::kFloat32;
    case tf::DT_DOUBLE:
    case tf::DT_COMPLEX128:
      return DType::kFloat64;
    case tf::DT_INT8:
      return DType::kInt8;
    case tf::DT_INT16:
      return DType::kInt16;
    case tf::DT_INT32:
      return DType::kInt32;
    case tf::DT_INT64:
      return DType::kInt64;
    case tf::DT_BOOL:
    case tf::DT_UINT8:
      return DType::kUInt8;
    case tf::DT_UINT16:
      return DType::kUInt16;
    case tf::DT_UINT32:
      return DType::kUInt32;
    case tf::DT_UINT64:
      return DType::kUInt64;
    default:
      Fail("cannot pool ", tf::DataTypeString(type), " data");
  }
}

void MatchUpstream(const Shape& upstream, Problem& problem) {
  if (problem.grouping() == Grouping::kIds && upstream.size() == problem.geometry.data.size()) {
    problem.SetGroups(upstream[problem.geometry.axis]);
  }
  if (upstream != problem.geometry.ResultShape()) {
    Fail("an upstream gradient has shape ", ToString(upstream), ", but the result has shape ",
         ToString(problem.geometry.ResultShape()));
  }
}

}  // namespace tps::glue
