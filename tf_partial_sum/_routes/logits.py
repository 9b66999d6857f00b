"""Attention whose logits are more precise than its data. The ops take weights in the data's type.

Only the differences within a group matter, and rounding large logits first would lose them.
"""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.sizes import TensorSizes, shape_tensor


def precise_attention(call: Call, empty: Any, name: str | None) -> tf.Tensor:
    logits, dtype = tf.cast(call.logits, tf.float64), call.x.dtype
    if call.grouping.kind == "ranges":  # a row has another share in each of its ranges
        reduction, call = "attention", call._replace(x=tf.cast(call.x, tf.float64), weights=logits)
    else:
        reduction, call = "mean", call._replace(weights=tf.cast(_shares(call, logits), tf.float32))
    [result] = route().pool(call, plan_for((reduction,), (empty,), call.x.dtype, True), name)
    return tf.cast(result, dtype)


def _shares(call: Call, logits: tf.Tensor) -> tf.Tensor:
    rows = call.grouping._replace(gather=None)
    if call.geometry is not None and logits.shape.rank is not None:
        geometry = call.geometry._replace(data=tuple(logits.shape))
        return route().softmax(Call(logits, rows, None, geometry, None))
    # With all heads on the last axis, that of the rows is known whatever the ranks are.
    with on_the_host():
        shape = tf.shape(logits)
        axis = TensorSizes().geometry(shape_tensor(call.x), call.grouping).axis
        flat = tf.concat([shape[: axis + 1], [tf.reduce_prod(shape[axis + 1 :])]], 0)
    shares = route().softmax(
        Call(tf.reshape(logits, flat), rows._replace(axis=-2), None, None, None)
    )
    return tf.reshape(shares, shape)
