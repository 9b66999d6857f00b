"""Fast, exact pooling over variable-length groups for TensorFlow and Keras."""

from tf_partial_sum import _internals, _moved, layers, optimizers
from tf_partial_sum._functions.export import export
from tf_partial_sum._functions.order import top_k
from tf_partial_sum._functions.pack import pack
from tf_partial_sum._functions.pool import dynamic_partial_sum, log_softmax, pool, softmax
from tf_partial_sum._functions.rolling import rolling
from tf_partial_sum._functions.rows import broadcast, dot
from tf_partial_sum._functions.scan import scan
from tf_partial_sum._functions.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from tf_partial_sum._functions.sparse import CSR, sparse_reduce
from tf_partial_sum._functions.windows import window_ranges
from tf_partial_sum._routes.choice import portable

__all__ = [
    "CSR",
    "broadcast",
    "dot",
    "dynamic_partial_sum",
    "export",
    "layers",
    "log_softmax",
    "optimizers",
    "pack",
    "pool",
    "portable",
    "rolling",
    "scan",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "softmax",
    "sparse_reduce",
    "top_k",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
    "window_ranges",
]

_internals.keep_from_autograph(__name__)
_moved.keep_released_paths({name: globals()[name] for name in __all__})
