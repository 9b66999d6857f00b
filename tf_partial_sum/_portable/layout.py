"""Sees the data as `[batch, outer, rows, width]`, however little is known of its shape."""

from typing import TypeAlias

import tensorflow as tf

from tf_partial_sum._groups import Groups
from tf_partial_sum._portable.checks import require, same_shape

# A Python number wherever the trace knows it, which keeps graphs small and shapes static.
Size: TypeAlias = int | tf.Tensor


def dimensions(tensor: tf.Tensor, start: Size = 0, stop: Size | None = None) -> tf.Tensor:
    """`tf.shape(tensor)[start:stop]`, with its known sizes as constants."""
    if tensor.shape.rank is None or tf.is_tensor(start) or tf.is_tensor(stop):
        return tf.shape(tensor)[start:stop]
    axes = range(tensor.shape.rank)[start:stop]
    return tf.convert_to_tensor([length(tensor, axis) for axis in axes], tf.int32)


def length(tensor: tf.Tensor, axis: int = 0) -> Size:
    known = None if tensor.shape.rank is None else tensor.shape[axis]
    return tf.shape(tensor)[axis] if known is None else known


def extent(tensor: tf.Tensor, start: Size, stop: Size | None = None) -> Size:
    """The product of some dimensions."""
    is_static = not (tf.is_tensor(start) or tf.is_tensor(stop))
    known = tensor.shape[start:stop].num_elements() if is_static else None
    return tf.reduce_prod(dimensions(tensor, start, stop)) if known is None else known


class Layout:
    def __init__(self, x: tf.Tensor, groups: Groups, weights: tf.Tensor | None = None) -> None:
        self._x, self._groups = x, groups
        index, gather = groups.index, groups.gather
        # Its dimensions, up to the axis, are those of the data.
        self._front = front = x if gather is None else gather
        rank = tf.rank(x) if gather is None else tf.rank(gather) + tf.rank(x) - 1
        operands = [tensor for tensor in (x, index, gather) if tensor is not None]
        has_ranks = all(tensor.shape.rank is not None for tensor in operands)
        axis: Size = groups.axis if has_ranks else groups.dynamic_axis(rank)
        self._axis = axis
        self._inner = axis + 1 if gather is None else 1
        batch_rank = 0
        if index is not None:
            index_rank = index.shape.rank if has_ranks else tf.rank(index)
            batch_rank = index_rank - (2 if groups.grouping == "ranges" else 1)

        self.checks = [] if has_ranks else self._check_axis(rank, batch_rank)
        operands += [tensor for tensor in (groups.mask, weights) if tensor is not None]
        with tf.control_dependencies(self.checks):
            if not all(tensor.shape.is_fully_defined() for tensor in operands):
                self.checks = self.checks + self._check_sizes(batch_rank, weights)
            self.batch, self.outer = extent(front, 0, batch_rank), extent(front, batch_rank, axis)
            self.rows, self.width = extent(front, axis, axis + 1), extent(x, self._inner)
        self.all_rows = self.batch * self.outer * self.rows

    def result_shape(self, groups: Size) -> tf.Tensor:
        middle = [] if self._groups.index is None else [[groups]]
        front, back = dimensions(self._front, 0, self._axis), dimensions(self._x, self._inner)
        return tf.concat([front, *middle, back], 0)

    def _check_axis(self, rank: tf.Tensor, batch_rank: Size) -> list[tf.Tensor]:
        _, index, _, _, gather, given = self._groups
        axis, shape = self._axis, tf.shape(self._x)
        fits = (batch_rank >= 0) & (batch_rank <= axis) & (axis < rank) & (tf.rank(self._x) > 0)
        if given is not None:
            fits &= (-rank <= given) & (given < rank)
        message = "axis {axis} is not an axis of x, of shape {shape}, after its batch dimensions"
        named = axis if given is None else given
        checks = [require(fits, message, axis=named, shape=shape)]
        if gather is not None:
            message = "axis {axis} is not the last axis of gather, of shape {shape}"
            is_last = tf.equal(axis, tf.rank(gather) - 1)
            checks.append(require(is_last, message, axis=named, shape=tf.shape(gather)))
        elif index is None and given is None:
            checks.append(
                require(rank <= 3, "give an axis to pool x of shape {shape}", shape=shape)
            )
        return checks

    def _check_sizes(self, batch_rank: Size, weights: tf.Tensor | None) -> list[tf.Tensor]:
        grouping, index, _, mask, _, _ = self._groups
        per_row = tf.shape(self._front)[: self._axis + 1]
        wanted = [("mask", mask, per_row), ("weights", weights, per_row)]
        if index is not None:
            count = tf.shape(index)[batch_rank : batch_rank + 1]
            tails = {
                "ids": [per_row[-1:]],
                "ranges": [count, [2]],
                "splits": [tf.maximum(count, 1)],
            }
            shape = tf.concat([per_row[:batch_rank], *tails.get(grouping, [count])], 0)
            wanted.append((grouping, index, shape))
        return [
            require(
                same_shape(tf.shape(tensor), shape),
                name + " must have shape {wanted} to go with x, not {given}",
                wanted=shape,
                given=tf.shape(tensor),
            )
            for name, tensor, shape in wanted
            if tensor is not None
        ]
