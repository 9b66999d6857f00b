"""Windows of a fixed number of rows."""

from typing import NamedTuple

import tensorflow as tf

from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size


class LastRows(NamedTuple):
    """The window of row i is the `size` rows up to row i - lag, or as many as there are."""

    size: int
    lag: int

    def ranges(self, rows: Size) -> tf.Tensor:
        """`[rows, 2]`."""
        ends = tf.range(rows) + (1 - self.lag)
        return tf.stack(
            [tf.maximum(ends - scalar(min(self.size, tf.int32.max), tf.int32), 0), ends], 1
        )
