// Runs every test whose name contains the argument, if there is one.

#include <cstdio>
#include <exception>

#include "tests/cuda/expect.h"

int main(int argc, char** argv) {
  int passed = 0, failed = 0;
  for (const auto& [name, test] : tps::testing::tests) {
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    try {
      test();
      ++passed;
      std::printf("ok    %s\n", name.c_str());
    } catch (const std::exception& error) {
      ++failed;
      std::printf("FAIL  %s: %s\n", name.c_str(), error.what());
    }
    std::fflush(stdout);
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
