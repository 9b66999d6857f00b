"""The op Select: its calls, its gradient and its vectorized form."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import is_for_forward_mode, loop_output, vectorizes
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.plan import Plan, bits_of
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.native import library, ops
from tf_partial_sum._routes.native.gradients import may_be_sparse, slices_of
from tf_partial_sum._routes.native.vectorize import stack_pool
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import shape_tensor

_SOURCES = ("lower", "upper", "top_source")  # which count the elements of x


class Asked(NamedTuple):
    """What the op is to find. cc/core/selection.h lists the statistics."""

    statistics: Sequence[str]
    quantiles: Sequence[Fraction]  # one for each statistic
    k: int = 0
    skipna: bool = False


def _run(
    x: tf.Tensor, grouping: Grouping, asked: Asked, empty: Any, name: str | None = None
) -> list[tf.Tensor]:
    dtypes = {"quantile": accumulator(x.dtype), "fraction": accumulator(x.dtype), "top": x.dtype}
    grouping = ops.counted(grouping)
    results: list[tf.Tensor] = library.ops.partial_sum_select(
        x,
        ops.listed(grouping.index),
        ops.listed(grouping.num_groups),
        ops.listed(grouping.mask),
        ops.listed(grouping.gather),
        empty if tf.is_tensor(empty) else scalar(empty, tf.int64),
        grouping.kind,
        ops.listed(grouping.axis),
        asked.statistics,
        [quantile.numerator for quantile in asked.quantiles],
        [quantile.denominator for quantile in asked.quantiles],
        [dtypes.get(statistic, tf.int64) for statistic in asked.statistics],
        asked.k,
        asked.skipna,
        grouping.dense_table,
        name=name,
    )
    return results


def _read_asked(op: tf.Operation) -> Asked:
    return Asked(
        [tf.compat.as_str(statistic) for statistic in op.get_attr("statistics")],
        list(map(Fraction, op.get_attr("numerators"), op.get_attr("denominators"))),
        op.get_attr("k"),
        op.get_attr("skipna"),
    )


def select(x: tf.Tensor, grouping: Grouping, plan: Plan, name: str | None) -> list[tf.Tensor]:
    quantiles = [REDUCTIONS[reduction].quantile for reduction in plan.reductions]
    asked = Asked(
        ["nunique" if quantile is None else "quantile" for quantile in quantiles],
        [quantile or Fraction() for quantile in quantiles],
        skipna=plan.missing.skipna,
    )
    empty = [bits_of(np.float32(each) if each.itemsize == 2 else each) for each in plan.empties]
    pairs = zip(_run(x, grouping, asked, empty, name), plan.dtypes, strict=True)
    return [result if result.dtype == dtype else tf.cast(result, dtype) for result, dtype in pairs]


def top_k(
    x: tf.Tensor, grouping: Grouping, k: int, empty: np.generic, name: str | None
) -> tuple[tf.Tensor, tf.Tensor]:
    asked = Asked(["top", "top_place"], [Fraction()] * 2, k)
    values, places = _run(x, grouping, asked, [bits_of(empty), -1], name)
    return values, places


def _terms(
    x: tf.Tensor, grouping: Grouping, asked: Asked, upstreams: Sequence[tf.Tensor]
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """The terms of the gradient, and their sources. The op finds those again, to keep none."""
    if asked.statistics[0] == "top":
        sources = _run(
            x,
            grouping,
            asked._replace(statistics=["top_source"] * len(upstreams)),
            [-1] * len(upstreams),
        )
        return [tf.cast(upstream, accumulator(x.dtype)) for upstream in upstreams], sources
    asked = asked._replace(
        statistics=["lower", "upper", "fraction"] * len(upstreams),
        quantiles=[quantile for quantile in asked.quantiles for _ in range(3)],
    )
    found, terms, sources = _run(x, grouping, asked, [-1, -1, 0] * len(upstreams)), [], []
    for at, upstream in enumerate(upstreams):
        lower, upper, share = found[3 * at : 3 * at + 3]
        terms += [upstream * (scalar(1, share.dtype) - share), upstream * share]
        sources += [
            lower,
            tf.where(tf.equal(share, tf.zeros_like(share)), scalar(-1, tf.int64), upper),
        ]
    return terms, sources


def _joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)


def _add_up(terms: tf.Tensor, sources: tf.Tensor, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The shape is int32, as XLA takes no other for a dynamic one."""
    with on_the_host():
        size = tf.reduce_prod(tf.cast(shape, tf.int64))
    return tf.cast(
        tf.reshape(ops.reduce("sum", terms, Grouping("ids", sources, size)), shape), dtype
    )


def _rows_used(table: tf.Tensor, grouping: Grouping, result: tf.Tensor) -> tf.Tensor:
    """Those of a table, which the gradient of a sum over any one column lists."""
    with on_the_host():
        height = shape_tensor(table)[:1]
        shape = shape_tensor(result)[: tf.rank(grouping.gather) - (grouping.index is None)]
    column = grouping._replace(axis=None)
    return ops.spread(["sum"], [tf.zeros(shape)], height, column, sparse=True)[1]


@tf.RegisterGradient("PartialSum>Select")
def _select_gradient(op: tf.Operation, *gradients: Any) -> list[Any]:
    x, grouping, asked = op.inputs[0], ops.read_op(op, op.inputs).grouping, _read_asked(op)
    others = [None] * (len(op.inputs) - 1)
    used = [
        (statistic, quantile, tf.convert_to_tensor(gradient))
        for statistic, quantile, gradient in zip(*asked[:2], gradients, strict=True)
        if gradient is not None and statistic in ("quantile", "top")
    ]
    if not used or not x.dtype.is_floating:
        return [None, *others]
    statistics, quantiles, upstreams = zip(*used, strict=True)
    asked = asked._replace(statistics=statistics, quantiles=quantiles)
    terms, sources = map(_joined, _terms(tf.stop_gradient(x), grouping, asked, upstreams))
    if not may_be_sparse(grouping) or is_for_forward_mode(upstreams[0]):
        return [_add_up(terms, sources, tf.shape(x), x.dtype), *others]
    rows = _rows_used(x, grouping, op.outputs[0])
    with on_the_host():
        width = tf.reduce_prod(shape_tensor(x)[1:])
        shape = tf.concat([tf.shape(rows), tf.shape(x)[1:]], 0)
    moved = tf.searchsorted(rows, sources // width, out_type=tf.int64) * width + sources % width
    sums = _add_up(terms, tf.where(sources < 0, sources, moved), shape, x.dtype)
    return [slices_of(x, sums, rows), *others]


@vectorizes("PartialSum>Select")
def _select(loop: Any) -> list[Any]:
    call, asked = stack_pool(loop, "empty"), _read_asked(loop.op)
    results = _run(call.x, call.grouping, asked, loop.inputs[-1].t)
    if loop.input(0).is_stacked:
        each = tf.reduce_prod(tf.shape(loop.input(0).t, tf.int64)[1:])
        results = [
            tf.where(result < 0, result, result % each) if statistic in _SOURCES else result
            for statistic, result in zip(asked.statistics, results, strict=True)
        ]
    return [loop_output(result) for result in results]
