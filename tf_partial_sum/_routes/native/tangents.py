"""Second derivatives and forward mode.

Spread applies the transposed Jacobian of Pool to the upstreams. So its gradient for an upstream is
the Jacobian itself applied to a tangent, and that formula's own gradient gives the rest.
"""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.reductions import NEVER, REDUCTIONS
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.sizes import Size, TensorSizes

Weights: TypeAlias = tf.Tensor | None


class Members:
    """One row for each pair of a group and a row in it, so that no two groups share one.

    With weights a row is `[heads, columns]`, and its weights are `[heads, 1]`.
    """

    def __init__(self, call: ops.Recorded) -> None:
        grouping, x_shape = call.grouping, call.x_shape
        result_shape = tf.shape(call.upstreams[0], tf.int64)
        shape, batch_rank, axis = TensorSizes().geometry(x_shape, grouping)
        of_rows, of_groups = shape[: axis + 1], result_shape[: axis + (grouping.kind != "whole")]
        parts = [shape[axis + 1 :]]
        if call.weights is not None:
            cut = tf.rank(call.weights)
            parts = [shape[axis + 1 : cut], shape[cut:]]
        self.row_shape = [tf.reduce_prod(part) for part in parts]
        self.all_positions, self.count = tf.reduce_prod(of_rows), tf.reduce_prod(of_groups)
        if grouping.kind == "ranges":
            self.positions, ids = _expand_ranges(grouping, of_rows, batch_rank)
        else:
            numbers = tf.reshape(tf.cast(tf.range(1, self.count + 1), tf.float64), of_groups)
            plain = grouping._replace(gather=None, axis=-1)
            numbers = ops.spread(["sum"], [numbers], of_rows, plain)[0]
            self.positions = tf.range(self.all_positions)
            ids = tf.reshape(tf.cast(numbers, tf.int64) - 1, [-1])
        self.ids = ids
        self.grouping = Grouping("ids", ids, self.count, axis=0)
        self.rows, self.all_rows = self.positions, self.all_positions
        if grouping.gather is not None:
            gather = tf.reshape(tf.cast(grouping.gather, tf.int64), [-1])
            self.rows, self.all_rows = tf.gather(gather, self.positions), x_shape[0]

    def take(self, values: tf.Tensor, per_row: bool = False) -> tf.Tensor:
        """The members' part of x, or of the weights. Unused members get 0."""
        heads = self.row_shape[0]
        shape = [self.all_positions, heads, 1] if per_row else [self.all_rows, *self.row_shape]
        table = tf.reshape(tf.cast(values, accumulator(values.dtype)), shape)
        rows = self.positions if per_row else self.rows
        return ops.reduce(
            "sum", table, Grouping("lengths", tf.ones_like(rows), None, self.ids >= 0, rows)
        )

    def put(self, values: tf.Tensor, like: tf.Tensor, per_row: bool = False) -> tf.Tensor:
        """The transpose of `take`."""
        rows, count = (
            (self.positions, self.all_positions) if per_row else (self.rows, self.all_rows)
        )
        grouping = Grouping("ids", tf.where(self.ids >= 0, rows, -1), count)
        return _like(ops.reduce("sum", values, grouping), like)

    def reduce(self, name: str, values: tf.Tensor, w: tf.Tensor | None = None) -> tf.Tensor:
        return ops.reduce(name, values, self.grouping, None if w is None else w[..., 0])

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return self.reduce("sum", values)

    def centre(self, values: tf.Tensor, centres: tf.Tensor) -> tf.Tensor:
        return values - ops.to_rows(centres, values, self.grouping)


def _like(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(values, tf.shape(like, tf.int64)), like.dtype)


def _expand_ranges(
    grouping: Grouping, of_rows: tf.Tensor, batch_rank: Size
) -> tuple[tf.Tensor, tf.Tensor]:
    shape = tf.shape(grouping.index, tf.int64)
    batch, outer = tf.reduce_prod(of_rows[:batch_rank]), tf.reduce_prod(of_rows[batch_rank:-1])
    ranges = tf.reshape(tf.cast(grouping.index, tf.int64), [batch, 1, shape[-2], 2])
    ranges += tf.reshape(tf.range(batch * outer) * of_rows[-1], [batch, outer, 1, 1])
    members = tf.ragged.range(tf.reshape(ranges[..., 0], [-1]), tf.reshape(ranges[..., 1], [-1]))
    ids = members.value_rowids()
    if grouping.mask is not None:
        ids = tf.where(tf.gather(tf.reshape(grouping.mask, [-1]), members.values), ids, -1)
    return members.values, ids


def _extreme(name: str) -> Callable[[Members, tf.Tensor, tf.Tensor], tf.Tensor]:
    def tangent(members: Members, x: tf.Tensor, dx: tf.Tensor) -> tf.Tensor:
        ones = tf.ones([members.count, *members.row_shape], x.dtype)
        shape, fixed = tf.shape(x, tf.int64), tf.stop_gradient(x)
        shares = ops.spread([name], [ones], shape, members.grouping, fixed)[0]
        return members.sum(tf.math.multiply_no_nan(dx, shares))

    return tangent


