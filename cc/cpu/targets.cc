#include "cc/cpu/targets.h"

#include <map>
#include <string>
#include <vector>

#include "cc/cpu/kernels.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {

// The build compiles kernels/ once into each namespace that its architecture has.
namespace avx512 {
AddKernels AddFolds, AddSteps;
}
namespace avx2 {
AddKernels AddFolds, AddSteps;
}
namespace baseline {
AddKernels AddFolds, AddSteps;
}

namespace {

struct Target {
  std::string name;
  AddKernels *add_folds, *add_steps;
};

std::vector<Target> Detect() {
  std::vector<Target> targets;
#if defined(__x86_64__) && !defined(TPS_ONLY_BASELINE)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    targets.push_back({"avx512", avx512::AddFolds, avx512::AddSteps});
  }
  if (has_avx2) targets.push_back({"avx2", avx2::AddFolds, avx2::AddSteps});
#endif
#ifdef __aarch64__
  targets.push_back({"neon", baseline::AddFolds, baseline::AddSteps});
#else
  targets.push_back({"baseline", baseline::AddFolds, baseline::AddSteps});
#endif
  return targets;
}

// Never destroyed, because threads may still be in an op when the process exits.
const std::vector<Target>& targets = *new std::vector<Target>(Detect());
const Target* in_use = &targets[0];

}  // namespace

Kernels FindKernels(Reduction reduction, DType dtype, bool weighted) {
  Kernels kernels;
  in_use->add_folds(reduction, dtype, weighted, kernels);
  in_use->add_steps(reduction, dtype, weighted, kernels);
  return kernels;
}

}  // namespace tps::cpu

using tps::cpu::in_use, tps::cpu::targets, tps::cpu::tuning;

const char* tps_cpu_targets(int at) {
  return static_cast<size_t>(at) < targets.size() ? targets[at].name.c_str() : nullptr;
}

const char* tps_cpu_target() { return in_use->name.c_str(); }

bool tps_set_cpu_target(const char* name) {
  for (const auto& target : targets) {
    if (target.name == name) in_use = &target;
  }
  return in_use->name == name;
}

int64_t* tps_tuning(const char* name) {
  std::map<std::string, int64_t*> fields = {
      {"elements_per_worker", &tuning.elements_per_worker},
      {"batch_elements", &tuning.batch_elements},
      {"piece_elements", &tuning.piece_elements},
      {"direct_rows_per_range", &tuning.direct_rows_per_range},
      {"streamed_bytes", &tuning.streamed_bytes},
      {"widest_scatter", &tuning.widest_scatter},
  };
  return fields[name];
}
