#include "cc/cpu/gather_gradient.h"

#include "cc/cpu/bits.h"

namespace tps::cpu {
namespace {

struct Entries {
  Indices rows, messages;  // the latter are the entries' own numbers if absent
};

// A radix sort, so that a large table costs nothing.
Entries SortByRow(Entries given, int64_t entries, int64_t table, int64_t messages, Host& host) {
  const int bits = 64 - __builtin_clzll(table | 1), digit_bits = DigitBits(entries, bits);
  const int64_t digits = int64_t{1} << digit_bits;
  std::vector<std::pair<IndexArray, IndexArray>> rooms;
  for (int pass = 0; pass * digit_bits < bits; ++pass) {
    if (pass < 2) rooms.push_back({{host, entries, table}, {host, entries, messages}});
    const auto digit_of = [=, shift = pass * digit_bits](int64_t row) {
      return (row >> shift) & (digits - 1);
    };
    const auto count = [=](int64_t at, int64_t end, int64_t* counts) {
      for (; at < end; ++at) ++counts[digit_of(given.rows[at])];
    };
    const auto room = rooms[pass % 2];
    const auto place = [=](int64_t at, int64_t end, int64_t* next) {
      for (; at < end; ++at) {
        const int64_t row = given.rows[at], to = next[digit_of(row)]++;
        room.first.Fetch(to + 2);
        room.second.Fetch(to + 2);
        room.first.Set(to, row);
        room.second.Set(to, given.messages.Map(at));
      }
    };
    CountingSort(host, entries, digits, count, place);
    given = {room.first, room.second};
  }
  return given;
}

Groups RunsOfEqual(Indices numbers, int64_t count, Host& host) {
  const uint64_t* starts = Tabulate<uint64_t>(
      host, WordsFor(count),
      [=](int64_t word) {
        const int64_t first = word * kWordBits;
        uint64_t bits = word == 0;
        if (word == count / kWordBits) bits |= BitsBelow(count) + 1;
        for (int64_t at = Greatest<int64_t>(first, 1); at < Least(first + kWordBits, count); ++at) {
          bits |= uint64_t{numbers[at] != numbers[at - 1]} << (at - first);
        }
        return bits;
      },
      kWordBits);
  return Ranks(host, starts, count).Intervals(host);
}

// The messages of some entries, in their order.
Indices MessagesOf(Indices entries, int64_t count, Indices of_entry, int64_t bound, Host& host) {
  const IndexArray messages(host, count, bound);
  ParallelFor(host, count, 8, [=](int64_t at, int64_t end) {
    for (; at < end; ++at) messages.Set(at, of_entry[entries[at]]);
  });
  return messages;
}

}  // namespace

void SumByRow(const Problem& problem, const Sequence& sequence, const std::vector<Sender>& senders,
              const EntryMessages& messages, const Gradients& gradients, Host& host) {
  const int64_t entries = sequence.entries, row_bytes = problem.row_bytes();
  const int64_t bound = Greatest(entries, 2 * sequence.groups.count);
  // To find its weight, an entry takes its own number along.
  const Entries given = {sequence.source.lookup, messages.weights ? Indices{} : messages.of_entry};
  Entries sorted = SortByRow(given, entries, problem.rows_of_x(), bound, host);
  const void* weights = nullptr;
  if (messages.weights) {
    weights = PickWeights(messages.weights, problem.dtype, sorted.messages, entries, host);
    sorted.messages = MessagesOf(sorted.messages, entries, messages.of_entry, bound, host);
  }
  const Lists lists = {RunsOfEqual(sorted.rows, entries, host), sorted.messages};
  const int64_t count = lists.groups.count;
  const int64_t* used = Tabulate<int64_t>(
      host, count, [=](int64_t at) { return sorted.rows[lists.groups.given[at]]; });

  const bool is_sparse = static_cast<bool>(gradients.allocate_rows);
  void* out = gradients.x;
  if (is_sparse) {
    const SparseRows sparse = gradients.allocate_rows(count);
    std::copy_n(used, count, sparse.rows);
    PreferHugePages(out = sparse.values, count * row_bytes);
  } else {
    Zero(host, out, problem.rows_of_x() * row_bytes);
  }
  Source table = sequence.source;
  table.lookup = {used, true};
  table.entries = count;
  Sink sink = {out, false, false, is_sparse ? Indices{} : table.lookup};
  sink.streams = senders.size() == 1 && ShouldStream(out, count, row_bytes);
  for (size_t at = 0; at < senders.size(); ++at, sink.adds = true) {
    Source source = messages.stores[at].AsSource(lists);
    Kernels kernels = senders[at].kernels;
    if (weights) {
      // The first fields of the messages are the rows of a weighted sum.
      source.holds_states = false;
      source.weights = weights;
      source.dtype = RealOf(problem.dtype);
      kernels = FindKernels(Reduction::kSum, problem.dtype, false);
      kernels.message = FindKernels(Reduction::kSum, source.dtype, true).forward;
    }
    Fold(host, source, lists.groups, {kernels.message},
         Bundling(host, lists.groups, problem.width, Passes::kOne), [&](const Bundle& bundle) {
           const Deliveries each = {
               {nullptr, nullptr, bundle.bounds.count}, bundle.first, nullptr, kAnyLength};
           kernels.deliver(table, each, bundle.states[0], sink);
         });
  }
}

}  // namespace tps::cpu
