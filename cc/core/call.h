// The one way into the backends. Glue wraps its buffers as a call, and all checks happen here.
//
// A Device derives from what a backend's functions take, which is how they are found.

#ifndef TPS_CORE_CALL_H_
#define TPS_CORE_CALL_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cc/core/array.h"
#include "cc/core/problem.h"
#include "cc/core/windows.h"

namespace tps {

enum class Op { kPool, kSpread, kSoftmax, kLogSoftmax, kScan };

constexpr bool IsSoftmax(Op op) { return op == Op::kSoftmax || op == Op::kLogSoftmax; }

// Every check throws InvalidArgument.
struct Call {
  // Checks the options, which operands there are, and their types. It needs no shapes.
  void CheckTypes() const;
  Element ResultElement(Reduction reduction) const;
  Signature Shapes() const;
  // Checks all but the values of the indices.
  Problem Read() const;
  // Whether only the values of the ids tell how many groups there are.
  bool MustCountGroups() const;

  Op op = Op::kPool;
  Grouping grouping = Grouping::kWhole;
  std::optional<int64_t> axis;
  std::vector<Reduction> reductions;  // none for a softmax
  std::vector<int64_t> empty;         // of a pool: the bits of each result for an empty group
  bool sparse = false;                // of a spread
  Wanted wanted = Wanted::kBoth;      // of a spread
  std::string fault;                  // of a pool: if set, the message for a bad index
  Missing missing;                    // of a pool
  ScanOrder scan_order;               // of a scan

  Array like_x;  // its data is not used, since a linear spread has no x
  std::optional<Array> x, groups, mask, weights, gather;
  std::optional<Array> num_groups;  // in host memory
  std::vector<Array> upstreams;
  std::vector<Array> sorted_edges;  // see edges.h: none, by group, or by group and then by row
  // Where a framework has made the results already, this may stand in for num_groups.
  std::optional<Shape> result_shape;
};

struct WindowsCall {
  // Checks all but the values of the times and lengths.
  Windows Read() const;

  Array times;
  Array window;  // in host memory
  std::optional<Array> lengths;
  std::string closed;
};

// The outputs of a spread, which asks for those that are wanted. Other ops number theirs from 0.
enum SpreadOutput { kXGradient, kSparseRows, kWeightsGradient };

// Gives the memory for an output of this type and shape.
using Outputs = std::function<void*(int output, const Array& form)>;

std::vector<Result> ResultsOf(const Call& call, const Problem& problem, const Outputs& outputs);
std::vector<Upstream> UpstreamsOf(const Call& call);
Gradients GradientsOf(const Call& call, const Outputs& outputs);

// These two serve a backend that answers at once. One that answers later has its own.
template <class Device, class Next>
auto CountGroups(const Problem& problem, Device& device, Next next)
    -> decltype(next(CountGroups(problem, device))) {
  next(CountGroups(problem, device));
}

template <class Device>
auto Pool(const Problem& problem, const std::vector<Result>& results, const std::string& fault,
          Device& device) -> decltype(Pool(problem, results, device)) {
  try {
    Pool(problem, results, device);
  } catch (const InvalidArgument&) {
    if (fault.empty()) throw;
    Fail(fault);
  }
}

template <class Device>
void Solve(const Call& call, const Problem& problem, const Outputs& outputs, Device& device) {
  if (call.op == Op::kPool) {
    return Pool(problem, ResultsOf(call, problem, outputs), call.fault, device);
  }
  if (call.op == Op::kScan) {
    return Scan(problem, call.reductions[0], call.scan_order, outputs(0, call.like_x), device);
  }
  if (call.op == Op::kLogSoftmax) return LogSoftmax(problem, outputs(0, call.like_x), device);
  Spread(problem, UpstreamsOf(call), GradientsOf(call, outputs), device);
}

// A backend that answers later keeps copies of `call` and `outputs`.
template <class Device>
void Run(const Call& call, const Outputs& outputs, Device& device) {
  Problem problem = call.Read();
  if (!call.MustCountGroups()) return Solve(call, problem, outputs, device);
  CountGroups(problem, device, [call, problem, outputs, &device](int64_t groups) mutable {
    problem.SetGroups(groups);
    Solve(call, problem, outputs, device);
  });
}

template <class Device>
void Run(const WindowsCall& call, const Outputs& outputs, Device& device) {
  const Windows windows = call.Read();
  void* ranges = outputs(0, {Element::Of(DType::kInt64), {windows.rows, 2}});
  WindowRanges(windows, static_cast<int64_t*>(ranges), device);
}

}  // namespace tps

#endif  // TPS_CORE_CALL_H_
