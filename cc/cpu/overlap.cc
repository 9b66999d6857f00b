#include "cc/cpu/overlap.h"

#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// The states of all slots, for each monoid.
std::vector<Store> Fill(Host& host, const Table& table, const Source& source,
                        const Monoids& monoids) {
  std::vector<Store> stores;
  for (const MonoidKernels& monoid : monoids) {
    const Store& store = stores.emplace_back(host, monoid, table.slots(), source.width);
    monoid.states(store.AsSource(), {&Table::kIdentity, &Table::kIdentity, 1}, 0, store.From(0));
  }
  ParallelFor(host, table.pages(), 4 * kPage * (source.width + 8), [&](int64_t page, auto end) {
    for (; page < end; ++page) {
      for (size_t at = 0; at < monoids.size(); ++at) {
        monoids[at].scan(source, page, table.block_size(),
                         stores[at].From(table.OfEntry(0, page * kPage)));
      }
    }
  });
  int64_t* halves = host.New<int64_t>(4 * table.blocks());
  const Lists pairs = {FromLengths(host, 2 * table.blocks(), [](int64_t) { return 2; }), halves};
  for (int level = 1; level <= table.levels(); ++level) {
    ParallelFor(host, 2 * table.blocks(), 16, [&](int64_t slot, int64_t end) {
      for (; slot < end; ++slot) {
        const auto [own, other] = table.HalvesOf(level, slot % 2, slot / 2);
        halves[2 * slot] = own;
        halves[2 * slot + 1] = other;
      }
    });
    for (size_t at = 0; at < monoids.size(); ++at) {
      FoldInto(host, stores[at].AsSource(pairs), pairs.groups, {monoids[at]}, {stores[at]},
               table.OfBlock(level, 0, 0));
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

  void Find(const Table table, Bounds ranges) {
    int64_t count = 0;
    for (int64_t at = 0; at < ranges.count; ++at) {
      const Span range = {ranges.starts[at], ranges.ends[at]};
      if (!table.IsInOneBlock(range)) {
        table.WriteParts(range, slots_ + kParts * at);
        continue;
      }
      std::fill_n(slots_ + kParts * at, kParts, Table::kIdentity);
      direct_[count] = at;
      starts_[count] = range.start;
      ends_[count++] = range.end;
    }
    count_ = ranges.count;
    direct_count_ = count;
  }

  void Fold(const Source& source, const MonoidKernels& monoid, const Store& table,
            const Store& scratch, const Store& out) const {
    Source slots = table.AsSource();
    slots.lookup = slots_;
    slots.entries = kParts * count_;
    monoid.join(slots, out.From(0));
    KernelFor(source, monoid)(source, {starts_, ends_, direct_count_}, kPage, scratch.From(0));
    for (int64_t at = 0; at < direct_count_; ++at) out.Write(direct_[at], scratch.From(0), at, 1);
  }

 private:
  int64_t *slots_, *direct_, *starts_, *ends_;
  int64_t count_ = 0, direct_count_ = 0;
};

}  // namespace

Table::Table(const Sequence& sequence, int runs)
    : gap_(CeilDivide(kSlack, sequence.source.width)), runs_(runs) {
  // Small blocks leave few ranges inside one, and large ones keep the levels small and few.
  while ((block_size() << levels_) < sequence.groups.census.longest - block_size()) {
    ++(2 * levels_ < block_size() || block_size() == kPage ? levels_ : bits_);
  }
  blocks_ = CeilDivide(sequence.entries, block_size());
  first_entry_ = gap_ + 1 + levels_ * per_level();
}

bool Table::Pays(const Sequence& sequence) {
  if (sequence.ordered) return false;
  if (tuning.direct_rows_per_range < 0) return true;
  return sequence.groups.census.total >
         tuning.direct_rows_per_range * sequence.groups.count + 4 * sequence.entries;
}

Batching BatchingFor(const Host& host, const Sequence& sequence) {
  const Groups& groups = sequence.groups;
  if (!Table::Pays(sequence)) return Batching(host, groups, sequence.source.width);
  return Batching(host, groups.count, 1.0 * kParts * groups.count, sequence.source.width);
}

void FoldGroups(Host& host, const Sequence& sequence, const Monoids& monoids,
                const Batching& batching, const Consumer& consume) {
  const Source& source = sequence.source;
  if (!Table::Pays(sequence) || monoids.empty()) {
    return Fold(host, source, sequence.groups, monoids, batching, consume);
  }
  const Table table(sequence, 2);
  const std::vector<Store> slots = Fill(host, table, source, monoids);
  std::vector<Lookups> lookups;
  std::vector<Store> scratch, outs;
  std::vector<States> states;
  for (int worker = 0; worker < batching.workers; ++worker) {
    lookups.emplace_back(host, batching.size);
    for (const MonoidKernels& monoid : monoids) {
      scratch.emplace_back(host, monoid, batching.size, source.width);
      states.push_back(outs.emplace_back(host, monoid, batching.size, source.width).From(0));
    }
  }
  batching.Run(host, [&](int64_t first, int64_t count, int worker) {
    const Bounds ranges = sequence.groups.Slice(first, count);
    const size_t own = worker * monoids.size();
    lookups[worker].Find(table, ranges);
    for (size_t at = 0; at < monoids.size(); ++at) {
      lookups[worker].Fold(source, monoids[at], slots[at], scratch[own + at], outs[own + at]);
    }
    consume({first, ranges, states.data() + own, worker});
  });
}

// A page's third run of slots is for the ranges that lie within one block.
Transpose::Transpose(Host& host, const Sequence& sequence)
    : host_(host),
      sequence_(sequence),
      uses_table_(Table::Pays(sequence)),
      table_(sequence, 3),
      first_slot_(sequence.groups.count),
      lists_(uses_table_ ? ListsOfSlots() : ListsOfEntries()) {}

Lists Transpose::ListsOfEntries() const {
  const Groups groups = sequence_.groups;
  const auto emit = [=](int64_t group, int64_t end, auto put) {
    for (; group < end; ++group) {
      const Span range = groups[group];
      for (int64_t entry = range.start; entry < range.end; ++entry) put(entry, group);
    }
  };
  return SortIntoLists(host_, groups.count, sequence_.entries, emit,
                       groups.census.total / groups.count);
}

Lists Transpose::ListsOfSlots() const {
  const Groups groups = sequence_.groups;
  const Table table = table_;
  const int64_t per_level = 2 * table.blocks(), first_slot = first_slot_;
  const auto emit = [=](int64_t item, int64_t end, auto put) {
    const auto put_all = [&](const auto& slots, int64_t sender) {
      for (const int64_t slot : slots) {
        if (slot != Table::kIdentity) put(slot, sender);
      }
    };
    for (; item < Least(end, groups.count); ++item) {
      const Span range = groups[item];
      if (table.IsInOneBlock(range)) {
        for (int64_t at = range.start; at < range.end; ++at) put(table.OfEntry(2, at), item);
      } else {
        int64_t parts[kParts];
        table.WriteParts(range, parts);
        put_all(parts, item);
      }
    }
    for (; item < end; ++item) {
      const int level = 1 + (item - groups.count) / per_level;
      const int64_t slot = (item - groups.count) % per_level;
      put_all(table.HalvesOf(level, slot % 2, slot / 2),
              first_slot + table.OfBlock(level, slot % 2, slot / 2));
    }
  };
  return SortIntoLists(host_, groups.count + table.levels() * per_level, table.slots(), emit,
                       kParts);
}

void Transpose::Run(const MonoidKernels& monoid, const Store& messages,
                    const Consumer& consume) const {
  const Source source = messages.AsSource(lists_);
  const int64_t width = source.width;
  if (!uses_table_) {
    return Fold(host_, source, lists_.groups, {monoid}, Batching(host_, lists_.groups, width),
                consume);
  }
  // The longest of all lists stands in for the longest of these.
  const auto lists_of = [&](int64_t first, int64_t count) {
    Groups lists = {lists_.groups.Slice(first, count), lists_.groups.census};
    lists.census.total = lists.starts[count] - lists.starts[0];
    return lists;
  };
  for (int level = table_.levels(); level > 0; --level) {
    const int64_t first = table_.OfBlock(level, 0, 0);
    FoldInto(host_, source, lists_of(first, 2 * table_.blocks()), {monoid}, {messages},
             first_slot_ + first);
  }
  const Groups lists = lists_of(table_.OfEntry(0, 0), 3 * kPage * table_.pages());
  Batching batching(host_, lists, width);
  batching.size = 3 * kPage;
  const std::vector<Store> workspace = batching.Workspace(host_, monoid, kPage);
  Fold(host_, source, lists, {monoid}, batching, [&](const Batch& page) {
    const States reached = workspace[page.worker].From(0);
    monoid.unscan(page.states[0], width, table_.block_size(), reached);
    const int64_t first = page.first / 3, count = Least(kPage, sequence_.entries - first);
    consume({first, {nullptr, nullptr, count}, &reached, page.worker});
  });
}

}  // namespace tps::cpu
