// A test is a function that throws if it fails. There is no framework: a GPU host may have none.

#ifndef TPS_TESTS_CUDA_EXPECT_H_
#define TPS_TESTS_CUDA_EXPECT_H_

#include <map>
#include <stdexcept>
#include <string>

#include "cc/core/error.h"

namespace tps::testing {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
void Expect(bool holds, const Parts&... parts) {
  if (!holds) Fail<Failure>(parts...);
}

inline void ExpectToContain(const std::string& text, const std::string& part) {
  Expect(text.find(part) != std::string::npos, "expected '", part, "' in '", text, "'");
}

template <class Call>
void ExpectInvalid(const std::string& message, Call call) {
  try {
    call();
  } catch (const InvalidArgument& error) {
    return ExpectToContain(error.what(), message);
  }
  Fail<Failure>("expected the error '", message, "'");
}

inline std::map<std::string, void (*)()> tests;

#define TPS_TEST(name)                                    \
  void name();                                            \
  const bool k##name = tests.emplace(#name, name).second; \
  void name()

}  // namespace tps::testing

#endif  // TPS_TESTS_CUDA_EXPECT_H_
