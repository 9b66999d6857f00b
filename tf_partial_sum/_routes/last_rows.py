"""Windows of a fixed number of rows."""

from typing import NamedTuple

import tensorflow as tf

from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size


class LastRows(NamedTuple):
    """The window of row i is the `size` rows up to row i - lag, or as many as there are."""

    size: int
    lag: int

    def ranges(self, rows: Size, dtype: tf.DType) -> tf.Tensor:
        """`[rows, 2]`. TensorFlow builds them on a GPU only as int64."""
        steps = scalar([[max(1 - self.lag - self.size, dtype.min)], [1 - self.lag]], dtype)
        # A stack on the last axis would copy one number at a time.
        return tf.transpose(tf.maximum(tf.range(tf.cast(rows, dtype)) + steps, scalar(0, dtype)))
