#include "cc/xla/call.h"

#include <sstream>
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

Array ArrayOf(const ffi::AnyBuffer& buffer) {
  constexpr std::pair<ffi::DataType, Element> kTypes[] = {
      {ffi::F16, {DType::kFloat16, kFloat}},   {ffi::BF16, {DType::kBFloat16, kFloat}},
      {ffi::F32, {DType::kFloat32, kFloat}},   {ffi::F64, {DType::kFloat64, kFloat}},
      {ffi::C64, {DType::kFloat32, kComplex}}, {ffi::C128, {DType::kFloat64, kComplex}},
      {ffi::S8, {DType::kInt8, kInteger}},     {ffi::S16, {DType::kInt16, kInteger}},
      {ffi::S32, {DType::kInt32, kInteger}},   {ffi::S64, {DType::kInt64, kInteger}},
      {ffi::U8, {DType::kUInt8, kInteger}},    {ffi::U16, {DType::kUInt16, kInteger}},
      {ffi::U32, {DType::kUInt32, kInteger}},  {ffi::U64, {DType::kUInt64, kInteger}},
      {ffi::PRED, {DType::kUInt8, kBool}}};
  const Shape shape(buffer.dimensions().begin(), buffer.dimensions().end());
  for (const auto& [known, element] : kTypes) {
    if (known == buffer.element_type()) return {element, shape, buffer.untyped_data()};
  }
  Fail("cannot pool data of type ", buffer.element_type());
}

Op ParseOp(const std::string& name) {
  if (name == "pool" || name == "select") return Op::kPool;
  if (name == "spread") return Op::kSpread;
  if (name == "softmax") return Op::kSoftmax;
  if (name == "log_softmax") return Op::kLogSoftmax;
  if (name == "scan") return Op::kScan;
  Fail("unknown op '", name, "'");
}

}  // namespace

CustomCall::CustomCall(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes, Fetch fetch)
    : attributes_(attributes), fetch_(std::move(fetch)), op_(Text("op")) {
  const std::vector<std::string> names = Words(Text("operands"));
  if (names.size() != operands.size()) Fail("operands must name each of the ", operands.size());
  for (size_t at = 0; at < names.size(); ++at) {
    arrays_.emplace_back(names[at], ArrayOf(Value(operands.get<ffi::AnyBuffer>(at))));
  }
  for (size_t at = 0; at < results.size(); ++at) {
    arrays_.emplace_back("result", ArrayOf(*Value(results.get<ffi::AnyBuffer>(at))));
  }
  if (const std::optional<Array> sizes = Find("sizes")) ShrinkTo(*sizes);
}

// With bounded dynamic shapes, each array fills only the front of its buffer.
void CustomCall::ShrinkTo(const Array& sizes) {
  std::vector<int64_t*> bounds;
  for (auto& [name, array] : arrays_) {
    if (name == "sizes") continue;
    for (int64_t& bound : array.shape) bounds.push_back(&bound);
  }
  const int64_t count = bounds.size();
  sizes.ExpectElement("sizes", Element::Of(DType::kInt64));
  sizes.ExpectShape("sizes", {count});
  auto bound = bounds.begin();
  for (const int64_t size : fetch_(static_cast<const int64_t*>(sizes.data), count)) {
    if (size < 0 || size > **bound) Fail("the size ", size, " is not from 0 to ", **bound);
    **bound++ = size;
  }
}

int64_t CustomCall::result_bytes() const {
  if (op_ == "update_rows") return 0;  // its results are the variables that it was given
  int64_t bytes = 0;
  for (const Array& result : All("result")) bytes += result.bytes();
  return bytes;
}

Array CustomCall::TakeScratch() {
  if (All("result").size() < 2) Fail("the call lacks a buffer: scratch");
  const Array scratch = arrays_.back().second;
  arrays_.pop_back();
  return scratch;
}

