"""Attention whose logits are more precise than its data. The ops take weights in the data's type.

Only the differences within a group matter, and rounding large logits first would lose them.
"""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._routes.choice import route


def precise_attention(call: Call, empty: Any, name: str | None) -> tf.Tensor:
    logits, dtype = tf.cast(call.logits, tf.float64), call.x.dtype
    if call.grouping.kind == "ranges":  # a row has another share in each of its ranges
        reduction, call = "attention", call._replace(x=tf.cast(call.x, tf.float64), weights=logits)
    else:
        rows = call.grouping._replace(gather=None, axis=-1)
        geometry = call.geometry
        if geometry is not None:
            rows = rows._replace(axis=geometry.axis)
            geometry = geometry._replace(data=geometry.data[: geometry.axis + 1])
        shares = route().softmax(Call(logits, rows, None, geometry, None))
        reduction, call = "mean", call._replace(weights=tf.cast(shares, tf.float32))
    [result] = route().pool(call, plan_for((reduction,), (empty,), call.x.dtype, True), name)
    return tf.cast(result, dtype)
