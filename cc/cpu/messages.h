// The backward pass of the reductions that send each group's message to its entries.

#ifndef TPS_CPU_MESSAGES_H_
#define TPS_CPU_MESSAGES_H_

#include <vector>

#include "cc/cpu/fold.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {

// One reduction's upstream gradient.
struct Sender {
  // Writes the messages of a batch of groups.
  void Seed(States summaries, const Batch& batch, int64_t width, States messages) const {
    const void* own = upstream ? Advance(upstream, batch.first * row_bytes) : nullptr;
    kernels.seed(summaries, batch.bounds, width, own, messages);
  }

  // Passes on the messages of all groups, for a reduction that needs no summary.
  void SeedAll(Host& host, const Groups& groups, int64_t width, const Consumer& consume) const;

  Kernels kernels;
  const void* upstream;
  int64_t row_bytes;
};

// Puts the sum of the senders' gradients into the sink, for every entry that some group holds. With
// several senders and groups that overlap, the sink must hold accumulators.
void Send(Host& host, const Sequence& sequence, Strategy strategy,
          const std::vector<Sender>& senders, Sink sink);

}  // namespace tps::cpu

#endif  // TPS_CPU_MESSAGES_H_
