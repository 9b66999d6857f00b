// The forward pass.

#include <optional>
#include <vector>

#include "cc/core/error.h"
#include "cc/cuda/backend.h"
#include "cc/cuda/census.h"
#include "cc/cuda/row_folds.h"
#include "cc/cuda/settle.h"

namespace tps::cuda {
namespace {

void Count(Result result, Census census, int64_t groups, int64_t width, Device& device) {
  ForEach(device, groups * width, [=] __device__(int64_t at) {
    const int64_t count = census.counts[at / width];
    static_cast<int64_t*>(result.data)[at] =
        count == 0 ? FromLowBits<int64_t>(result.empty) : count;
  });
}

// Copies each group's first or last row, whose elements are the size of Bits.
template <class Bits>
void Pick(Result result, Census census, int64_t groups, Rows rows, Device& device) {
  ForEach(device, groups * rows.width, [=] __device__(int64_t at) {
    const int64_t group = at / rows.width, column = at - group * rows.width;
    const int64_t count = census.counts[group];
    Bits value = static_cast<Bits>(count == 0 ? result.empty : kSpoiledBits);
    if (count > 0) {
      const int64_t row = rows.sequence.At(census.Pick(result.reduction, group)).row;
      value = static_cast<const Bits*>(rows.x)[row * rows.width + column];
    }
    static_cast<Bits*>(result.data)[at] = value;
  });
}

}  // namespace

void Pool(const Problem& problem, const std::vector<Result>& results, const std::string& fault,
          Device& device) {
  if (problem.heads != 1) Fail("weights for heads have no GPU kernel yet");
  const Layout layout = Lower(problem, device);
  const Rows rows = RowsOf(problem, layout, device);
  const int64_t size = SizeOf(problem.dtype), groups = problem.all_groups();
  const auto pick = size == 1   ? Pick<uint8_t>
                    : size == 2 ? Pick<uint16_t>
                    : size == 4 ? Pick<uint32_t>
                                : Pick<uint64_t>;
  std::optional<Census> taken;
  const auto census = [&] { return taken ? *taken : taken.emplace(TakeCensus(layout, device)); };
  std::vector<Result> folded;
  for (const Result& result : results) {
    switch (FamilyOf(result.reduction)) {
      case Family::kCount:
        Count(result, census(), groups, problem.width, device);
        break;
      case Family::kPick:
        pick(result, census(), groups, rows, device);
        break;
      case Family::kFold:
      case Family::kProduct:
      case Family::kPlace:
        folded.push_back(result);
    }
  }
  if (problem.width == 0) {
    census();  // for its check
  } else if (!folded.empty()) {
    const FoldPlan plan = PlanFold(problem, layout, device);
    VisitDType(problem.dtype, [&](auto tag) {
      RowFolds<FoldedAs<typename decltype(tag)::Type>>::Pool(problem, rows, plan, folded, device);
    });
  }
  Settle(problem, layout, fault, device);
}

}  // namespace tps::cuda
