"""`pool` and `softmax` in stock ops."""

import math

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.plan import Plan
from tf_partial_sum._routes.portable.folds import place, take
from tf_partial_sum._routes.portable.layout import dimensions, length
from tf_partial_sum._routes.portable.matrix import Matrix
from tf_partial_sum._routes.portable.reductions import FORMULAS, shares


def _nan_unless(sound: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """By a product, so that the gradient shows the fault too."""
    return values * tf.where(sound, tf.ones([], values.dtype), tf.constant(math.nan, values.dtype))


@tf.autograph.experimental.do_not_convert
def pool(call: Call, plan: Plan, name: str | None = None) -> list[tf.Tensor]:
    with tf.name_scope(name or "pool"):
        matrix = Matrix(call)
        shape, numbers = (
            matrix.layout.result_shape(matrix.bounds.groups),
            tf.range(length(matrix.sound)),
        )
        results = []
        for reduction, dtype, empty in zip(plan.reductions, plan.dtypes, plan.empties, strict=True):
            values, filled = FORMULAS[reduction](matrix)
            filled = matrix.count > 0 if filled is None else filled
            values = values if values.dtype.is_floating else tf.cast(values, tf.int64)
            fill = empty.real.astype(values.dtype.as_numpy_dtype)
            values = take(values, tf.where(filled[:, 0], numbers, -1), fill)
            if values.dtype.is_floating:
                values = _nan_unless(matrix.sound, values)
            if dtype.is_complex:
                values = tf.complex(
                    values[:, : matrix.layout.width], values[:, matrix.layout.width :]
                )
            results.append(tf.reshape(tf.cast(values, dtype), shape))
        return results


@tf.autograph.experimental.do_not_convert
def softmax(call: Call, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "softmax"):
        matrix, x = Matrix(call), call.x
        layout, picks = matrix.layout, matrix.picks
        ordered = shares(matrix.segments, take(matrix.x, picks, -math.inf))
        places = place(tf.range(length(picks)) + 1, picks, picks >= 0, layout.all_rows) - 1
        per_example = layout.outer * layout.rows
        result = tf.reshape(take(ordered, places, 0), [layout.batch, per_example, layout.width])
        # A bad bound leaves it open which rows were meant, so it spoils its whole example.
        result = _nan_unless(tf.reduce_all(matrix.bounds.sound, -1, keepdims=True), result)
        return tf.reshape(tf.cast(result, x.dtype), dimensions(x))
