"""The gradient of a Pool with `skipna`, `min_count` or `ddof`, none of which Spread knows."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import Plan, plan_for
from tf_partial_sum._routes.columns import by_column
from tf_partial_sum._routes.counts import fewest_rows, has_enough, with_ddof
from tf_partial_sum._routes.native import ops
from tf_partial_sum._routes.scalars import scalar

# Each is a sum over this power of the count.
_QUOTIENTS = {"sum": 0, "mean": 1, "sqrt_n": 0.5}
_SKIPPING = (*_QUOTIENTS, "min", "max", "var", "std", "count")


def can_skip(name: str, dtype: tf.DType, weighted: bool) -> bool:
    """As CanSkip of cc/core/missing.h."""
    return name in _SKIPPING and dtype in (tf.float32, tf.float64) and not weighted


def plain_upstreams(
    names: Sequence[str],
    upstreams: Sequence[tf.Tensor],
    x: tf.Tensor,
    grouping: Grouping,
    missing: Missing,
) -> tuple[Sequence[str], Sequence[tf.Tensor]]:
    """Reductions and upstreams that have the same gradient with no `min_count` and no `ddof`.

    With `skipna`, quotients become one sum if there is nothing else.
    """
    are_sums = missing.skipna and all(name in _QUOTIENTS for name in names)
    needs_counts = are_sums and set(names) != {"sum"}
    if not needs_counts and all(fewest_rows(name, missing) == 1 for name in names):
        return names, upstreams
    plan = plan_for(("count",), (None,), x.dtype, False)._replace(missing=Missing(missing.skipna))
    [counts], plain = ops.pool(x, grouping, None, plan), []
    for name, upstream in zip(names, upstreams, strict=True):
        if fewest_rows(name, missing) > 1:
            upstream = tf.where(has_enough(counts, name, missing), upstream, scalar(0, x.dtype))
        if are_sums and name != "sum":
            sizes = tf.maximum(tf.cast(counts, x.dtype), scalar(1, x.dtype))
            upstream /= sizes if _QUOTIENTS[name] == 1 else tf.sqrt(sizes)
        plain.append(with_ddof(upstream, counts, name, missing))
    return (["sum"], [tf.add_n(plain)]) if are_sums else (names, plain)


def without_nan_rows(gradient: Any, x: tf.Tensor) -> Any:
    """From the gradient of a sum to that of one that skips."""
    if isinstance(gradient, tf.IndexedSlices):
        values = without_nan_rows(gradient.values, tf.gather(x, gradient.indices))
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return tf.where(tf.math.is_nan(x), scalar(0, x.dtype), gradient)


def _pool(call: Call, plan: Plan) -> list[tf.Tensor]:
    return ops.pool(call.x, call.grouping, None, plan)


def pull_back_by_column(
    names: Sequence[str], upstreams: Sequence[tf.Tensor], x: tf.Tensor, grouping: Grouping
) -> Any:
    plan = plan_for(tuple(names), (None,) * len(names), x.dtype, False)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        call = read_call(x, grouping, grouping.mask, None, grouping.gather, grouping.axis, False)
        columns, restore = by_column(call, _pool)
        results = [restore(result) for result in _pool(columns, plan)]
    return tape.gradient(results, x, list(upstreams))
