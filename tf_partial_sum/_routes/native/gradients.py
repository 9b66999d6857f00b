"""The gradients of our ops. Pool's is Spread, and the rest are built from those two."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import is_for_forward_mode, tracing_for_xla, unwanted_gradients
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.missing import DEFAULTS
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.native.missing import (
    plain_upstreams,
    pull_back_by_column,
    without_nan_rows,
)
from tf_partial_sum._routes.native.tangents import differentiate_spread
from tf_partial_sum._routes.sizes import shape_tensor, with_groups_of
from tf_partial_sum._routes.sparse_tables import has_sparse_gradient, rows_to_list


def by_input(op: tf.Operation, **gradients: Any) -> list[Any]:
    by_number = {at: gradients.get(name) for name, at in ops.input_numbers(op).items()}
    return [by_number.get(at) for at in range(len(op.inputs))]


def dense(gradient: Any, output: tf.Tensor) -> tf.Tensor:
    if gradient is None:
        return tf.zeros_like(output)
    if isinstance(gradient, tf.IndexedSlices):
        shape = shape_tensor(output)
        with on_the_host():
            rows = shape[0]
        return ops.reduce("sum", gradient.values, Grouping("ids", gradient.indices, rows))
    return gradient


def _wanted(op: tf.Operation) -> set[str]:
    unwanted = unwanted_gradients(op)
    return {name for name, at in ops.input_numbers(op).items() if at not in unwanted}


def may_be_sparse(grouping: Grouping) -> bool:
    """Whether the gradient of x may list rows whose number depends on values."""
    return grouping.gather is not None and not (tracing_for_xla() or grouping.dense_table)


def _pull_back(
    names: Sequence[str],
    upstreams: Sequence[tf.Tensor],
    x: tf.Tensor,
    grouping: Grouping,
    weights: tf.Tensor | None,
    wanted: set[str],
) -> dict[str, Any]:
    """The gradients of a pool for those of "x" and "weights" that are wanted."""
    wanted = wanted & ({"x"} if weights is None else {"x", "weights"})
    if not wanted:
        return {}
    shape = shape_tensor(x)
    # TensorFlow cannot transpose a sparse gradient. That of a dot comes in as the weights.
    is_dense = any(map(is_for_forward_mode, [upstreams[0], *ops.listed(weights)]))
    if "x" in wanted and has_sparse_gradient(x) and not is_dense:
        return _pull_back_by_entry(names, upstreams, x, grouping, weights, wanted)
    sparse = "x" in wanted and may_be_sparse(grouping) and not is_dense
    which = "both" if weights is None or len(wanted) == 2 else min(wanted)
    values, rows, of_weights = ops.spread(
        names, upstreams, shape, grouping, x, weights, sparse, which
    )
    values = slices_of(x, values, rows) if sparse else values
    return {name: values if name == "x" else of_weights[0] for name in wanted}


def slices_of(x: tf.Tensor, values: tf.Tensor, rows: tf.Tensor) -> tf.IndexedSlices:
    # tf.cond joins this with zeros whose dense shape is int32.
    is_huge = any((size or 0) > tf.int32.max for size in x.shape or ())
    return tf.IndexedSlices(values, rows, shape_tensor(x) if is_huge else tf.shape(x))


def _pull_back_by_entry(
    names: Sequence[str],
    upstreams: Sequence[tf.Tensor],
    table: tf.Tensor,
    grouping: Grouping,
    weights: tf.Tensor | None,
    wanted: set[str],
) -> dict[str, Any]:
    """The gradient of a matrix, with a row for each entry of the gather."""
    gather, grouping = grouping.gather, grouping._replace(gather=None)
    assert gather is not None
    upstream = tf.reshape(upstreams[0], [-1, table.shape[1]])
    numbers = tf.cast(tf.range(tf.shape(upstream)[0]) + 1, tf.float64)
    # With no overlap, each entry gets the number of its group, from 1.
    owners = ops.to_rows(tf.reshape(numbers, tf.shape(upstreams[0])[:-1]), gather, grouping)
    used = owners > 0
    rows = rows_to_list(gather, used)
    is_linear = wanted == {"x"} and all(REDUCTIONS[name].is_linear for name in names)
    is_plain = weights is None or (weights.shape.rank == gather.shape.rank and table.dtype.size > 2)
    if is_linear and is_plain and list(names) == ["sum"] and grouping.kind != "ranges":
        # XLA fuses this into the optimizer's arithmetic.
        values = tf.gather(upstream, tf.maximum(tf.cast(owners, tf.int32) - 1, 0))
        values = values if weights is None else values * weights[..., tf.newaxis]
        gradients = {"x": tf.where(used[..., tf.newaxis], values, tf.zeros([], values.dtype))}
    else:
        entries = tf.gather(table, rows)
        entries = tf.zeros_like(entries) if is_linear else entries
        gradients = _pull_back(names, upstreams, entries, grouping, weights, wanted)
    values = tf.reshape(gradients["x"], [-1, table.shape[1]])
    return gradients | {"x": slices_of(table, values, tf.reshape(rows, [-1]))}


@tf.RegisterGradient("PartialSum>Pool")
def _pool_gradient(op: tf.Operation, *gradients: Any) -> list[Any]:
    call = ops.read_op(op, op.inputs)
    x = op.inputs[0]
    used = [
        (name, dense(gradient, output))
        for name, gradient, output in zip(call.reductions, gradients, op.outputs, strict=True)
        if gradient is not None and not REDUCTIONS[name].is_index
    ]
    if not used or not (x.dtype.is_floating or x.dtype.is_complex):
        return by_input(op)
    names, upstreams = zip(*used, strict=True)
    grouping, missing = call.grouping, ops.missing_of(op)
    if missing == DEFAULTS:
        return by_input(op, **_pull_back(names, upstreams, x, grouping, call.weights, _wanted(op)))
    grouping = with_groups_of(upstreams[0], grouping)
    names, plain = plain_upstreams(names, upstreams, x, grouping, missing)
    if missing.skipna and set(names) != {"sum"}:
        found = {"x": pull_back_by_column(names, plain, x, grouping)}
    else:
        found = _pull_back(names, plain, x, grouping, call.weights, _wanted(op))
        if missing.skipna and "x" in found:
            found["x"] = without_nan_rows(found["x"], x)
    if is_for_forward_mode(upstreams[0]):  # which the steps above have hidden from _pull_back
        found = {name: tf.convert_to_tensor(gradient) for name, gradient in found.items()}
    return by_input(op, **found)


@tf.RegisterGradient("PartialSum>Spread")
def _spread_gradient(op: tf.Operation, of_x: Any, _: Any, of_weights: Any = None) -> list[Any]:
    call, computed = ops.read_op(op, op.inputs), tf.compat.as_str(op.get_attr("gradients"))
    call = call._replace(grouping=with_groups_of(call.upstreams[0], call.grouping))
    of_x = None if computed == "weights" else dense(of_x, op.outputs[0])
    if op.get_attr("sparse"):
        of_x = ops.reduce("sum", of_x, Grouping("ids", op.outputs[1], call.x_shape[0]))
    has_weights = call.weights is not None and computed != "x"
    of_weights = dense(of_weights, op.outputs[2]) if has_weights else None
    others: dict[str, Any] = {}
    if call.x is None:
        upstreams = [ops.reduce(name, of_x, call.grouping) for name in call.reductions]
    elif call.reductions == ["sum"] and call.weights is not None:
        upstreams, others = _differentiate_weighted_sum(op, call, of_x, of_weights)
    else:
        upstreams, others = differentiate_spread(call, of_x, of_weights)
    return upstreams + by_input(op, **others)[len(upstreams) :]


def _differentiate_weighted_sum(
    op: tf.Operation, call: ops.Recorded, dx: tf.Tensor | None, dw: tf.Tensor | None
) -> tuple[list[Any], dict[str, Any]]:
    """It is linear in x and in the weights, so this is itself with a tangent for one of them."""
    terms = []
    others: dict[str, Any] = {}
    for x, weights, other in ((dx, call.weights, "weights"), (call.x, dw, "x")):
        if x is None or weights is None:
            continue
        if 0 not in unwanted_gradients(op):
            terms.append(ops.reduce("sum", x, call.grouping, weights))
        wanted = _wanted(op) & {other}
        others |= _pull_back(["sum"], call.upstreams, x, call.grouping, weights, wanted)
    return [tf.add_n(terms) if terms else None], others


@tf.RegisterGradient("PartialSum>Softmax")
def _softmax_gradient(op: tf.Operation, gradient: Any) -> list[Any]:
    grouping, dtype = ops.read_op(op, op.inputs).grouping, op.outputs[0].dtype
    shares = tf.cast(op.outputs[0], accumulator(dtype))
    # A row with no share must not pass on a NaN from upstream.
    scaled = tf.math.multiply_no_nan(tf.cast(dense(gradient, shares), shares.dtype), shares)
    totals = ops.to_rows(ops.reduce("sum", scaled, grouping), shares, grouping)
    return by_input(op, x=tf.cast(scaled - shares * totals, dtype))


tf.no_gradient("PartialSum>SortEdges")
tf.no_gradient("PartialSum>WindowRanges")
