#include "cc/cpu/fold.h"

#include <cstring>
#include <numeric>

#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// With kChunk, these bound the roundings that a row passes through.
constexpr int64_t kMostRowsPerPiece = 16 * kChunk;
constexpr int64_t kMostStatesPerPiece = 8;
// Keeps the states of the pieces small beside their rows.
constexpr int64_t kFewestRowsPerPiece = 16;

constexpr int64_t kMostGroupsPerBatch = 256;
// What a group costs beyond its elements, in elements.
constexpr int64_t kGroupCost = 32;

// The states of the long groups, for each monoid.
std::vector<Store> FoldLongGroups(Host& host, const Source& source, const Pieces& pieces,
                                  const Monoids& monoids) {
  std::vector<Store> of_pieces, of_groups;
  if (pieces.long_groups.empty()) return of_groups;
  for (const MonoidKernels& monoid : monoids) {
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
      plane_(CeilDivide(CheckedProduct(count, width) + kSlack, kSlack) * kSlack),
      data_(host.New<char>(fields_ * plane_ * element_bytes_)) {}

void Store::Write(int64_t state, States from, int64_t first, int64_t count) const {
  for (int field = 0; field < fields_; ++field) {
    std::memcpy(data_ + (field * plane_ + state * width_) * element_bytes_,
                Advance(from.data, (field * from.plane + first * width_) * element_bytes_),
                count * width_ * element_bytes_);
  }
}

int Monoids::Add(const MonoidKernels& monoid) {
  for (size_t at = 0; at < size(); ++at) {
    if ((*this)[at].rows == monoid.rows) return at;
  }
  push_back(monoid);
  return size() - 1;
}

Batching::Batching(const Host& host, int64_t count, double entries, int64_t row_width)
    : groups(count), width(row_width) {
  const double elements = (entries + groups) * width;
  size = static_cast<int64_t>(
      std::clamp<double>(1.0 * tuning.batch_elements * groups / (elements + 1), 1,
                         std::clamp<int64_t>(groups, 1, kMostGroupsPerBatch)));
  // Narrow kernels fill a vector with groups.
  if (width < kSlack) size = CeilDivide(size, kSlack) * kSlack;
  workers = static_cast<int>(std::clamp<int64_t>(
      CeilDivide(groups, size), 1, WorkersFor(host, elements + 4 * entries + kGroupCost * groups)));
}

void Batching::Run(Host& host, const std::function<void(int64_t, int64_t, int)>& body) const {
  Share(host, workers, CeilDivide(groups, size), [&](int64_t batch, int64_t end, int worker) {
    for (; batch < end; ++batch) body(batch * size, Least(size, groups - batch * size), worker);
  });
}

std::vector<Store> Batching::Workspace(Host& host, const MonoidKernels& monoid,
                                       int64_t states) const {
  std::vector<Store> stores;
  for (int worker = 0; worker < workers; ++worker) stores.emplace_back(host, monoid, states, width);
  return stores;
}

Pieces::Pieces(Host& host, const Groups& groups, int64_t longest) {
  if (groups.census.longest <= longest) return;
  for (int64_t group = 0; group < groups.count; ++group) {
    if (groups[group].size() > longest) long_groups.push_back(group);
  }
  by_group = FromLengths(host, long_groups.size(), [&](int64_t at) {
    return CeilDivide(groups[long_groups[at]].size(), longest);
  });
  const int64_t count = by_group.starts[by_group.count];
  owners = host.New<int64_t>(count);
  for (int64_t at = 0; at < by_group.count; ++at) {
    std::fill(owners + by_group.starts[at], owners + by_group.ends[at], at);
  }
  entries = FromSpans(host, count, [&](int64_t piece) {
    const Span group = groups[long_groups[owners[piece]]];
    const int64_t start = group.start + (piece - by_group.starts[owners[piece]]) * longest;
    return Span{start, Least(start + longest, group.end)};
  });
}

FoldKernel KernelFor(const Source& source, const MonoidKernels& monoid) {
  if (source.holds_states) return monoid.states;
  const bool is_narrow = !source.lookup && source.width < monoid.lanes &&
                         monoid.lanes % source.width == 0 &&
                         (source.width == 1 || !monoid.reads_row_scalars);
  return is_narrow ? monoid.narrow_rows : monoid.rows;
}

int64_t LongestPiece(const Source& source, const Monoids& monoids) {
  if (source.holds_states && !source.lookup) return kMostStatesPerPiece;
  int64_t longest =
      std::clamp(tuning.piece_elements / source.width, kFewestRowsPerPiece, kMostRowsPerPiece);
  for (const MonoidKernels& monoid : monoids) {
    if (KernelFor(source, monoid) != monoid.narrow_rows) continue;
    longest = Least(longest, kChunk * monoid.lanes / source.width);
  }
  return longest;
}

void Fold(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
          const Batching& batching, const Consumer& consume) {
  const int64_t longest = monoids.empty() ? groups.census.longest : LongestPiece(source, monoids);
  const Pieces pieces(host, groups, longest);
  const std::vector<Store> long_states = FoldLongGroups(host, source, pieces, monoids);
  std::vector<Store> stores;
  std::vector<States> states;
  for (size_t at = 0; at < batching.workers * monoids.size(); ++at) {
    stores.emplace_back(host, monoids[at % monoids.size()], batching.size, source.width);
    states.push_back(stores.back().From(0));
  }
  std::vector<FoldKernel> kernels;
  for (const MonoidKernels& monoid : monoids) kernels.push_back(KernelFor(source, monoid));
  // The first monoid waits for memory, so the one with the most arithmetic to do meanwhile leads.
  std::vector<size_t> order(monoids.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return monoids[a].fields > monoids[b].fields; });
  batching.Run(host, [&](int64_t first, int64_t count, int worker) {
    const Bounds bounds = groups.Slice(first, count);
    const size_t own = worker * monoids.size();
    for (const size_t at : order) {
      kernels[at](source, bounds, longest, states[own + at]);
      pieces.ForEachLongGroup(first, count, [&](int64_t long_group, int64_t group) {
        stores[own + at].Write(group, long_states[at].From(0), long_group, 1);
      });
    }
    consume({first, bounds, states.data() + own, worker});
  });
}

void FoldInto(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
              const std::vector<Store>& stores, int64_t first) {
  Fold(host, source, groups, monoids, Batching(host, groups, source.width),
       [&](const Batch& batch) {
         for (size_t at = 0; at < stores.size(); ++at) {
           stores[at].Write(first + batch.first, batch.states[at], 0, batch.bounds.count);
         }
       });
}

}  // namespace tps::cpu
