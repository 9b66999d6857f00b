#include <vector>

#include "cc/core/validation.h"
#include "cc/cuda/backward/coverage.h"
#include "cc/cuda/settle.h"

namespace tps::cuda {
namespace {

void ValidateGroupingOnHost(Problem problem, Device& device) {
  int64_t entries = problem.grouping() == Grouping::kWhole ? 0 : 1;
  for (const int64_t size : problem.signature.groups) entries *= size;
  std::vector<char> storage;
  problem.index = Download(device, problem.index, entries, storage);
  ValidateGrouping(problem);
}

// A bad gather index counts only where a group holds it.
void ValidateGatherOnHost(Problem problem, const Layout& layout, Device& device) {
  const Coverage coverage = Cover(problem, layout, device);
  const Sequence sequence = layout.sequence;
  const int64_t positions = problem.positions();
  int64_t* from_the_end = AllocateZeros<int64_t>(device, 1);
  RaiseToGreatest(device, from_the_end, positions, [=] __device__(int64_t at) {
    return sequence.At(at).count < 0 && coverage.From(at).holders >= 0 ? positions - at : 0;
  });
  const int64_t first = positions - Download(device, from_the_end, 1)[0];
  if (first == positions) return;
  std::vector<char> storage;
  problem.gather = Download(device, problem.gather, positions, storage);
  FailOnGatherIndex(problem, first);
}

void ThrowIfFlagged(const Problem& problem, const Layout& layout, const std::string& fault,
                    Device& device) {
  if (!*layout.flag_on_host) return;
  if (!fault.empty()) Fail(fault);
  ValidateGroupingOnHost(problem, device);
  ValidateGatherOnHost(problem, layout, device);
  Fail("the grouping changed while it was in use");
}

}  // namespace

void Settle(const Problem& problem, const Layout& layout, const std::string& fault,
            Device& device) {
  if (!layout.faults.flag) return;
  device.Then(nullptr, 0,
              [=, &device](const void*) { ThrowIfFlagged(problem, layout, fault, device); });
}

void SettleAndRead(const Problem& problem, const Layout& layout, const int64_t* number,
                   Device& device, std::function<void(int64_t)> next) {
  device.Then(number, sizeof *number, [=, &device](const void* copy) {
    ThrowIfFlagged(problem, layout, "", device);
    next(WordAt(copy));
  });
}

}  // namespace tps::cuda
