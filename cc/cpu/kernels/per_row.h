// What happens once per row, backward: its gradient.

#ifndef TPS_CPU_KERNELS_PER_ROW_H_
#define TPS_CPU_KERNELS_PER_ROW_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <class T, class V>
TPS_INLINE void Put(V gradient, const Sink& sink, int64_t at, int64_t room) {
  using Accumulator = LaneOf<V>;
  if (std::is_same_v<T, Accumulator> || sink.holds_accumulators) {
    Accumulator* to = static_cast<Accumulator*>(sink.data) + at;
    StoreAtMost(sink.adds ? LoadAtMost<V>(to, room) + gradient : gradient, to, room);
  } else {
    StoreAtMost(gradient, static_cast<T*>(sink.data) + at, room);
  }
}

template <class On, class T, bool kWeighted>
class Delivery {
 public:
  static void Run(const Source& source, const Deliveries& deliveries, States messages,
                  const Sink& sink) {
    const Padded<T, kLanes<V>> padded(kReadsX ? static_cast<const T*>(source.data) : nullptr,
                                      source.size);
    const Delivery delivery(source, padded, messages, sink);
    if (kWeighted || source.width >= kLanes<V>) {
      delivery.template EachRun<kWide>(deliveries);
    } else if (source.lookup || sink.lookup) {
      delivery.template EachRun<kNarrowAndApart>(deliveries);
    } else {
      delivery.template EachRun<kNarrow>(deliveries);
    }
  }

 private:
  using Message = typename On::Message;
  using V = VectorOf<Message>;
  using Accumulator = LaneOf<V>;

  // Linear reductions are given no x.
  static constexpr bool kReadsX = kWeighted || On::Summary::kReadsRows;
  enum Rows { kWide, kNarrow, kNarrowAndApart };
  // Most short runs of narrow rows take one step, whose loop is then never mispredicted.
  static constexpr int kVectorsPerStep = kReadsX ? 1 : kCacheLine / kVectorBytes;
  static constexpr int64_t kRowsAhead = 8;
  // While this batch is written, the next one is read.
  static constexpr int64_t kNextBatchBytes = 32 << 10;

  TPS_INLINE Delivery(const Source& source, const Padded<T, kLanes<V>>& padded, States messages,
                      const Sink& sink)
      : source_(source),
        messages_(messages),
        sink_(sink),
        x_(static_cast<const T*>(source.data)),
        padded_(padded) {}

  template <Rows kRows>
  TPS_INLINE void EachRun(const Deliveries deliveries) const {
    const Bounds runs = deliveries.runs;
    const bool in_order = !sink_.lookup && !sink_.adds;
    const int64_t width = source_.width, stride = kRows == kNarrow ? kLanes<V> / width * width : 0;
    IntegersLike<V> columns{};
    for (int lane = 1; kRows == kNarrow && lane < kLanes<V>; ++lane) {
      columns[lane] = columns[lane - 1] + 1 == width ? 0 : columns[lane - 1] + 1;
    }
    // This call will write all entries up to here, in order, so a vector may spill onto them.
    int64_t owned = runs.starts ? -1 : deliveries.first_entry + runs.count;
    for (int64_t run = 0; run < runs.count; ++run) {
      const int64_t start = runs.starts ? runs.starts[run] : deliveries.first_entry + run;
      const int64_t end = runs.starts ? runs.ends[run] : start + 1;
      if (end == start || end - start > deliveries.longest) continue;
      if (in_order && owned < end) owned = EndOfStretch(deliveries, run);
      const int64_t message = (deliveries.message ? deliveries.message[run] : run) * width;
      if constexpr (kRows == kNarrow) {
        AlongRows(start * width, end * width, Repeat(message, columns), stride,
                  (in_order ? owned : end) * width);
      } else if constexpr (kRows == kNarrowAndApart) {
        RowByRow(start, end, LoadState<Message>(messages_.data, messages_.plane, message));
      } else {
        for (int64_t entry = start; entry < end; ++entry) {
          AcrossRow(entry, message, in_order ? owned - entry : 1);
        }
      }
    }
  }

  // Where the runs that follow on from `run` without a gap end.
  static TPS_INLINE int64_t EndOfStretch(const Deliveries& deliveries, int64_t run) {
    const Bounds& runs = deliveries.runs;
    const int64_t last = runs.ends[runs.count - 1];
    if (runs.ends == runs.starts + 1 && last - runs.ends[run] <= deliveries.longest) return last;
    int64_t end = runs.ends[run];
    while (++run < runs.count && runs.starts[run] == end &&
           runs.ends[run] - end <= deliveries.longest) {
      end = runs.ends[run];
    }
    return end;
  }

  // The message of a narrow row, as often as it fits in a vector.
  TPS_INLINE auto Repeat(int64_t at, IntegersLike<V> columns) const {
    auto message = LoadState<Message>(messages_.data, messages_.plane, at);
#pragma GCC unroll 4
    for (V& field : message.at) field = Permute(field, columns);
    return message;
  }

  // In elements. A vector holds `stride` of them in whole rows.
  TPS_INLINE void AlongRows(int64_t start, int64_t end, typename Message::State message,
                            int64_t stride, int64_t owned) const {
    const auto gradient = [&](int64_t at) __attribute__((always_inline)) {
      return On::Gradient(message, {kReadsX ? Load<V>(padded_(x_ + at)) : V{}, V{}, V{}});
    };
    const bool is_plain = !sink_.adds && (sizeof(T) > 2 || !sink_.holds_accumulators);
    while (__builtin_expect(is_plain && start + kVectorsPerStep * kLanes<V> <= owned, 1)) {
      Prefetch(sink_.data, start * sizeof(T) + 2048);
#pragma GCC unroll 4
      for (int k = 0; k < kVectorsPerStep; ++k, start += stride) {
        Store(gradient(start), static_cast<T*>(sink_.data) + start);
      }
      if (start >= end) return;
    }
    for (; start < end; start += stride) {
      Put<T>(gradient(start), sink_, start, Least(end - start, stride));
    }
  }

