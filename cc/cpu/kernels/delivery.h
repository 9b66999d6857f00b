// From messages to the gradients of rows.

#ifndef TPS_CPU_KERNELS_DELIVERY_H_
#define TPS_CPU_KERNELS_DELIVERY_H_

#include "cc/cpu/kernels/chain.h"
#include "cc/cpu/kernels/row_stream.h"
#include "cc/cpu/kernels/splits.h"

namespace tps::cpu {
namespace {

template <class T>
TPS_INLINE T* PlaceIn(const Sink& sink, int64_t at) {
  return static_cast<T*>(sink.data) + (at - sink.first_element);
}

// What the sink holds at `at`, if it adds, and else 0.
template <class V>
TPS_INLINE V Earlier(const Sink& sink, int64_t at, int64_t room) {
  return sink.adds ? LoadAtMost<V>(PlaceIn<LaneOf<V>>(sink, at), room) : V{};
}

template <class T, class V>
TPS_INLINE void Overwrite(V gradient, const Sink& sink, int64_t at, int64_t room) {
  if (std::is_same_v<T, LaneOf<V>> || sink.holds_accumulators) {
    StoreAtMost(gradient, PlaceIn<LaneOf<V>>(sink, at), room);
  } else {
    StoreAtMost(gradient, PlaceIn<T>(sink, at), room);
  }
}

template <class T, class V>
TPS_INLINE void Put(V gradient, const Sink& sink, int64_t at, int64_t room) {
  Overwrite<T>(sink.adds ? Earlier<V>(sink, at, room) + gradient : gradient, sink, at, room);
}

// Calls body(run, start, end, the number of its message) for those from `run` on that get one.
template <class Body>
TPS_INLINE void ForEachRun(const Deliveries& deliveries, int64_t run, Body body) {
  const Bounds runs = deliveries.runs;
  for (; run < runs.count; ++run) {
    const int64_t start = runs.starts ? runs.starts[run] : deliveries.first_entry + run;
    const int64_t end = runs.starts ? runs.ends[run] : start + 1;
    if (end == start || end - start > deliveries.longest) continue;
    body(run, start, end, deliveries.message ? deliveries.message[run] : run);
  }
}

template <class On, class T, bool kWeighted>
class Delivery {
 public:
  static void Run(const Source& source, const Deliveries& deliveries, States messages,
                  const Sink& sink) {
    if constexpr (!kWeighted) {
      const bool is_in_order = !(kReadsX && source.lookup) && !sink.lookup;
      const bool is_wide = source.width >= kLanes<V>;
      const bool is_plain =
          is_in_order && !sink.adds && (std::is_same_v<T, Accumulator> || !sink.holds_accumulators);
      if (is_plain && deliveries.across == Across::kEntries)
        return WriteChains(source, deliveries.runs, messages, sink);
      if (is_plain && is_wide) {
        const bool are_vectors =
            (reinterpret_cast<uintptr_t>(sink.data) / sizeof(T) | source.width) % kLanes<V> == 0;
        constexpr Writing kUnaligned = kJoinsRows<T> ? kJoined : kCached;
        auto write = are_vectors ? WriteWide<kStreamed> : WriteWide<kUnaligned>;
        if (!sink.streams && !sink.joins) write = WriteWide<kCached>;
        return write(static_cast<const T*>(source.data), source.width, deliveries, messages, sink);
      }
      if (is_in_order && is_wide && sink.adds) return RunAdding(source, deliveries, messages, sink);
    }
    const Padded<T, kLanes<V>> padded(kReadsX ? static_cast<const T*>(source.data) : nullptr,
                                      source.size);
    const Delivery delivery(source, padded, messages, sink);
    if (source.width >= kLanes<V>) return delivery.template EachRun<kWide>(deliveries);
    if constexpr (!kWeighted) {
      if (!source.lookup && !sink.lookup) {
        if (!deliveries.runs.starts) return delivery.EachEntry(deliveries);
        if (!kPermutesFast || deliveries.across != Across::kGroups) {
          const int64_t done = WriteNarrow(source, padded, deliveries, messages, sink);
          return delivery.template EachRun<kNarrow>(deliveries, done);
        }
        for (int64_t done = 0; done < deliveries.runs.count;)
          done += delivery.AcrossGroups(deliveries.runs, done);
        return;
      }
    }
    delivery.template EachRun<kNarrowAndApart>(deliveries);
  }

