#include "cc/cpu/senders.h"

namespace tps::cpu {

Seeder::Seeder(Host& host, const std::vector<Sender>& senders, const Bundling& bundling)
    : senders_(senders), width_(bundling.width) {
  for (const Sender& sender : senders) {
    const MonoidKernels& summary = sender.kernels.summary;
    summary_of_.push_back(summary.reads_rows ? summaries_.Add(summary) : -1);
  }
  for (size_t at = 0; at < bundling.workers * senders.size(); ++at) {
    const MonoidKernels& message = senders[at % senders.size()].kernels.message;
    messages_.push_back(Store(host, message, bundling.size, width_).From(0));
  }
}

Bundle Seeder::Seed(const Bundle& bundle) const {
  const States* own = &messages_[bundle.worker * senders_.size()];
  for (size_t at = 0; at < senders_.size(); ++at) {
    const Sender& sender = senders_[at];
    const States summary = summary_of_[at] < 0 ? States{} : bundle.states[summary_of_[at]];
    const void* upstream =
        sender.upstream ? Advance(sender.upstream, bundle.first * sender.row_bytes) : nullptr;
    sender.kernels.seed(summary, bundle.bounds, width_, upstream, own[at]);
  }
  return {bundle.first, bundle.bounds, own, bundle.worker};
}

void ForEachMessage(Host& host, const Sequence& sequence, const Course& course,
                    const std::vector<Sender>& senders, const Consumer& consume) {
  const Bundling bundling = BundlingFor(host, course, sequence.source.width);
  const Seeder seeder(host, senders, bundling);
  FoldGroups(host, sequence, course, seeder.summaries(), bundling,
             [&](const Bundle& bundle) { consume(seeder.Seed(bundle)); });
}

std::vector<Store> StoresFor(Host& host, const std::vector<Sender>& senders, int64_t count,
                             int64_t width) {
  std::vector<Store> stores;
  for (const Sender& sender : senders)
    stores.emplace_back(host, sender.kernels.message, count, width);
  return stores;
}

Consumer KeepIn(const std::vector<Store>& stores) {
  return [&stores](const Bundle& bundle) {
    for (size_t at = 0; at < stores.size(); ++at) {
      stores[at].Write(bundle.first, bundle.states[at], 0, bundle.bounds.count);
    }
  };
}

}  // namespace tps::cpu
