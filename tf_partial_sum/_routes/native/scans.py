"""The CPU's shortcut for a running sum, product or extreme. Its gradients are scans too."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import loop_output, vectorizes
from tf_partial_sum._operands.events import Events, Window
from tf_partial_sum._operands.grouping import Grouping, ScanOrder
from tf_partial_sum._routes.native import library, ops
from tf_partial_sum._routes.native.rolling import rolling_ranges
from tf_partial_sum._routes.native.vectorize import stack_operands
from tf_partial_sum._routes.scalars import scalar


def running_ranges(keys: tf.Tensor, used: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """For the scans that the shortcut lacks."""
    whole_past = Window(scalar(math.inf, tf.float64), "right")
    return rolling_ranges(Events(None, tf.cast(keys, tf.int64), used), Events(), whole_past)


def scan(
    name: str, x: tf.Tensor, grouping: Grouping, order: ScanOrder, factors: tf.Tensor | None = None
) -> tf.Tensor:
    """Of float32, float64 or int64 data. cc/cpu/backend.h has the rules."""
    operands = map(ops.listed, (grouping.index, grouping.mask, factors))
    axis = ops.listed(grouping.axis)
    return library.ops.partial_sum_scan(x, *operands, grouping.kind, axis, [name], *order)


def _order_of(op: Any) -> ScanOrder:
    return ScanOrder(op.get_attr("reverse"), op.get_attr("exclusive"))


@vectorizes("PartialSum>Scan")
def _vectorized(loop: Any) -> Any:
    call = stack_operands(loop, ())
    return loop_output(
        scan(call.reductions[0], call.x, call.grouping, _order_of(loop), call.weights)
    )


@tf.RegisterGradient("PartialSum>Scan")
def _gradient(op: tf.Operation, gradient: Any) -> list[Any]:
    call, order, [result] = ops.read_op(op, op.inputs), _order_of(op), op.outputs
    [name], upstream = call.reductions, tf.convert_to_tensor(gradient)
    others = [None] * (len(op.inputs) - 1)
    if not result.dtype.is_floating:
        return [None, *others]
    if name == "prod":
        return [_of_product(op.inputs[0], upstream, call.grouping, order), *others]
    if name != "sum":
        return [_of_extreme(name, op.inputs[0], result, upstream, call.grouping, order), *others]
    back = order._replace(reverse=not order.reverse)
    of_x = scan("sum", upstream, call.grouping, back, call.weights)
    return [of_x, *others] if call.weights is None else [of_x, *others[1:], result * of_x]


def _is_used(x: tf.Tensor, grouping: Grouping) -> tf.Tensor:
    return scan("sum", tf.ones_like(x), grouping, ScanOrder()) > 0


def _from_later_rows(
    terms: tf.Tensor, factors: tf.Tensor, grouping: Grouping, order: ScanOrder
) -> tf.Tensor:
    """For each row, the sum of the later terms, each times the factors between the two."""
    return scan("sum", terms, grouping, ScanOrder(not order.reverse, True), factors)


def _of_product(
    x: tf.Tensor, upstream: tf.Tensor, grouping: Grouping, order: ScanOrder
) -> tf.Tensor:
    """In float64 as the product itself, since either part may overflow where the whole does not."""
    dtype, is_used, zero = x.dtype, _is_used(x, grouping), scalar(0, x.dtype)
    x, upstream = (tf.cast(tf.where(is_used, each, zero), tf.float64) for each in (x, upstream))
    before = scan("prod", x, grouping, order._replace(exclusive=True))
    if order.exclusive:
        return tf.cast(before * _from_later_rows(upstream, x, grouping, order), dtype)
    return tf.cast(before * (upstream + _from_later_rows(x * upstream, x, grouping, order)), dtype)


def _of_extreme(
    name: str,
    x: tf.Tensor,
    result: tf.Tensor,
    upstream: tf.Tensor,
    grouping: Grouping,
    order: ScanOrder,
) -> tf.Tensor:
    """While the extreme stays the same, the rows that have reached it share each upstream."""
    other = scan(name, x, grouping, order._replace(exclusive=not order.exclusive))
    before, after = (result, other) if order.exclusive else (other, result)
    if order.exclusive:  # the next row's result is this one's inclusive one
        upstream = _from_later_rows(upstream, tf.zeros_like(x), grouping, order)

    def is_the_extreme(values: tf.Tensor) -> tf.Tensor:
        return tf.equal(values, after) | tf.math.is_nan(values)

    stays, reaches = is_the_extreme(before), is_the_extreme(x) & _is_used(x, grouping)
    keeps, counts, zero = tf.cast(stays, x.dtype), tf.cast(reaches, x.dtype), scalar(0, x.dtype)
    earlier = scan("sum", counts, grouping, order._replace(exclusive=True), keeps)
    shares = upstream / tf.maximum(keeps * earlier + counts, scalar(1, x.dtype))
    later = _from_later_rows(tf.where(stays, shares, zero), keeps, grouping, order)
    return tf.where(reaches, shares + later, zero)