 private:
  using Message = typename On::Message;
  using State = typename Message::State;
  using V = VectorOf<Message>;
  using Accumulator = LaneOf<V>;
  using Integers = IntegersLike<V>;

  // Linear reductions are given no x.
  static constexpr bool kReadsX = kWeighted || On::Summary::kReadsRows;
  // Those of a sum's groups are the upstream gradient itself, which no earlier step has read.
  static constexpr bool kFetchesMessages =
      std::is_same_v<On, Sum<V>> && std::is_same_v<T, Accumulator>;
  enum Form { kWide, kNarrow, kNarrowAndApart };
  enum Writing { kCached, kStreamed, kJoined };
  // Most short runs of narrow rows take one step, whose loop is then never mispredicted.
  static constexpr int kVectorsPerStep = kReadsX ? 1 : kCacheLine / kVectorBytes;
  static constexpr int64_t kFewestRowsAhead = 8, kMostRowsAhead = 32;
  // While this bundle is written, the next one is read.
  static constexpr int64_t kNextBundleBytes = 32 << 10;

  TPS_INLINE Delivery(const Source& source, const Padded<T, kLanes<V>>& padded, States messages,
                      const Sink& sink)
      : source_(source),
        messages_(messages),
        sink_(sink),
        x_(static_cast<const T*>(source.data)),
        padded_(padded) {}

  // This and the next two are for rows in order that are only written, with no branch on all else.
  template <Writing kWriting>
  static __attribute__((noinline)) void WriteWide(const T* x, int64_t width,
                                                  const Deliveries deliveries,
                                                  const States messages, const Sink sink) {
    const Lookahead writes = Lookahead::OfWrites(/*may_be_short=*/false);
    const int64_t ahead = deliveries.runs.starts ? kBytesAhead : 0;
    RowStream<T, V> stream(static_cast<T*>(sink.data), width);
    int64_t streamed = -1;  // the entry that it has reached
    ForEachRun(
        deliveries, 0,
        [&](int64_t, int64_t start, int64_t end, int64_t number) __attribute__((always_inline)) {
          const auto* message = static_cast<const Accumulator*>(messages.data) + number * width;
          if (kWriting == kJoined && __builtin_expect(start != streamed, 0)) {
            stream.Close();
            stream.Open(PlaceIn<T>(sink, start * width));
          }
          streamed = end;
          for (int64_t at = start * width; at < end * width; at += width) {
            const T* from = kReadsX ? x + at : nullptr;
            T* to = PlaceIn<T>(sink, at);
            ForEachPart<V>(width, [&](int64_t column, Part part) __attribute__((always_inline)) {
              if (part != Part::kLast) {
                if (kReadsX) Prefetch<false>(from + column, kNextBundleBytes);
                if (kFetchesMessages) Prefetch(message + column, ahead);
                if (kWriting == kCached) writes.Fetch(to + column);
              }
              const V gradient = On::Gradient(LoadState<Message>(message, messages.plane, column),
                                              {kReadsX ? Load<V>(from + column) : V{}, V{}, V{}});
              if (kWriting == kJoined) return stream.Append(gradient, part);
              kWriting == kStreamed ? Stream(gradient, to + column) : Store(gradient, to + column);
            });
          }
        });
    if (kWriting == kJoined) stream.Close();
  }

  static __attribute__((noinline)) void WriteChains(Source source, Bounds runs, States messages,
                                                    const Sink& sink) {
    const Padded<T, kLanes<V>> padded(kReadsX ? static_cast<const T*>(source.data) : nullptr,
                                      source.size);
    while (runs.count > 0) {
      const Delivery delivery(source, padded, messages, sink);
      const int64_t done = sink.streams || sink.joins ? delivery.Flat<kJoinsRows<T>>(runs)
                                                      : delivery.Flat<false>(runs);
      runs = runs.Part(done, runs.count - done);
      messages.data = static_cast<Accumulator*>(messages.data) + done * source.width;
    }
  }

