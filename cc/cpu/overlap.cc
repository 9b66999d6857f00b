#include "cc/cpu/overlap.h"

namespace tps::cpu {
namespace {

// The states of all slots, for each monoid.
std::vector<Store> Fill(Host& host, const Pyramid& pyramid, const Source& source,
                        const Monoids& monoids) {
  std::vector<Store> stores;
  for (const MonoidKernels& monoid : monoids.all()) {
    const Store& store = stores.emplace_back(host, monoid, pyramid.slots(), source.width);
    monoid.states(store.AsSource(), {&Pyramid::kIdentity, &Pyramid::kIdentity, 1}, 0,
                  store.From(0));
  }
  ParallelFor(host, pyramid.pages(), 4 * kPage * (source.width + 8), [&](int64_t page, auto end) {
    for (; page < end; ++page) {
      for (size_t at = 0; at < monoids.size(); ++at) {
        monoids[at].scan(source, page, pyramid.block_size(),
                         stores[at].From(pyramid.OfEntry(0, page * kPage)));
      }
    }
  });
  int64_t* halves = host.New<int64_t>(4 * pyramid.blocks());
  const Lists pairs = {FromLengths(host, 2 * pyramid.blocks(), [](int64_t) { return 2; }),
                       {halves, true}};
  for (int level = 1; level <= pyramid.levels(); ++level) {
    ParallelFor(host, 2 * pyramid.blocks(), 16, [&](int64_t slot, int64_t end) {
      for (; slot < end; ++slot) {
        const auto [own, other] = pyramid.HalvesOf(level, slot % 2, slot / 2);
        halves[2 * slot] = own;
        halves[2 * slot + 1] = other;
      }
    });
    for (size_t at = 0; at < monoids.size(); ++at) {
      FoldInto(host, stores[at].AsSource(pairs), pairs.groups, {monoids[at]}, {stores[at]},
               pyramid.OfBlock(level, 0, 0));
    }
  }
  return stores;
}

// A worker's batch of ranges, as slots, but for those that lie in one block.
class Lookups {
 public:
  Lookups(Host& host, int64_t size)
      : slots_(host.New<int64_t>((kParts + 3) * size)),
        direct_(slots_ + kParts * size),
        starts_(direct_ + size),
        ends_(starts_ + size) {}

  void Find(const Pyramid pyramid, Bounds ranges) {
    int64_t count = 0;
    for (int64_t at = 0; at < ranges.count; ++at) {
      const Span range = {ranges.starts[at], ranges.ends[at]};
      if (!pyramid.IsInOneBlock(range)) {
        pyramid.WriteParts(range, slots_ + kParts * at);
        continue;
      }
      std::fill_n(slots_ + kParts * at, kParts, Pyramid::kIdentity);
      direct_[count] = at;
      starts_[count] = range.start;
      ends_[count++] = range.end;
    }
    count_ = ranges.count;
    direct_count_ = count;
  }

  void Fold(const Source& source, const MonoidKernels& monoid, const Store& pyramid,
            const Store& scratch, const Store& out) const {
    Source slots = pyramid.AsSource();
    slots.lookup = {slots_, true};
    slots.entries = kParts * count_;
    monoid.join(slots, out.From(0));
    KernelFor(source, monoid, {})(source, {starts_, ends_, direct_count_}, kPage, scratch.From(0));
    for (int64_t at = 0; at < direct_count_; ++at) out.Write(direct_[at], scratch.From(0), at, 1);
  }

