#include "cc/cpu/gather_gradient.h"

#include "cc/cpu/strategy.h"

namespace tps::cpu {
namespace {

// The entries in the order of their rows. A radix sort, so that a large table costs nothing.
Indices SortByRow(Indices rows, int64_t entries, int64_t table, Host& host) {
  const int bits = 64 - __builtin_clzll(table | 1);
  const int digit_bits = CeilDivide(bits, CeilDivide(bits, kMostDigitBits));
  const int64_t digits = int64_t{1} << digit_bits;
  Indices order;
  for (int shift = 0; shift < bits; shift += digit_bits) {
    order = SortIntoLists(host, entries, digits, entries, [=](int64_t at, int64_t end, auto put) {
              for (; at < end; ++at) {
                const int64_t entry = order.Map(at);
                put((rows[entry] >> shift) & (digits - 1), entry);
              }
            }).values;
  }
  return order;
}

}  // namespace

void SumByRow(const Problem& problem, const Sequence& sequence, const Kernels& kernels,
              const Store& messages, Indices message_of, const Gradients& gradients, Host& host) {
  const int64_t entries = sequence.entries, row_bytes = problem.row_bytes();
  const Indices rows = sequence.source.lookup;
  const Indices order = SortByRow(rows, entries, problem.rows_of_x(), host);
  int64_t* used = Tabulate<int64_t>(host, entries, [=](int64_t at) { return rows[order[at]]; });
  // Keeps each row once, and where its entries start, without a branch.
  int64_t* splits = host.New<int64_t>(entries + 1);
  int64_t count = 0;
  for (int64_t at = 0, last = -1; at < entries; ++at) {
    const int64_t row = used[at];
    used[count] = row;
    splits[count] = at;
    count += row != last;
    last = row;
  }
  splits[count] = entries;
  Lists lists = {
      FromSpans(host, count, [=](int64_t at) { return Span{splits[at], splits[at + 1]}; }), order};
  if (message_of) {
    lists.values = TabulateIndices(host, entries, 2 * sequence.groups.count,
                                   [=](int64_t at) { return message_of[order[at]]; });
  }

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
  const Sink sink = {out,     false,
                     false,   is_sparse ? Indices{} : table.lookup,
                     nullptr, ShouldStream(out, count, row_bytes)};
  Fold(host, messages.AsSource(lists), lists.groups, {kernels.message},
       Batching(host, lists.groups, problem.width), [&](const Batch& batch) {
         const Deliveries each = {
             {nullptr, nullptr, batch.bounds.count}, batch.first, nullptr, kAnyLength};
         kernels.deliver(table, each, batch.states[0], sink);
       });
}

}  // namespace tps::cpu
