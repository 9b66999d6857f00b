#include "cc/cuda/runtime.h"
#include "cc/xla/download.h"

namespace tps::handlers {

std::vector<int64_t> DownloadWords(cuda::Device& device, const int64_t* words, int64_t count) {
  return cuda::Download(device, words, count);
}

}  // namespace tps::handlers
