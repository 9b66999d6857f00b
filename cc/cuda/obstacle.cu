// Why the kernels cannot run here, in words that say what to do about it.

#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "cc/cuda/backend.h"
#include "cc/cuda/runtime.h"

namespace tps::cuda {
namespace {

// The build embeds PTX for its oldest architecture, so every later card can run it.
constexpr int kOldestCapability = std::min({__CUDA_ARCH_LIST__}) / 10;

std::string Release(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string Dotted(int capability) {
  return std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

std::string OldDriver() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver is installed. Install one that supports CUDA " +
           Release(CUDART_VERSION) + ".";
  }
  return "the GPU kernels were built with CUDA " + Release(CUDART_VERSION) +
         ", but the NVIDIA driver supports only CUDA " + Release(driver) +
         ". Update the driver, or reinstall tf_partial_sum with an nvcc no newer than " +
         Release(driver) + " first on PATH.";
}

// Reading an attribute makes no context, which would take memory on a card that the user avoids.
int CapabilityOf(int card) {
  int major = 0, minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card);
  return 10 * major + minor;
}

}  // namespace

std::string Obstacle() {
  int cards = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  if (status == cudaErrorInsufficientDriver) return OldDriver();
  if (status != cudaSuccess) {
    return std::string("CUDA does not start: ") + cudaGetErrorString(status) +
           ". Check nvidia-smi and CUDA_VISIBLE_DEVICES.";
  }
  int newest = 0;
  for (int card = 0; card < cards; ++card) newest = std::max(newest, CapabilityOf(card));
  if (newest >= kOldestCapability) return "";
  return "the GPU kernels need compute capability " + Dotted(kOldestCapability) +
         ", but the GPU has " + Dotted(newest) +
         ". Reinstall tf_partial_sum with TPS_CUDA_ARCHITECTURES=" + std::to_string(newest) +
         (newest < 75 ? " and nvcc 12." : ".");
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
  // CUB reports whatever error the runtime last saw, which would fail the next op too.
  cudaGetLastError();
  const std::string obstacle = status == cudaErrorUnsupportedPtxVersion ? OldDriver() : Obstacle();
  Fail<DeviceError>("CUDA failed: ", cudaGetErrorString(status), obstacle.empty() ? "" : "; ",
                    obstacle);
}

}  // namespace tps::cuda
