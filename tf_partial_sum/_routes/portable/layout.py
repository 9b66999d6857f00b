"""Sees the data as `[batch, outer, rows, width]`, however little is known of its shape."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import shape_of
from tf_partial_sum._operands.call import Call
from tf_partial_sum._routes.portable.checks import require
from tf_partial_sum._routes.sizes import Size, TensorSizes


def dimensions(tensor: tf.Tensor, start: Size = 0, stop: Size | None = None) -> tf.Tensor:
    """`tf.shape(tensor)[start:stop]`, with its known sizes as constants."""
    if tensor.shape.rank is None or tf.is_tensor(start) or tf.is_tensor(stop):
        return tf.shape(tensor)[start:stop]
    axes = range(tensor.shape.rank)[start:stop]
    return tf.convert_to_tensor([length(tensor, axis) for axis in axes], tf.int32)


def length(tensor: tf.Tensor, axis: int = 0) -> Size:
    shape = shape_of(tensor)
    known = None if shape is None else shape[axis]
    return tf.shape(tensor)[axis] if known is None else known


def extent(tensor: tf.Tensor, start: Size, stop: Size | None = None) -> Size:
    """The product of some dimensions."""
    shape: Any = shape_of(tensor)
    is_static = shape is not None and isinstance(start, int) and isinstance(stop, int | None)
    if is_static and None not in shape[start:stop]:
        return math.prod(shape[start:stop])
    return tf.reduce_prod(dimensions(tensor, start, stop))


class CheckedSizes(TensorSizes):
    """Asserts the rules one after another, so that the first that is broken is the one named."""

    def __init__(self) -> None:
        self.checks: list[tf.Tensor] = []

    def require(self, holds: Any, message: str, **values: Any) -> None:
        if tf.is_tensor(holds):  # the trace has checked the rest
            with tf.control_dependencies(self.checks):
                self.checks = [require(holds, message, **values)]


class Layout:
    def __init__(self, call: Call) -> None:
        x, grouping, weights, geometry = call[:4]
        self._x, self._drops_axis = x, grouping.index is None
        # Its dimensions, up to the axis, are those of the data.
        self._front = front = x if grouping.gather is None else grouping.gather
        operands = [x, *(operand for _, operand in grouping.named(weights, call.queries))]
        sizes = CheckedSizes()
        if geometry is None or not all(operand.shape.is_fully_defined() for operand in operands):
            geometry = sizes.geometry(tf.shape(x), grouping, weights, call.queries)
        _, batch_rank, axis = geometry
        self.checks, self.axis = sizes.checks, axis
        self._inner = axis + 1 if grouping.gather is None else 1
        with tf.control_dependencies(self.checks):
            self.batch, self.outer = extent(front, 0, batch_rank), extent(front, batch_rank, axis)
            self.rows, self.width = extent(front, axis, axis + 1), extent(x, self._inner)
        self.all_rows = self.batch * self.outer * self.rows

    def result_shape(self, groups: Size, *after_groups: Size) -> tf.Tensor:
        sizes = after_groups if self._drops_axis else (groups, *after_groups)
        return self._shape([[size] for size in sizes])

    def data_shape(self) -> tf.Tensor:
        return self._shape([[self.rows]])

    def _shape(self, middle: list[list[Size]]) -> tf.Tensor:
        front, back = dimensions(self._front, 0, self.axis), dimensions(self._x, self._inner)
        return tf.concat([front, *middle, back], 0)