 private:
  int64_t *slots_, *direct_, *starts_, *ends_;
  int64_t count_ = 0, direct_count_ = 0;
};

}  // namespace

Pyramid::Pyramid(const Sequence& sequence, int runs)
    : gap_(CeilDivide(kSlack, sequence.source.width)), runs_(runs) {
  // Small blocks leave few ranges inside one, and large ones keep the levels small and few.
  while ((block_size() << levels_) < sequence.groups.lengths.longest - block_size()) {
    ++(2 * levels_ < block_size() || block_size() == kPage ? levels_ : bits_);
  }
  blocks_ = CeilDivide(sequence.entries, block_size());
  first_entry_ = gap_ + 1 + levels_ * per_level();
}

Batching BatchingFor(const Host& host, const Sequence& sequence, Strategy strategy) {
  const Groups& groups = sequence.groups;
  if (strategy == Strategy::kDirect) return Batching(host, groups, sequence.source.width);
  return Batching(host, groups.count, 1.0 * kParts * groups.count, sequence.source.width);
}

void FoldGroups(Host& host, const Sequence& sequence, Strategy strategy, const Monoids& monoids,
                const Batching& batching, const Consumer& consume) {
  const Source& source = sequence.source;
  if (strategy == Strategy::kDirect || monoids.size() == 0) {
    return Fold(host, source, sequence.groups, monoids, batching, consume);
  }
  const Pyramid pyramid(sequence, 2);
  const std::vector<Store> slots = Fill(host, pyramid, source, monoids);
  std::vector<Lookups> lookups;
  std::vector<Store> scratch, outs;
  std::vector<States> states;
  for (int worker = 0; worker < batching.workers; ++worker) {
    lookups.emplace_back(host, batching.size);
    for (const MonoidKernels& monoid : monoids.all()) {
      scratch.emplace_back(host, monoid, batching.size, source.width);
      states.push_back(outs.emplace_back(host, monoid, batching.size, source.width).From(0));
    }
  }
  batching.Run(host, sequence.groups, [&](int64_t first, Bounds ranges, int worker) {
    const size_t own = worker * monoids.size();
    lookups[worker].Find(pyramid, ranges);
    for (size_t at = 0; at < monoids.size(); ++at) {
      lookups[worker].Fold(source, monoids[at], slots[at], scratch[own + at], outs[own + at]);
    }
    consume({first, ranges, states.data() + own, worker});
  });
}

// A page's third run of slots is for the ranges that lie within one block.
Transpose::Transpose(Host& host, const Sequence& sequence, Strategy strategy)
    : host_(host),
      sequence_(sequence),
      uses_pyramid_(strategy == Strategy::kPyramid),
      pyramid_(sequence, 3),
      first_slot_(sequence.groups.count),
      lists_(uses_pyramid_ ? ListsOfSlots() : ListsOfEntries()) {}

Lists Transpose::ListsOfEntries() const {
  const Groups groups = sequence_.groups;
  const auto emit = [=](int64_t group, int64_t end, auto put) {
    for (; group < end; ++group) {
      const Span range = groups[group];
      for (int64_t entry = range.start; entry < range.end; ++entry) put(entry, group);
    }
  };
  return SortIntoLists(host_, groups.count, sequence_.entries, groups.count, emit,
                       groups.lengths.total / groups.count);
}

Lists Transpose::ListsOfSlots() const {
  const Groups groups = sequence_.groups;
  const Pyramid pyramid = pyramid_;
  const int64_t per_level = 2 * pyramid.blocks(), first_slot = first_slot_;
  const auto emit = [=](int64_t item, int64_t end, auto put) {
    const auto put_all = [&](const auto& slots, int64_t sender) {
      for (const int64_t slot : slots) {
        if (slot != Pyramid::kIdentity) put(slot, sender);
      }
    };
    for (; item < Least(end, groups.count); ++item) {
      const Span range = groups[item];
      if (pyramid.IsInOneBlock(range)) {
        for (int64_t at = range.start; at < range.end; ++at) put(pyramid.OfEntry(2, at), item);
      } else {
        int64_t parts[kParts];
        pyramid.WriteParts(range, parts);
        put_all(parts, item);
      }
    }
    for (; item < end; ++item) {
      const int level = 1 + (item - groups.count) / per_level;
      const int64_t slot = (item - groups.count) % per_level;
      put_all(pyramid.HalvesOf(level, slot % 2, slot / 2),
              first_slot + pyramid.OfBlock(level, slot % 2, slot / 2));
    }
  };
  return SortIntoLists(host_, groups.count + pyramid.levels() * per_level, pyramid.slots(),
                       states(), emit, kParts);
}

void Transpose::Run(const MonoidKernels& monoid, const Store& messages,
                    const Consumer& consume) const {
  const Source source = messages.AsSource(lists_);
  const int64_t width = source.width;
  if (!uses_pyramid_) {
    return Fold(host_, source, lists_.groups, {monoid}, Batching(host_, lists_.groups, width),
                consume);
  }
  // The longest of all lists stands in for the longest of these.
  const auto lists_of = [&](int64_t first, int64_t count) {
    Groups lists = {lists_.groups.Part(first, count), lists_.groups.lengths};
    lists.lengths.total = lists.starts[count] - lists.starts[0];
    return lists;
  };
  for (int level = pyramid_.levels(); level > 0; --level) {
    const int64_t first = pyramid_.OfBlock(level, 0, 0);
    FoldInto(host_, source, lists_of(first, 2 * pyramid_.blocks()), {monoid}, {messages},
             first_slot_ + first);
  }
  const Groups lists = lists_of(pyramid_.OfEntry(0, 0), 3 * kPage * pyramid_.pages());
  Batching batching(host_, lists, width);
  batching.size = 3 * kPage;
  const std::vector<Store> workspace = batching.Workspace(host_, monoid, kPage);
  Fold(host_, source, lists, {monoid}, batching, [&](const Batch& page) {
    const States reached = workspace[page.worker].From(0);
    monoid.unscan(page.states[0], width, pyramid_.block_size(), reached);
    const int64_t first = page.first / 3, count = Least(kPage, sequence_.entries - first);
    consume({first, {nullptr, nullptr, count}, &reached, page.worker});
  });
}

}  // namespace tps::cpu
