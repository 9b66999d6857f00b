#include "cc/cpu/overlap.h"

#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// States between two stretches of a store, so that a vector read from one stays out of the other.
int64_t Gap(int64_t width) { return CeilDivide(kSlack, width); }

bool PaysForTree(const Sequence& sequence) {
  if (sequence.ordered) return false;
  if (tuning.direct_rows_per_range < 0) return true;
  return sequence.groups.census.total >
         tuning.direct_rows_per_range * sequence.groups.count + 2 * sequence.entries;
}

// The states of all slots, for each monoid.
std::vector<Store> Grow(Host& host, const Tree& tree, const Source& source,
                        const Monoids& monoids) {
  std::vector<Store> stores;
  for (const MonoidKernels& monoid : monoids) {
    stores.emplace_back(host, monoid, tree.slots(), source.width);
  }
  const auto fold_singles = [&](int kind, int level, auto span_of) {
    const Groups spans = FromSpans(host, tree.nodes(level), span_of);
    for (size_t at = 0; at < monoids.size(); ++at) {
      FoldInto(host, stores[at].AsSource(), spans, {monoids[at]}, {stores[at]},
               tree.Slot(kind, level, 0));
    }
  };
  const Groups blocks = FromLengths(host, tree.nodes(1), [](int64_t) { return kFanOut; });
  FoldInto(host, source, blocks, monoids, stores);
  for (int level = 1; level < tree.levels(); ++level) {
    const int64_t first = tree.Slot(Tree::kSingle, level, 0);
    fold_singles(Tree::kSuffix, level, [&](int64_t node) {
      return Span{first + node, first + tree.BlockOf(level, node).end};
    });
    fold_singles(Tree::kPrefix, level, [&](int64_t node) {
      return Span{first + tree.BlockOf(level, node).start, first + node + 1};
    });
    if (level + 1 == tree.levels()) break;
    fold_singles(Tree::kSingle, level + 1, [&](int64_t node) {
      return Span{first + node * kFanOut, first + (node + 1) * kFanOut};
    });
  }
  return stores;
}

// A worker's batch of ranges, each as loose entries at its head and tail and slots between them.
class Parts {
 public:
  Parts(Host& host, const Tree& tree, int64_t size)
      : tree_(tree),
        head_ends_(host.New<int64_t>(size * (3 + 2 * tree.levels() + kFanOut) + 1)),
        tail_starts_(head_ends_ + size),
        splits_(tail_starts_ + size),
        slots_(splits_ + size + 1) {}

  void Split(Bounds ranges) {
    const Tree tree = tree_;
    int64_t* next = slots_;
    splits_[0] = 0;
    for (int64_t at = 0; at < ranges.count; ++at) {
      const Span middle = tree.Middle({ranges.starts[at], ranges.ends[at]});
      head_ends_[at] = middle.start;
      tail_starts_[at] = middle.end;
      tree.ForEachSlot(middle, [&next](int64_t slot) { *next++ = slot; });
      splits_[at + 1] = next - slots_;
    }
    *next = 0;
  }

  // `parts` has room for three times `stride` states.
  void Fold(const Source& source, Bounds ranges, const MonoidKernels& monoid, const Store& slots,
            const Store& parts, int64_t stride, States out) const {
    constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
    const int64_t count = ranges.count;
    const FoldKernel fold_entries = KernelFor(source, monoid);
    fold_entries(source, {ranges.starts, head_ends_, count}, kAny, parts.From(0));
    Source listed = slots.AsSource();
    listed.lookup = slots_;
    listed.entries = splits_[count] + 1;
    monoid.states(listed, {splits_, splits_ + 1, count}, kAny, parts.From(stride));
    fold_entries(source, {tail_starts_, ranges.ends, count}, kAny, parts.From(2 * stride));
    // As three long rows, the parts of all ranges combine in whole vectors.
    Source rows = parts.AsSource();
    rows.width *= stride;
    const int64_t all_three[] = {0, 3};
    monoid.states(rows, {all_three, all_three + 1, 1}, kAny, out);
  }

 private:
  const Tree& tree_;
  int64_t *head_ends_, *tail_starts_, *splits_, *slots_;
};

}  // namespace

Tree::Tree(const Sequence& sequence)
    : entries_(sequence.entries),
      levels_(PaysForTree(sequence) ? LevelsFor(sequence.groups.census.longest) : 1) {
  for (int level = 1; level < levels_; ++level) {
    offsets_[level + 1] = offsets_[level] + nodes(level) + Gap(sequence.source.width);
  }
}

Batching BatchingFor(const Host& host, const Sequence& sequence) {
  const Groups& groups = sequence.groups;
  if (Tree(sequence).levels() == 1) return Batching(host, groups, sequence.source.width);
  return Batching(host, groups.count, 2.0 * kFanOut * groups.count, sequence.source.width);
}

