#include "cc/cpu/senders.h"

namespace tps::cpu {
namespace {

constexpr size_t kStatesPerLine = 64 / sizeof(States);

}  // namespace

Seeder::Seeder(Host& host, const std::vector<Sender>& senders, const Bundling& bundling)
    : senders_(senders), groups_(bundling.groups), width_(bundling.width) {
  for (const Sender& sender : senders) {
    const MonoidKernels& summary = sender.kernels.summary;
    summary_of_.push_back(summary.reads_rows ? summaries_.Add(summary) : -1);
  }
  for (size_t at = 0; at < bundling.workers * senders.size(); ++at) {
    const MonoidKernels& message = senders[at % senders.size()].kernels.message;
    rooms_.push_back(Store(host, message, bundling.size, width_).From(0));
  }
  messages_.resize(bundling.workers * (senders.size() + kStatesPerLine));
}

Bundle Seeder::Seed(const Bundle& bundle) {
  States* own = &messages_[bundle.worker * (senders_.size() + kStatesPerLine)];
  const bool has_slack = (groups_ - bundle.first - bundle.bounds.count) * width_ >= kSlack;
  for (size_t at = 0; at < senders_.size(); ++at) {
    const Sender& sender = senders_[at];
    const States summary = summary_of_[at] < 0 ? States{} : bundle.states[summary_of_[at]];
    const void* upstream =
        sender.upstream ? Advance(sender.upstream, bundle.first * sender.row_bytes) : nullptr;
    if (sender.kernels.seed_copies && upstream && has_slack) {
      own[at] = {const_cast<void*>(upstream)};
      continue;
    }
    own[at] = rooms_[bundle.worker * senders_.size() + at];
    sender.kernels.seed(summary, bundle.bounds, width_, upstream, own[at]);
  }
  return {bundle.first, bundle.bounds, own, bundle.worker};
}

void ForEachMessage(Host& host, const Sequence& sequence, const Course& course,
                    const std::vector<Sender>& senders, const Consumer& consume) {
  const Bundling bundling = BundlingFor(host, course, sequence.source.width, Passes::kSeveral);
  Seeder seeder(host, senders, bundling);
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
