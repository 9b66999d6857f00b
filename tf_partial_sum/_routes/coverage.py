"""Which rows are in some group."""

from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.plan import Plan, plan_for

# That of a route.
Pool = Callable[[Call, Plan], list[tf.Tensor]]


def covered(kind: str, index: tf.Tensor, rows: tf.Tensor, pool: Pool) -> tf.Tensor:
    """`[B..., N]` bools. A bad index is left for the pooling to report."""
    if kind == "ids":
        return index >= 0
    index, rows = tf.cast(index, tf.int64), tf.cast(rows, tf.int64)
    places = tf.range(rows)
    if kind == "lengths":
        return places < tf.reduce_sum(index, -1, keepdims=True)
    if kind == "splits":
        return (index[..., :1] <= places) & (places < index[..., -1:])

    def up_to_each_row(bounds: tf.Tensor) -> tf.Tensor:
        ids = tf.where(bounds < rows, bounds, tf.constant(-1, tf.int64))
        call = read_call(tf.ones_like(ids, tf.int32), Grouping("ids", ids, rows), warns=False)
        return tf.cumsum(pool(call, plan_for(("sum",), (None,), tf.int32, False))[0], -1)

    return up_to_each_row(index[..., 0]) > up_to_each_row(index[..., 1])
