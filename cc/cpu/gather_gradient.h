// The gradient of a gathered x. The entries that read one row have the same values, so their
// messages combine as those of overlapping groups do: it is a pool, by the rows of the table.

#ifndef TPS_CPU_GATHER_GRADIENT_H_
#define TPS_CPU_GATHER_GRADIENT_H_

#include <vector>

#include "cc/cpu/senders.h"
#include "cc/cpu/transpose.h"

namespace tps::cpu {

// The entries that some group holds, in any order. An array that is absent has their own numbers.
struct Edges {
  int64_t count;
  Indices rows, positions;
  Indices messages = {};
};

// For ids, with no sort. Throws InvalidArgument for a bad index.
Edges EdgesByIds(const Problem& problem, Host& host);

// The values are messages. To find their weights, the edges may take their positions along.
Readers ReadersOf(const Problem& problem, const Edges& edges, bool keeps_positions, Host& host);

// For groupings other than ids. A message is the number of one of these disjoint groups or
// intervals.
Readers ReadersInGroups(const Problem& problem, const Sequence& sequence, const Groups& groups,
                        Host& host);

// For one reduction: the messages, the monoid that combines them, and the gradient of the total.
struct Term {
  static Term Of(const Sender& sender, const Store& messages) {
    return {messages.AsSource(), sender.kernels.message, sender.kernels.deliver};
  }
  // For a row of this dtype for each message, which is scaled by the edge's weights, if there are
  // any. See Source for `levels`.
  static Term OfRows(const Job& job, const void* rows, int64_t count, DType dtype,
                     const void* levels = nullptr);

  Source messages;
  MonoidKernels monoid;
  DeliveryKernel deliver;
  bool delivery_copies = false;
  FinishingKernel fold_and_deliver = nullptr;
};

void SumByRow(const Job& job, Readers readers, const std::vector<Term>& terms,
              const Gradients& gradients, Host& host);

// The same for ids, whose edges it sorts unless they came sorted.
void SumByIds(const Job& job, const std::vector<Term>& terms, const Gradients& gradients,
              Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_GATHER_GRADIENT_H_
