#include "cc/xla/call.h"

#include <sstream>
#include <tuple>
#include <utility>

#include "cc/core/error.h"

namespace tps::handlers {
namespace {

template <class T>
T Value(ffi::ErrorOr<T> found) {
  if (found.has_error()) Fail(found.error().message());
  return *found;
}

std::vector<std::string> Words(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::pair<DType, int> TypeAndParts(ffi::DataType type) {
  constexpr std::tuple<ffi::DataType, DType, int> kTypes[] = {
      {ffi::F16, DType::kFloat16, 1}, {ffi::BF16, DType::kBFloat16, 1},
      {ffi::F32, DType::kFloat32, 1}, {ffi::F64, DType::kFloat64, 1},
      {ffi::C64, DType::kFloat32, 2}, {ffi::C128, DType::kFloat64, 2},
      {ffi::S8, DType::kInt8, 1},     {ffi::S16, DType::kInt16, 1},
      {ffi::S32, DType::kInt32, 1},   {ffi::S64, DType::kInt64, 1},
      {ffi::U8, DType::kUInt8, 1},    {ffi::U16, DType::kUInt16, 1},
      {ffi::U32, DType::kUInt32, 1},  {ffi::U64, DType::kUInt64, 1},
      {ffi::PRED, DType::kUInt8, 1}};
  for (const auto& [known, dtype, parts] : kTypes) {
    if (known == type) return {dtype, parts};
  }
  Fail("cannot pool data of type ", type);
}

int64_t Elements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = CheckedProduct(count, size);
  return count;
}

}  // namespace

Call::Array::Array(std::string name, const ffi::AnyBuffer& buffer)
    : name(std::move(name)),
      data(buffer.untyped_data()),
      shape(buffer.dimensions().begin(), buffer.dimensions().end()) {
  std::tie(dtype, parts) = TypeAndParts(buffer.element_type());
}

void* Call::Array::Expect(const Shape& expected, DType expected_dtype, int expected_parts) const {
  if (dtype != expected_dtype || parts != expected_parts) Fail(name, " has the wrong dtype");
  if (shape != expected) {
    Fail(name, " must have shape ", ToString(expected), ", not ", ToString(shape));
  }
  return data;
}

Indices Call::Array::AsIndices() const {
  if (dtype != DType::kInt32 && dtype != DType::kInt64) Fail(name, " must be int32 or int64");
  return {data, dtype == DType::kInt64};
}

Call::Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
           Fetch fetch)
    : attributes_(attributes), fetch_(std::move(fetch)) {
  const std::vector<std::string> names = Words(Text("operands"));
  if (names.size() != operands.size()) Fail("operands must name each of the ", operands.size());
  for (size_t at = 0; at < names.size(); ++at) {
    arrays_.emplace_back(names[at], Value(operands.get<ffi::AnyBuffer>(at)));
  }
  for (size_t at = 0; at < results.size(); ++at) {
    arrays_.emplace_back("result", *Value(results.get<ffi::AnyBuffer>(at)));
  }
  if (const Array* sizes = Find("sizes")) ShrinkTo(*sizes);
}

// With bounded dynamic shapes, each array fills only the front of its buffer.
void Call::ShrinkTo(const Array& sizes) {
  std::vector<int64_t*> bounds;
  for (Array& array : arrays_) {
    if (&array == &sizes) continue;
    for (int64_t& bound : array.shape) bounds.push_back(&bound);
  }
  const int64_t count = bounds.size();
  const void* data = sizes.Expect({count}, DType::kInt64);
  auto bound = bounds.begin();
  for (const int64_t size : fetch_(static_cast<const int64_t*>(data), count)) {
    if (size < 0 || size > **bound) Fail("the size ", size, " is not from 0 to ", **bound);
    **bound++ = size;
  }
}

int64_t Call::result_bytes() const {
  int64_t bytes = 0;
  for (const Array& array : arrays_) {
    if (array.name == "result") bytes += Elements(array.shape) * array.parts * SizeOf(array.dtype);
  }
  return bytes;
}