  // Takes the first runs, as far as their steps can spill onto later ones, and returns how many.
  // Even an empty run takes a step, which spares a branch.
  static __attribute__((noinline)) int64_t WriteNarrow(const Source& source,
                                                       const Padded<T, kLanes<V>>& padded,
                                                       const Deliveries& deliveries,
                                                       States messages, const Sink& sink) {
    const Delivery delivery(source, padded, messages, sink);
    const Bounds runs = deliveries.runs;
    if (!delivery.IsPlain() || deliveries.message || runs.count < 2 || !runs.is_consecutive() ||
        runs.ends[0] - runs.starts[0] > deliveries.longest)
      return 0;
    const int64_t width = source.width, stride = kLanes<V> / width * width;
    const int64_t last = EndOfStretch(deliveries, 0) * width - kVectorsPerStep * kLanes<V>;
    const Integers columns = LanePattern<V>::Columns(width);
    int64_t run = 0;
    for (int64_t at = runs.starts[0] * width, end; (end = runs.ends[run] * width) <= last;
         at = end, ++run) {
      delivery.PrefetchMessage(run * width);
      const State message = Pick(delivery.MessageAt(run * width), columns);
      do at = delivery.StepAlong(at, message, stride);
      while (at < end);
    }
    return run;
  }

  // For wide rows in order that are added to. The compiler drops the branches on all else.
  static __attribute__((noinline)) void RunAdding(Source source, const Deliveries& deliveries,
                                                  States messages, const Sink& given) {
    const Padded<T, kLanes<V>> unused(nullptr, 0);
    source.lookup = {};
    const Sink sink = {given.data, true, true, {}, nullptr, false, given.first_element};
    Delivery(source, unused, messages, sink).template EachRun<kWide>(deliveries);
  }

  // Delivers to the first of some consecutive groups, and returns to how many.
  template <bool kStreams>
  TPS_INLINE int64_t Flat(Bounds groups) const {
    const int64_t width = source_.width, owned = groups.ends[groups.count - 1] * width;
    const int64_t ahead = Lookahead::BytesAheadOfWrites();
    RowStream<T, V> stream(PlaceIn<T>(sink_, groups.starts[0] * width), width);
    const auto deliver = [&](int64_t entry, int64_t message,
                             auto...) __attribute__((always_inline)) {
      const int64_t at = entry * width;
      kReadsX ? Prefetch<false>(x_ + at, kNextBundleBytes) : PrefetchMessage(message);
      if (kStreams) return stream.Append(GradientAlong(MessageAt(message), at), Part::kAll);
      Prefetch(PlaceIn<T>(sink_, at), ahead);
      StoreAtMost(GradientAlong(MessageAt(message), at), PlaceIn<T>(sink_, at), owned - at);
    };
    const Chain<int32_t> chain(groups, width);
    chain.ForEachEntry(deliver);
    for (int64_t entry = groups.starts[0]; chain.groups == 0 && entry < groups.ends[0]; ++entry)
      deliver(entry, 0);
    if (kStreams) stream.Close();
    return Greatest<int64_t>(chain.groups, 1);
  }

  template <Form kForm>
  TPS_INLINE void EachRun(const Deliveries deliveries, int64_t first = 0) const {
    const int64_t width = source_.width, stride = kForm == kNarrow ? kLanes<V> / width * width : 0;
    const Integers columns = LanePattern<V>::Columns(kForm == kNarrow ? width : 1);
    // This call will write all entries up to here, in order, so a vector may spill onto them.
    int64_t owned = -1;
    ForEachRun(deliveries, first,
               [&](int64_t run, int64_t start, int64_t end, int64_t number)
                   __attribute__((always_inline)) {
                     const int64_t message = number * width;
                     if constexpr (kForm == kNarrow) {
                       if (owned < end) owned = sink_.adds ? end : EndOfStretch(deliveries, run);
                       PrefetchMessage(message);
                       AlongRows(start * width, end * width, Pick(MessageAt(message), columns),
                                 stride, owned * width);
                     } else {
                       for (int64_t entry = start; entry < end; ++entry)
                         AcrossRow<kForm>(entry, message);
                     }
                   });
  }

  // Where the runs that follow on from `run` without a gap end.
  static TPS_INLINE int64_t EndOfStretch(const Deliveries& deliveries, int64_t run) {
    const Bounds& runs = deliveries.runs;
    const int64_t last = runs.ends[runs.count - 1];
    if (runs.is_consecutive() && last - runs.ends[run] <= deliveries.longest) return last;
    int64_t end = runs.ends[run];
    while (++run < runs.count && runs.starts[run] == end &&
           runs.ends[run] - end <= deliveries.longest) {
      end = runs.ends[run];
    }
    return end;
  }

