// The op definitions. SavedModels store these names, inputs and attributes, so they are a file
// format: add attributes with defaults, and change nothing else.
//
// An optional operand, and the optional `axis`, is a list with no element or one. Only `gather` may
// go on, with results of SortEdges: that by group, and then that by row.

#include "cc/core/edges.h"
#include "cc/tensorflow/attributes.h"
#include "cc/tensorflow/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tps::glue {
namespace {

using ::tensorflow::shape_inference::DimensionHandle;
using ::tensorflow::shape_inference::InferenceContext;
using ::tensorflow::shape_inference::ShapeHandle;

Shape SizesOf(InferenceContext* context, ShapeHandle handle) {
  Shape shape;
  for (int at = 0; at < context->Rank(handle); ++at) {
    shape.push_back(context->Value(context->Dim(handle, at)));
  }
  return shape;
}

ShapeHandle ResultShape(InferenceContext* context, const Attributes& attributes,
                        const SelectCall* select = nullptr) {
  const Inputs& inputs = attributes.inputs;
  const auto lacks_rank = [&](std::optional<int> input) {
    return input && !context->RankKnown(context->input(*input));
  };
  if (lacks_rank(inputs.x) || lacks_rank(inputs.gather)) return context->UnknownShape();
  if (lacks_rank(inputs.groups)) {
    const int rank =
        context->Rank(context->input(*inputs.x)) + (select && select->selection.is_top());
    return inputs.gather ? context->UnknownShape() : context->UnknownShapeOfRank(rank);
  }
  Call call = attributes.Filled(
      [&](int input, Array& array) { array.shape = SizesOf(context, context->input(input)); });
  if (lacks_rank(inputs.mask)) call.mask.reset();
  if (lacks_rank(inputs.weights)) call.weights.reset();
  Geometry geometry = Resolve(call.Shapes());
  if (inputs.num_groups) {
    DimensionHandle count;
    Check(context->MakeDimForScalarInput(*inputs.num_groups, &count));
    geometry.groups = context->Value(count);
  }
  std::vector<DimensionHandle> sizes;
  for (const int64_t size : select ? select->ResultShape(geometry) : geometry.ResultShape()) {
    sizes.push_back(context->MakeDim(size));
  }
  return context->MakeShape(sizes);
}

absl::Status PoolShapes(InferenceContext* context) {
  return ToStatus([&] {
    const ShapeHandle shape = ResultShape(context, Attributes(Op::kPool, *context));
    for (int at = 0; at < context->num_outputs(); ++at) context->set_output(at, shape);
  });
}

absl::Status SelectShapes(InferenceContext* context) {
  return ToStatus([&] {
    const SelectAttributes attributes(*context);
    const ShapeHandle shape = ResultShape(context, attributes.rows, &attributes.call);
    for (int at = 0; at < context->num_outputs(); ++at) context->set_output(at, shape);
  });
}

absl::Status SpreadShapes(InferenceContext* context) {
  return ToStatus([&] {
    const Attributes attributes(Op::kSpread, *context);
    const Inputs& inputs = attributes.inputs;
    ShapeHandle x;
    Check(context->MakeShapeFromShapeTensor(*inputs.x_shape, &x));
    if (attributes.call.sparse) Check(context->ReplaceDim(x, 0, context->UnknownDim(), &x));
    const ShapeHandle none = context->Vector(int64_t{0});
    const Wanted wanted = attributes.call.wanted;
    context->set_output(0, wanted == Wanted::kWeights ? none : x);
    context->set_output(1, attributes.call.sparse ? context->Vector(context->UnknownDim()) : none);
    if (inputs.weights) {
      context->set_output(2, wanted == Wanted::kX ? none : context->input(*inputs.weights));
    }
  });
}

absl::Status WindowShapes(InferenceContext* context) {
  ShapeHandle times;
  TF_RETURN_IF_ERROR(context->WithRank(context->input(0), 1, &times));
  context->set_output(0, context->Matrix(context->Dim(times, 0), 2));
  return absl::OkStatus();
}

absl::Status RollingShapes(InferenceContext* context) {
  std::vector<ShapeHandle> at;
  TF_RETURN_IF_ERROR(context->input("at", &at));
  ShapeHandle rows, queries, ranges;
  TF_RETURN_IF_ERROR(context->WithRank(context->input(0), 2, &rows));
  TF_RETURN_IF_ERROR(context->WithRank(at.empty() ? rows : at[0], 2, &queries));
  TF_RETURN_IF_ERROR(context->Concatenate(queries, context->Vector(2), &ranges));
  context->set_output(0, rows);
  context->set_output(1, ranges);
  context->set_output(2, queries);
  return absl::OkStatus();
}

constexpr char kGrouping[] = "grouping: {'ranges', 'splits', 'lengths', 'ids', 'whole'}";

// `empty` has, for each reduction, the bits of the result for an empty group. `fault`, if set,
// replaces the message for a bad index: XLA drops assertions, and a pool can stand in for one.
// cc/core/missing.h has `skipna`, `min_count` and `ddof`.
// `dense_table`, here and in other ops, only tells the op's gradient not to be sparse.
REGISTER_OP("PartialSum>Pool")
    .Input("x: T")
    .Input("groups: Tgroups")
    .Input("num_groups: Nnum_groups * int64")
    .Input("mask: Nmask * bool")
    .Input("weights: Tweights")
    .Input("gather: Tgather")
    .Output("results: Tresults")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("reductions: list(string) >= 1")
    .Attr("empty: list(int) >= 1")
    .Attr("Tresults: list(type) >= 1")
    .Attr(
        "T: {half, bfloat16, float, double, int8, int16, int32, int64, uint8, uint16, uint32, "
        "uint64, bool, complex64, complex128}")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nnum_groups: int >= 0")
    .Attr("Nmask: int >= 0")
    .Attr("Tweights: list({float, double}) >= 0")
    .Attr("Tgather: list({int32, int64}) >= 0")
    .Attr("fault: string = ''")
    .Attr("skipna: bool = false")
    .Attr("min_count: int = 1")
    .Attr("ddof: int = 0")
    .Attr("dense_table: bool = false")
    .SetShapeFn(PoolShapes);

// The gradient of Pool. Linear reductions without weights need no x. If `sparse`, x_gradient has
// only the rows of x that `rows` lists; otherwise `rows` is empty. A gradient that `gradients`
// leaves out has the shape [0].
REGISTER_OP("PartialSum>Spread")
    .Input("upstreams: N * T")
    .Input("x_shape: int64")
    .Input("x: Nx * T")
    .Input("groups: Tgroups")
    .Input("mask: Nmask * bool")
    .Input("weights: Tweights")
    .Input("gather: Tgather")
    .Output("x_gradient: T")
    .Output("rows: int64")
    .Output("weights_gradient: Tweights")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("reductions: list(string) >= 1")
    .Attr("sparse: bool = false")
    .Attr("T: {half, bfloat16, float, double, complex64, complex128}")
    .Attr("N: int >= 1")
    .Attr("Nx: int >= 0")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nmask: int >= 0")
    .Attr("Tweights: list({float, double}) >= 0")
    .Attr("Tgather: list({int32, int64}) >= 0")
    .Attr("gradients: {'both', 'x', 'weights'} = 'both'")
    .Attr("dense_table: bool = false")
    .SetShapeFn(SpreadShapes);

// Order statistics; cc/core/selection.h lists them. Each has a quantile, as a fraction, and in
// `empty` the bits of its result for an empty group.
REGISTER_OP("PartialSum>Select")
    .Input("x: T")
    .Input("groups: Tgroups")
    .Input("num_groups: Nnum_groups * int64")
    .Input("mask: Nmask * bool")
    .Input("gather: Tgather")
    .Input("empty: int64")
    .Output("results: Tresults")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("statistics: list(string) >= 1")
    .Attr("numerators: list(int) >= 1")
    .Attr("denominators: list(int) >= 1")
    .Attr("Tresults: list(type) >= 1")
    .Attr("k: int = 0")
    .Attr("skipna: bool = false")
    .Attr(
        "T: {half, bfloat16, float, double, int8, int16, int32, int64, uint8, uint16, uint32, "
        "uint64, bool}")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nnum_groups: int >= 0")
    .Attr("Nmask: int >= 0")
    .Attr("Tgather: list({int32, int64}) >= 0")
    .Attr("dense_table: bool = false")
    .SetShapeFn(SelectShapes);

REGISTER_OP("PartialSum>Softmax")
    .Input("x: T")
    .Input("groups: Tgroups")
    .Input("num_groups: Nnum_groups * int64")
    .Input("mask: Nmask * bool")
    .Output("probabilities: T")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nnum_groups: int >= 0")
    .Attr("Nmask: int >= 0")
    .SetShapeFn(::tensorflow::shape_inference::UnchangedShape);

// A shortcut on the CPU.
REGISTER_OP("PartialSum>LogSoftmax")
    .Input("x: T")
    .Input("groups: Tgroups")
    .Input("num_groups: Nnum_groups * int64")
    .Input("mask: Nmask * bool")
    .Output("logarithms: T")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("T: {float, double}")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nnum_groups: int >= 0")
    .Attr("Nmask: int >= 0")
    .SetShapeFn(::tensorflow::shape_inference::UnchangedShape);

// A shortcut on the CPU for the commonest scans; cc/cpu/backend.h has its rules. `reductions` names
// one.
REGISTER_OP("PartialSum>Scan")
    .Input("x: T")
    .Input("groups: Tgroups")
    .Input("mask: Nmask * bool")
    .Input("weights: Tweights")
    .Output("results: T")
    .Attr(kGrouping)
    .Attr("axis: list(int) >= 0")
    .Attr("reductions: list(string) >= 1")
    .Attr("reverse: bool")
    .Attr("exclusive: bool")
    .Attr("T: {float, double, int64}")
    .Attr("Tgroups: list({int32, int64}) >= 0")
    .Attr("Nmask: int >= 0")
    .Attr("Tweights: list({float, double}) >= 0")
    .SetShapeFn(::tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("PartialSum>WindowRanges")
    .Input("times: T")
    .Input("window: Twindow")
    .Input("lengths: Tlengths")
    .Output("ranges: int64")
    .Attr("closed: {'right', 'left', 'both', 'neither'}")
    .Attr("T: {int64, uint64, double}")
    .Attr("Twindow: {int64, uint64, double}")
    .Attr("Tlengths: list({int32, int64}) >= 0")
    .SetShapeFn(WindowShapes);

// cc/core/rolling.h says what the operands and outputs are.
REGISTER_OP("PartialSum>RollingRanges")
    .Input("times: Ttimes")
    .Input("keys: Nkeys * int64")
    .Input("mask: Nmask * bool")
    .Input("at: Tat")
    .Input("at_keys: Nat_keys * int64")
    .Input("at_mask: Nat_mask * bool")
    .Input("window: Twindow")
    .Output("order: int64")
    .Output("ranges: int64")
    .Output("places: int64")
    .Attr("closed: {'right', 'left', 'both', 'neither'}")
    .Attr("max_rows: int = -1")
    .Attr("Ttimes: list({int64, uint64, double}) >= 0")
    .Attr("Nkeys: int >= 0")
    .Attr("Nmask: int >= 0")
    .Attr("Tat: list({int64, uint64, double}) >= 0")
    .Attr("Nat_keys: int >= 0")
    .Attr("Nat_mask: int >= 0")
    .Attr("Twindow: {int64, uint64, double}")
    .SetShapeFn(RollingShapes);

// See cc/core/row_update.h.
REGISTER_OP("PartialSum>UpdateRows")
    .Input("variables: N * resource")
    .Input("values: T")
    .Input("rows: Trows")
    .Input("settings: T")
    .Attr("has_padding: bool")
    .Attr("N: int >= 1")
    .Attr("T: {float, double}")
    .Attr("Trows: {int32, int64}")
    .SetIsStateful()
    .SetShapeFn([](InferenceContext*) { return absl::OkStatus(); });

// See cc/core/last_rows.h.
REGISTER_OP("PartialSum>PoolLastRows")
    .Input("x: T")
    .Output("result: T")
    .Attr("reduction: {'sum', 'mean', 'min', 'max', 'var', 'std'}")
    .Attr("size: int")
    .Attr("lag: int")
    .Attr("min_count: int")
    .Attr("ddof: int")
    .Attr("empty: int")
    .Attr("T: {float, double}")
    .Attr("axis: int = -2")
    .SetShapeFn(::tensorflow::shape_inference::UnchangedShape);

// See cc/core/edges.h. It does not take the numbers of groups or rows, for which each layer has
// tensors of its own, so that TensorFlow and XLA can merge the sorts of all layers into one.
REGISTER_OP("PartialSum>SortEdges")
    .Input("ids: Tids")
    .Input("gather: Tgather")
    .Input("mask: Nmask * bool")
    .Output("sorted: int32")
    .Attr("by_rows: bool")
    .Attr("Tids: {int32, int64}")
    .Attr("Tgather: {int32, int64}")
    .Attr("Nmask: int >= 0")
    .SetShapeFn([](InferenceContext* context) {
      context->set_output(0, context->Matrix(kRowsOfSortedEdges, context->UnknownDim()));
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tps::glue
