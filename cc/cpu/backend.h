// The ops on the CPU.
//
// They throw InvalidArgument for bad indices, before they read any row. The same input on the same
// target gives the same bits, at any number of threads.

#ifndef TPS_CPU_BACKEND_H_
#define TPS_CPU_BACKEND_H_

#include <cstdint>
#include <vector>

#include "cc/core/edges.h"
#include "cc/core/problem.h"
#include "cc/core/row_update.h"
#include "cc/core/windows.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

// The largest id plus one, for ids without num_groups.
int64_t CountGroups(const Problem& problem, Host& host);

void Pool(const Problem& problem, const std::vector<Result>& results, Host& host);

// Writes the sum of the gradients of all upstreams, of which there is at least one. The gradient of
// a gathered x is sparse if `allocate_rows` is set, and else [rows_of_x, width].
void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Host& host);

// Writes an array like x. Rows in no group, and those with nothing before them, get 0, or 1 for a
// product. With weights, the sum so far is multiplied by a row's weight before the row is added.
void Scan(const Problem& problem, Reduction reduction, ScanOrder order, void* out, Host& host);

// Writes an array like x, which is float32 or float64. Rows in no group get -inf.
void LogSoftmax(const Problem& problem, void* out, Host& host);

// It checks all before it writes.
void UpdateRows(const RowUpdate& update, Host& host);

// Writes call.Result(). A bad index does not throw here.
void SortEdges(const EdgesCall& call, int32_t* sorted, Host& host);

// Writes [rows, 2] bounds.
void WindowRanges(const Windows& windows, int64_t* ranges, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_BACKEND_H_
