"""Numbers as tensors."""

from typing import Any

import numpy as np
import tensorflow as tf


def scalar(value: Any, dtype: tf.DType) -> tf.Tensor:
    """For a number that is large, or that may differ in every call.

    Eager TensorFlow keeps for ever the tensor of each Python number that it meets, and with its
    NumPy behavior it refuses those beyond int32. It does neither with an array.
    """
    return tf.convert_to_tensor(np.asarray(value, dtype.as_numpy_dtype))
