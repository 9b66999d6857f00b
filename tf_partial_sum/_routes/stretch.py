"""A mask or weights may have a 1 where the data has more. The routes take only exact shapes."""

from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._internals import shape_of
from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.geometry import Geometry, Sizes
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._routes.sizes import Size, TensorSizes, shape_tensor

# Each costs a gather, whether it exists or not. The route refuses a 1 on a later one.
_AXES_AT_UNKNOWN_RANK = 5


def stretch_call(call: Call) -> Call:
    grouping, geometry = call.grouping, call.geometry

    def measure() -> Geometry:
        if geometry is not None and grouping.gather is None:
            return geometry._replace(data=shape_tensor(call.x))
        return TensorSizes().geometry(shape_tensor(call.x), grouping, None, call.queries)

    changes = {
        name: stretched(weights, geometry, measure, has_heads=True)
        for name, weights in (("weights", call.weights), ("logits", call.logits))
        if weights is not None
    }
    if grouping.mask is not None:
        changes["grouping"] = grouping._replace(mask=stretched(grouping.mask, geometry, measure))
    return call._replace(**changes) if changes else call


def stretched(
    operand: tf.Tensor,
    geometry: Geometry | None,
    measure: Callable[[], Geometry],
    has_heads: bool = False,
) -> tf.Tensor:
    """Drops the last 1s of weights, and repeats along the others.

    `measure` gives the geometry in tensors. A wrong shape stays so, for the route to report.
    """
    shape = shape_of(operand)
    if shape is None or geometry is None:
        return _of_unknown_rank(operand, measure, has_heads)
    data, _, axis = geometry
    while len(shape) > axis + 1 and shape[-1] == 1:
        operand, shape = tf.squeeze(operand, -1), shape[:-1]
    may_be_short = [
        at for at, size in enumerate(shape) if size in (1, None) and at != axis and data[at] != 1
    ]
    if not may_be_short:
        return operand
    known = Sizes().stretched(shape, data, axis)
    if None not in known:
        return tf.broadcast_to(operand, known)
    with on_the_host():
        sizes, full = tf.shape(operand, tf.int64), measure().data
    for at in may_be_short:
        operand = _repeat(operand, at, sizes, full)
    operand.set_shape(known)
    return operand


def _repeat(operand: tf.Tensor, axis: Size, sizes: tf.Tensor, full: tf.Tensor) -> tf.Tensor:
    """XLA may compile any graph, with a dynamic size. A broadcast fails there, and so does a range
    whose bound is not plain."""
    with on_the_host():
        size, wanted = tf.cast(sizes[axis], tf.int32), tf.cast(full[axis], tf.int32)
        places = tf.range(tf.maximum(size, wanted))[: tf.where(tf.equal(size, 1), wanted, size)]
        picks = tf.minimum(places, size - 1)
    if not tf.is_tensor(axis):
        operand = tf.transpose(operand, range(operand.shape.rank))  # which makes the gradient dense
    return tf.gather(operand, picks, axis=axis)


def _of_unknown_rank(
    operand: tf.Tensor, measure: Callable[[], Geometry], has_heads: bool
) -> tf.Tensor:
    """XLA must find each rank and axis without the sizes up to the rows, which may be dynamic."""
    with on_the_host():
        (data, _, axis), shape = measure(), tf.shape(operand, tf.int64)
        rank = tf.size(shape)
        if has_heads:
            places = tf.range(rank)[axis + 1 :]
            stays = tf.not_equal(shape[axis + 1 :], 1) | (places >= tf.size(data))
            least = [tf.minimum(rank, axis + 1)]
            rank = tf.reduce_max(tf.concat([tf.where(stays, places + 1, 0), least], 0))
        last_ones = tf.range(rank, tf.size(shape))
        # One more axis, of size 1, stands in for those that must stay or do not exist.
        full = TensorSizes().stretched(tf.ones([rank], tf.int64), data, axis)
        sizes, full = (tf.concat([each[:rank], [1]], 0) for each in (shape, full))
        axes = tf.range(_AXES_AT_UNKNOWN_RANK)
        axes = tf.unstack(tf.where((axes < rank) & tf.not_equal(axes, axis), axes, rank))
    operand = tf.expand_dims(tf.reduce_sum(operand, last_ones) if has_heads else operand, -1)
    for at in axes:
        operand = _repeat(operand, at, sizes, full)
    return tf.squeeze(operand, -1)
