#include "cc/core/edges.h"

#include "cc/core/call.h"

namespace tps {

Array EdgesCall::Result() const {
  const bool fits = ids.shape.size() == 1 && ids.shape[0] < kUnsorted &&
                    gather.shape == ids.shape && (!mask || mask->shape == ids.shape);
  return {Element::Of(DType::kInt32), {kRowsOfSortedEdges, fits ? ids.shape[0] : 0}};
}

Problem EdgesCall::Read() const {
  Call sum;
  sum.grouping = Grouping::kIds;
  sum.reductions = {Reduction::kSum};
  sum.empty = {0};
  sum.x = sum.like_x = {Element(), {kUnsorted, 0}};
  sum.result_shape = {kUnsorted, 0};
  sum.groups = ids;
  sum.gather = gather;
  sum.mask = mask;
  return sum.Read();
}

}  // namespace tps
