// The forward pass.

#include <optional>
#include <vector>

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
  const Emptiness emptiness = Emptiness::Of(result, rows.missing);
  ForEach(device, groups * rows.width, [=] __device__(int64_t at) {
    const int64_t group = at / rows.width, column = at - group * rows.width;
    const int64_t count = census.counts[group];
    Bits value = static_cast<Bits>(emptiness.Filler(count));
    if (count >= emptiness.fewest) {
      const int64_t row = rows.sequence.At(census.Pick(result.reduction, group)).row;
      value = static_cast<const Bits*>(rows.x)[row * rows.width + column];
    }
    static_cast<Bits*>(result.data)[at] = value;
  });
}

void FoldResults(const Rows& rows, const FoldPlan& plan, const std::vector<Result>& results,
                 Device& device) {
  if (rows.missing.skipna) return PoolPresent(rows, plan, results, device);
  std::vector<Result> in_float, in_double;
  for (const Result& result : results) {
    if (!IsFloat(rows.dtype)) {
      PoolIntegers(rows, plan, result, device);
    } else if (rows.dtype == DType::kFloat64 || IsIndexValued(result.reduction)) {
      in_double.push_back(result);
    } else {
      in_float.push_back(result);
    }
  }
  FloatFolds<float>::Pool(rows, plan, in_float, device);
  FloatFolds<double>::Pool(rows, plan, in_double, device);
}

}  // namespace

void Pool(const Problem& problem, const std::vector<Result>& results, const std::string& fault,
          Device& device) {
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
    switch (problem.missing.skipna ? Family::kFold : FamilyOf(result.reduction)) {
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
    FoldResults(rows, PlanFold(layout.bounds, layout.faults, problem, device), folded, device);
  }
  Settle(problem, layout, fault, device);
}

}  // namespace tps::cuda
