#include "cc/cpu/overlap_gradient.h"

namespace tps::cpu {
namespace {

// For the slots of an inbox over these entries. A range reaches four, or each entry within a block.
int64_t MostMessages(const Course& course, Span entries) {
  const Span ranges = course.envelope.RangesOf(entries);
  const int64_t block = Least(course.census.longest, Pyramid::kLargestBlock);
  // Few ranges touch a small tile, so that the worst case costs less than a count.
  if (course.strategy == Strategy::kTiles) return ranges.size() * Greatest<int64_t>(block, 4);
  int64_t messages = 4 * ranges.size();
  for (int64_t at = ranges.start; at < ranges.end; ++at) {
    const int64_t size = Least(course.ranges.ends[at], entries.end) -
                         Greatest(course.ranges.starts[at], entries.start);
    messages += size > 0 && size <= block ? size : 0;
  }
  return messages;
}

// One worker's pyramid of messages for each sender.
class Inboxes {
 public:
  Inboxes(Host& host, const Course& course, const std::vector<Sender>& senders, int64_t width,
          int64_t spares)
      : course_(course), width_(width) {
    const int64_t entries = course.tiling.inbox_entries;
    const int64_t slots = PyramidOver({0, entries}, course, width).slots_backward() + spares;
    for (const Sender& sender : senders) {
      kernels_.push_back(ShouldUseScalars(width) ? sender.kernels.scalar_descent
                                                 : sender.kernels.descent);
      const Store& store = stores_.emplace_back(host, sender.kernels.message, slots, width);
      inboxes_.push_back({PyramidOver({0, 0}, course, width), width, store.From(0),
                          host.New<uint8_t>(slots), host.New<int64_t>(slots),
                          host.New<int64_t>(spares)});
    }
    combined_.resize(senders.size());
  }

  void Open(Span entries) {
    for (size_t at = 0; at < inboxes_.size(); ++at) {
      inboxes_[at].pyramid = PyramidOver(entries, course_, width_);
      kernels_[at].clear(inboxes_[at]);
    }
  }

  void Receive(size_t sender, Bounds ranges, States messages, UpstreamRows upstream) {
    kernels_[sender].receive(inboxes_[sender], ranges, messages, upstream);
  }

  void Close(int64_t bundle_size, int worker, const Consumer& consume) {
    for (size_t at = 0; at < inboxes_.size(); ++at) kernels_[at].descend(inboxes_[at]);
    const Pyramid& pyramid = inboxes_[0].pyramid;
    const Span entries = pyramid.entries();
    for (int64_t first = 0; first < entries.size(); first += bundle_size) {
      for (size_t at = 0; at < stores_.size(); ++at)
        combined_[at] = stores_[at].From(pyramid.OfEntry(first));
      const int64_t count = Least(bundle_size, entries.size() - first);
      consume({entries.start + first, {nullptr, nullptr, count}, combined_.data(), worker});
    }
  }

 private:
  const Course& course_;
  int64_t width_;
  std::vector<DescentKernels> kernels_;
  std::vector<Store> stores_;
  std::vector<Inbox> inboxes_;
  std::vector<States> combined_;
};

}  // namespace

void ForEachCombinedMessage(Host& host, const Sequence& sequence, const Course& course,
                            const std::vector<Sender>& senders, const Consumer& consume) {
  const Host::Scope scope(host);
  const int64_t width = sequence.source.width, step = course.tiling.inbox_entries;
  const int64_t tiles = CeilDivide(course.census.entries, step);
  const auto entries_of = [&](int64_t tile) {
    return Span{tile * step, Least((tile + 1) * step, course.census.entries)};
  };
  const int64_t* messages = Tabulate<int64_t>(
      host, tiles, [&](int64_t tile) { return MostMessages(course, entries_of(tile)); },
      course.strategy == Strategy::kTiles ? 1 : course.ranges.count);
  int64_t spares = 0, most_entries = 0, message_bytes = 0;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const Span ranges = course.envelope.RangesOf(entries_of(tile));
    if (ranges.size() == 0) continue;
    spares = Greatest(spares, SparesFor(messages[tile]));
    most_entries = Greatest(most_entries, course.envelope.EntriesOf(ranges).size());
  }
  for (const Sender& sender : senders) {
    message_bytes += sender.kernels.message.fields * sender.kernels.message.element_bytes * width;
  }
  Bundling bundling = BundlingFor(host, course, width, Passes::kSeveral);
  bundling.workers = course.tiling.Workers(bundling.workers, tiles, spares * message_bytes);

  // With small tiles, each works out the messages that it needs. Else they are all kept first,
  // unless they are the upstream gradient itself.
  Seeder seeder(host, senders, bundling);
  const Monoids& summaries = seeder.summaries();
  const bool are_given = senders.size() == 1 && senders[0].kernels.seed_copies;
  const bool keeps = course.strategy != Strategy::kTiles && !are_given;
  const std::vector<Store> kept = StoresFor(host, senders, keeps ? course.ranges.count : 0, width);
  if (keeps) {
    const Host::Scope of_pyramid(host);
    ForEachMessage(host, sequence, course, senders, KeepIn(kept));
  }
  const std::vector<Source> sources =
      keeps ? std::vector<Source>() : SourcesOf(host, sequence.source, course, summaries);
  std::vector<Pyramids> pyramids;
  std::vector<Inboxes> inboxes;
  for (int worker = 0; worker < bundling.workers; ++worker) {
    inboxes.emplace_back(host, course, senders, width, spares);
    if (sources.empty()) continue;
    pyramids.emplace_back(host, sources, course, summaries, most_entries, bundling.size, 1);
  }

  Share(host, bundling.workers, tiles, [&](int64_t tile, int64_t last, int worker) {
    for (Inboxes& own = inboxes[worker]; tile < last; ++tile) {
      const Span all = course.envelope.RangesOf(entries_of(tile));
      own.Open(entries_of(tile));
      if (!pyramids.empty() && all.size() > 0)
        pyramids[worker].Build(course.envelope.EntriesOf(all));
      for (int64_t first = all.start; first < all.end; first += bundling.size) {
        const Bounds ranges = course.ranges.Part(first, Least(bundling.size, all.end - first));
        const States* states = pyramids.empty() ? nullptr : pyramids[worker].Answer(ranges);
        if (!keeps) {
          states = seeder.Seed({first, sequence.groups.Part(first, ranges.count), states, worker})
                       .states;
        }
        for (size_t at = 0; at < senders.size(); ++at) {
          const Sender& sender = senders[at];
          // A larger inbox passes over most ranges, or has their messages already.
          UpstreamRows upstream;
          if (course.strategy == Strategy::kTiles && sender.upstream)
            upstream = {Advance(sender.upstream, first * sender.row_bytes), sender.row_bytes};
          own.Receive(at, ranges, keeps ? kept[at].From(first) : states[at], upstream);
        }
      }
      own.Close(bundling.size, worker, consume);
    }
  });
}

}  // namespace tps::cpu
