#include "cc/cpu/overlap.h"

namespace tps::cpu {
namespace {

// Takes the first range of a bundle, their number, their states and the worker.
using Emit = std::function<void(int64_t, int64_t, const States*, int)>;

void Slide(Host& host, const Source& source, const Course& course, const Monoids& monoids,
           const Bundling& bundling, const Emit& emit) {
  const Groups& ranges = course.ranges;
  const int64_t tiles = CeilDivide(ranges.count, course.tiling.ranges);
  const int workers = course.tiling.Workers(bundling.workers, tiles);
  std::vector<Store> scratch;
  std::vector<States> states;
  for (size_t at = 0; at < workers * monoids.size(); ++at) {
    const MonoidKernels& monoid = monoids[at % monoids.size()];
    scratch.emplace_back(host, monoid, course.tiling.entries + 1, source.width);
    states.push_back(Store(host, monoid, bundling.size, source.width).From(0));
  }
  Share(host, workers, tiles, [&](int64_t tile, int64_t last, int worker) {
    const size_t own = worker * monoids.size();
    for (; tile < last; ++tile) {
      const int64_t end = Least((tile + 1) * course.tiling.ranges, ranges.count);
      SlidingCut cut;
      for (int64_t first = tile * course.tiling.ranges; first < end; first += bundling.size) {
        const int64_t count = Least(bundling.size, end - first);
        const SlidingCut before = cut;
        for (size_t at = 0; at < monoids.size(); ++at) {
          ChooseSlide(monoids[at], source)(source, ranges.Part(first, end - first), count,
                                           cut = before, scratch[own + at].From(0),
                                           states[own + at]);
        }
        emit(first, count, &states[own], worker);
      }
    }
  });
}

// Each worker builds small pyramids, which stay in its cache.
void FoldTiles(Host& host, const std::vector<Source>& sources, const Course& course,
               const Monoids& monoids, const Bundling& bundling, const Emit& emit) {
  const std::vector<Span> tiles = course.envelope.Cut(course.tiling.entries, course.tiling.ranges);
  int64_t most = 0;
  for (const Span tile : tiles) most = Greatest(most, course.envelope.EntriesOf(tile).size());
  const int workers = course.tiling.Workers(bundling.workers, tiles.size());
  std::vector<Pyramids> pyramids;
  for (int worker = 0; worker < workers; ++worker) {
    pyramids.emplace_back(host, sources, course, monoids, most, bundling.size, 1);
  }
  Share(host, workers, tiles.size(), [&](int64_t at, int64_t last, int worker) {
    for (; at < last; ++at) {
      pyramids[worker].Build(course.envelope.EntriesOf(tiles[at]));
      for (int64_t first = tiles[at].start; first < tiles[at].end; first += bundling.size) {
        const Bounds ranges =
            course.ranges.Part(first, Least(bundling.size, tiles[at].end - first));
        emit(first, ranges.count, pyramids[worker].Answer(ranges), worker);
      }
    }
  });
}

// All workers build one pyramid. If that would be too large, they do so in stages, and keep each
// range's state in between.
void FoldStages(Host& host, const std::vector<Source>& sources, const Course& course,
                const Monoids& monoids, const Bundling& bundling, const Emit& emit) {
  const int64_t entries = course.census.entries, step = course.tiling.entries;
  Pyramids pyramids(host, sources, course, monoids, step, bundling.size, bundling.workers);
  std::vector<Store> totals;
  for (size_t at = 0; at < monoids.size() && step < entries; ++at) {
    // A gap after each bundle keeps the vectors of one thread out of the states of another.
    const int64_t bundles = CeilDivide(bundling.groups, bundling.size);
    const int64_t states = bundling.groups + bundles * (bundling.width % kSlack ? kSlack : 0);
    totals.emplace_back(host, monoids[at], states, bundling.width);
  }
  for (int64_t start = 0; start == 0 || start < entries; start += step) {
    const int64_t end = Least(start + step, entries);
    pyramids.Build({start, end}, &host);
    bundling.Run(host, course.ranges, [&](const Bundle& bundle) {
      const int64_t first = bundle.first, count = bundle.bounds.count;
      const States* states = pyramids.Answer(bundle.bounds, bundle.worker);
      const int64_t own = first + first / bundling.size * (bundling.width % kSlack ? kSlack : 0);
      for (size_t at = 0; at < totals.size(); ++at) {
        if (start > 0) monoids[at].merge(totals[at].From(own), count * bundling.width, states[at]);
        if (end < entries) totals[at].Write(own, states[at], 0, count);
      }
      if (end == entries) emit(first, count, states, bundle.worker);
    });
  }
}

}  // namespace

std::vector<Source> SourcesOf(Host& host, const Source& rows, const Course& course,
                              const Monoids& monoids) {
  if (!course.intervals) return std::vector<Source>(monoids.size(), rows);
  std::vector<Store> stores;
  std::vector<Source> sources;
  for (const MonoidKernels& monoid : monoids.all()) {
    sources.push_back(
        stores.emplace_back(host, monoid, course.census.entries, rows.width).AsSource());
  }
  if (monoids.size() > 0) FoldInto(host, rows, *course.intervals, monoids, stores);
  return sources;
}

Pyramids::Pyramids(Host& host, const std::vector<Source>& sources, const Course& course,
                   const Monoids& monoids, int64_t entries, int64_t bundle_size, int readers)
    : sources_(sources), course_(course), monoids_(monoids), readers_(readers) {
  const int64_t width = sources[0].width, none = 0;
  for (const MonoidKernels& monoid : monoids.all()) {
    const Store& slots =
        slots_.emplace_back(host, monoid, PyramidOver({0, entries}, course, width).slots(), width);
    monoid.states(slots.AsSource(), {&none, &none, 1}, 0, slots.From(Pyramid::kNoSlot));
  }
  for (Reader& reader : readers_) {
    reader.within_blocks = host.New<int64_t>(3 * bundle_size);
    reader.starts = reader.within_blocks + bundle_size;
    reader.ends = reader.starts + bundle_size;
    for (const MonoidKernels& monoid : monoids.all()) {
      reader.direct.emplace_back(host, monoid, bundle_size, width);
      reader.states.push_back(
          reader.answers.emplace_back(host, monoid, bundle_size, width).From(0));
    }
  }
}

void Pyramids::Build(Span entries, Host* host) {
  const int64_t width = sources_[0].width;
  const Pyramid& shape = shape_.emplace(PyramidOver(entries, course_, width));
  const auto for_all_blocks = [&](int64_t states_each, auto body) {
    if (!host) return body(0, shape.blocks());
    ParallelFor(*host, shape.blocks(), 2 * states_each * (width + 8), body);
  };
  for (size_t at = 0; at < monoids_.size(); ++at) {
    const MonoidKernels& monoid = monoids_[at];
    const auto scan = sources_[at].holds_states ? monoid.scan_states : monoid.scan_rows;
    const States slots = slots_[at].From(0);
    for_all_blocks(2 * shape.block_size(), [&](int64_t begin, int64_t end) {
      scan(sources_[at], shape, {begin, end}, slots);
    });
    for (int level = 0; level <= shape.levels(); ++level) {
      for_all_blocks(2, [&](int64_t begin, int64_t end) {
        monoid.raise(shape, level, {begin, end}, width, slots);
      });
    }
  }
}

const States* Pyramids::Answer(Bounds ranges, int number) const {
  const Reader& reader = readers_[number];
  const Span entries = shape_->entries();
  for (size_t at = 0; at < monoids_.size(); ++at) {
    const Source& source = sources_[at];
    const int64_t count = monoids_[at].join(*shape_, slots_[at].From(0), source.width, ranges,
                                            reader.states[at], reader.within_blocks);
    if (count == 0) continue;
    for (int64_t k = 0; k < count; ++k) {
      reader.starts[k] = Greatest(ranges.starts[reader.within_blocks[k]], entries.start);
      reader.ends[k] = Least(ranges.ends[reader.within_blocks[k]], entries.end);
    }
    const States direct = reader.direct[at].From(0);
    KernelFor(source, monoids_[at], {})(source, {reader.starts, reader.ends, count}, kChunk,
                                        direct);
    for (int64_t k = 0; k < count; ++k)
      reader.answers[at].Write(reader.within_blocks[k], direct, k, 1);
  }
  return reader.states.data();
}

Bundling BundlingFor(const Host& host, const Course& course, int64_t width, Passes passes) {
  if (course.strategy == Strategy::kDirect) return Bundling(host, course.ranges, width, passes);
  const int64_t ranges = course.ranges.count;
  Bundling bundling(host, ranges, 2.0 * ranges, width, Passes::kSeveral);
  bundling.workers = WorkersFor(host, 4.0 * (ranges + course.census.entries) * (width + 8));
  return bundling;
}

void FoldGroups(Host& host, const Sequence& sequence, const Course& course, const Monoids& monoids,
                const Bundling& bundling, const Consumer& consume, const Results& results) {
  if (course.strategy == Strategy::kDirect || monoids.size() == 0) {
    return Fold(host, sequence.source, sequence.groups, monoids, bundling, consume, results);
  }
  const Emit emit = [&](int64_t first, int64_t count, const States* states, int worker) {
    consume({first, sequence.groups.Part(first, count), states, worker});
  };
  if (course.strategy == Strategy::kSliding) {
    return Slide(host, sequence.source, course, monoids, bundling, emit);
  }
  const std::vector<Source> sources = SourcesOf(host, sequence.source, course, monoids);
  const auto fold = course.strategy == Strategy::kTiles ? FoldTiles : FoldStages;
  fold(host, sources, course, monoids, bundling, emit);
}

}  // namespace tps::cpu
