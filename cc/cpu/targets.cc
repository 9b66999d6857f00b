#include "cc/cpu/targets.h"

#include <string>
#include <vector>

#include "cc/cpu/blocks.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/attention.h"
#include "cc/cpu/order_kernels.h"
#include "cc/cpu/running.h"
#include "cc/cpu/skipping.h"

namespace tps::cpu {

// The build compiles kernels/ once into each namespace that its architecture has.
namespace avx512 {
AddKernels AddFolds, AddSteps, AddOverlaps, AddTallies, AddHeads;
AddKernelsOfIndices AddIndexKernels;
KernelsOfBlocks BlockKernelsOf;
AddKernelsOfOrder AddOrderKernels;
FindSkipping SkippingKernelsOf;
FindRunning RunningKernelOf;
AttentionKernelOf AttentionFor;
}  // namespace avx512
namespace avx2 {
AddKernels AddFolds, AddSteps, AddOverlaps, AddTallies, AddHeads;
AddKernelsOfIndices AddIndexKernels;
KernelsOfBlocks BlockKernelsOf;
AddKernelsOfOrder AddOrderKernels;
FindSkipping SkippingKernelsOf;
FindRunning RunningKernelOf;
AttentionKernelOf AttentionFor;
}  // namespace avx2
namespace baseline {
AddKernels AddFolds, AddSteps, AddOverlaps, AddTallies, AddHeads;
AddKernelsOfIndices AddIndexKernels;
KernelsOfBlocks BlockKernelsOf;
AddKernelsOfOrder AddOrderKernels;
FindSkipping SkippingKernelsOf;
FindRunning RunningKernelOf;
AttentionKernelOf AttentionFor;
}  // namespace baseline

namespace {

struct Target {
  Target(const char* name, std::vector<AddKernels*> parts, AddKernelsOfIndices* add_indices,
         KernelsOfBlocks* blocks, AddKernelsOfOrder* add_order, FindSkipping* skipping,
         FindRunning* running, AttentionKernelOf* attention)
      : name(name),
        parts(std::move(parts)),
        blocks(blocks),
        skipping(skipping),
        running(running),
        attention(attention) {
    add_indices(indices);
    add_order(order);
  }

  std::string name;
  std::vector<AddKernels*> parts;
  KernelsOfBlocks* blocks;
  FindSkipping* skipping;
  FindRunning* running;
  AttentionKernelOf* attention;
  IndexKernels indices;
  OrderKernels order;
};

#define TPS_TARGET_IN(name, space)                                                                \
  Target(                                                                                         \
      name,                                                                                       \
      {space::AddFolds, space::AddSteps, space::AddOverlaps, space::AddTallies, space::AddHeads}, \
      space::AddIndexKernels, space::BlockKernelsOf, space::AddOrderKernels,                      \
      space::SkippingKernelsOf, space::RunningKernelOf, space::AttentionFor)

std::vector<Target> Detect() {
  std::vector<Target> targets;
#ifdef TPS_ONLY_TARGET  // the name of the one namespace that a quick build has
#define TPS_TEXT(word) #word
#define TPS_NAMED_TARGET(space) TPS_TARGET_IN(TPS_TEXT(space), space)
  targets.push_back(TPS_NAMED_TARGET(TPS_ONLY_TARGET));
#elif defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    targets.push_back(TPS_TARGET_IN("avx512", avx512));
  }
  if (has_avx2) targets.push_back(TPS_TARGET_IN("avx2", avx2));
  targets.push_back(TPS_TARGET_IN("baseline", baseline));
#elif defined(__aarch64__)
  targets.push_back(TPS_TARGET_IN("neon", baseline));
#else
  targets.push_back(TPS_TARGET_IN("baseline", baseline));
#endif
  return targets;
}

// Never destroyed, because threads may still be in an op when the process exits.
const std::vector<Target>& targets = *new std::vector<Target>(Detect());
const Target* in_use = &targets[0];

}  // namespace

Kernels FindKernels(Reduction reduction, DType dtype, bool weighted) {
  Kernels kernels;
  for (AddKernels* add : in_use->parts) add(reduction, dtype, weighted, kernels);
  return kernels;
}

SkippingKernels FindSkippingKernels(Reduction reduction, DType dtype) {
  return in_use->skipping(reduction, dtype);
}

RunningKernel FindRunningKernel(Reduction reduction, DType dtype, bool has_factors) {
  return in_use->running(reduction, dtype, has_factors);
}

AttentionKernel FindAttentionKernel(DType dtype) { return in_use->attention(dtype); }

const IndexKernels& FindIndexKernels() { return in_use->indices; }

BlockKernels FindBlockKernels(Reduction reduction, DType dtype) {
  return in_use->blocks(reduction, dtype);
}

const OrderKernels& FindOrderKernels() { return in_use->order; }

}  // namespace tps::cpu

using tps::cpu::in_use, tps::cpu::targets;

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
