"""broadcast and dot, which are forms of Spread."""

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size, TensorSizes, shape_tensor


def _known_shape(call: Call) -> tf.Tensor | None:
    """That of the data."""
    if call.geometry is None or None in call.geometry.data:
        return None
    return scalar(call.geometry.data, tf.int64)


def broadcast(call: Call, rows: Size, name: str | None = None) -> tf.Tensor:
    x, grouping = call.x, call.grouping
    with tf.name_scope(name or "broadcast"):
        with on_the_host():
            if (shape := _known_shape(call)) is None:
                shape = TensorSizes().geometry_of_broadcast(x, grouping, rows).data
        if x.dtype.is_floating or x.dtype.is_complex:
            return ops.spread(["sum"], [x], shape, grouping)[0]
        return _spread_integers(x, shape, grouping)


def _spread_integers(x: tf.Tensor, shape: tf.Tensor, grouping: Grouping) -> tf.Tensor:
    """Spread takes floats, so they go in pieces whose sums over 2³¹ ranges a float64 holds."""
    bits = 22 if grouping.kind == "ranges" else 32
    base, rest, terms = scalar(2**bits, tf.int64), tf.cast(x, tf.int64), []
    for shift in range(0, 8 * x.dtype.size, bits):
        is_last = shift + bits >= 8 * x.dtype.size
        piece, rest = (rest, None) if is_last else (rest % base, rest // base)
        sums = ops.spread(["sum"], [tf.cast(piece, tf.float64)], shape, grouping)[0]
        sums = tf.cast(sums, tf.int64)
        terms.append(sums * scalar(2**shift, tf.int64) if shift else sums)
    return tf.cast(sum(terms[1:], terms[0]), x.dtype)


def dot(call: Call, name: str | None = None) -> tf.Tensor:
    x, grouping = call.x, call.grouping
    if grouping.axis is None and grouping.index is None and grouping.gather is None:
        return _dot_of_unknown_rank(call, name)
    with tf.name_scope(name or "dot"):
        with on_the_host():
            x_shape = shape_tensor(x)
            if (shape := _known_shape(call)) is None:
                shape = TensorSizes().geometry(x_shape, grouping).data
            shape = shape[:-1]
        # This is the weights' gradient of a weighted sum, whatever those weights are.
        weights = tf.zeros(shape, accumulator(x.dtype))
        _, _, [products] = ops.spread(
            ["sum"], [call.queries], x_shape, grouping, x, weights, gradients="weights"
        )
        return tf.cast(products, x.dtype)


def _dot_of_unknown_rank(call: Call, name: str | None) -> tf.Tensor:
    """The op must be told the axis, so rows with no batch become a batch of one."""
    with on_the_host():
        shape = shape_tensor(call.x)
        axis = TensorSizes().geometry(shape, call.grouping, None, call.queries).axis
        batch = tf.ones([1 - axis], tf.int64)

    def batched(operand: tf.Tensor) -> tf.Tensor:
        with on_the_host():
            longer = tf.concat([batch, shape_tensor(operand)], 0)
        return tf.reshape(operand, longer)

    mask = None if call.grouping.mask is None else batched(call.grouping.mask)
    grouping = call.grouping._replace(mask=mask, axis=1)
    call = call._replace(x=batched(call.x), queries=batched(call.queries), grouping=grouping)
    return tf.reshape(dot(call, name), shape[:-1])