Problem Call::ReadProblem(const Array& like_x, const Array* like_result) const {
  const auto shape_of = [&](const char* name) {
    return Find(name) ? std::optional<Shape>(Get(name).shape) : std::nullopt;
  };
  Signature signature = {ParseGrouping(Text("grouping")),
                         std::nullopt,
                         like_x.shape,
                         {},
                         shape_of("mask"),
                         shape_of("weights"),
                         shape_of("gather")};
  if (attributes_.contains("axis")) signature.axis = Value(attributes_.get<int64_t>("axis"));
  if (signature.grouping != Grouping::kWhole) signature.groups = Get("groups").shape;
  Problem problem(signature, like_x.dtype, like_x.parts);
  if (Find("x")) problem.x = Get("x").Expect(like_x.shape, like_x.dtype, like_x.parts);
  if (signature.grouping != Grouping::kWhole) problem.index = Get("groups").AsIndices();
  if (problem.gathers()) problem.gather = Get("gather").AsIndices();
  if (problem.masked()) {
    problem.mask = static_cast<const bool*>(Get("mask").Expect(*signature.mask, DType::kUInt8));
  }
  if (problem.weighted()) {
    problem.weights = Get("weights").Expect(*signature.weights, RealOf(problem.dtype));
  }
  if (signature.grouping == Grouping::kIds) {
    const Array& counted = like_result ? *like_result : Get("num_groups");
    const size_t axis = like_result ? problem.geometry.axis : 0;
    if (axis >= counted.shape.size()) Fail(counted.name, " has too few dimensions");
    problem.SetGroups(counted.shape[axis]);
  }
  return problem;
}

Problem Call::PoolProblem() const { return ReadProblem(Get("x"), &Get("result")); }

std::vector<Result> Call::ResultsOf(const Problem& problem) const {
  const auto empty = Value(attributes_.get<ffi::Span<const int64_t>>("empty"));
  const std::vector<Reduction> reductions = Reductions();
  if (empty.size() != reductions.size()) Fail("empty needs one value for each reduction");
  std::vector<Result> results;
  for (size_t at = 0; at < reductions.size(); ++at) {
    CheckReduction(reductions[at], problem.dtype, problem.weighted());
    const DType dtype = IsIndexValued(reductions[at]) ? DType::kInt64 : problem.dtype;
    void* data = Get("result", at).Expect(problem.geometry.ResultShape(), dtype, Get("x").parts);
    results.push_back({reductions[at], data, static_cast<uint64_t>(empty[at])});
  }
  return results;
}

Problem Call::SpreadProblem() const { return ReadProblem(Get("result"), Find("upstream")); }

std::vector<Upstream> Call::UpstreamsOf(const Problem& problem) const {
  // The softmax of a group is the gradient of its logsumexp.
  const bool is_softmax = op() == "softmax";
  std::vector<Upstream> upstreams;
  for (const Reduction reduction : is_softmax ? std::vector{Reduction::kLogSumExp} : Reductions()) {
    CheckGradient(reduction, problem.dtype, problem.weighted(), Find("x"));
    const Shape shape = problem.geometry.ResultShape();
    upstreams.push_back({reduction, is_softmax
                                        ? nullptr
                                        : Get("upstream", upstreams.size())
                                              .Expect(shape, problem.dtype, Get("result").parts)});
  }
  return upstreams;
}

Gradients Call::GradientsOf(const Problem& problem) const {
  Gradients gradients;
  gradients.x = Get("result").data;
  if (problem.weighted()) {
    gradients.weights = Get("result", 1).Expect(*problem.signature.weights, RealOf(problem.dtype));
  }
  return gradients;
}

Windows Call::ReadWindows() const {
  const Array &times = Get("times"), &window = Get("window");
  for (const Array* numbers : {&times, &window}) {
    if (SizeOf(numbers->dtype) != 8) Fail(numbers->name, " must be int64, uint64 or float64");
  }
  const void* length = window.Expect({}, window.dtype);
  Windows windows = WindowsOf(window.dtype, fetch_(static_cast<const int64_t*>(length), 1).data(),
                              Text("closed"));
  windows.dtype = times.dtype;
  windows.rows = Elements(times.shape);
  windows.times = times.Expect({windows.rows}, times.dtype);
  if (const Array* lengths = Find("lengths")) {
    windows.has_lengths = true;
    windows.series = Elements(lengths->shape);
    lengths->Expect({windows.series}, lengths->dtype);
    windows.lengths = lengths->AsIndices();
  }
  return windows;
}

int64_t* Call::RangesOf(const Windows& windows) const {
  return static_cast<int64_t*>(Get("result").Expect({windows.rows, 2}, DType::kInt64));
}

std::vector<Reduction> Call::Reductions() const {
  std::vector<Reduction> reductions;
  for (const auto& name : Words(Text("reductions"))) reductions.push_back(ParseReduction(name));
  if (reductions.empty()) Fail("reductions must name at least one");
  return reductions;
}

std::string Call::Text(const char* attribute) const {
  return std::string(Value(attributes_.get<std::string_view>(attribute)));
}

const Call::Array* Call::Find(const std::string& name) const {
  for (const Array& array : arrays_) {
    if (array.name == name) return &array;
  }
  return nullptr;
}

const Call::Array& Call::Get(const std::string& name, int skip) const {
  for (const Array& array : arrays_) {
    if (array.name == name && skip-- == 0) return array;
  }
  Fail("the call lacks a buffer: ", name);
}

}  // namespace tps::handlers
