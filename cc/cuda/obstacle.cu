// Why the kernels cannot run here, in words that say what to do about it.

#include <dlfcn.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "cc/cuda/backend.h"
#include "cc/cuda/runtime.h"

namespace tps::cuda {
namespace {

// The build embeds machine code and PTX for each of its architectures, so every later card can run.
constexpr int kOldestCapability = std::min({__CUDA_ARCH_LIST__}) / 10;

std::string Release(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string Dotted(int capability) {
  return std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

int DriverVersion() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::string OldDriver() {
  const int driver = DriverVersion();
  if (driver == 0) {
    return "no NVIDIA driver is installed. Install one that supports CUDA " +
           Release(CUDART_VERSION) + ".";
  }
  const std::string reinstall =
      ", or reinstall tf_partial_sum with CUDA_HOME at a toolkit no newer than " + Release(driver) +
      ".";
  return "the GPU kernels were built with CUDA " + Release(CUDART_VERSION) +
         ", but the NVIDIA driver supports only CUDA " + Release(driver) + ". Update the driver" +
         (driver < 12000 ? "." : reinstall);
}

// Reading an attribute makes no context, which would take memory on a card that the user avoids.
int CapabilityOf(int card) {
  int major = 0, minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card);
  return 10 * major + minor;
}

// Machine code also runs on the later cards of its generation. The others compile PTX.
bool HasMachineCode(int capability) {
  for (const int architecture : {__CUDA_ARCH_LIST__}) {
    if (architecture / 100 == capability / 10 && architecture / 10 <= capability) return true;
  }
  return false;
}

std::string OldCard(const std::set<int>& capabilities) {
  const int oldest = *capabilities.begin();
  std::string list;
  for (const int each : capabilities) list += (list.empty() ? "" : ",") + std::to_string(each);
  return "the GPU kernels need compute capability " + Dotted(kOldestCapability) +
         ", but a GPU has " + Dotted(oldest) +
         ". Reinstall tf_partial_sum with TPS_CUDA_ARCHITECTURES=" + list +
         (oldest < 75 ? " and nvcc 12" : "") +
         (capabilities.size() > 1 ? ", or hide that GPU with CUDA_VISIBLE_DEVICES." : ".");
}

}  // namespace

std::string Obstacle(const std::vector<int>& cards) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) return OldDriver();
  if (status != cudaSuccess) {
    return std::string("CUDA does not start: ") + cudaGetErrorString(status) +
           ". Check nvidia-smi and CUDA_VISIBLE_DEVICES.";
  }
  std::set<int> capabilities;
  for (int card = 0; card < count; ++card) {
    if (cards.empty() || std::count(cards.begin(), cards.end(), card)) {
      capabilities.insert(CapabilityOf(card));
    }
  }
  for (const int capability : capabilities) {
    if (capability < kOldestCapability) return OldCard(capabilities);
    // A driver cannot read the PTX of a toolkit that is newer than itself.
    if (!HasMachineCode(capability) && DriverVersion() < CUDART_VERSION) return OldDriver();
  }
  return "";
}

bool DriverIsTooOld() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* get_version = driver ? dlsym(driver, "cuDriverGetVersion") : nullptr;
  int version = 0;
  if (!get_version || reinterpret_cast<int (*)(int*)>(get_version)(&version) != 0) return false;
  // A driver runs the machine code of any toolkit of its major version.
  return version / 1000 < CUDART_VERSION / 1000;
}

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  int card = 0;
  cudaGetDevice(&card);
  // CUB reports whatever error the runtime last saw, which would fail the next op too.
  cudaGetLastError();
  const std::string obstacle =
      status == cudaErrorUnsupportedPtxVersion ? OldDriver() : Obstacle({card});
  Fail<DeviceError>("CUDA failed: ", cudaGetErrorString(status), obstacle.empty() ? "" : "; ",
                    obstacle);
}

}  // namespace tps::cuda
