"""Reads the x of a gather, which is often a large variable."""

from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum import _native
from tf_partial_sum._callers import is_exporting
from tf_partial_sum._operands import as_data
from tf_partial_sum._portable.checks import tracing_for_xla
from tf_partial_sum._routes import route


def read_table(x: Any) -> Any:
    """After a sparse update, a plain read copies the whole of a variable, so this avoids one."""
    variable = x.value if isinstance(x, keras.Variable) else x
    if not isinstance(variable, tf.Variable):
        return x if isinstance(x, tf.RaggedTensor) else as_data(x)
    # XLA has no kernel for the op that avoids the copy, and an export may be compiled later.
    stays_here = tf.executing_eagerly() or not (tracing_for_xla() or is_exporting())
    if stays_here and route() is _native and hasattr(variable, "read_value_no_copy"):
        return variable.read_value_no_copy()
    return as_data(variable)
