"""TensorFlow's dtypes, as the table of reductions sees them."""

import tensorflow as tf

from tf_partial_sum._operands.reductions import BOOL, COMPLEX, FLOAT, INTEGER

_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
_INTEGERS = (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64)
KINDS = {
    **dict.fromkeys(_FLOATS, FLOAT),
    **dict.fromkeys(_INTEGERS, INTEGER),
    **dict.fromkeys((tf.complex64, tf.complex128), COMPLEX),
    tf.bool: BOOL,
}


def accumulator(dtype: tf.DType) -> tf.DType:
    """The type that float data is computed in, and that its weights have."""
    return tf.float64 if dtype == tf.float64 else tf.float32
