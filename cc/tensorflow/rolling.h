// The ops behind rolling, in the form of those in kernels.h.

#ifndef TPS_TENSORFLOW_ROLLING_H_
#define TPS_TENSORFLOW_ROLLING_H_

#include <optional>
#include <string>
#include <vector>

#include "cc/core/last_rows.h"
#include "cc/core/rolling.h"
#include "cc/tensorflow/kernels.h"

namespace tps::glue {

struct RollingRangesOp {
  explicit RollingRangesOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { Read(*construction); }));
  }

  template <class Device>
  void RunOn(OpKernelContext& context, Device& device) const {
    RollingCall filled = call;
    for (int at = 0; at < RollingCall::kOperands; ++at) {
      if (inputs[at]) filled.operands[at] = ArrayOf(context.input(*inputs[at]));
    }
    filled.window = ArrayOf(context.input(context.num_inputs() - 1));
    Run(filled, OutputsOf(context, device), device);
  }

  RollingCall call;  // with no operands
  std::optional<int> inputs[RollingCall::kOperands];

 private:
  void Read(const OpKernelConstruction& node) {
    Check(node.GetAttr("closed", &call.closed));
    Check(node.GetAttr("max_rows", &call.max_rows));
    int next = 0;
    for (int at = 0; at < RollingCall::kOperands; ++at) {
      const std::string name = RollingCall::kNames[at];
      std::vector<tensorflow::DataType> types;
      int count = 0;
      Check(node.HasAttr("T" + name) ? node.GetAttr("T" + name, &types)
                                     : node.GetAttr("N" + name, &count));
      if ((count += types.size()) > 1) Fail(name, " takes at most one tensor, not ", count);
      if (count) inputs[at] = next++;
    }
  }
};

struct PoolLastRowsOp {
  explicit PoolLastRowsOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { Read(*construction); }));
  }

  template <class Device>
  void RunOn(OpKernelContext& context, Device& device) const {
    LastRows filled = problem;
    filled.x = ArrayOf(context.input(0));
    Run(filled, OutputsOf(context, device), device);
  }

  LastRows problem = {};  // with no x

 private:
  void Read(const OpKernelConstruction& node) {
    std::string reduction;
    Check(node.GetAttr("reduction", &reduction));
    problem.reduction = ParseReduction(reduction);
    for (size_t at = 0; at < std::size(LastRows::kNames); ++at) {
      Check(node.GetAttr(LastRows::kNames[at], problem.numbers()[at]));
    }
  }
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_ROLLING_H_
