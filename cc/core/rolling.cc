#include "cc/core/rolling.h"

#include "cc/core/error.h"

namespace tps {
namespace {

void ExpectNumbers(const char* name, Element element) {
  if (SizeOf(element.storage) == 8 && element.kind != kComplex) return;
  Fail(name, " must be int64, uint64 or float64, not ", element.name());
}

// Takes the times, keys and mask from operand `first` on, which must have one shape.
Events ReadEvents(const RollingCall& call, int first, Element times, const Shape& shape) {
  const Element elements[] = {times, Element::Of(DType::kInt64), {DType::kUInt8, kBool}};
  const void* data[3] = {};
  for (int at = 0; at < 3; ++at) {
    const std::optional<Array>& operand = call.operands[first + at];
    if (!operand) continue;
    operand->ExpectElement(RollingCall::kNames[first + at], elements[at]);
    operand->ExpectShape(RollingCall::kNames[first + at], shape);
    data[at] = operand->data;
  }
  return {data[0], static_cast<const int64_t*>(data[1]), static_cast<const bool*>(data[2]),
          shape[1]};
}

const Shape& MatrixShape(const RollingCall& call, int operand) {
  const Shape& shape = call.operands[operand]->shape;
  if (shape.size() != 2) {
    Fail(RollingCall::kNames[operand], " must be [examples, rows], not of shape ", ToString(shape));
  }
  return shape;
}

void ValidateTimes(const char* name, const Rolling& rolling, const Events& events) {
  if (rolling.dtype != DType::kFloat64) return;
  const double* times = static_cast<const double*>(events.times);
  for (int64_t at = 0; at < rolling.examples * events.count; ++at) {
    if (!events.IsUsed(at) || times[at] == times[at]) continue;
    const Shape place = {at / events.count, at % events.count};
    Fail(name, ToString(rolling.examples == 1 ? Shape{at} : place),
         " is NaN. Drop its row, or fill it in");
  }
}

}  // namespace

Rolling RollingCall::Read() const {
  const std::optional<Array>&times = operands[kTimes], &at = operands[kAt];
  if (!times && !operands[kKeys] && !operands[kMask]) Fail("give times, keys or a mask");
  if (at ? !times : operands[kAtKeys] || operands[kAtMask]) {
    Fail("at needs times, and at_keys and at_mask need at");
  }
  if (at && operands[kKeys].has_value() != operands[kAtKeys].has_value()) {
    Fail("with at, give both keys and at_keys, or neither");
  }
  const Element element = times ? times->element : Element::Of(DType::kInt64);
  ExpectNumbers("times", element);
  ExpectNumbers("window", window.element);
  window.ExpectRank("window", 0);

  Rolling rolling = {};
  const Shape& shape = MatrixShape(*this, times ? kTimes : operands[kKeys] ? kKeys : kMask);
  rolling.dtype = element.storage;
  rolling.window_dtype = window.element.storage;
  rolling.examples = shape[0];
  rolling.rows = rolling.queries = ReadEvents(*this, kTimes, element, shape);
  if (at) rolling.queries = ReadEvents(*this, kAt, element, {shape[0], MatrixShape(*this, kAt)[1]});
  rolling.has_times = times.has_value();
  rolling.has_queries = at.has_value();
  rolling.window = window.data;
  rolling.holds_oldest = closed == "left" || closed == "both";
  rolling.holds_present = closed == "right" || closed == "both";
  if (!rolling.holds_oldest && !rolling.holds_present && closed != "neither") {
    Fail("unknown closed '", closed, "'");
  }
  rolling.max_rows = max_rows < 0 ? shape[1] : Least(max_rows, shape[1]);
  return rolling;
}

void ValidateRolling(const Rolling& rolling) {
  WindowsOf(rolling.window_dtype, rolling.window, "right");
  ValidateTimes("times", rolling, rolling.rows);
  if (rolling.has_queries) ValidateTimes("at", rolling, rolling.queries);
}

}  // namespace tps
