"""log_softmax: the CPU's shortcut with its gradient, and the same composed of Pool and Spread."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._routes.native import ops, shortcuts
from tf_partial_sum._routes.native.gradients import by_input, dense
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import with_groups_of


def log_softmax(call: Call, name: str | None = None) -> tf.Tensor:
    with tf.name_scope(name or "log_softmax"):
        x = tf.cast(call.x, accumulator(call.x.dtype))
        if shortcuts.are_usable():
            return tf.cast(ops.softmax(x, call.grouping, log=True), call.x.dtype)
        return tf.cast(_composed(x, call.grouping), call.x.dtype)


def _tiny(dtype: tf.DType) -> tf.Tensor:
    return scalar(np.finfo(dtype.as_numpy_dtype).tiny, dtype)


def _nudges(per_group: tf.Tensor) -> tf.Tensor:
    """With these added, a value of 0 is left to the rows that have no share."""
    zero = scalar(0, per_group.dtype)
    return tf.where(tf.equal(per_group, zero), _tiny(per_group.dtype), zero)


def _composed(x: tf.Tensor, grouping: Grouping) -> tf.Tensor:
    """The largest logit goes first, as the logsumexp of large ones would be rounded."""
    zero, inf = scalar(0, x.dtype), scalar(math.inf, x.dtype)
    tops = ops.reduce("max", tf.stop_gradient(x), grouping)
    grouping, is_void, nudges = with_groups_of(tops, grouping), tf.equal(tops, -inf), _nudges(tops)
    shifts = ops.to_rows(tf.where(is_void, zero, tops + nudges), x, grouping)
    gaps = tf.where(tf.equal(x, inf), zero, x - shifts)
    gaps = tf.where(tf.equal(shifts, zero), -inf, gaps)
    if grouping.kind == "ids":  # unlike a logsumexp, a sum needs no sort
        totals = ops.reduce("sum", tf.exp(gaps), grouping)
        totals = tf.math.log(tf.where(is_void, scalar(1, x.dtype), totals)) - nudges
    else:
        totals = tf.where(is_void, zero, ops.reduce("logsumexp", gaps, grouping))
    # The gradient of a difference would negate every row.
    return gaps + ops.to_rows(-totals, x, grouping)


@tf.RegisterGradient("PartialSum>LogSoftmax")
def _gradient(op: tf.Operation, gradient: Any) -> list[Any]:
    grouping, x, [result] = ops.read_op(op, op.inputs).grouping, op.inputs[0], op.outputs
    upstream, zero, inf = dense(gradient, result), scalar(0, x.dtype), scalar(math.inf, x.dtype)
    is_void = tf.equal(ops.reduce("max", tf.stop_gradient(result), grouping), -inf)
    totals = ops.reduce("sum", upstream, grouping)
    totals = ops.to_rows(tf.where(is_void, zero, totals + _nudges(totals)), x, grouping)
    moved = upstream - tf.exp(result) * (totals - _tiny(x.dtype))
    return by_input(op, x=tf.where(tf.equal(totals, zero) | tf.equal(x, inf), zero, moved))
