#include "cc/cpu/messages.h"

#include "cc/cpu/overlap.h"

namespace tps::cpu {
namespace {

constexpr int64_t kAnyLength = std::numeric_limits<int64_t>::max();

// Calls use(batch) for all batches of groups, with each sender's messages as its states.
template <class Use>
void ForEachMessage(Host& host, const Sequence& sequence, Strategy strategy,
                    const std::vector<Sender>& senders, Use use) {
  const Batching batching = BatchingFor(host, sequence, strategy);
  Monoids monoids;
  std::vector<int> summaries;
  std::vector<States> messages;
  for (const Sender& sender : senders) {
    const MonoidKernels& summary = sender.kernels.summary;
    summaries.push_back(summary.reads_rows ? monoids.Add(summary) : -1);
  }
  for (size_t at = 0; at < batching.workers * senders.size(); ++at) {
    const MonoidKernels& message = senders[at % senders.size()].kernels.message;
    messages.push_back(Store(host, message, batching.size, batching.width).From(0));
  }
  FoldGroups(host, sequence, strategy, monoids, batching, [&](const Batch& batch) {
    const States* own = &messages[batch.worker * senders.size()];
    for (size_t at = 0; at < senders.size(); ++at) {
      const States summary = summaries[at] < 0 ? States{} : batch.states[summaries[at]];
      senders[at].Seed(summary, batch, batching.width, own[at]);
    }
    use(Batch{batch.first, batch.bounds, own, batch.worker});
  });
}

Sink SinkOf(size_t sender, Sink sink) {
  sink.adds |= sender > 0;
  return sink;
}

// Delivers the messages of several senders. Their gradients are added up in L1, so that a row of
// the sink is rounded and written once.
class Courier {
 public:
  Courier(Host& host, const Source& source, const std::vector<Sender>& senders, const Sink& sink,
          int64_t longest, int workers)
      : source_(source), senders_(senders), sink_(sink), capacity_(longest) {
    if (senders.size() == 1) return;
    sum_ = FindKernels(Reduction::kSum, source.dtype, false);
    for (int worker = 0; worker < workers; ++worker) {
      totals_.emplace_back(host, sum_.message, Least(capacity_, source.entries), source.width);
    }
  }

  // No run that is not left out is longer than `longest`.
  void Deliver(const Deliveries& deliveries, const States* messages, int worker) const {
    if (senders_.size() == 1) {
      return senders_[0].kernels.deliver(source_, deliveries, messages[0], sink_);
    }
    const Bounds& runs = deliveries.runs;
    for (int64_t first = 0, end; first < runs.count; first = end) {
      const int64_t start = runs.starts[first], limit = start + capacity_;
      end = first + 1;
      if (runs.ends[first] > limit) continue;
      while (end < runs.count && runs.starts[end] == runs.ends[end - 1] &&
             runs.ends[end] <= limit) {
        ++end;
      }
      Deliveries part = deliveries;
      part.runs = runs.Part(first, end - first);
      DeliverStretch(part, messages, first, totals_[worker].From(0));
    }
  }

 private:
  // Runs with no gap between them, whose messages start at `first`.
  void DeliverStretch(const Deliveries& stretch, const States* messages, int64_t first,
                      States totals) const {
    const int64_t start = stretch.runs.starts[0], end = stretch.runs.ends[stretch.runs.count - 1];
    const int64_t row_bytes = source_.width * sum_.message.element_bytes;
    Sink sink = {totals.data, true, false, {}, sink_.weights, false, start};
    for (size_t at = 0; at < senders_.size(); ++at) {
      const States own = {Advance(messages[at].data, first * row_bytes), messages[at].plane};
      senders_[at].kernels.deliver(source_, stretch, own, SinkOf(at, sink));
    }
    sum_.deliver(source_, {{nullptr, nullptr, end - start}, start, nullptr, kAnyLength}, totals,
                 sink_);
  }

  const Source& source_;
  const std::vector<Sender>& senders_;
  const Sink& sink_;
  int64_t capacity_;
  Kernels sum_;
  std::vector<Store> totals_;
};

// A batch's rows are still in the cache when its messages are ready. Long groups wait, and are
// then shared out in pieces.
void SendInOrder(Host& host, const Sequence& sequence, const std::vector<Sender>& senders,
                 Sink sink) {
  const Source& source = sequence.source;
  const int64_t longest = LongestPiece(source, {});
  const Pieces pieces(host, sequence.groups, longest);
  const int workers = BatchingFor(host, sequence, Strategy::kDirect).workers;
  const int for_pieces = WorkersFor(host, 1.0 * pieces.entries.count * longest * source.width);
  const Courier courier(host, source, senders, sink, longest, Greatest(workers, for_pieces));
  const bool are_tiny = pieces.long_groups.empty() &&
                        AreTiny(source, senders[0].kernels.message.lanes, sequence.groups);
  std::vector<Store> stores;
  std::vector<States> waiting;
  for (size_t at = 0; at < senders.size() && !pieces.long_groups.empty(); ++at) {
    stores.emplace_back(host, senders[at].kernels.message, pieces.by_group.count, source.width);
    waiting.push_back(stores.back().From(0));
  }
  ForEachMessage(host, sequence, Strategy::kDirect, senders, [&](const Batch& batch) {
    courier.Deliver({batch.bounds, 0, nullptr, longest, are_tiny}, batch.states, batch.worker);
    pieces.ForEachLongGroup(batch.first, batch.bounds.count, [&](auto long_group, auto group) {
      for (size_t at = 0; at < senders.size(); ++at) {
        stores[at].Write(long_group, batch.states[at], group, 1);
      }
    });
  });
  Share(host, for_pieces, pieces.entries.count, [&](int64_t piece, int64_t end, int worker) {
    for (; piece < end; ++piece) {
      const Deliveries one = {pieces.entries.Part(piece, 1), 0, pieces.owners + piece, kAnyLength};
      courier.Deliver(one, waiting.data(), worker);
    }
  });
}

void SendThroughTranspose(Host& host, const Sequence& sequence, Strategy strategy,
                          const std::vector<Sender>& senders, Sink sink) {
  const Transpose transpose(host, sequence, strategy);
  std::vector<Store> stores;
  for (const Sender& sender : senders) {
    stores.emplace_back(host, sender.kernels.message, transpose.states(), sequence.source.width);
  }
  ForEachMessage(host, sequence, strategy, senders, [&](const Batch& batch) {
    for (size_t at = 0; at < senders.size(); ++at) {
      stores[at].Write(batch.first, batch.states[at], 0, batch.bounds.count);
    }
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
  batching.Run(host, groups, [&](int64_t first, Bounds bounds, int worker) {
    const States messages = workspace[worker].From(0);
    const Batch batch = {first, bounds, &messages, worker};
    Seed({}, batch, width, messages);
    consume(batch);
  });
}

void Send(Host& host, const Sequence& sequence, Strategy strategy,
          const std::vector<Sender>& senders, Sink sink) {
  if (senders.empty()) return;
  if (sequence.is_disjoint()) return SendInOrder(host, sequence, senders, sink);
  SendThroughTranspose(host, sequence, strategy, senders, sink);
}

}  // namespace tps::cpu
