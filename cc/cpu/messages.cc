#include "cc/cpu/messages.h"

#include "cc/cpu/overlap_gradient.h"
#include "cc/cpu/rows.h"

namespace tps::cpu {
namespace {

std::vector<States> StatesFrom(const std::vector<Store>& stores, int64_t first) {
  std::vector<States> states;
  for (const Store& store : stores) states.push_back(store.From(first));
  return states;
}

Sink SinkOf(size_t sender, Sink sink) {
  sink.adds |= sender > 0;
  return sink;
}

// Calls visit(stretch, its first run) for runs with no gap between them, of up to `capacity`
// entries in all, which is at most `deliveries.longest`. A longer run goes in parts.
template <class Visitor>
void ForEachStretch(const Deliveries& deliveries, int64_t capacity, Visitor visit) {
  const Bounds& runs = deliveries.runs;
  Deliveries stretch = deliveries;
  for (int64_t first = 0, end; first < runs.count; first = end) {
    const int64_t start = runs.starts[first], stop = runs.ends[first], limit = start + capacity;
    end = first + 1;
    if (stop - start > deliveries.longest) continue;
    if (stop > limit) {
      for (int64_t at = start; at < stop; at += capacity) {
        const int64_t part[] = {at, Least(at + capacity, stop)};
        stretch.runs = {part, part + 1, 1};
        visit(stretch, first);
      }
      continue;
    }
    if (runs.is_consecutive()) {
      end = std::upper_bound(runs.ends + end, runs.ends + runs.count, limit) - runs.ends;
    }
    while (end < runs.count && runs.starts[end] == runs.ends[end - 1] && runs.ends[end] <= limit)
      ++end;
    stretch.runs = runs.Part(first, end - first);
    visit(stretch, first);
  }
}

// Delivers the messages of several senders. Their gradients are added up in L1, so that a row of
// the sink is rounded and written once. Wide rows of a large sink that no kernel can stream are
// buffered there too, and streamed in whole lines.
class Courier {
 public:
  Courier(Host& host, const Source& source, const std::vector<Sender>& senders, const Sink& sink,
          int64_t longest, int workers)
      : source_(source), senders_(senders), sink_(sink), capacity_(longest) {
    const bool should_stream = sink.is_large && !sink.streams && !sink.lookup;
    sink_.joins = should_stream && !source.weights && !source.lookup &&
                  ShouldJoinRows(source, senders[0].kernels.message.lanes);
    if (should_stream && !sink_.joins && ShouldBuffer(row_bytes())) {
      capacity_ = Least(CeilDivide(tuning.bundle_elements / 2, source.width), longest);
      for (int worker = 0; worker < workers; ++worker)
        buffers_.push_back(host.New<char>(capacity_ * row_bytes()));
    }
    if (senders.size() == 1) return;
    sum_ = FindKernels(Reduction::kSum, source.dtype, false);
    for (int worker = 0; worker < workers; ++worker) {
      totals_.emplace_back(host, sum_.message, Least(capacity_, source.entries), source.width);
    }
  }

  void Deliver(const Deliveries& deliveries, const States* messages, int worker) const {
    if (senders_.size() == 1 && buffers_.empty()) {
      senders_[0].kernels.deliver(source_, deliveries, messages[0], sink_);
    } else {
      ForEachStretch(deliveries, capacity_, [&](const Deliveries& stretch, int64_t first) {
        DeliverStretch(stretch, messages, first, worker);
      });
    }
    if (sink_.kept) Blank(sink_.kept, HullOf(deliveries.runs), row_bytes(), sink_.data);
  }

 private:
  static Span HullOf(Bounds runs) { return {runs.starts[0], runs.ends[runs.count - 1]}; }

  int64_t row_bytes() const { return source_.width * SizeOf(source_.dtype); }

  // Its messages start at `first`.
  void DeliverStretch(const Deliveries& stretch, const States* messages, int64_t first,
                      int worker) const {
    const Span hull = HullOf(stretch.runs);
    const auto in_room = [&](void* room, bool holds_accumulators) {
      return Sink{room,  holds_accumulators,        false, {}, sink_.weights,
                  false, hull.start * source_.width};
    };
    const Sink last = buffers_.empty() ? sink_ : in_room(buffers_[worker], false);
    const Sink each = totals_.empty() ? last : in_room(totals_[worker].From(0).data, true);
    const int64_t field_bytes = source_.width * senders_[0].kernels.message.element_bytes;
    for (size_t at = 0; at < senders_.size(); ++at) {
      const States own = {Advance(messages[at].data, first * field_bytes), messages[at].plane};
      senders_[at].kernels.deliver(source_, stretch, own, SinkOf(at, each));
    }
    if (!totals_.empty()) {
      sum_.deliver(source_, {{nullptr, nullptr, hull.size()}, hull.start, nullptr, kAnyLength},
                   totals_[worker].From(0), last);
    }
    if (buffers_.empty()) return;
    FindIndexKernels().stream(last.data, hull.size() * row_bytes(),
                              Advance(sink_.data, hull.start * row_bytes()));
  }

