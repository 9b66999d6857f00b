// Runs every test whose name contains the argument, if there is one.

#include <cstdio>
#include <ctime>
#include <exception>

#include "tests/cuda/expect.h"

int main(int argc, char** argv) {
  int passed = 0, failed = 0;
  for (const auto& [name, test] : tps::testing::tests) {
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    const std::clock_t start = std::clock();
    try {
      test();
      ++passed;
      std::printf("ok    %s (%.1f s)\n", name.c_str(),
                  double(std::clock() - start) / CLOCKS_PER_SEC);
    } catch (const std::exception& error) {
      ++failed;
      std::printf("FAIL  %s: %s\n", name.c_str(), error.what());
    }
    std::fflush(stdout);
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
