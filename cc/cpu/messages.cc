#include "cc/cpu/messages.h"

#include "cc/cpu/overlap.h"

namespace tps::cpu {
namespace {

constexpr int64_t kAnyLength = std::numeric_limits<int64_t>::max();

// Calls use(sender, batch, its messages) for all batches of groups, the senders in order.
template <class Use>
void ForEachMessage(Host& host, const Sequence& sequence, const std::vector<Sender>& senders,
                    Use use) {
  const Batching batching = BatchingFor(host, sequence);
  Monoids monoids;
  std::vector<int> summaries;
  std::vector<std::vector<Store>> workspaces;
  for (const Sender& sender : senders) {
    const MonoidKernels& summary = sender.kernels.summary;
    summaries.push_back(summary.reads_rows ? monoids.Add(summary) : -1);
    workspaces.push_back(batching.Workspace(host, sender.kernels.message, batching.size));
  }
  FoldGroups(host, sequence, monoids, batching, [&](const Batch& batch) {
    for (size_t at = 0; at < senders.size(); ++at) {
      const States summary = summaries[at] < 0 ? States{} : batch.states[summaries[at]];
      const States messages = workspaces[at][batch.worker].From(0);
      senders[at].Seed(summary, batch, batching.width, messages);
      use(at, batch, messages);
    }
  });
}

Sink SinkOf(size_t sender, Sink sink) {
  sink.adds |= sender > 0;
  return sink;
}

// A batch's rows are still in the cache when its messages are ready. Long groups wait, and are
// then shared out in pieces.
void SendInOrder(Host& host, const Sequence& sequence, const std::vector<Sender>& senders,
                 Sink sink) {
  const Source& source = sequence.source;
  const int64_t longest = LongestPiece(source, {});
  const Pieces pieces(host, sequence.groups, longest);
  std::vector<Store> waiting;
  for (const Sender& sender : senders) {
    waiting.emplace_back(host, sender.kernels.message, pieces.by_group.count, source.width);
  }
  ForEachMessage(host, sequence, senders, [&](size_t at, const Batch& batch, States messages) {
    senders[at].kernels.deliver(source, {batch.bounds, 0, nullptr, longest}, messages,
                                SinkOf(at, sink));
    pieces.ForEachLongGroup(batch.first, batch.bounds.count, [&](auto long_group, auto group) {
      waiting[at].Write(long_group, messages, group, 1);
    });
  });
  ParallelFor(host, pieces.entries.count, longest * source.width, [&](int64_t piece, int64_t end) {
    for (; piece < end; ++piece) {
      const Deliveries deliveries = {pieces.entries.Slice(piece, 1), 0, pieces.owners + piece,
                                     kAnyLength};
      for (size_t at = 0; at < senders.size(); ++at) {
        senders[at].kernels.deliver(source, deliveries, waiting[at].From(0), SinkOf(at, sink));
      }
    }
  });
}

void SendThroughTranspose(Host& host, const Sequence& sequence, const std::vector<Sender>& senders,
                          Sink sink) {
  const Transpose transpose(host, sequence);
  std::vector<Store> stores;
  for (const Sender& sender : senders) {
    stores.emplace_back(host, sender.kernels.message, transpose.states(), sequence.source.width);
  }
  ForEachMessage(host, sequence, senders, [&](size_t at, const Batch& batch, States messages) {
    stores[at].Write(batch.first, messages, 0, batch.bounds.count);
  });
  for (size_t at = 0; at < senders.size(); ++at) {
    const Kernels& kernels = senders[at].kernels;
    transpose.Run(kernels.message, stores[at], [&](const Batch& entries) {
      const Deliveries each = {
          {nullptr, nullptr, entries.bounds.count}, entries.first, nullptr, kAnyLength};
      kernels.deliver(sequence.source, each, entries.states[0], SinkOf(at, sink));
    });
  }
}

}  // namespace

void Sender::SeedAll(Host& host, const Groups& groups, int64_t width,
                     const Consumer& consume) const {
  const Batching batching(host, groups.count, 0, width);
  const std::vector<Store> workspace = batching.Workspace(host, kernels.message, batching.size);
  batching.Run(host, [&](int64_t first, int64_t count, int worker) {
    const States messages = workspace[worker].From(0);
    const Batch batch = {first, groups.Slice(first, count), &messages, worker};
    Seed({}, batch, width, messages);
    consume(batch);
  });
}

void Send(Host& host, const Sequence& sequence, const std::vector<Sender>& senders, Sink sink) {
  if (senders.empty()) return;
  (sequence.ordered ? SendInOrder : SendThroughTranspose)(host, sequence, senders, sink);
}

}  // namespace tps::cpu