void FoldGroups(Host& host, const Sequence& sequence, const Monoids& monoids,
                const Batching& batching, const Consumer& consume) {
  const Source& source = sequence.source;
  const Tree tree(sequence);
  if (tree.levels() == 1 || monoids.empty()) {
    return Fold(host, source, sequence.groups, monoids, batching, consume);
  }
  const std::vector<Store> slots = Grow(host, tree, source, monoids);
  std::vector<Parts> parts;
  std::vector<Store> scratch;
  std::vector<States> states;
  for (int worker = 0; worker < batching.workers; ++worker) {
    parts.emplace_back(host, tree, batching.size);
    for (const MonoidKernels& monoid : monoids) {
      scratch.emplace_back(host, monoid, 3 * batching.size, source.width);
      states.push_back(Store(host, monoid, batching.size, source.width).From(0));
    }
  }
  batching.Run(host, [&](int64_t first, int64_t count, int worker) {
    const Bounds ranges = sequence.groups.Slice(first, count);
    const size_t own = worker * monoids.size();
    parts[worker].Split(ranges);
    for (size_t at = 0; at < monoids.size(); ++at) {
      parts[worker].Fold(source, ranges, monoids[at], slots[at], scratch[own + at], count,
                         states[own + at]);
    }
    consume({first, ranges, states.data() + own, worker});
  });
}

Transpose::Transpose(Host& host, const Sequence& sequence)
    : host_(host),
      tree_(sequence),
      width_(sequence.source.width),
      first_slot_(sequence.groups.count + Gap(width_)) {
  const Groups groups = sequence.groups;
  const Tree tree = tree_;
  of_slots_ = SortIntoLists(host, groups.count, tree.slots(), [=](auto group, auto end, auto put) {
    for (; group < end; ++group) {
      tree.ForEachSlot(tree.Middle(groups[group]), [&](int64_t slot) { put(slot, group); });
    }
  });
  for (int level = tree.levels() - 1; level > 0; --level) of_levels_.push_back(ListsOfLevel(level));
  // An entry hears from the ranges in which it is loose, and then from its block.
  const int64_t blocks = tree.levels() == 1 ? 0 : tree.nodes(1), first_block = first_total();
  const auto emit = [=](int64_t item, int64_t end, auto put) {
    for (; item < Least(end, groups.count); ++item) {
      const Span range = groups[item], middle = tree.Middle(range);
      for (int64_t entry = range.start; entry < middle.start; ++entry) put(entry, item);
      for (int64_t entry = middle.end; entry < range.end; ++entry) put(entry, item);
    }
    for (; item < end; ++item) {
      const int64_t block = item - groups.count;
      for (int64_t at = 0; at < kFanOut; ++at) put(block * kFanOut + at, first_block + block);
    }
  };
  of_entries_ = SortIntoLists(host, groups.count + blocks, sequence.entries, emit);
}

// A node is in the suffixes that start at or before it, the prefixes that end at or after it, and
// its parent.
Lists Transpose::ListsOfLevel(int level) const {
  const int64_t nodes = tree_.nodes(level);
  const int64_t parents = level + 1 < tree_.levels() ? tree_.nodes(level + 1) : 0;
  const Groups groups = FromLengths(host_, nodes, [&](int64_t node) {
    return tree_.BlockOf(level, node).size() + 2 + (node / kFanOut < parents);
  });
  int64_t* values = host_.New<int64_t>(groups.starts[nodes]);
  ParallelFor(host_, nodes, 4 * kFanOut, [&](int64_t node, int64_t end) {
    int64_t* next = values + groups.starts[node];
    const auto put = [&](int kind, int64_t at) {
      *next++ = first_slot_ + tree_.Slot(kind, level, at);
    };
    for (; node < end; ++node) {
      const Span block = tree_.BlockOf(level, node);
      put(Tree::kSingle, node);
      for (int64_t at = block.start; at <= node; ++at) put(Tree::kSuffix, at);
      for (int64_t at = node; at < block.end; ++at) put(Tree::kPrefix, at);
      if (node / kFanOut < parents) *next++ = Total(level + 1, node / kFanOut);
    }
  });
  return {groups, values};
}

void Transpose::Run(const MonoidKernels& monoid, const Store& messages,
                    const Consumer& consume) const {
  const auto fold = [&](const Lists& lists, int64_t first) {
    FoldInto(host_, messages.AsSource(lists), lists.groups, {monoid}, {messages}, first);
  };
  fold(of_slots_, first_slot_);
  int level = tree_.levels();
  for (const Lists& lists : of_levels_) fold(lists, Total(--level, 0));
  Fold(host_, messages.AsSource(of_entries_), of_entries_.groups, {monoid},
       Batching(host_, of_entries_.groups, width_), consume);
}

}  // namespace tps::cpu
