// The gradient of a gathered x. The entries that read one row have the same values, so their
// messages combine as those of overlapping groups do: it is a pool, by the rows of the table.

#ifndef TPS_CPU_GATHER_GRADIENT_H_
#define TPS_CPU_GATHER_GRADIENT_H_

#include <vector>

#include "cc/cpu/senders.h"

namespace tps::cpu {

// The entries that some group holds, in any order. An array that is absent has their own numbers.
struct Edges {
  int64_t count;
  Indices rows, positions;
  Indices messages = {};
};

// For ids, with no sort. Throws InvalidArgument for a bad index.
Edges EdgesByIds(const Problem& problem, Host& host);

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
};

void SumByRow(const Job& job, const Edges& edges, const std::vector<Term>& terms,
              const Gradients& gradients, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_GATHER_GRADIENT_H_
