// Between the core's exceptions and TensorFlow's statuses. No exception may reach TensorFlow.

#ifndef TPS_TENSORFLOW_STATUS_H_
#define TPS_TENSORFLOW_STATUS_H_

#include <new>
#include <stdexcept>

#include "absl/status/status.h"
#include "cc/core/error.h"

namespace tps::glue {

inline void Check(const absl::Status& status) {
  if (status.ok()) return;
  if (absl::IsResourceExhausted(status)) Fail<ResourceExhausted>(status.message());
  Fail(status.message());
}

template <class Body>
absl::Status ToStatus(Body body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const InvalidArgument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const ResourceExhausted& error) {
    return absl::ResourceExhaustedError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_STATUS_H_
