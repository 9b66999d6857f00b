#ifndef TPS_CORE_ERROR_H_
#define TPS_CORE_ERROR_H_

#include <sstream>
#include <stdexcept>

namespace tps {

// The core throws these from the calling thread only. The glue turns them into framework errors.
struct InvalidArgument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ResourceExhausted : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Ends the messages about sizes.
inline constexpr char kHugeIdAdvice[] =
    "; is there a stray huge id or num_groups? tf.unique renumbers hashed or sparse ids from 0";

template <class Error = InvalidArgument, class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace tps

#endif  // TPS_CORE_ERROR_H_