def _variance(
    members: Members, x: tf.Tensor, dx: tf.Tensor, w: Weights = None, dw: Weights = None
) -> tf.Tensor:
    for _ in range(2):  # the second round removes the rounding of a large mean
        x = members.centre(x, members.reduce("mean", x, w))
    change = 2 * members.reduce("mean", x * dx, w)
    if w is None:
        return change
    excess = members.centre(x * x, members.reduce("var", x, w))
    return change + tf.math.divide_no_nan(members.sum(dw * excess), members.sum(w))


def _deviation(
    members: Members, x: tf.Tensor, dx: tf.Tensor, w: Weights = None, dw: Weights = None
) -> tf.Tensor:
    return tf.math.divide_no_nan(_variance(members, x, dx, w, dw), 2 * members.reduce("std", x, w))


def _product(members: Members, x: tf.Tensor, dx: tf.Tensor) -> tf.Tensor:
    """In the order of the groups, the rows before a row and the rows after it are two ranges."""
    keys = tf.where(members.ids >= 0, members.ids, members.count)
    order = tf.argsort(keys, stable=True)
    ids, places = tf.gather(keys, order), tf.range(tf.size(keys, tf.int64))
    own = tf.math.invert_permutation(order)
    x = ops.reduce("sum", x, Grouping("ids", own, tf.size(own, tf.int64)))
    others = tf.ones_like(x)
    for bounds in (
        [tf.searchsorted(ids, ids, "left", tf.int64), places],
        [places + 1, tf.searchsorted(ids, ids, "right", tf.int64)],
    ):
        ranges = tf.stack(bounds, 1) * tf.cast(ids < members.count, tf.int64)[:, None]
        others *= ops.reduce("prod", x, Grouping("ranges", ranges))
    return members.sum(dx * ops.to_rows(others, dx, Grouping("ids", own)))


_UNWEIGHTED: dict[str, Callable[[Members, tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "min": _extreme("min"),
    "max": _extreme("max"),
    "var": _variance,
    "std": _deviation,
    "prod": _product,
    "logsumexp": lambda members, x, dx: members.sum(ops.softmax(x, members.grouping) * dx),
}


def _attention(
    members: Members, x: tf.Tensor, dx: tf.Tensor, w: tf.Tensor, dw: tf.Tensor
) -> tf.Tensor:
    shares = ops.softmax(w, members.grouping)
    return members.sum(shares * (dx + dw * members.centre(x, members.sum(shares * x))))


def _weighted_sum(
    members: Members, x: tf.Tensor, dx: tf.Tensor, w: tf.Tensor, dw: tf.Tensor
) -> tf.Tensor:
    return members.sum(w * dx + dw * x)


def _over_norm(power: int) -> Callable[..., tf.Tensor]:
    """For Σwx / (Σw^power)^(1 / power), where the power is 1 or 2."""

    def tangent(
        members: Members, x: tf.Tensor, dx: tf.Tensor, w: tf.Tensor, dw: tf.Tensor
    ) -> tf.Tensor:
        slope = w if power == 2 else 1
        norm, growth = members.sum(slope * w), members.sum(slope * dw)
        is_empty = tf.equal(norm, 0)
        norm = tf.where(is_empty, tf.ones_like(norm), norm)
        change = _weighted_sum(members, x, dx, w, dw) - members.sum(w * x) / norm * growth
        return tf.where(is_empty, tf.zeros_like(change), change / norm ** (1 / power))

    return tangent


_WEIGHTED: dict[str, Callable[..., tf.Tensor]] = {
    "sum": _weighted_sum,
    "mean": _over_norm(1),
    "sqrt_n": _over_norm(2),
    "var": _variance,
    "std": _deviation,
    "attention": _attention,
}


def differentiate_spread(
    call: ops.Recorded, dx: tf.Tensor | None, dw: Weights
) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
    """The gradients of Spread for its upstreams, x and weights, given those of its outputs."""
    if call.grouping.kind == "ranges" and tracing_for_xla():
        raise ValueError(
            f"XLA cannot compile second derivatives or forward mode of {call.reductions} over "
            "ranges, whose total length is not known; use another grouping or jit_compile=False"
        )
    members = Members(call)
    x, w = members.take(call.x), None
    dx = tf.zeros_like(x) if dx is None else members.take(dx)
    if call.weights is not None:
        w = members.take(call.weights, per_row=True)
        dw = tf.zeros_like(w) if dw is None else members.take(dw, per_row=True)

    def tangent(name: str) -> tf.Tensor:
        if w is not None and REDUCTIONS[name].weights != NEVER:
            return _WEIGHTED[name](members, x, dx, w, dw)
        if REDUCTIONS[name].is_linear:
            return members.reduce(name, dx)
        return _UNWEIGHTED[name](members, x, dx)

    sources = [x, *ops.listed(w)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        tangents = [tangent(name) for name in call.reductions]
    upstreams = [_like(upstream, tangents[0]) for upstream in call.upstreams]
    of_x, *of_w = tape.gradient(tangents, sources, upstreams, tf.UnconnectedGradients.ZERO)
    others = {"x": members.put(of_x, call.x)}
    if of_w:
        others["weights"] = members.put(of_w[0], call.weights, per_row=True)
    return [_like(tangent, call.upstreams[0]) for tangent in tangents], others
