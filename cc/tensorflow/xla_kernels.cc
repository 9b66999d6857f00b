// The ops under XLA: each becomes one custom call. This is one file because its headers are slow.

#include "cc/core/edges.h"
#include "cc/cpu/host.h"
#include "cc/cpu/tuning.h"
#include "cc/cuda/scratch.h"
#include "cc/tensorflow/attributes.h"
#include "cc/tensorflow/rolling.h"
#include "cc/tensorflow/xla_call.h"
#include "cc/xla/handlers.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "xla/ffi/api/api.h"

namespace xla::ffi {
// The header that declares it differs between versions of TensorFlow.
const XLA_FFI_Api* GetXlaFfiApi();
}  // namespace xla::ffi

namespace tps::glue {
namespace {

using ::tensorflow::OpKernelConstruction;
using ::tensorflow::XlaOpKernelContext;

Shape StaticShape(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.dynamic ? kUnknown : size.bound);
  return shape;
}

// The sizes that an input holds, which XLA must know, or know a bound for, when it compiles.
Sizes ReadSizes(XlaOpKernelContext& context, const char* name, int input, size_t rank) {
  const Shape shape = BoundsOf(SizesOf(context.Input(input)));
  Array{{}, shape}.ExpectRank(name, rank);
  const int64_t count = rank ? shape[0] : 1;
  Shape bounds;
  xla::Literal is_dynamic;
  Check(context.ConstantInputReshapedToIntVector(input, &bounds, xla::kUpperBound));
  Check(context.ResolveInputDynamismReshaped(input, {count}, &is_dynamic));
  const xla::XlaOp values = xla::Reshape(context.Input(input), {count});
  Sizes sizes;
  for (int64_t at = 0; at < count; ++at) {
    if (bounds[at] < 0)
      Fail(name, " = ", rank ? ToString(bounds) : absl::StrCat(bounds[0]), " is negative");
    Size& size = sizes.emplace_back(Size{bounds[at]});
    if (is_dynamic.Get<bool>({at})) {
      size.dynamic = xla::Reshape(xla::Slice(values, {at}, {at + 1}, {1}), {});
    }
  }
  return sizes;
}

// In a rehearsal, whatever has elements has an address.
void* AddressFor(const Array& array) {
  return array.bytes() > 0 ? cuda::Rehearsal::Nowhere() : nullptr;
}

Array RehearsedInput(XlaOpKernelContext& context, int input) {
  Array array = {ElementOf(context.input_type(input)), BoundsOf(SizesOf(context.Input(input)))};
  array.data = AddressFor(array);
  return array;
}

class Kernel : public tensorflow::XlaOpKernel {
 public:
  explicit Kernel(OpKernelConstruction* construction)
      : XlaOpKernel(construction), device_(construction->device_type().type_string()) {}

  void Compile(XlaOpKernelContext* context) override {
    OP_REQUIRES_OK(context, ToStatus([&] {
                     int at = 0;
                     for (const xla::XlaOp output : Emit(*context))
                       context->SetOutput(at++, output);
                   }));
  }

 protected:
  // Returns the outputs.
  virtual std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const = 0;

  // Returns the results, which have been added. On a GPU, rehearsed() gives the call for the core
  // whose scratch XLA must reserve.
  template <class Rehearsed>
  std::vector<xla::XlaOp> JoinGraphAndEmit(XlaCall call,
                                           [[maybe_unused]] Rehearsed rehearsed) const {
#ifdef TPS_WITH_CUDA
    if (device_ == "XLA_GPU_JIT" && call.CanJoinGraph()) {
      cuda::Rehearsal rehearsal;
      Run(rehearsed(), [](int, const Array& form) { return AddressFor(form); }, rehearsal);
      call.JoinGraph(rehearsal.bytes());
    }
#endif
    return std::move(call).Emit();
  }

