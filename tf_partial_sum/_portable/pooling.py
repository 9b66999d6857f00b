"""`pool` and `softmax` in stock ops."""

import math

import tensorflow as tf

from tf_partial_sum._groups import Groups
from tf_partial_sum._plan import Plan
from tf_partial_sum._portable.folds import place, take
from tf_partial_sum._portable.layout import dimensions, length
from tf_partial_sum._portable.reductions import FORMULAS, shares
from tf_partial_sum._portable.rows import Rows


def _nan_unless(sound: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """By a product, so that the gradient shows the fault too."""
    return values * tf.where(sound, tf.ones([], values.dtype), tf.constant(math.nan, values.dtype))


@tf.autograph.experimental.do_not_convert
def pool(
    x: tf.Tensor, groups: Groups, weights: tf.Tensor | None, plan: Plan, name: str | None = None
) -> list[tf.Tensor]:
    with tf.name_scope(name or "pool"):
        rows = Rows(x, groups, weights)
        shape, numbers = rows.layout.result_shape(rows.bounds.groups), tf.range(length(rows.sound))
        results = []
        for reduction, dtype, empty in zip(plan.reductions, plan.dtypes, plan.empties, strict=True):
            values, filled = FORMULAS[reduction](rows)
            filled = rows.count > 0 if filled is None else filled
            values = values if values.dtype.is_floating else tf.cast(values, tf.int64)
            fill = empty.real.astype(values.dtype.as_numpy_dtype)
            values = take(values, tf.where(filled[:, 0], numbers, -1), fill)
            if values.dtype.is_floating:
                values = _nan_unless(rows.sound, values)
            if dtype.is_complex:
                values = tf.complex(values[:, : rows.layout.width], values[:, rows.layout.width :])
            results.append(tf.reshape(tf.cast(values, dtype), shape))
        return results


@tf.autograph.experimental.do_not_convert
def softmax(x: tf.Tensor, groups: Groups, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "softmax"):
        rows = Rows(x, groups)
        layout, picks = rows.layout, rows.picks
        ordered = shares(rows.segments, take(rows.x, picks, -math.inf))
        places = place(tf.range(length(picks)) + 1, picks, picks >= 0, layout.all_rows) - 1
        per_example = layout.outer * layout.rows
        result = tf.reshape(take(ordered, places, 0), [layout.batch, per_example, layout.width])
        # A bad bound leaves it open which rows were meant, so it spoils its whole example.
        result = _nan_unless(tf.reduce_all(rows.bounds.sound, -1, keepdims=True), result)
        return tf.reshape(tf.cast(result, x.dtype), dimensions(x))
