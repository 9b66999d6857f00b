"""tf.vectorized_map and tape.jacobian: the loop becomes one more batch dimension of the op."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import loop_output, vectorizes
from tf_partial_sum._operands.plan import Plan
from tf_partial_sum._routes.native import ops


def stack_operands(loop: Any, shared: tuple[str, ...]) -> ops.Recorded:
    """Gives the loop's dimension to all operands but the shared ones."""
    numbers = ops.input_numbers(loop.op)
    unstacked = {numbers[name]: name for name in shared if name in numbers}
    for at, name in unstacked.items():
        if loop.input(at).is_stacked:
            name = "num_rows, or else the end of the last group," if name == "x_shape" else name
            raise ValueError(f"{name} must be the same in every iteration of a vectorized map")
    loop.stack_inputs([at for at in range(loop.num_inputs) if at not in unstacked])
    call = ops.read_op(loop.op, [operand.t for operand in loop.inputs])
    axis = call.grouping.axis
    if axis is None and call.grouping.kind == "whole" and call.grouping.gather is None:
        raise ValueError("in a vectorized map, give an axis to pool x of unknown rank")
    return call._replace(
        grouping=call.grouping._replace(axis=None if axis is None else axis + (axis >= 0))
    )


def _join_tables(call: ops.Recorded, shape: tf.Tensor) -> tuple[ops.Recorded, tf.Tensor]:
    """Puts the iterations' tables, of the given shape together, end to end."""
    gather = tf.cast(call.grouping.gather, tf.int64)
    column = tf.concat([shape[:1], tf.ones([tf.rank(gather) - 1], tf.int64)], 0)
    moved = gather + tf.reshape(tf.range(shape[0]) * shape[1], column)
    joined = tf.concat([[shape[0] * shape[1]], shape[2:]], 0)
    # A bad index must not land in the next table.
    grouping = call.grouping._replace(
        gather=tf.where((gather >= 0) & (gather < shape[1]), moved, -1)
    )
    x = None if call.x is None else tf.reshape(call.x, joined)
    return call._replace(x=x, grouping=grouping), joined


def stack_pool(loop: Any, *shared: str) -> ops.Recorded:
    """For an op from rows to groups."""
    gathers = bool(loop.get_attr("Tgather"))
    shares_table = gathers and not loop.input(0).is_stacked
    call = stack_operands(loop, (*shared, "num_groups", *["x"] * shares_table))
    if gathers and not shares_table:
        call, _ = _join_tables(call, tf.shape(call.x, tf.int64))
    return call


@vectorizes("PartialSum>Pool")
def _pool(loop: Any) -> list[Any]:
    call = stack_pool(loop)
    plan = Plan(tuple(call.reductions), loop.get_attr("Tresults"), (), loop.get_attr("empty"))
    plan = plan._replace(missing=ops.missing_of(loop))
    return [loop_output(result) for result in ops.pool(call.x, call.grouping, call.weights, plan)]


@vectorizes("PartialSum>Spread")
def _spread(loop: Any) -> list[Any]:
    call, wanted = stack_operands(loop, ("x_shape",)), tf.compat.as_str(loop.get_attr("gradients"))
    joined = shape = tf.concat([tf.cast(loop.pfor.loop_len_vector, tf.int64), call.x_shape], 0)
    if call.grouping.gather is not None:
        call, joined = _join_tables(call, shape)
    of_x, rows, of_weights = ops.spread(
        call.reductions, call.upstreams, joined, call.grouping, call.x, call.weights, False, wanted
    )
    if loop.get_attr("sparse"):
        rows = tf.range(shape[1])  # the iterations would differ in the rows that they use
    has_x = wanted != "weights"
    return [
        loop_output(tf.reshape(of_x, shape) if has_x else of_x, is_stacked=has_x),
        loop_output(rows, is_stacked=False),
        *(loop_output(gradient, is_stacked=wanted != "x") for gradient in of_weights),
    ]


@vectorizes("PartialSum>Softmax")
@vectorizes("PartialSum>LogSoftmax")
def _softmax(loop: Any) -> Any:
    call = stack_operands(loop, ("num_groups",))
    return loop_output(ops.softmax(call.x, call.grouping, log=loop.op.type.endswith("LogSoftmax")))


@vectorizes("PartialSum>SortEdges")
def _sort_edges(loop: Any) -> Any:
    """A call with a batch sorts for itself."""
    return loop_output(ops.no_sorted_edges(), is_stacked=False)


@vectorizes("PartialSum>WindowRanges")
def _window_ranges(loop: Any) -> Any:
    """The iterations become further series, each followed by one for its spare rows."""
    if loop.input(1).is_stacked:
        raise ValueError("window must be the same in every iteration of a vectorized map")
    loop.stack_inputs([at for at in range(loop.num_inputs) if at != 1])
    times, window, *given = (operand.t for operand in loop.inputs)
    count, rows = tf.unstack(tf.shape(times, tf.int64), 2)
    lengths = tf.cast(given[0], tf.int64) if given else tf.fill([count, 1], rows)
    totals = tf.reduce_sum(lengths, 1, keepdims=True)
    used = tf.range(rows) < totals
    ranges = ops.window_ranges(
        tf.reshape(tf.where(used, times, tf.zeros_like(times)), [-1]),
        window,
        tf.reshape(tf.concat([lengths, rows - totals], 1), [-1]),
        loop.get_attr("closed"),
    )
    ranges = tf.reshape(ranges, [count, rows, 2]) - (tf.range(count) * rows)[:, None, None]
    return loop_output(tf.where(used[..., None], ranges, totals[..., None]))
