// Each row gets the result of its group so far.

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/fold.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/running.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {
namespace {

uint64_t BitsOf(int number, DType dtype) {
  uint64_t bits = number;
  const auto hold = [&](auto value) { std::memcpy(&bits, &value, sizeof value); };
  if (dtype == DType::kFloat32) hold(static_cast<float>(number));
  if (dtype == DType::kFloat64) hold(static_cast<double>(number));
  return bits;
}

}  // namespace

void Scan(const Problem& problem, Reduction reduction, ScanOrder order, void* out, Host& host) {
  const int64_t positions = problem.positions(), width = problem.width;
  if (positions * width == 0) return ValidateGrouping(problem);
  const int empty = reduction == Reduction::kProd;
  PreferHugePages(out, positions * problem.row_bytes());
  const auto clear = [&] {
    ParallelFor(host, positions, width, [&](int64_t begin, int64_t end) {
      FillRow(BitsOf(empty, problem.dtype), SizeOf(problem.dtype), (end - begin) * width,
              Advance(out, begin * problem.row_bytes()));
    });
  };
  if (problem.groups == 0) {
    ValidateGrouping(problem);
    return clear();
  }
  const Host::Scope scope(host);
  // As for a pick, all that is needed is where the entries are.
  Problem grouping = problem;
  grouping.signature.weights.reset();
  const Sequence sequence = Lower({grouping, {Reduction::kLast}, /*backward=*/false}, host);
  if (sequence.groups.lengths.total < positions) clear();
  const Running running = {problem.x,     problem.weights, out,  width, sequence.positions,
                           order.reverse, order.exclusive, empty};
  const RunningKernel kernel = FindRunningKernel(reduction, problem.dtype, problem.weighted());
  Bundling(host, sequence.groups, width, Passes::kOne)
      .Run(host, sequence.groups, [&](const Bundle& bundle) { kernel(running, bundle.bounds); });
}

}  // namespace tps::cpu