  std::string device_;
};

template <Op kOp>
class GroupKernel : public Kernel {
 public:
  explicit GroupKernel(OpKernelConstruction* construction, bool selects = false)
      : Kernel(construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { attributes_ = {kOp, *construction, selects}; }));
  }

  void Compile(XlaOpKernelContext* context) final {
    // On this kind of error, automatic clustering goes back to the ordinary kernels.
    OP_REQUIRES(context,
                kOp == Op::kSpread || kOp == Op::kScan ||
                    attributes_.call.grouping != Grouping::kIds || attributes_.inputs.num_groups,
                absl::UnimplementedError(
                    "under XLA, ids need num_groups (or num_segments), as shapes cannot depend on "
                    "values; pass it, or turn XLA off with jit_compile=False"));
    Kernel::Compile(context);
  }

 protected:
  XlaCall StartCall(XlaOpKernelContext& context, const char* op) const {
    XlaCall call(context.builder(), op);
    call.SetText("grouping", kGroupingNames[static_cast<int>(attributes_.call.grouping)]);
    if (attributes_.call.axis) call.Set("axis", absl::StrCat(*attributes_.call.axis, " : i64"));
    std::vector<std::string> reductions;
    for (const Reduction reduction : attributes_.call.reductions) {
      reductions.push_back(PropertiesOf(reduction).name);
    }
    call.SetText("reductions", absl::StrJoin(reductions, " "));
    const Inputs& inputs = attributes_.inputs;
    for (const auto& [name, input] : {std::pair{"x", inputs.x},
                                      {"groups", inputs.groups},
                                      {"mask", inputs.mask},
                                      {"weights", inputs.weights},
                                      {"gather", inputs.gather}}) {
      if (input) call.AddOperand(name, context.Input(*input));
    }
    for (size_t at = 0; at < attributes_.call.sorted_edges.size(); ++at) {
      if (device_ == "XLA_CPU_JIT")
        call.AddOperand("sorted_edges", context.Input(*inputs.gather + 1 + at));
    }
    return call;
  }

  std::vector<xla::XlaOp> EndCall(XlaOpKernelContext& context, XlaCall call) const {
    int64_t groups = 0;
    return JoinGraphAndEmit(std::move(call), [&] { return RehearsedCall(context, groups); });
  }

  // Its num_groups is kept in `groups`.
  Call RehearsedCall(XlaOpKernelContext& context, int64_t& groups) const {
    Call call = attributes_.Filled(
        [&](int input, Array& array) { array = RehearsedInput(context, input); });
    call.sparse = false;
    if (kOp == Op::kSpread) {
      call.like_x.shape = BoundsOf(ReadSizes(context, "x_shape", *attributes_.inputs.x_shape, 1));
    }
    if (call.num_groups) call.num_groups->data = &(groups = NumGroups(context).bound);
    return call;
  }

  Size NumGroups(XlaOpKernelContext& context) const {
    return ReadSizes(context, "num_groups", *attributes_.inputs.num_groups, 0)[0];
  }

  Attributes attributes_;
};

