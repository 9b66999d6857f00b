"""A table that takes the steps of Keras's SGD through our kernel.

SGD ends in the `scatter_sub` of the table's `tf.Variable`, and offers no other hook. On the CPU
that locks each row in turn and waits for its memory, which takes longer than the rest of a step.
"""

import types
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import is_plain_variable, tracing_for_xla
from tf_partial_sum._routes import native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.native import updates


def take_over_scatter_sub(table: Any) -> None:
    # In a graph of TensorFlow 1, only a result that is tied to the update would run it.
    if is_plain_variable(table) and tf.compat.v1.executing_eagerly_outside_functions():
        table.scatter_sub = types.MethodType(_scatter_sub, table)


def _is_gradient_of(table: tf.Variable, slices: Any) -> bool:
    """TensorFlow also takes lists, one number for all rows, and indices of any rank."""
    return (
        isinstance(slices, tf.IndexedSlices)
        and all(isinstance(part, tf.Tensor) for part in (slices.values, slices.indices))
        and (slices.indices.shape.rank, slices.values.shape.rank) == (1, 2)
        and slices.values.dtype == table.dtype
    )


def _scatter_sub(table: tf.Variable, sparse_delta: Any, *args: Any, **kwargs: Any) -> Any:
    gains = not tracing_for_xla() and route() is native  # XLA's own scatter is as fast as ours
    if not (gains and updates.can_take(table) and _is_gradient_of(table, sparse_delta)):
        return type(table).scatter_sub(table, sparse_delta, *args, **kwargs)
    updates.update_rows(sparse_delta, [table], updates.Settings(rate=1.0))
    return table
