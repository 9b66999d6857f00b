// As much of libcuda.so.1 as the build and the report ask. MOCK_CUDA is the version, or 0 for a
// toolkit's stub, and MOCK_CARDS lists compute capabilities.

#include <stdio.h>
#include <stdlib.h>

namespace {

constexpr int kStubLibrary = 34, kNoDevice = 100, kFirstHandle = 7;

// 0 if there is no such card.
int CapabilityOf(int number) {
  char* rest = getenv("MOCK_CARDS");
  while (number-- > 0) strtol(rest, &rest, 10);
  return atoi(rest);
}

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("MOCK_CUDA"));
  return *version ? 0 : kStubLibrary;
}

int cuInit(unsigned) { return CapabilityOf(0) ? 0 : kNoDevice; }

int cuDeviceGetCount(int* count) {
  for (*count = 0; CapabilityOf(*count);) ++*count;
  return 0;
}

int cuDeviceGet(int* device, int number) {
  *device = kFirstHandle + number;
  return 0;
}

int cuDeviceGetName(char* name, int length, int device) {
  snprintf(name, length, "Mock %d", CapabilityOf(device - kFirstHandle));
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = CapabilityOf(device - kFirstHandle);
  *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0;
  return 0;
}
}
