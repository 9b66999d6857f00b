// From the core's exceptions to XLA's errors. No exception may reach XLA.

#ifndef TPS_XLA_ERROR_H_
#define TPS_XLA_ERROR_H_

#include <new>

#include "cc/core/error.h"
#include "cc/xla/call.h"

namespace tps::handlers {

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

#endif  // TPS_XLA_ERROR_H_
