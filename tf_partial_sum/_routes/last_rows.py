"""Windows of a fixed number of rows."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._routes.sizes import Size


class LastRows(NamedTuple):
    """The window of row i is the `size` rows up to row i - lag, or as many as there are."""

    size: int
    lag: int

    def ranges(self, rows: Size) -> tf.Tensor:
        """`[rows, 2]`."""
        steps = np.array([[max(1 - self.lag - self.size, -(2**31))], [1 - self.lag]], np.int32)
        # A stack on the last axis would copy one number at a time.
        return tf.transpose(tf.maximum(tf.range(rows) + steps, 0))