class PoolKernel : public GroupKernel<Op::kPool> {
 protected:
  using GroupKernel::GroupKernel;

  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    XlaCall call = StartCall(context, "pool");
    call.Set("empty", "array<i64: " + absl::StrJoin(attributes_.call.empty, ", ") + ">");
    if (!attributes_.call.fault.empty()) call.SetText("fault", attributes_.call.fault);
    if (const Missing missing = attributes_.call.missing; !missing.is_default()) {
      call.Set("skipna", missing.skipna ? "true" : "false");
      call.Set("min_count", absl::StrCat(missing.min_count, " : i64"));
      call.Set("ddof", absl::StrCat(missing.ddof, " : i64"));
    }
    const Sizes sizes = ResultSizes(context);
    if (attributes_.inputs.num_groups && device_ == "XLA_CPU_JIT") CheckRoom(context, sizes);
    for (int at = 0; at < context.num_outputs(); ++at) {
      call.AddResult(context.output_xla_type(at), sizes);
    }
    return EndCall(context, std::move(call));
  }

  // XLA allocates the results before a handler could refuse them, and waits for memory meanwhile.
  void CheckRoom(XlaOpKernelContext& context, const Sizes& sizes) const {
    try {
      int64_t bytes = 0;
      for (const Reduction reduction : attributes_.call.reductions) {
        bytes += Array{attributes_.call.ResultElement(reduction), BoundsOf(sizes)}.bytes();
      }
      cpu::Allowance().Reserve(bytes);
    } catch (const ResourceExhausted& error) {
      Fail<ResourceExhausted>("for ", NumGroups(context).bound, " groups, ", error.what());
    }
  }

  Geometry GeometryOf(XlaOpKernelContext& context) const {
    const auto fill = [&](int input, Array& array) {
      array.shape = StaticShape(SizesOf(context.Input(input)));
    };
    return Resolve(attributes_.Filled(fill).Shapes());
  }

  Sizes ResultSizes(XlaOpKernelContext& context) const {
    const Inputs& inputs = attributes_.inputs;
    const auto sizes_of = [&](int input) { return SizesOf(context.Input(input)); };
    const Geometry geometry = GeometryOf(context);
    Sizes sizes = sizes_of(*inputs.x);
    if (inputs.gather) {
      const Sizes front = sizes_of(*inputs.gather);
      sizes.insert(sizes.erase(sizes.begin()), front.begin(), front.end());
    }
    if (geometry.drops_axis) {
      sizes.erase(sizes.begin() + geometry.axis);
      return sizes;
    }
    Size& groups = sizes[geometry.axis];
    groups = inputs.num_groups ? NumGroups(context) : sizes_of(*inputs.groups)[geometry.batch_rank];
    if (attributes_.call.grouping == Grouping::kSplits) {
      groups.bound = std::max<int64_t>(groups.bound - 1, 0);
      if (groups.dynamic) {
        const xla::XlaOp one = xla::ConstantR0<int64_t>(context.builder(), 1);
        groups.dynamic = xla::Max(*groups.dynamic, one) - one;
      }
    }
    return sizes;
  }
};

class SelectKernel : public PoolKernel {
 public:
  explicit SelectKernel(OpKernelConstruction* construction)
      : PoolKernel(construction, /*selects=*/true) {
    OP_REQUIRES_OK(construction, ToStatus([&] {
                     select_ = SelectAttributes(*construction).call;
                     attributes_.call = select_.rows;
                   }));
  }

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    const Selection& selection = select_.selection;
    XlaCall call = StartCall(context, "select");
    call.AddOperand("empty", context.Input(context.num_inputs() - 1));
    std::vector<std::string> statistics;
    std::vector<int64_t> numerators, denominators;
    for (const Selected& result : selection.results) {
      statistics.push_back(kStatisticNames[static_cast<int>(result.statistic)]);
      numerators.push_back(result.quantile.numerator);
      denominators.push_back(result.quantile.denominator);
    }
    call.SetText("statistics", absl::StrJoin(statistics, " "));
    call.Set("numerators", "array<i64: " + absl::StrJoin(numerators, ", ") + ">");
    call.Set("denominators", "array<i64: " + absl::StrJoin(denominators, ", ") + ">");
    call.Set("k", absl::StrCat(selection.k, " : i64"));
    call.Set("skipna", selection.skipna ? "true" : "false");
    Sizes sizes = ResultSizes(context);
    if (selection.is_top()) {
      sizes.insert(sizes.begin() + SelectCall::AxisOfTop(GeometryOf(context)), {selection.k});
    }
    if (attributes_.inputs.num_groups && device_ == "XLA_CPU_JIT") CheckRoom(context, sizes);
    for (int at = 0; at < context.num_outputs(); ++at) {
      call.AddResult(context.output_xla_type(at), sizes);
    }
    int64_t groups = 0;
    return JoinGraphAndEmit(std::move(call), [&] {
      SelectCall rehearsed = select_;
      rehearsed.rows = RehearsedCall(context, groups);
      rehearsed.empty = RehearsedInput(context, context.num_inputs() - 1);
      return rehearsed;
    });
  }

  SelectCall select_;
};

