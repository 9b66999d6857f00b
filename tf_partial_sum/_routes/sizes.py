"""The geometry of a call whose shapes only a run reveals."""

from typing import Any, TypeAlias

import tensorflow as tf

from tf_partial_sum._operands.geometry import Geometry, Sizes, geometry_of, geometry_of_broadcast
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._routes.scalars import scalar

# A Python number wherever the trace knows it, which keeps graphs small and shapes static.
Size: TypeAlias = int | tf.Tensor


def shape_tensor(x: tf.Tensor | tf.Variable) -> tf.Tensor:
    if not x.shape.is_fully_defined():
        return tf.shape(x, tf.int64)  # which leaves its result on the host
    with on_the_host():
        return tf.constant(x.shape.as_list(), tf.int64)


class TensorSizes(Sizes):
    """It checks nothing."""

    def rank(self, shape: tf.Tensor) -> Size:
        known = shape.shape.num_elements()
        return tf.size(shape) if known is None else known

    def last(self, shape: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(shape[-1:])  # which cannot fail ahead of the check of the rank

    def join(self, front: tf.Tensor, back: tf.Tensor) -> tf.Tensor:
        return tf.concat([front, back], 0)

    def least(self, a: Any, b: Any) -> Any:
        return tf.minimum(a, b) if tf.is_tensor(a) else min(a, b)

    def most(self, a: Any, b: Any) -> Any:
        return tf.maximum(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else max(a, b)

    def less(self, shape: tf.Tensor, amount: int) -> tf.Tensor:
        return shape - amount

    def stretched(self, shape: tf.Tensor, data: tf.Tensor, axis: Size) -> tf.Tensor:
        rank = self.rank(shape)
        stretches = tf.equal(shape, 1) & tf.not_equal(tf.range(rank), axis)
        return tf.where(stretches, tf.concat([data, tf.ones_like(shape)], 0)[:rank], shape)

    def both(self, a: Any, b: Any) -> Any:
        # With TensorFlow's NumPy behavior, `True & tensor` fails.
        return tf.logical_and(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else a and b

    def fit(self, a: Any, b: Any) -> tf.Tensor:
        # Both sides have one length, and no size is -1.
        a, b = (tf.cast(tf.convert_to_tensor(shape), tf.int64) for shape in (a, b))
        return tf.reduce_all(tf.equal(tf.concat([a, [-1], b], 0), tf.concat([b, [-1], a], 0)))

    def require(self, holds: Any, message: str, **values: Any) -> None:
        pass

    def geometry(self, x_shape: tf.Tensor, grouping: Grouping, *others: Any) -> Geometry:
        """The others are any weights and queries."""
        shapes = {name: tf.shape(each, x_shape.dtype) for name, each in grouping.named(*others)}
        geometry = geometry_of(grouping.kind, grouping.axis, {"x": x_shape, **shapes}, self)
        assert geometry is not None  # a tensor has a shape at any rank
        return geometry

    def geometry_of_broadcast(self, x: tf.Tensor, grouping: Grouping, rows: Size) -> Geometry:
        rows = rows if tf.is_tensor(rows) else scalar(rows, tf.int64)
        self.require(rows >= 0, "num_rows = {rows} is negative", rows=rows)
        shapes = {name: tf.shape(each, tf.int64) for name, each in [("x", x), *grouping.named()]}
        geometry = geometry_of_broadcast(grouping.kind, grouping.axis, shapes, rows, self)
        assert geometry is not None
        return geometry


def with_groups_of(per_group: tf.Tensor, grouping: Grouping) -> Grouping:
    """Gives ids their number of groups, from an operand in the shape of a pool's result."""
    if grouping.kind != "ids":
        return grouping
    axis = grouping.axis
    if axis is None:
        axis = tf.rank(grouping.index if grouping.gather is None else grouping.gather) - 1
    with on_the_host():
        shape = shape_tensor(per_group)
        if per_group.shape.rank is None or tf.is_tensor(axis):
            return grouping._replace(num_groups=TensorSizes().last(shape[axis:][:1]))
        known = per_group.shape[axis]
        return grouping._replace(
            num_groups=shape[axis] if known is None else scalar(known, tf.int64)
        )
