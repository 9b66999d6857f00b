"""The portable route: stock ops that XLA compiles and that LiteRT and ONNX Runtime have.

Those limit the choice. LiteRT has segment ops for float32 and int32 only, so places are int32 and
long sums go in stages instead of through float64. tf2onnx turns most selects into products, which
let a NaN through, so rows are dropped by a gather.
"""

from tf_partial_sum._routes.portable.order import select, top_k
from tf_partial_sum._routes.portable.pooling import COUNTER, fill, pool
from tf_partial_sum._routes.portable.rolling import rolling_ranges
from tf_partial_sum._routes.portable.rows import broadcast, dot, log_softmax, softmax
from tf_partial_sum._routes.portable.scans import running_ranges
from tf_partial_sum._routes.portable.windows import window_ranges

__all__ = [
    "COUNTER",
    "broadcast",
    "dot",
    "fill",
    "log_softmax",
    "pool",
    "rolling_ranges",
    "running_ranges",
    "select",
    "softmax",
    "top_k",
    "window_ranges",
]
