// One sort brings the repeats of each row together. Their sum then goes from L1 into the variables.

#include "cc/cpu/backend.h"
#include "cc/cpu/fold.h"
#include "cc/cpu/transpose.h"

namespace tps::cpu {
namespace {

Readers ReadersOfRows(const RowUpdate& update, Host& host) {
  const Indices rows = IndicesOf(update.rows);
  const int64_t count = update.rows.shape[0], table = update.variables[0].shape[0];
  if (AreBelow(host, rows, count, table)) return Transpose(rows, {}, count, table, count, host);
  const IndexArray kept(host, count, table), entries(host, count, count);
  int64_t used = 0;
  for (int64_t at = 0; at < count; ++at) {
    if (rows[at] == -1 && update.has_padding) continue;
    if (rows[at] < 0 || rows[at] >= table) {
      Fail("a sparse gradient's indices[", at, "] = ", rows[at], " is not in [0, ", table, ")");
    }
    kept.Set(used, rows[at]);
    entries.Set(used++, at);
  }
  return used ? Transpose(kept, entries, used, table, count, host) : Readers{};
}

}  // namespace

void UpdateRows(const RowUpdate& update, Host& host) {
  update.Check();
  if (update.rows.bytes() == 0) return;
  const Host::Scope scope(host);
  const Readers readers = ReadersOfRows(update, host);
  const Groups& groups = readers.lists.groups;
  const int64_t size = update.values.bytes() / update.values.element.bytes();
  if (groups.count == 0 || size == 0) return;
  const int64_t width = size / update.rows.shape[0];
  Source source = {update.values.data,  size, width, false, readers.lists.values,
                   readers.lists.size()};
  source.dtype = update.values.element.storage;
  Step step = {{}, static_cast<int>(update.variables.size()), width, update.settings.data};
  for (int at = 0; at < step.count; ++at) step.variables[at] = update.variables[at].data;

  const Kernels kernels = FindKernels(Reduction::kSum, source.dtype, false);
  // Each row of a variable waits for memory, as several entries would.
  const double entries = source.entries + 4.0 * step.count * groups.count;
  Fold(host, source, groups, {kernels.forward},
       Bundling(host, groups.count, entries, width, Passes::kOne), [&](const Bundle& bundle) {
         kernels.update(step, readers.rows + bundle.first, bundle.bounds.count,
                        groups.count - bundle.first, bundle.states[0].data);
       });
}

}  // namespace tps::cpu
