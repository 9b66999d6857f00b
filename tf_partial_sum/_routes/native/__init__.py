"""The native route: our own ops. Importing it registers their gradients and vectorized forms."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import read_without_copy, tracing_for_a_saved_model, tracing_for_xla
from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.plan import Plan
from tf_partial_sum._routes.native import empties, gradients, ops, order, rows, vectorize  # noqa: F401
from tf_partial_sum._routes.native.logarithms import log_softmax  # noqa: F401
from tf_partial_sum._routes.native.rolling import rolling_ranges  # noqa: F401
from tf_partial_sum._routes.native.scans import running_ranges  # noqa: F401
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sparse_tables import with_sparse_gradient

COUNTER = tf.int64  # holds the number of rows of any group
broadcast, window_ranges = rows.broadcast, ops.window_ranges


def _read(x: Any) -> tf.Tensor:
    # Stock XLA has no kernel for the op that avoids the copy, and an export may be compiled later.
    if isinstance(x, tf.Variable) and not (tracing_for_xla() or tracing_for_a_saved_model()):
        return read_without_copy(x)
    return tf.convert_to_tensor(x)


def pool(call: Call, plan: Plan, name: str | None = None) -> list[tf.Tensor]:
    x = call.x if call.grouping.gather is None else _read(call.x)
    if call.has_sparse_gradient and tracing_for_xla():
        x = with_sparse_gradient(x)
    if plan.has_free_empty and tf.executing_eagerly() and not empties.may_have_kernel(plan):
        return empties.pool_then_fill(x, call.grouping, call.weights, plan, name)
    return ops.pool(x, call.grouping, call.weights, plan, name)


def fill(values: tf.Tensor, filled: tf.Tensor, empty: Any) -> tf.Tensor:
    return tf.where(filled, values, scalar(empty, values.dtype))


def select(call: Call, plan: Plan, name: str | None = None) -> list[tf.Tensor]:
    return order.select(_read(call.x), call.grouping, plan, name)


def top_k(call: Call, k: int, empty: Any, name: str | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    return order.top_k(call.x, call.grouping, k, empty, name)


def dot(call: Call, name: str | None = None) -> tf.Tensor:
    return rows.dot(call if call.grouping.gather is None else call._replace(x=_read(call.x)), name)


def softmax(call: Call, name: str | None = None) -> tf.Tensor:
    return ops.softmax(call.x, call.grouping, name)
