"""A table's sparse gradient in shapes that XLA knows: one row for each entry of the gather."""

import tensorflow as tf

_MARK = "table_with_a_sparse_gradient"


def with_sparse_gradient(x: tf.Tensor) -> tf.Tensor:
    """Marks a traced table for the gradient of the op that reads it."""
    return tf.identity(x, _MARK)


def has_sparse_gradient(x: tf.Tensor) -> bool:
    return bool(tf.is_symbolic_tensor(x) and x.op.name.rpartition("/")[2].startswith(_MARK))


def rows_to_list(gather: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
    """An unused entry adds its zeros to a row that is listed anyway, or with none to row 0.

    A lazy optimizer moves every row that is listed, so padding must not name its own.
    """
    spare = tf.reduce_max(gather * tf.cast(used, gather.dtype))
    return tf.where(used, gather, spare)
