// A custom call on any backend.

#ifndef TPS_XLA_RUN_H_
#define TPS_XLA_RUN_H_

#include <new>

#include "cc/core/error.h"
#include "cc/xla/call.h"

namespace tps::handlers {

// A Device derives from what the backend's functions take, which is how they are found.
template <class Device>
void Run(const Call& call, Device& device) {
  const std::string op = call.op();
  if (op == "pool") {
    const Problem problem = call.PoolProblem();
    Pool(problem, call.ResultsOf(problem), device);
  } else if (op == "spread" || op == "softmax") {
    const Problem problem = call.SpreadProblem();
    Spread(problem, call.UpstreamsOf(problem), call.GradientsOf(problem), device);
  } else if (op == "window_ranges") {
    const Windows windows = call.ReadWindows();
    WindowRanges(windows, call.RangesOf(windows), device);
  } else {
    Fail("unknown op '", op, "'");
  }
}

// No exception may reach XLA.
template <class Body>
ffi::Error ToError(Body body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const InvalidArgument& error) {
    return {ffi::ErrorCode::kInvalidArgument, error.what()};
  } catch (const ResourceExhausted& error) {
    return {ffi::ErrorCode::kResourceExhausted, error.what()};
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "out of memory"};
  } catch (const std::exception& error) {
    return {ffi::ErrorCode::kInternal, error.what()};
  }
}

}  // namespace tps::handlers

#endif  // TPS_XLA_RUN_H_
