"""Fast, exact pooling over variable-length groups for TensorFlow and Keras."""

from tf_partial_sum import layers
from tf_partial_sum._export import export
from tf_partial_sum._pack import pack
from tf_partial_sum._pool import dynamic_partial_sum, pool, softmax
from tf_partial_sum._routes import portable
from tf_partial_sum._segments import (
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
from tf_partial_sum._sparse import CSR, sparse_reduce
from tf_partial_sum._windows import window_ranges

__all__ = [
    "CSR",
    "dynamic_partial_sum",
    "export",
    "layers",
    "pack",
    "pool",
    "portable",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "softmax",
    "sparse_reduce",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
    "window_ranges",
]
