"""`pool` in stock ops."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.plan import Plan
from tf_partial_sum._routes.portable.folds import take
from tf_partial_sum._routes.portable.layout import dimensions, length
from tf_partial_sum._routes.portable.matrix import Matrix, nan_unless, narrow
from tf_partial_sum._routes.portable.reductions import FORMULAS

COUNTER = tf.int32  # holds the number of rows of any group


def _fill(values: tf.Tensor, filled: tf.Tensor, empty: Any, by_column: bool = False) -> tf.Tensor:
    if not by_column:
        return take(values, tf.where(filled[:, 0], tf.range(length(values)), -1), empty)
    entries = _fill(tf.reshape(values, [-1, 1]), tf.reshape(filled, [-1, 1]), empty)
    return tf.reshape(entries, dimensions(values))


def fill(values: tf.Tensor, filled: tf.Tensor, empty: Any) -> tf.Tensor:
    """Puts `empty` wherever `filled`, of the same shape, is false."""
    return _fill(values, filled, empty, by_column=True)


def pool(call: Call, plan: Plan, name: str | None = None) -> list[tf.Tensor]:
    with tf.name_scope(name or "pool"):
        matrix = Matrix(call)
        shape, results = matrix.layout.result_shape(matrix.bounds.groups), []
        for reduction, dtype, empty in zip(plan.reductions, plan.dtypes, plan.empties, strict=True):
            values, filled = FORMULAS[reduction](matrix)
            by_column = filled is not None and matrix.has_heads
            filled = matrix.count > 0 if filled is None else filled
            values = values if values.dtype.is_floating else tf.cast(values, tf.int64)
            empty = empty.real.astype(values.dtype.as_numpy_dtype)
            values = _fill(values, filled, empty, by_column)
            results.append(tf.reshape(narrow(nan_unless(matrix.sound, values), dtype), shape))
        return results