  const Source& source_;
  const std::vector<Sender>& senders_;
  Sink sink_;
  int64_t capacity_;
  Kernels sum_;
  std::vector<Store> totals_;
  std::vector<char*> buffers_;
};

// Delivers to disjoint groups. each_message(consume) passes on their messages, on as many workers
// as a direct fold has. A bundle's rows may then still be in the cache. Long groups wait, and are
// shared out in pieces.
template <class EachMessage>
void SendInOrder(Host& host, const Source& source, const Groups& groups,
                 const std::vector<Sender>& senders, Sink sink, EachMessage each_message) {
  const int64_t longest = LongestDelivery(source, senders[0].kernels.message);
  const Pieces pieces(host, groups, longest);
  const int workers = Bundling(host, groups, source.width, Passes::kSeveral).workers;
  const int for_pieces = WorkersFor(host, 1.0 * pieces.entries.count * longest * source.width);
  sink.is_large &= groups.are_consecutive();
  const Courier courier(host, source, senders, sink, longest, Greatest(workers, for_pieces));
  const bool has_long = !pieces.long_groups.empty();
  const int lanes = senders[0].kernels.message.lanes;
  const Across across = has_long ? Across::kColumns : ChooseLanesBackward(source, lanes, groups);
  std::vector<Store> stores;
  if (has_long) stores = StoresFor(host, senders, pieces.by_group.count, source.width);
  each_message([&](const Bundle& bundle) {
    courier.Deliver({bundle.bounds, 0, nullptr, longest, across}, bundle.states, bundle.worker);
    pieces.ForEachLongGroup(bundle.first, bundle.bounds.count, [&](auto long_group, auto group) {
      for (size_t at = 0; at < senders.size(); ++at) {
        stores[at].Write(long_group, bundle.states[at], group, 1);
      }
    });
  });
  const std::vector<States> waiting = StatesFrom(stores, 0);
  Share(host, for_pieces, pieces.entries.count, [&](int64_t piece, int64_t end, int worker) {
    for (; piece < end; ++piece) {
      const Deliveries one = {pieces.entries.Part(piece, 1), 0, pieces.owners + piece, kAnyLength};
      courier.Deliver(one, waiting.data(), worker);
    }
  });
}

}  // namespace

std::vector<Store> DisjointMessages(Host& host, const Sequence& sequence, const Course& course,
                                    const std::vector<Sender>& senders) {
  const int64_t count = course.intervals ? course.intervals->count : sequence.groups.count;
  const std::vector<Store> stores = StoresFor(host, senders, count, sequence.source.width);
  const auto for_each = course.intervals ? ForEachCombinedMessage : ForEachMessage;
  for_each(host, sequence, course, senders, KeepIn(stores));
  return stores;
}

void SendStored(Host& host, const Source& source, const Groups& groups,
                const std::vector<Sender>& senders, const std::vector<Store>& stores, Sink sink) {
  SendInOrder(host, source, groups, senders, sink, [&](const Consumer& consume) {
    Bundling(host, groups, source.width, Passes::kSeveral)
        .Run(host, groups, [&](const Bundle& bundle) {
          consume({bundle.first, bundle.bounds, StatesFrom(stores, bundle.first).data(),
                   bundle.worker});
        });
  });
}

void Send(Host& host, const Sequence& sequence, const Course& course,
          const std::vector<Sender>& senders, Sink sink, const Consumer& keep) {
  const Source& source = sequence.source;
  if (senders.empty()) return;
  if (sink.kept) {
    const Groups& groups = sequence.in_positions;
    SendInOrder(host, sequence.all_rows, groups, senders, sink, [&](const Consumer& consume) {
      ForEachMessage(host, sequence, course, senders, [&](const Bundle& bundle) {
        consume({bundle.first, groups.Part(bundle.first, bundle.bounds.count), bundle.states,
                 bundle.worker});
      });
    });
  } else if (sequence.is_disjoint()) {
    SendInOrder(host, source, sequence.groups, senders, sink, [&](const Consumer& consume) {
      ForEachMessage(host, sequence, course, senders, [&](const Bundle& bundle) {
        consume(bundle);
        if (keep) keep(bundle);
      });
    });
  } else if (course.intervals) {
    SendStored(host, source, *course.intervals, senders,
               DisjointMessages(host, sequence, course, senders), sink);
  } else {
    ForEachCombinedMessage(host, sequence, course, senders, [&](const Bundle& entries) {
      const Deliveries each = {entries.bounds, entries.first, nullptr, kAnyLength};
      for (size_t at = 0; at < senders.size(); ++at) {
        senders[at].kernels.deliver(source, each, entries.states[at], SinkOf(at, sink));
      }
    });
  }
}

}  // namespace tps::cpu
