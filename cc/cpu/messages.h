// The backward pass of the reductions that send each group's message to its entries.

#ifndef TPS_CPU_MESSAGES_H_
#define TPS_CPU_MESSAGES_H_

#include <vector>

#include "cc/cpu/senders.h"

namespace tps::cpu {

// Puts the sum of the senders' gradients into the sink, for every entry that some group holds. With
// several senders and groups that overlap, the sink must hold accumulators. Disjoint groups also
// pass their messages to `keep`, if it is set.
void Send(Host& host, const Sequence& sequence, const Course& course,
          const std::vector<Sender>& senders, Sink sink, const Consumer& keep = nullptr);

// For each sender, one message for each group that is disjoint or for each interval.
std::vector<Store> DisjointMessages(Host& host, const Sequence& sequence, const Course& course,
                                    const std::vector<Sender>& senders);

// Send, for such messages and their groups or intervals.
void SendStored(Host& host, const Source& source, const Groups& groups,
                const std::vector<Sender>& senders, const std::vector<Store>& stores, Sink sink);

}  // namespace tps::cpu

#endif  // TPS_CPU_MESSAGES_H_