class SpreadKernel : public GroupKernel<Op::kSpread> {
  using GroupKernel::GroupKernel;

  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    const Inputs& inputs = attributes_.inputs;
    XlaCall call = StartCall(context, "spread");
    for (int at = 0; at < *inputs.x_shape; ++at) call.AddOperand("upstream", context.Input(at));
    const Sizes sizes = ReadSizes(context, "x_shape", *inputs.x_shape, 1);
    if (sizes.empty()) Fail("x must have at least one dimension");
    const Wanted wanted = attributes_.call.wanted;
    call.SetText("gradients", kWantedNames[static_cast<int>(wanted)]);
    if (wanted != Wanted::kWeights) call.AddResult(context.output_xla_type(0), sizes);
    if (inputs.weights && wanted != Wanted::kX) {
      call.AddResult(context.output_xla_type(2), SizesOf(context.Input(*inputs.weights)));
    }
    std::vector<xla::XlaOp> outputs = EndCall(context, std::move(call));
    const auto none = [&](int output) {
      return xla::Iota(context.builder(), context.output_xla_type(output), 0);
    };
    if (wanted == Wanted::kWeights) outputs.insert(outputs.begin(), none(0));
    if (inputs.weights && wanted == Wanted::kX) outputs.push_back(none(2));
    // The number of rows in use depends on values, so a sparse gradient lists them all.
    const Size rows = attributes_.call.sparse ? sizes[0] : Size{0};
    outputs.insert(outputs.begin() + 1,
                   WithSizes(xla::Iota(context.builder(), xla::S64, rows.bound), {rows}));
    return outputs;
  }
};

template <Op kOp>
class SoftmaxKernel : public GroupKernel<kOp> {
  using GroupKernel<kOp>::GroupKernel;

  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    XlaCall call = this->StartCall(context, kOp == Op::kSoftmax ? "softmax" : "log_softmax");
    if (this->attributes_.inputs.num_groups) {
      // As the shape of an array with no elements, it reaches the host without a copy.
      const Sizes sizes = {this->NumGroups(context), {0}};
      const xla::XlaOp zero = xla::ConstantR0<int32_t>(context.builder(), 0);
      call.AddPackedOperand("num_groups", xla::Broadcast(zero, BoundsOf(sizes)), sizes);
    }
    call.AddResult(context.output_xla_type(0), SizesOf(context.Input(0)));
    return this->EndCall(context, std::move(call));
  }
};

class ScanKernel : public GroupKernel<Op::kScan> {
  using GroupKernel::GroupKernel;

  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    XlaCall call = StartCall(context, "scan");
    call.Set("reverse", attributes_.call.scan_order.reverse ? "true" : "false");
    call.Set("exclusive", attributes_.call.scan_order.exclusive ? "true" : "false");
    call.AddResult(context.output_xla_type(0), SizesOf(context.Input(0)));
    return std::move(call).Emit();
  }
};

class WindowRangesKernel : public Kernel {
 public:
  explicit WindowRangesKernel(OpKernelConstruction* construction) : Kernel(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("closed", &closed_));
  }

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    const Sizes times = SizesOf(context.Input(0));
    Array{{}, StaticShape(times)}.ExpectRank("times", 1);
    if (context.num_inputs() > 3) Fail("lengths takes at most one tensor");
    XlaCall call(context.builder(), "window_ranges");
    call.SetText("closed", closed_);
    call.AddOperand("times", context.Input(0));
    call.AddOperand("window", context.Input(1));
    if (context.num_inputs() == 3) call.AddOperand("lengths", context.Input(2));
    call.AddResult(xla::S64, {times[0], {2}});
    return std::move(call).Emit();
  }

  std::string closed_;
};

