#include "cc/cpu/senders.h"

namespace tps::cpu {

Seeder::Seeder(Host& host, const std::vector<Sender>& senders, const Batching& batching)
    : senders_(senders), width_(batching.width) {
  for (const Sender& sender : senders) {
    const MonoidKernels& summary = sender.kernels.summary;
    summary_of_.push_back(summary.reads_rows ? summaries_.Add(summary) : -1);
  }
  for (size_t at = 0; at < batching.workers * senders.size(); ++at) {
    const MonoidKernels& message = senders[at % senders.size()].kernels.message;
    messages_.push_back(Store(host, message, batching.size, width_).From(0));
  }
}

Batch Seeder::Seed(const Batch& batch) const {
  const States* own = &messages_[batch.worker * senders_.size()];
  for (size_t at = 0; at < senders_.size(); ++at) {
    const Sender& sender = senders_[at];
    const States summary = summary_of_[at] < 0 ? States{} : batch.states[summary_of_[at]];
    const void* upstream =
        sender.upstream ? Advance(sender.upstream, batch.first * sender.row_bytes) : nullptr;
    sender.kernels.seed(summary, batch.bounds, width_, upstream, own[at]);
  }
  return {batch.first, batch.bounds, own, batch.worker};
}

void ForEachMessage(Host& host, const Sequence& sequence, const Course& course,
                    const std::vector<Sender>& senders, const Consumer& consume) {
  const Batching batching = BatchingFor(host, course, sequence.source.width);
  const Seeder seeder(host, senders, batching);
  FoldGroups(host, sequence, course, seeder.summaries(), batching,
             [&](const Batch& batch) { consume(seeder.Seed(batch)); });
}

std::vector<Store> StoresFor(Host& host, const std::vector<Sender>& senders, int64_t count,
                             int64_t width) {
  std::vector<Store> stores;
  for (const Sender& sender : senders)
    stores.emplace_back(host, sender.kernels.message, count, width);
  return stores;
}

Consumer KeepIn(const std::vector<Store>& stores) {
  return [&stores](const Batch& batch) {
    for (size_t at = 0; at < stores.size(); ++at) {
      stores[at].Write(batch.first, batch.states[at], 0, batch.bounds.count);
    }
  };
}

}  // namespace tps::cpu
