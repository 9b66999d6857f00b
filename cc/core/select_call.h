// The way into the backends for order statistics, as call.h is for the other ops.

#ifndef TPS_CORE_SELECT_CALL_H_
#define TPS_CORE_SELECT_CALL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/core/call.h"
#include "cc/core/selection.h"

namespace tps {

// Every check throws InvalidArgument.
struct SelectCall {
  SelectCall() = default;
  // From the op's attributes. `operands` needs its grouping, axis and arrays.
  SelectCall(Call operands, const std::vector<std::string>& statistics,
             const std::vector<int64_t>& numerators, const std::vector<int64_t>& denominators,
             int64_t k, bool skipna);

  Element ResultElement(Statistic statistic) const;
  // Where the top values have their dimension of k, in the shape of a pool's result.
  static int AxisOfTop(const Geometry& geometry) { return geometry.axis + !geometry.drops_axis; }
  Shape ResultShape(const Geometry& geometry) const;
  // Checks all but the values of the indices.
  Problem Read() const;
  Selection WithOutputs(const Problem& problem, const Outputs& outputs) const;

  Call rows;            // a count of the same rows, whose operands have the same rules
  Selection selection;  // with no memory yet
  Array empty;
};

// A backend that answers later keeps copies of `call` and `outputs`.
template <class Device>
void Run(const SelectCall& call, const Outputs& outputs, Device& device) {
  Problem problem = call.Read();
  if (!call.rows.MustCountGroups()) {
    return Select(problem, call.WithOutputs(problem, outputs), device);
  }
  CountGroups(problem, device, [call, problem, outputs, &device](int64_t groups) mutable {
    problem.SetGroups(groups);
    Select(problem, call.WithOutputs(problem, outputs), device);
  });
}

}  // namespace tps

#endif  // TPS_CORE_SELECT_CALL_H_
