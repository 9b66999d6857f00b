#include "cc/tensorflow/attributes.h"

#include <string>
#include <vector>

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

}  // namespace

template <class Node>
Attributes::Attributes(Op op, const Node& node, bool selects) {
  const auto type = Get<tf::DataType>(node, "T");
  call.op = op;
  call.grouping = ParseGrouping(Get<std::string>(node, "grouping"));
  call.like_x.element = ElementOf(type);
  const auto axes = Get<std::vector<int64_t>>(node, "axis");
  if (axes.size() > 1) Fail("axis takes at most one number, not ", axes.size());
  if (!axes.empty()) call.axis = axes[0];

  // An optional operand is a list of at most one tensor.
  int next = 0;
  const auto take = [&](const char* name, size_t count, tf::DataType own,
                        std::optional<Array>& array) -> std::optional<int> {
    if (count > 1) Fail(name, " takes at most one tensor, not ", count);
    if (count == 0) return std::nullopt;
    array = Array{ElementOf(own)};
    return next++;
  };
  const auto take_typed = [&](const std::string& name, std::optional<Array>& array) {
    const auto types = Get<Types>(node, ("T" + name).c_str());
    return take(name.c_str(), types.size(), types.empty() ? type : types[0], array);
  };
  if (op == Op::kSpread) {
    call.sparse = Get<bool>(node, "sparse");
    call.wanted = ParseWanted(Get<std::string>(node, "gradients"));
    call.upstreams.assign(next = Get<int>(node, "N"), call.like_x);
    inputs.x_shape = next++;
  }
  inputs.x = take("x", op == Op::kSpread ? Get<int>(node, "Nx") : 1, type, call.x);
  inputs.groups = take_typed("groups", call.groups);
  if (op != Op::kSpread && op != Op::kScan) {
    inputs.num_groups =
        take("num_groups", Get<int>(node, "Nnum_groups"), tf::DT_INT64, call.num_groups);
  }
  inputs.mask = take("mask", Get<int>(node, "Nmask"), tf::DT_BOOL, call.mask);
  if (selects) {
    inputs.gather = take_typed("gather", call.gather);
    return;
  }
  if (!IsSoftmax(op)) {
    inputs.weights = take_typed("weights", call.weights);
    const auto types = op == Op::kScan ? Types() : Get<Types>(node, "Tgather");
    if (!types.empty()) inputs.gather = take("gather", 1, types[0], call.gather);
    for (size_t at = 1; at < types.size(); ++at)
      call.sorted_edges.push_back({ElementOf(types[at])});
    for (const std::string& name : Get<std::vector<std::string>>(node, "reductions")) {
      call.reductions.push_back(ParseReduction(name));
    }
  }
  if (op == Op::kPool) {
    call.empty = Get<std::vector<int64_t>>(node, "empty");
    call.missing = {Get<bool>(node, "skipna"), Get<int64_t>(node, "min_count"),
                    Get<int64_t>(node, "ddof")};
  }
  if (op == Op::kScan) call.scan_order = {Get<bool>(node, "reverse"), Get<bool>(node, "exclusive")};
  call.CheckTypes();
  if (op != Op::kPool) return;
  call.fault = Get<std::string>(node, "fault");
  Types results;
  for (const Reduction each : call.reductions) {
    results.push_back(IsIndexValued(each) ? tf::DT_INT64 : type);
  }
  if (Get<Types>(node, "Tresults") != results) {
    Fail("Tresults must be ", tf::DataTypeSliceString(results));
  }
}

template Attributes::Attributes(Op, const tf::shape_inference::InferenceContext&, bool);
template Attributes::Attributes(Op, const tf::OpKernelConstruction&, bool);

template <class Node>
SelectAttributes::SelectAttributes(const Node& node)
    : rows(Op::kPool, node, /*selects=*/true),
      call(rows.call, Get<std::vector<std::string>>(node, "statistics"),
           Get<std::vector<int64_t>>(node, "numerators"),
           Get<std::vector<int64_t>>(node, "denominators"), Get<int64_t>(node, "k"),
           Get<bool>(node, "skipna")) {
  rows.call = call.rows;
  const Types types = Get<Types>(node, "Tresults");
  const std::vector<Selected>& results = call.selection.results;
  if (types.size() != results.size()) Fail("Tresults needs one type for each statistic");
  for (size_t at = 0; at < types.size(); ++at) {
    Array{ElementOf(types[at])}.ExpectElement("a result",
                                              call.ResultElement(results[at].statistic));
  }
}

template SelectAttributes::SelectAttributes(const tf::shape_inference::InferenceContext&);
template SelectAttributes::SelectAttributes(const tf::OpKernelConstruction&);

Element ElementOf(tf::DataType type) {
  constexpr std::pair<tf::DataType, Element> kTypes[] = {
      {tf::DT_FLOAT, {DType::kFloat32, kFloat}},
      {tf::DT_DOUBLE, {DType::kFloat64, kFloat}},
      {tf::DT_HALF, {DType::kFloat16, kFloat}},
      {tf::DT_BFLOAT16, {DType::kBFloat16, kFloat}},
      {tf::DT_INT8, {DType::kInt8, kInteger}},
      {tf::DT_INT16, {DType::kInt16, kInteger}},
      {tf::DT_INT32, {DType::kInt32, kInteger}},
      {tf::DT_INT64, {DType::kInt64, kInteger}},
      {tf::DT_UINT8, {DType::kUInt8, kInteger}},
      {tf::DT_UINT16, {DType::kUInt16, kInteger}},
      {tf::DT_UINT32, {DType::kUInt32, kInteger}},
      {tf::DT_UINT64, {DType::kUInt64, kInteger}},
      {tf::DT_COMPLEX64, {DType::kFloat32, kComplex}},
      {tf::DT_COMPLEX128, {DType::kFloat64, kComplex}},
      {tf::DT_BOOL, {DType::kUInt8, kBool}}};
  for (const auto& [known, element] : kTypes) {
    if (known == type) return element;
  }
  Fail("cannot pool ", tf::DataTypeString(type), " data");
}

}  // namespace tps::glue