class RollingRangesKernel : public Kernel {
 public:
  explicit RollingRangesKernel(OpKernelConstruction* construction)
      : Kernel(construction), op_(construction) {}

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    XlaCall call(context.builder(), "rolling_ranges");
    call.SetText("closed", op_.call.closed);
    call.Set("max_rows", absl::StrCat(op_.call.max_rows, " : i64"));
    for (int at = 0; at < RollingCall::kOperands; ++at) {
      if (op_.inputs[at]) call.AddOperand(RollingCall::kNames[at], context.Input(*op_.inputs[at]));
    }
    call.AddOperand("window", context.Input(context.num_inputs() - 1));
    const Sizes rows = SizesOf(context.Input(0));
    const Sizes queries = SizesOf(context.Input(op_.inputs[RollingCall::kAt].value_or(0)));
    if (rows.size() != 2 || queries.size() != 2) Fail("the operands must be [examples, rows]");
    call.AddResult(xla::S64, rows);
    call.AddResult(xla::S64, {queries[0], queries[1], {2}});
    call.AddResult(xla::S64, queries);
    return JoinGraphAndEmit(std::move(call), [&] {
      RollingCall rehearsed = op_.call;
      for (int at = 0; at < RollingCall::kOperands; ++at) {
        if (op_.inputs[at]) rehearsed.operands[at] = RehearsedInput(context, *op_.inputs[at]);
      }
      rehearsed.window = RehearsedInput(context, context.num_inputs() - 1);
      return rehearsed;
    });
  }

  const RollingRangesOp op_;
};

class PoolLastRowsKernel : public Kernel {
 public:
  explicit PoolLastRowsKernel(OpKernelConstruction* construction)
      : Kernel(construction), op_(construction) {}

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    XlaCall call(context.builder(), "pool_last_rows");
    LastRows problem = op_.problem;
    call.SetText("reduction", PropertiesOf(problem.reduction).name);
    for (size_t at = 0; at < std::size(LastRows::kNames); ++at) {
      call.Set(LastRows::kNames[at], absl::StrCat(*problem.numbers()[at], " : i64"));
    }
    call.AddOperand("x", context.Input(0));
    call.AddResult(context.output_xla_type(0), SizesOf(context.Input(0)));
    return std::move(call).Emit();
  }

  const PoolLastRowsOp op_;
};

// On a card each call sorts for itself. With dynamic sizes that costs less than moving the result.
class SortEdgesKernel : public Kernel {
 public:
  explicit SortEdgesKernel(OpKernelConstruction* construction)
      : Kernel(construction), is_on_cpu_(construction->device_type() == "XLA_CPU_JIT") {
    OP_REQUIRES_OK(construction, construction->GetAttr("by_rows", &by_rows_));
  }

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    if (context.num_inputs() > 3) Fail("mask takes at most one tensor");
    const auto form = [&](int at) { return Array{{}, StaticShape(SizesOf(context.Input(at)))}; };
    EdgesCall edges = {form(0), form(1), {}, by_rows_};
    if (context.num_inputs() == 3) edges.mask = form(2);
    const int64_t count = edges.Result().shape[1];
    if (!is_on_cpu_ || count == kUnknown || count <= cpu::tuning.most_edges_sorted_by_each) {
      const xla::XlaOp zero = xla::ConstantR0<int32_t>(context.builder(), 0);
      return {xla::Broadcast(zero, {kRowsOfSortedEdges, 0})};
    }
    XlaCall call(context.builder(), "sort_edges");
    call.SetText("by", by_rows_ ? "rows" : "groups");
    call.AddOperand("groups", context.Input(0));
    call.AddOperand("gather", context.Input(1));
    if (edges.mask) call.AddOperand("mask", context.Input(2));
    call.AddResult(xla::S32, {{kRowsOfSortedEdges}, {count}});
    return std::move(call).Emit();
  }

  bool is_on_cpu_, by_rows_ = false;
};

class UpdateRowsKernel : public Kernel {
 public:
  explicit UpdateRowsKernel(OpKernelConstruction* construction) : Kernel(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("has_padding", &has_padding_));
  }

 private:
  std::vector<xla::XlaOp> Emit(XlaOpKernelContext& context) const override {
    int count = context.num_inputs() - 3;
    const tensorflow::DataType type = context.input_type(count);
    XlaCall call(context.builder(), "update_rows");
    call.SetText("padding", has_padding_ ? "skipped" : "refused");
    for (int at = 0; at < count; ++at) {
      xla::XlaOp variable;
      Check(context.ReadVariableInput(at, type, nullptr, &variable));
      call.AddWrittenOperand("variable", variable);
    }
    for (const char* name : {"values", "rows", "settings"})
      call.AddOperand(name, context.Input(count++));
    int at = 0;
    for (const xla::XlaOp result : std::move(call).Emit())
      Check(context.AssignVariable(at++, type, result));
    return {};
  }

  bool has_padding_ = false;
};