Call CustomCall::Read() {
  Call call;
  call.op = ParseOp(op_);
  call.grouping = ParseGrouping(Text("grouping"));
  if (attributes_.contains("axis")) call.axis = Value(attributes_.get<int64_t>("axis"));
  if (attributes_.contains("gradients")) call.wanted = ParseWanted(Text("gradients"));
  call.like_x = Get(call.op == Op::kSpread && call.wanted != Wanted::kWeights ? "result" : "x");
  call.x = Find("x");
  call.groups = Find("groups");
  call.mask = Find("mask");
  call.weights = Find("weights");
  call.gather = Find("gather");
  call.upstreams = All("upstream");
  if (op_ == "select") return call;
  call.sorted_edges = All("sorted_edges");
  if (!IsSoftmax(call.op)) {
    for (const std::string& name : Words(Text("reductions"))) {
      call.reductions.push_back(ParseReduction(name));
    }
  } else if (call.grouping == Grouping::kIds) {
    const Shape shape = Get("num_groups").shape;
    if (shape.empty()) Fail("num_groups has too few dimensions");
    call.num_groups = {Element::Of(DType::kInt64), {}, &(host_scalar_ = shape[0])};
  }
  if (call.op == Op::kPool) {
    const auto empty = Value(attributes_.get<ffi::Span<const int64_t>>("empty"));
    call.empty.assign(empty.begin(), empty.end());
    if (attributes_.contains("fault")) call.fault = Text("fault");
    if (attributes_.contains("skipna")) {
      call.missing = {Value(attributes_.get<bool>("skipna")),
                      Value(attributes_.get<int64_t>("min_count")),
                      Value(attributes_.get<int64_t>("ddof"))};
    }
    call.result_shape = Get("result").shape;
  }
  if (call.op == Op::kScan) {
    call.scan_order = {Value(attributes_.get<bool>("reverse")),
                       Value(attributes_.get<bool>("exclusive"))};
  }
  return call;
}

SelectCall CustomCall::ReadSelect() {
  const auto numbers = [&](const char* name) {
    const auto all = Value(attributes_.get<ffi::Span<const int64_t>>(name));
    return std::vector<int64_t>(all.begin(), all.end());
  };
  SelectCall call(Read(), Words(Text("statistics")), numbers("numerators"), numbers("denominators"),
                  Value(attributes_.get<int64_t>("k")), Value(attributes_.get<bool>("skipna")));
  call.empty = Get("empty");
  call.rows.result_shape = Get("result").shape;
  return call;
}

WindowsCall CustomCall::ReadWindows() {
  Array window = Get("window");
  if (window.bytes() == sizeof host_scalar_) {  // the entry refuses any other
    host_scalar_ = fetch_(static_cast<const int64_t*>(window.data), 1)[0];
  }
  window.data = &host_scalar_;
  return {Get("times"), window, Find("lengths"), Text("closed")};
}

RollingCall CustomCall::ReadRolling() const {
  RollingCall call = {
      {}, Get("window"), Text("closed"), Value(attributes_.get<int64_t>("max_rows"))};
  for (int at = 0; at < RollingCall::kOperands; ++at) {
    call.operands[at] = Find(RollingCall::kNames[at]);
  }
  return call;
}

LastRows CustomCall::ReadLastRows() const {
  LastRows problem = {Get("x"), ParseReduction(Text("reduction"))};
  for (size_t at = 0; at < std::size(LastRows::kNames); ++at) {
    *problem.numbers()[at] = Value(attributes_.get<int64_t>(LastRows::kNames[at]));
  }
  return problem;
}

RowUpdate CustomCall::ReadUpdate() const {
  const std::vector<Array> variables = All("variable"), results = All("result");
  const auto is_same = [](const Array& a, const Array& b) { return a.data == b.data; };
  if (!std::equal(variables.begin(), variables.end(), results.begin(), results.end(), is_same)) {
    Fail("each variable must share its buffer with a result");
  }
  return {variables, Get("values"), Get("rows"), Get("settings"), Text("padding") == "skipped"};
}

void* CustomCall::Output(int output, const Array& form) const {
  // No gradient is sparse here, so no buffer lists its rows, and one that is not wanted has none.
  size_t at = output;
  if (op_ == "spread" && output == kWeightsGradient) {
    at = !attributes_.contains("gradients") || ParseWanted(Text("gradients")) != Wanted::kWeights;
  }
  const std::vector<Array> results = All("result");
  if (at >= results.size()) Fail("the call lacks a buffer: result");
  results[at].ExpectElement("result", form.element);
  results[at].ExpectShape("result", form.shape);
  return results[at].data;
}

std::string CustomCall::Text(const char* attribute) const {
  return std::string(Value(attributes_.get<std::string_view>(attribute)));
}

std::vector<Array> CustomCall::All(const std::string& name) const {
  std::vector<Array> found;
  for (const auto& [own, array] : arrays_) {
    if (own == name) found.push_back(array);
  }
  return found;
}

std::optional<Array> CustomCall::Find(const std::string& name) const {
  const std::vector<Array> found = All(name);
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

Array CustomCall::Get(const std::string& name) const {
  if (const std::optional<Array> found = Find(name)) return *found;
  Fail("the call lacks a buffer: ", name);
}

}  // namespace tps::handlers