  // Whether a gradient is just stored, as a T.
  TPS_INLINE bool IsPlain() const {
    return !sink_.adds && (sizeof(T) > 2 || !sink_.holds_accumulators);
  }

  TPS_INLINE State MessageAt(int64_t at) const {
    return LoadState<Message>(messages_.data, messages_.plane, at);
  }

  TPS_INLINE void PrefetchMessage(int64_t at) const {
    if (kFetchesMessages) Prefetch(messages_.data, at * sizeof(Accumulator) + kBytesAhead);
  }

  // Of the narrow rows from element `at` on.
  TPS_INLINE V GradientAlong(State message, int64_t at) const {
    return On::Gradient(message, {kReadsX ? Load<V>(padded_(x_ + at)) : V{}, V{}, V{}});
  }

  TPS_INLINE void PrefetchSink(int64_t at) const {
    const int64_t bytes = sink_.holds_accumulators ? sizeof(Accumulator) : sizeof(T);
    writes_.Fetch(static_cast<const char*>(sink_.data) + (at - sink_.first_element) * bytes);
  }

  // These two count in elements. A vector holds `stride` of them in whole rows.
  TPS_INLINE int64_t StepAlong(int64_t at, State message, int64_t stride) const {
    Prefetch(PlaceIn<T>(sink_, at), kBytesAhead / 2);
#pragma GCC unroll 4
    for (int k = 0; k < kVectorsPerStep; ++k, at += stride) {
      Store(GradientAlong(message, at), PlaceIn<T>(sink_, at));
    }
    return at;
  }

  TPS_INLINE void AlongRows(int64_t start, int64_t end, State message, int64_t stride,
                            int64_t owned) const {
    while (__builtin_expect(IsPlain() && start + kVectorsPerStep * kLanes<V> <= owned, 1)) {
      if ((start = StepAlong(start, message, stride)) >= end) return;
    }
    for (; start < end; start += stride) {
      Put<T>(GradientAlong(message, start), sink_, start, Least(end - start, stride));
    }
  }

  // Narrow entries that each have a message of their own.
  TPS_INLINE void EachEntry(const Deliveries deliveries) const {
    const int64_t first = deliveries.first_entry * source_.width;
    const int64_t size = deliveries.runs.count * source_.width;
    for (int64_t at = 0; at < size; at += kLanes<V>) {
      Put<T>(GradientAlong(MessageAt(at), first + at), sink_, first + at, size - at);
    }
  }

  // One vector holds the messages of several tiny groups, and each lane of the rows finds its own
  // by a binary search among their ends. Takes the groups from `done` on, and returns how many.
  TPS_INLINE int64_t AcrossGroups(const Bounds all, int64_t done) const {
    using Lane = LaneOf<Integers>;
    const Lane width = source_.width, together = kLanes<V> / width, stride = together * width;
    const Bounds groups = all.Part(done, all.count - done);
    const Splits<V> splits(groups, width);
    const Integers columns = LanePattern<V>::Columns(width), strides = Integers{} + stride;
    const int64_t count = splits.groups, owned = groups.ends[groups.count - 1] * width;
    int64_t first = 0, at = groups.starts[0] * width, end;
    const auto deliver = [&](auto put) __attribute__((always_inline)) {
      const Integers ends = splits.Ends(first);
      PrefetchMessage((done + first) * width);
      const State messages = MessageAt((done + first) * width);
      for (Integers element = Iota<Integers>(); at < end; at += stride, element += strides) {
        Integers owner = {};
#pragma GCC unroll 4
        for (int step = kLanes<V> / 2; step > 0; step /= 2) {
          if (step < together) owner += (Permute(ends, owner + (step - 1)) <= element) & step;
        }
        if (width > 1) owner = owner * width + columns;
        put(GradientAlong(Pick(messages, owner), at));
      }
      first += together;
      at = end;
    };
    // Whole vectors may spill onto later groups.
    const int64_t last = IsPlain() ? owned - kLanes<V> : -1;
    while (first + together <= count && (end = groups.starts[first + together] * width) <= last) {
      deliver([&](V own) __attribute__((always_inline)) { Store(own, PlaceIn<T>(sink_, at)); });
    }
    while (first < count) {
      end = groups.starts[Least<int64_t>(first + together, count)] * width;
      deliver([&](V own) __attribute__((always_inline)) {
        Put<T>(own, sink_, at, sink_.adds ? Least<int64_t>(end - at, stride) : owned - at);
      });
    }
    return count;
  }