  TPS_INLINE void RowByRow(int64_t entry, int64_t end, typename Message::State message) const {
    const int64_t width = source_.width;
    for (; entry < end; ++entry) {
      const int64_t from = (source_.lookup ? source_.lookup[entry] : entry) * width;
      const int64_t to = (sink_.lookup ? sink_.lookup[entry] : entry) * width;
      const Row<V> row = {kReadsX ? Load<V>(padded_(x_ + from)) : V{}, V{}, V{}};
      Put<T>(On::Gradient(message, row), sink_, to, width);
    }
  }

  TPS_INLINE void AcrossRow(int64_t entry, int64_t message_at, int64_t owned_rows) const {
    const int64_t width = source_.width;
    const int64_t from = (source_.lookup ? source_.lookup[entry] : entry) * width;
    const int64_t to = (sink_.lookup ? sink_.lookup[entry] : entry) * width;
    if (sink_.lookup && !sink_.streams) {
      PrefetchRow(sink_.lookup[Least(entry + kRowsAhead, source_.entries - 1)]);
    }
    Row<V> row = {};
    if constexpr (kWeighted) {
      row.weight = Splat<V>(static_cast<const Accumulator*>(source_.weights)[entry]);
    }
    V weight_gradient = {};
    int64_t column = 0;
    for (; column + kLanes<V> <= width; column += kLanes<V>) {
      const auto message = LoadState<Message>(messages_.data, messages_.plane, message_at + column);
      if constexpr (kReadsX) {
        row.value = Load<V>(x_ + from + column);
        if (!source_.lookup) Prefetch<false>(x_ + from + column, kNextBatchBytes);
      }
      const V gradient = On::Gradient(message, row);
      sink_.streams ? Stream(gradient, static_cast<T*>(sink_.data) + to + column)
                    : Put<T>(gradient, sink_, to + column, kLanes<V>);
      if constexpr (kWeighted) weight_gradient += On::WeightGradient(message, row);
    }
    if (column < width) {
      const auto message = LoadState<Message>(messages_.data, messages_.plane, message_at + column);
      if constexpr (kReadsX) row.value = Load<V>(padded_(x_ + from + column));
      Put<T>(On::Gradient(message, row), sink_, to + column, owned_rows * width - column);
      if constexpr (kWeighted) {
        weight_gradient += FirstLanes<V>(width - column) ? On::WeightGradient(message, row) : V{};
      }
    }
    if constexpr (kWeighted) {
      Accumulator total = 0;
      for (int lane = 0; lane < kLanes<V>; ++lane) total += weight_gradient[lane];
      static_cast<Accumulator*>(sink_.weights)[entry] += total;
    }
  }

  // The hardware follows a row by itself once it has seen the first few lines.
  TPS_INLINE void PrefetchRow(int64_t row) const {
    const int64_t bytes =
        source_.width * (sink_.holds_accumulators ? sizeof(Accumulator) : sizeof(T));
    for (int64_t byte = 0; byte < Least<int64_t>(bytes, 4 * kCacheLine); byte += kCacheLine) {
      Prefetch(sink_.data, row * bytes + byte);
    }
  }

  Source source_;
  States messages_;
  Sink sink_;
  const T* x_;
  const Padded<T, kLanes<V>>& padded_;
};

// The product of the rows before, times the product of the rows after and the upstream gradient.
template <class T, class V>
void ProductGradient(const Source& source, Bounds groups, const void* upstream, void* prefixes,
                     const Sink& sink) {
  const int64_t width = source.width;
  for (int64_t group = 0; group < groups.count; ++group) {
    const int64_t start = groups.starts[group], end = groups.ends[group];
    for (int64_t column = 0; column < width; column += kLanes<V>) {
      const int64_t room = Least<int64_t>(width - column, kLanes<V>);
      const auto value = [&](int64_t entry) __attribute__((always_inline)) {
        const int64_t row = source.lookup ? source.lookup[entry] : entry;
        return LoadAtMost<V>(static_cast<const T*>(source.data) + row * width + column, room);
      };
      // Every tile reuses the start of the group's scratch, which stays in the cache.
      LaneOf<V>* before = static_cast<LaneOf<V>*>(prefixes) + start * width;
      V product = Splat<V>(1);
      for (int64_t entry = start; entry < end; ++entry, before += room) {
        StoreAtMost(product, before, room);
        product *= value(entry);
      }
      const V scale = LoadAtMost<V>(static_cast<const T*>(upstream) + group * width + column, room);
      product = Splat<V>(1);
      for (int64_t entry = end; entry-- > start;) {
        before -= room;
        const int64_t row = sink.lookup ? sink.lookup[entry] : entry;
        Put<T>(LoadAtMost<V>(before, room) * product * scale, sink, row * width + column, room);
        product *= value(entry);
      }
    }
  }
}

template <class T, class V>
void RoundAll(const void* accumulators, int64_t count, void* out) {
  for (int64_t at = 0; at < count; at += kLanes<V>) {
    const V value = LoadAtMost<V>(static_cast<const LaneOf<V>*>(accumulators) + at, count - at);
    StoreAtMost(value, static_cast<T*>(out) + at, count - at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PER_ROW_H_
