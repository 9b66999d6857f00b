"""Marks the x of a gather whose gradient TensorFlow would at once make dense anyway."""

from typing import Any

import tensorflow as tf

_MARK = "table_with_a_dense_gradient"


def with_dense_gradient(x: Any) -> Any:
    """It has no effect on a variable, whose optimizer may use a sparse gradient, or eagerly."""
    if not tf.is_symbolic_tensor(x) or x.op.type == "ReadVariableOp":
        return x
    return tf.identity(x, _MARK)


def has_dense_gradient(x: tf.Tensor) -> bool:
    return bool(tf.is_symbolic_tensor(x) and x.op.name.rpartition("/")[2].startswith(_MARK))
