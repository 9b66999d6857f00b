// Apart from the handler, so that nvcc needs no header of XLA, nor the handler one of CUDA.

#ifndef TPS_XLA_DOWNLOAD_H_
#define TPS_XLA_DOWNLOAD_H_

#include "cc/cuda/backend.h"

namespace tps::handlers {

// Waits for the stream.
std::vector<int64_t> DownloadWords(cuda::Device& device, const int64_t* words, int64_t count);

}  // namespace tps::handlers

#endif  // TPS_XLA_DOWNLOAD_H_
