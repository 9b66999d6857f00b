"""The CPU's shortcut for windows of a fixed number of rows, which builds no ranges."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import loop_output, vectorizes
from tf_partial_sum._operands.events import RollingCall
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.last_rows import LastRows
from tf_partial_sum._routes.native import library, ops, shortcuts
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import shape_tensor

_REDUCTIONS = ("sum", "mean", "min", "max", "var", "std")
_ATTRIBUTES = ("reduction", "size", "lag", "min_count", "ddof", "empty", "axis")
# Over wider rows, vectors do better across the columns, and the ranges cost little beside them.
_WIDEST = 4


def can_take(
    call: RollingCall, dtype: tf.DType, window: LastRows, name: str, empty: Any, missing: Missing
) -> bool:
    """Once x has this dtype."""
    if call.geometry is None:
        return False
    columns = call.geometry.data[call.geometry.axis + 1 :]
    return (
        name in _REDUCTIONS
        and dtype in (tf.float32, tf.float64)
        and window.size > 0
        and None not in columns
        and math.prod(columns) <= _WIDEST
        and not (missing.skipna and call.x.dtype.is_floating)
        # Eager TensorFlow would keep a kernel for each further value.
        and (not empty or not np.isfinite(empty))
        and shortcuts.are_usable()
    )


def pool(
    call: RollingCall, dtype: tf.DType, window: LastRows, name: str, empty: Any, missing: Missing
) -> tf.Tensor:
    assert call.geometry is not None
    x = call.x if call.x.dtype == dtype else tf.cast(call.x, dtype)
    axis = call.geometry.axis - len(call.geometry.data)
    [bits] = plan_for((name,), (empty,), dtype, False).empty_bits
    ddof = missing.ddof if REDUCTIONS[name].ddof_power else 0
    return library.ops.partial_sum_pool_last_rows(
        x, name, *window, max(missing.min_count, ddof + 1), ddof, bits, axis
    )


@tf.RegisterGradient("PartialSum>PoolLastRows")
def _gradient(op: tf.Operation, gradient: Any) -> tf.Tensor:
    """That of `pool` over the same ranges, where those with too few rows are empty."""
    name, size, lag, min_count, ddof, _, axis = map(op.get_attr, _ATTRIBUTES)
    [x], name = op.inputs, tf.compat.as_str(name)
    ranges = LastRows(size, lag).ranges(tf.shape(x)[axis], tf.int32)
    counts = tf.cast(ranges[:, 1:] - ranges[:, :1], tf.int64)
    is_filled = counts >= scalar(min_count, tf.int64)
    upstream = tf.convert_to_tensor(gradient)
    if ddof:
        divisors = tf.maximum(counts - scalar(ddof, tf.int64), scalar(1, tf.int64))
        ratios = tf.cast(counts, x.dtype) / tf.cast(divisors, x.dtype)
        upstream *= tf.reshape(ratios, [-1] + [1] * (-axis - 1)) ** REDUCTIONS[name].ddof_power
    grouping = Grouping("ranges", ranges * tf.cast(is_filled, tf.int32), axis=axis)
    return ops.spread([name], [upstream], shape_tensor(x), grouping, x)[0]


@vectorizes("PartialSum>PoolLastRows")
def _vectorized(loop: Any) -> Any:
    attributes = map(loop.get_attr, _ATTRIBUTES)
    return loop_output(library.ops.partial_sum_pool_last_rows(loop.stacked_input(0), *attributes))
