"""The CPU's shortcut for windows of a fixed number of rows, which builds no ranges."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import loop_output, vectorizes
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.last_rows import LastRows
from tf_partial_sum._routes.native import library, ops, shortcuts
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import shape_tensor

_REDUCTIONS = ("sum", "mean", "min", "max", "var", "std")
_ATTRIBUTES = ("reduction", "size", "lag", "min_count", "ddof", "empty")
# Over wider rows, vectors do better across the columns, and the ranges cost little beside them.
_WIDEST = 4


def can_take(
    x: tf.Tensor, dtype: tf.DType, window: LastRows, name: str, empty: Any, missing: Missing
) -> bool:
    """For x of `[batch, outer, rows, width]`, once it has this dtype."""
    return (
        name in _REDUCTIONS
        and dtype in (tf.float32, tf.float64)
        and window.size > 0
        and x.shape[3] in range(_WIDEST + 1)
        and not (missing.skipna and x.dtype.is_floating)
        # Eager TensorFlow would keep a kernel for each further value.
        and (not empty or not np.isfinite(empty))
        and shortcuts.are_usable()
    )


def pool(x: tf.Tensor, window: LastRows, name: str, empty: Any, missing: Missing) -> tf.Tensor:
    [bits] = plan_for((name,), (empty,), x.dtype, False).empty_bits
    ddof = missing.ddof if REDUCTIONS[name].ddof_power else 0
    return library.ops.partial_sum_pool_last_rows(
        x, name, *window, max(missing.min_count, ddof + 1), ddof, bits
    )


@tf.RegisterGradient("PartialSum>PoolLastRows")
def _gradient(op: tf.Operation, gradient: Any) -> tf.Tensor:
    """That of `pool` over the same ranges, where those with too few rows are empty."""
    name, size, lag, min_count, ddof, _ = map(op.get_attr, _ATTRIBUTES)
    [x], name = op.inputs, tf.compat.as_str(name)
    ranges = LastRows(size, lag).ranges(tf.shape(x)[-2], tf.int32)
    counts = tf.cast(ranges[:, 1:] - ranges[:, :1], tf.int64)
    is_filled = counts >= scalar(min_count, tf.int64)
    upstream = tf.convert_to_tensor(gradient)
    if ddof:
        divisors = tf.maximum(counts - scalar(ddof, tf.int64), scalar(1, tf.int64))
        upstream *= (tf.cast(counts, x.dtype) / tf.cast(divisors, x.dtype)) ** REDUCTIONS[
            name
        ].ddof_power
    grouping = Grouping("ranges", ranges * tf.cast(is_filled, tf.int32), axis=-2)
    return ops.spread([name], [upstream], shape_tensor(x), grouping, x)[0]


@vectorizes("PartialSum>PoolLastRows")
def _vectorized(loop: Any) -> Any:
    attributes = map(loop.get_attr, _ATTRIBUTES)
    return loop_output(library.ops.partial_sum_pool_last_rows(loop.stacked_input(0), *attributes))
