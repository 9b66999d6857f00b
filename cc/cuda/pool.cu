// The forward pass.

#include <vector>

#include "cc/cuda/backend.h"
#include "cc/cuda/elements.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {
namespace {

void Count(const Result& result, const Layout& layout, int64_t width, Device& device) {
  const Span* spans = layout.spans;
  ForEach(device, layout.groups * width, [=] __device__(int64_t at) {
    const int64_t count = spans[at / width].size();
    static_cast<int64_t*>(result.data)[at] =
        count == 0 ? FromLowBits<int64_t>(result.empty) : count;
  });
}

// Copies each group's first or last row, whose elements are the size of Bits.
template <class Bits>
void Pick(const Result& result, const Layout& layout, const Rows& rows, Device& device) {
  const Span* spans = layout.spans;
  ForEach(device, layout.groups * rows.width, [=] __device__(int64_t at) {
    const int64_t group = at / rows.width, column = at - group * rows.width;
    const Span span = spans[group];
    Bits value = static_cast<Bits>(span.size() == 0 ? result.empty : kSpoiledBits);
    if (span.size() > 0) {
      const int64_t slot = Picked(result.reduction, span.start, span.end);
      value = static_cast<const Bits*>(rows.x)[rows.sources[slot] * rows.width + column];
    }
    static_cast<Bits*>(result.data)[at] = value;
  });
}

}  // namespace

void Pool(const Problem& problem, const std::vector<Result>& results, const std::string& fault,
          Device& device) {
  const Layout layout = Lower(problem, device);
  const Rows rows = RowsOf(problem, layout);
  const int64_t size = SizeOf(problem.dtype);
  const auto pick = size == 1   ? Pick<uint8_t>
                    : size == 2 ? Pick<uint16_t>
                    : size == 4 ? Pick<uint32_t>
                                : Pick<uint64_t>;
  std::vector<Result> folded;
  for (const Result& result : results) {
    switch (FamilyOf(result.reduction)) {
      case Family::kCount:
        Count(result, layout, problem.width, device);
        break;
      case Family::kPick:
        pick(result, layout, rows, device);
        break;
      case Family::kFold:
      case Family::kProduct:
      case Family::kPlace:
        folded.push_back(result);
    }
  }
  if (!folded.empty()) {
    const FoldPlan plan = PlanFold(problem, layout, device);
    VisitDType(problem.dtype, [&](auto tag) {
      RowFolds<typename decltype(tag)::Type>::Pool(problem, rows, plan, folded, device);
    });
  }
  Settle(problem, layout, fault, device);
}

}  // namespace tps::cuda
