// A problem as several with a copy of some columns each, for its scratch would be too large or it
// has several heads. A band must then be one head. Of a large table it copies only the rows in use.

#ifndef TPS_CPU_BANDS_H_
#define TPS_CPU_BANDS_H_

#include <functional>
#include <vector>

#include "cc/core/problem.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

using PoolBand = std::function<void(const Problem&, const std::vector<Result>&)>;
using SpreadBand =
    std::function<void(const Problem&, const std::vector<Upstream>&, const Gradients&)>;

void PoolInBands(const Problem& problem, const std::vector<Result>& results, int64_t columns,
                 Host& host, const PoolBand& pool);

void SpreadInBands(const Problem& problem, const std::vector<Upstream>& upstreams,
                   const Gradients& gradients, int64_t columns, Host& host,
                   const SpreadBand& spread);

}  // namespace tps::cpu

#endif  // TPS_CPU_BANDS_H_
