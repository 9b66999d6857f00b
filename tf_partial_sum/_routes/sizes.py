"""The geometry of a call whose shapes only a run reveals."""

from typing import Any, TypeAlias

import tensorflow as tf

from tf_partial_sum._operands.geometry import Geometry, Sizes, geometry_of
from tf_partial_sum._operands.grouping import Grouping

# A Python number wherever the trace knows it, which keeps graphs small and shapes static.
Size: TypeAlias = int | tf.Tensor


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

    def both(self, a: Any, b: Any) -> Any:
        # With TensorFlow's NumPy behavior, `True & tensor` fails.
        return tf.logical_and(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else a and b

    def fit(self, a: Any, b: Any) -> tf.Tensor:
        # Both sides have one length, and no size is -1.
        a, b = (tf.cast(tf.convert_to_tensor(shape), tf.int64) for shape in (a, b))
        return tf.reduce_all(tf.equal(tf.concat([a, [-1], b], 0), tf.concat([b, [-1], a], 0)))

    def require(self, holds: Any, message: str, **values: Any) -> None:
        pass

    def geometry(
        self, x_shape: tf.Tensor, grouping: Grouping, weights: tf.Tensor | None = None
    ) -> Geometry:
        shapes = {name: tf.shape(each, x_shape.dtype) for name, each in grouping.named(weights)}
        geometry = geometry_of(grouping.kind, grouping.axis, {"x": x_shape, **shapes}, self)
        assert geometry is not None  # a tensor has a shape at any rank
        return geometry
