"""Leaves NaN out of any reduction: each column becomes an example of its own, with its own mask."""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._routes.coverage import Pool, covered
from tf_partial_sum._routes.portable.layout import Layout
from tf_partial_sum._routes.sizes import Size


def is_nan(x: tf.Tensor) -> tf.Tensor:
    """In either part of a complex number."""
    return tf.not_equal(x, x) if x.dtype.is_complex else tf.math.is_nan(x)


def checked_axis(call: Call) -> tuple[Size, list[tf.Tensor]]:
    """The axis of the rows, and the checks of shapes that must come before any broadcasting."""
    with on_the_host():
        layout = Layout(call)
    return layout.axis, layout.checks


def with_ones(tensor: tf.Tensor, like: tf.Tensor, before_last: bool = False) -> tf.Tensor:
    """Adds dimensions of 1 until it has the rank of `like`: at its end, or before its last."""
    if tensor.shape.rank is not None and like.shape.rank is not None:
        for _ in range(like.shape.rank - tensor.shape.rank):
            tensor = tf.expand_dims(tensor, -1 - before_last)
        return tensor
    with on_the_host():
        shape, cut = tf.shape(tensor), tf.rank(tensor) - int(before_last)
        ones = tf.ones([tf.rank(like) - tf.rank(tensor)], tf.int32)
        shape = tf.concat([shape[:cut], ones, shape[cut:]], 0)
    return tf.reshape(tensor, shape)


def _axes(front: Size, middle: Size, rank: Size) -> list[int] | tf.Tensor:
    """The order that swaps the axes `[front, middle)` with those that follow."""
    if not any(map(tf.is_tensor, (front, middle, rank))):
        return [*range(front), *range(middle, rank), *range(front, middle)]
    with on_the_host():
        return tf.concat([tf.range(front), tf.range(middle, rank), tf.range(front, middle)], 0)


def _rank(tensor: tf.Tensor) -> Size:
    return tf.rank(tensor) if tensor.shape.rank is None else tensor.shape.rank


def _gathered_rows(call: Call, pool: Pool) -> tf.Tensor:
    """A row that no group uses is 0, and its index may be anything."""
    kind, index, _, mask, gather = call.grouping[:5]
    assert gather is not None
    if index is not None:
        inside = with_ones(
            covered(kind, index, tf.shape(gather)[-1], pool), gather, before_last=True
        )
        mask = tf.broadcast_to(inside, tf.shape(gather)) if mask is None else inside & mask
    singly = call.grouping._replace(kind="lengths", index=tf.ones_like(gather), num_groups=None)
    each = read_call(call.x, singly, mask, gather=gather, warns=False)
    return pool(each, plan_for(("first",), (None,), call.x.dtype, False))[0]


def gathered(call: Call, pool: Pool) -> Call:
    """The same call with only the rows that it uses, so that a step on x need not copy a table."""
    gather = call.grouping.gather
    if gather is None:
        return call
    with tf.control_dependencies(checked_axis(call)[1]):
        rows = _gathered_rows(call, pool)
    if call.geometry is not None:
        return call._replace(x=rows, grouping=call.grouping._replace(gather=None))
    # Only a gather tells the axis, where the ranks are unknown.
    count = tf.size(gather)
    rows = tf.reshape(rows, tf.concat([[count], tf.shape(call.x)[1:]], 0))
    numbers = tf.reshape(tf.range(count), tf.shape(gather))
    return call._replace(x=rows, grouping=call.grouping._replace(gather=numbers))


def by_column(call: Call, pool: Pool) -> tuple[Call, Callable[[tf.Tensor], tf.Tensor]]:
    """A call whose mask leaves out each NaN, and what gives its results the shape of `call`'s."""
    grouping, gather, (axis, checks) = call.grouping, call.grouping.gather, checked_axis(call)
    with tf.control_dependencies(checks):
        x = call.x if gather is None else _gathered_rows(call, pool)
        present, rank = ~is_nan(x), _rank(x)
        if gather is not None:  # where nothing can raise, the NaN of a bad index must stay
            height = tf.shape(call.x, tf.int64)[0]
            present |= with_ones((gather < 0) | (tf.cast(gather, tf.int64) >= height), x)
        if grouping.mask is not None:
            present &= with_ones(grouping.mask, x)

        def rows_last(values: tf.Tensor) -> tf.Tensor:
            return tf.transpose(values, _axes(axis, axis + 1, rank))

        weights, logits = (
            None if each is None else rows_last(tf.broadcast_to(with_ones(each, x), tf.shape(x)))
            for each in (call.weights, call.logits)
        )
        columns = read_call(rows_last(x), grouping, rows_last(present), axis=-1, warns=False)

    def restore(result: tf.Tensor) -> tf.Tensor:
        if grouping.index is None:
            return result
        return tf.transpose(result, _axes(axis, rank - 1, rank))

    return columns._replace(weights=weights, logits=logits), restore


def as_reals(call: Call, pool: Pool) -> Call:
    """For a count of complex numbers, which the routes do not take."""
    call = gathered(call, pool)
    return call._replace(x=tf.where(is_nan(call.x), math.nan, 0.0))
