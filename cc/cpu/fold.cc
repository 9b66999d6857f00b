#include "cc/cpu/fold.h"

#include <cstring>

namespace tps::cpu {
namespace {

// The states of the long groups, for each monoid.
std::vector<Store> FoldLongGroups(Host& host, const Source& source, const Pieces& pieces,
                                  const Monoids& monoids) {
  std::vector<Store> of_pieces, of_groups;
  if (pieces.long_groups.empty()) return of_groups;
  for (const MonoidKernels& monoid : monoids.all()) {
    of_pieces.emplace_back(host, monoid, pieces.entries.count, source.width);
    of_groups.emplace_back(host, monoid, pieces.by_group.count, source.width);
  }
  FoldInto(host, source, pieces.entries, monoids, of_pieces);
  for (size_t at = 0; at < monoids.size(); ++at) {
    FoldInto(host, of_pieces[at].AsSource(), pieces.by_group, {monoids[at]}, {of_groups[at]});
  }
  return of_groups;
}

}  // namespace

Store::Store(Host& host, const MonoidKernels& monoid, int64_t count, int64_t width)
    : fields_(monoid.fields),
      element_bytes_(monoid.element_bytes),
      width_(width),
      plane_(CeilDivide(CheckedProduct(count + 1, width) + kSlack, kSlack) * kSlack),
      data_(host.New<char>(fields_ * plane_ * element_bytes_)) {}

Store::Store(const MonoidKernels& monoid, void* data, int64_t width)
    : fields_(1),
      element_bytes_(monoid.element_bytes),
      width_(width),
      plane_(0),
      data_(static_cast<char*>(data)) {}

void Store::Write(int64_t state, States from, int64_t first, int64_t count) const {
  for (int field = 0; field < fields_; ++field) {
    std::memcpy(data_ + (field * plane_ + state * width_) * element_bytes_,
                Advance(from.data, (field * from.plane + first * width_) * element_bytes_),
                count * width_ * element_bytes_);
  }
}

Monoids::Monoids(std::initializer_list<MonoidKernels> monoids) {
  for (const MonoidKernels& monoid : monoids) Add(monoid);
}

int Monoids::Add(const MonoidKernels& monoid) {
  for (size_t at = 0; at < size(); ++at) {
    if (monoids_[at].rows == monoid.rows) return at;
  }
  monoids_.push_back(monoid);
  if (monoid.fields > monoids_[leader_].fields) leader_ = size() - 1;
  return size() - 1;
}

Bundling::Bundling(const Host& host, int64_t count, double entries, int64_t row_width,
                   Passes passes)
    : groups(count), width(row_width) {
  const double elements = (entries + groups) * width;
  const int64_t aim = tuning.bundle_elements * (passes == Passes::kOne ? kBundlesInOnePass : 1);
  size = static_cast<int64_t>(
      std::clamp<double>(1.0 * aim * groups / (elements + 1), 1,
                         std::clamp<int64_t>(groups, 1, kMostGroupsPerBundle)));
  size = Least(size, CeilDivide(tuning.bundle_results, width));
  // Narrow kernels fill a vector with groups.
  if (width < kSlack) size = CeilDivide(size, kSlack) * kSlack;
  cost = elements + 4 * entries + kGroupCost * groups;
  workers =
      static_cast<int>(std::clamp<int64_t>(CeilDivide(groups, size), 1, WorkersFor(host, cost)));
}

void Bundling::Run(Host& host, const Groups& all, const Consumer& consume) const {
  const int64_t at_once = kMostGroupsPerBundle / size * size;
  const auto run = [&](int64_t bundle, int64_t end, int worker) {
    Groups::Room room;
    const int64_t stop = Least(end * size, groups);
    for (int64_t first = bundle * size; first < stop; first += at_once) {
      const Bounds bounds = all.Slice(first, Least(at_once, stop - first), room);
      for (int64_t at = 0; at < bounds.count; at += size) {
        const int64_t count = Least(size, bounds.count - at);
        consume({first + at, bounds.Part(at, count), nullptr, worker, stop - first - at - count});
      }
    }
  };
  Share(host, workers, CeilDivide(groups, size), run, cost);
}

Pieces::Pieces(Host& host, const Groups& groups, int64_t longest) {
  if (groups.lengths.longest <= longest) return;
  std::vector<Span> spans;
  Groups::Room room;
  for (int64_t first = 0; first < groups.count; first += kMostGroupsPerBundle) {
    const Bounds part =
        groups.Slice(first, Least(kMostGroupsPerBundle, groups.count - first), room);
    for (int64_t at = 0; at < part.count; ++at) {
      if (part.ends[at] - part.starts[at] <= longest) continue;
      long_groups.push_back(first + at);
      spans.push_back({part.starts[at], part.ends[at]});
    }
  }
  by_group = FromLengths(host, spans.size(),
                         [&](int64_t at) { return CeilDivide(spans[at].size(), longest); });
  const int64_t count = by_group.starts[by_group.count];
  owners = host.New<int64_t>(count);
  for (int64_t at = 0; at < by_group.count; ++at) {
    std::fill(owners + by_group.starts[at], owners + by_group.ends[at], at);
  }
  entries = FromSpans(host, count, [&](int64_t piece) {
    const Span group = spans[owners[piece]];
    const int64_t start = group.start + (piece - by_group.starts[owners[piece]]) * longest;
    return Span{start, Least(start + longest, group.end)};
  });
}

FoldKernel KernelFor(const Source& source, const MonoidKernels& monoid, const Groups& groups) {
  switch (ChooseLanes(source, monoid, groups)) {
    case Across::kGroups:
      return monoid.tiny_groups;
    case Across::kRows:
      return monoid.narrow_rows;
    case Across::kEntries:
      return monoid.short_groups;
    case Across::kColumns:
      break;
  }
  return source.holds_states ? monoid.states : monoid.rows;
}

void Fold(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
          const Bundling& bundling, const Consumer& consume, const Results& results) {
  const int64_t longest =
      monoids.size() == 0 ? groups.lengths.longest : LongestPiece(source, monoids.all());
  const Pieces pieces(host, groups, longest);
  const std::vector<Store> long_states = FoldLongGroups(host, source, pieces, monoids);
  std::vector<Store> stores;
  std::vector<States> states;
  for (size_t at = 0; at < bundling.workers * monoids.size(); ++at) {
    stores.emplace_back(host, monoids[at % monoids.size()], bundling.size, source.width);
    states.push_back(stores.back().From(0));
  }
  std::vector<FoldKernel> kernels;
  for (const MonoidKernels& monoid : monoids.all())
    kernels.push_back(KernelFor(source, monoid, groups));
  const auto fold = [&](const Bundle& bundle, const Store* into, const States* own) {
    for (size_t turn = 0; turn < monoids.size(); ++turn) {
      const size_t at = monoids.InTurn(turn);
      kernels[at](source, bundle.bounds, longest, own[at]);
      pieces.ForEachLongGroup(bundle.first, bundle.bounds.count, [&](auto long_group, auto group) {
        into[at].Write(group, long_states[at].From(0), long_group, 1);
      });
    }
  };
  const Outlet outlet =
      results.data ? ChooseOutlet(source, monoids[0], groups, results) : Outlet::kApart;
  const bool finishes = outlet == Outlet::kFinished || outlet == Outlet::kStreamed;
  const int64_t row_bytes = source.width * SizeOf(source.dtype);
  bundling.Run(host, groups, [&](Bundle bundle) {
    const size_t own = bundle.worker * monoids.size();
    if (finishes && !pieces.HasLongGroup(bundle.first, bundle.bounds.count)) {
      results.fold_and_finish(source, bundle.bounds, states[own],
                              Advance(results.data, bundle.first * row_bytes),
                              outlet == Outlet::kStreamed);
      bundle.is_finished = true;
    } else if (outlet == Outlet::kInPlace && (bundle.following - 1) * source.width >= kSlack) {
      // A kernel writes a state and a vector too many, onto groups that this worker has yet to do.
      const States in_place = Store(monoids[0], results.data, source.width).From(bundle.first);
      const Store store(monoids[0], in_place.data, source.width);
      fold(bundle, &store, &in_place);
      bundle.is_finished = true;
    } else {
      bundle.states = states.data() + own;
      fold(bundle, stores.data() + own, bundle.states);
    }
    consume(bundle);
  });
}

void FoldInto(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
              const std::vector<Store>& stores, int64_t first) {
  const Passes passes = monoids.size() > 1 ? Passes::kSeveral : Passes::kOne;
  Fold(host, source, groups, monoids, Bundling(host, groups, source.width, passes),
       [&](const Bundle& bundle) {
         for (size_t at = 0; at < stores.size(); ++at) {
           stores[at].Write(first + bundle.first, bundle.states[at], 0, bundle.bounds.count);
         }
       });
}

}  // namespace tps::cpu