// A gather from a variable reads it with this stock op, which XLA lacks and has no use for.
class DisableCopyOnReadKernel : public Kernel {
  using Kernel::Kernel;

  std::vector<xla::XlaOp> Emit(XlaOpKernelContext&) const override { return {}; }
};

template <class OneKernel>
void RegisterKernel(const char* op, const char* device) {
  const tensorflow::kernel_factory::OpKernelRegistrar registrar(
      tensorflow::KernelDefBuilder(op).Device(device).Priority(1).Build(), op,
      [](OpKernelConstruction* construction) -> tensorflow::OpKernel* {
        return new OneKernel(construction);
      });
}

bool RegisterHandler(const char* target, const char* platform, XLA_FFI_Handler* handler) {
  return !xla::ffi::Ffi::RegisterStaticHandler(xla::ffi::GetXlaFfiApi(), target, platform, handler);
}

// TensorFlow makes kernels of what REGISTER_XLA_OP lists only once, which may be before this
// library is loaded. So these go straight to the registry, with a priority in case it is after.
bool Register(const char* device, const char* platform, XLA_FFI_Handler* handler) {
  if (!RegisterHandler(kXlaTarget, platform, handler)) return false;
  RegisterKernel<PoolKernel>("PartialSum>Pool", device);
  RegisterKernel<SelectKernel>("PartialSum>Select", device);
  RegisterKernel<SpreadKernel>("PartialSum>Spread", device);
  RegisterKernel<SoftmaxKernel<Op::kSoftmax>>("PartialSum>Softmax", device);
  RegisterKernel<SortEdgesKernel>("PartialSum>SortEdges", device);
  RegisterKernel<WindowRangesKernel>("PartialSum>WindowRanges", device);
  RegisterKernel<RollingRangesKernel>("PartialSum>RollingRanges", device);
  if (handler == tps_xla_cpu) {
    RegisterKernel<SoftmaxKernel<Op::kLogSoftmax>>("PartialSum>LogSoftmax", device);
    RegisterKernel<PoolLastRowsKernel>("PartialSum>PoolLastRows", device);
    RegisterKernel<ScanKernel>("PartialSum>Scan", device);
    RegisterKernel<UpdateRowsKernel>("PartialSum>UpdateRows", device);
  }
  RegisterKernel<DisableCopyOnReadKernel>("DisableCopyOnRead", device);
  return true;
}

[[maybe_unused]] const bool has_cpu = Register("XLA_CPU_JIT", "Host", tps_xla_cpu);
#ifdef TPS_WITH_CUDA
[[maybe_unused]] const bool has_gpu = !cuda::DriverIsTooOld() &&
                                      RegisterHandler(kXlaGraphTarget, "CUDA", tps_xla_gpu_graph) &&
                                      Register("XLA_GPU_JIT", "CUDA", tps_xla_gpu);
#endif

// These tell the compiler which inputs it must know, on every device and whenever it is loaded.
REGISTER_XLA_OP(
    Name("PartialSum>Pool").Device("XLA_CPU_JIT").CompileTimeConstantInput("num_groups"),
    PoolKernel);
REGISTER_XLA_OP(
    Name("PartialSum>Select").Device("XLA_CPU_JIT").CompileTimeConstantInput("num_groups"),
    SelectKernel);
REGISTER_XLA_OP(Name("PartialSum>Spread").Device("XLA_CPU_JIT").CompileTimeConstantInput("x_shape"),
                SpreadKernel);
REGISTER_XLA_OP(
    Name("PartialSum>Softmax").Device("XLA_CPU_JIT").CompileTimeConstantInput("num_groups"),
    SoftmaxKernel<Op::kSoftmax>);
REGISTER_XLA_OP(
    Name("PartialSum>LogSoftmax").Device("XLA_CPU_JIT").CompileTimeConstantInput("num_groups"),
    SoftmaxKernel<Op::kLogSoftmax>);

}  // namespace
}  // namespace tps::glue