  // The last vector of a wide row is moved back to end with it.
  template <Form kForm>
  TPS_INLINE void AcrossRow(int64_t entry, int64_t message_at) const {
    const int64_t width = source_.width, last = kForm == kWide ? width - kLanes<V> : 0;
    const int64_t room = kForm == kWide ? kLanes<V> : width;
    const T* from = kReadsX ? x_ + source_.lookup.Map(entry) * width : nullptr;
    const int64_t to = sink_.lookup.Map(entry) * width;
    const int64_t next = Least(entry + rows_ahead_, source_.entries - 1);
    const int64_t ahead = sink_.lookup ? sink_.lookup[next] * width : to;
    const int64_t later = kReadsX && source_.lookup ? source_.lookup[next] * width : 0;
    const bool writes = !kWeighted || sink_.data;
    // A vector may end in another line than it starts in.
    if (kReadsX && source_.lookup) Prefetch(x_ + later + last, kLanes<V> * sizeof(T) - 1);
    if (sink_.lookup && !sink_.streams && writes) PrefetchSink(ahead + last + kLanes<V> - 1);
    Row<V> row = {};
    if constexpr (kWeighted) {
      row.weight = Splat<V>(static_cast<const Accumulator*>(source_.weights)[entry]);
    }
    V weight_gradient = {};
    const auto gradient_at = [&](int64_t column, auto is_new) __attribute__((always_inline)) {
      const State message = MessageAt(message_at + column);
      if constexpr (kReadsX) {
        row.value = Load<V>(kForm == kWide ? from + column : padded_(from));
        if (source_.lookup) Prefetch(x_ + later + column, 0);
        if (!source_.lookup && !sink_.adds) Prefetch<false>(from + column, kNextBundleBytes);
      }
      if (!sink_.streams && writes) PrefetchSink(ahead + column);
      if constexpr (kWeighted) weight_gradient += is_new ? On::WeightGradient(message, row) : V{};
      return On::Gradient(message, row);
    };
    if (kForm == kWide && sink_.streams) {
      for (int64_t column = 0; column < width; column += kLanes<V>) {
        Stream(gradient_at(column, true), PlaceIn<T>(sink_, to + column));
      }
    } else {
      const V earlier = Earlier<V>(sink_, to + last, room);
      int64_t column = 0;
      for (; column < last && writes; column += kLanes<V>) {
        Put<T>(gradient_at(column, true), sink_, to + column, kLanes<V>);
      }
      for (; column < last; column += kLanes<V>) gradient_at(column, true);
      const auto is_new = kForm == kWide ? ~FirstLanes<V>(column - last) : FirstLanes<V>(width);
      const V gradient = gradient_at(last, is_new);
      if (writes) Overwrite<T>(sink_.adds ? earlier + gradient : gradient, sink_, to + last, room);
    }
    if constexpr (kWeighted) {
      Accumulator total = 0;
      for (int lane = 0; lane < kLanes<V>; ++lane) total += weight_gradient[lane];
      static_cast<Accumulator*>(sink_.weights)[entry] += total;
    }
  }

  Source source_;
  States messages_;
  Sink sink_;
  const T* x_;
  const Padded<T, kLanes<V>>& padded_;
  const int64_t rows_ahead_ =
      Least(Greatest<int64_t>(kBytesAhead / (source_.width * sizeof(T)), kFewestRowsAhead),
            kMostRowsAhead);
  const Lookahead writes_ =
      sink_.lookup ? Lookahead::None() : Lookahead::OfWrites(sink_.holds_accumulators);
};

template <class T, class V>
void RoundAll(const void* accumulators, int64_t count, void* out) {
  for (int64_t at = 0; at < count; at += kLanes<V>) {
    const V value = LoadAtMost<V>(static_cast<const LaneOf<V>*>(accumulators) + at, count - at);
    StoreAtMost(value, static_cast<T*>(out) + at, count - at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_DELIVERY_H_
