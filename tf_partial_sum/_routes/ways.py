"""Splits a list of reductions between the ways to compute them, and composes what no op does."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.dtypes import KINDS, accumulator
from tf_partial_sum._operands.missing import DEFAULTS, Missing
from tf_partial_sum._operands.plan import Plan, plan_for, result_dtype
from tf_partial_sum._operands.reductions import (
    COMPLEX,
    FLOAT,
    NEVER,
    ORDER_STATISTICS,
    REDUCTIONS,
)
from tf_partial_sum._routes import native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.columns import as_reals, by_column, gathered, with_ones
from tf_partial_sum._routes.counts import ddof_of, fewest_rows, has_enough, with_ddof
from tf_partial_sum._routes.logits import precise_attention
from tf_partial_sum._routes.native.missing import can_skip
from tf_partial_sum._routes.scalars import scalar

Names = tuple[str, ...]
Empties = tuple[Any, ...]
# It has the arguments of `pool_dense`, and gets all the reductions of a list that chose it.
Way = Callable[[Call, Names, Empties, Missing, str | None], list[tf.Tensor]]


def results_of(call: Call, names: Names, empties: Empties) -> Plan:
    """Raises unless the call can have these."""
    return plan_for(names, empties, call.x.dtype, call.weights is not None)


def pool_dense(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None = None
) -> list[tf.Tensor]:
    """The mask and the weights must have their full shapes."""
    if missing.skipna and KINDS.get(call.x.dtype) not in (FLOAT, COMPLEX):
        missing = missing._replace(skipna=False)
    if call.weights is not None and any(ddof_of(reduction, missing) for reduction in names):
        raise ValueError(f"with weights, var and std need ddof=0, not {missing.ddof}")
    ways = [_way(call, reduction, missing) for reduction in names]
    if set(ways) == {_fold}:
        return _fold(call, names, empties, missing, name)
    results_of(call, names, empties)
    results: dict[int, tf.Tensor] = {}
    for way in dict.fromkeys(ways):
        places = [at for at, each in enumerate(ways) if each is way]
        own = tuple(names[at] for at in places)
        weighs = any(REDUCTIONS[reduction].weights != NEVER for reduction in own)
        part = call if weighs else call._replace(weights=None, logits=None)
        computed = way(part, own, tuple(empties[at] for at in places), missing, name)
        results.update(zip(places, computed, strict=True))
    return [results[at] for at in range(len(names))]


def _way(call: Call, reduction: str, missing: Missing) -> Way:
    """All but the last few take one step, and hand the rest back to `pool_dense`."""
    row = REDUCTIONS[reduction]
    if row.of_bools and call.x.dtype == tf.bool:
        return _of_bools
    is_precise = call.logits is not None and reduction == "attention"
    is_selected = row.family in ORDER_STATISTICS
    if missing != DEFAULTS:
        dtype, weighted = call.x.dtype, call.weights is not None
        # The op Pool has min_count and ddof, and skipna for what is common.
        is_ours = route() is native and not (is_precise or is_selected or dtype.is_complex)
        if (missing.min_count > 1 or missing.ddof) and not is_ours:
            return _with_counts
        if missing.skipna and not (
            is_selected or (is_ours and can_skip(reduction, dtype, weighted))
        ):
            widens = is_ours and can_skip(reduction, accumulator(dtype), weighted)
            return _widened if widens else _by_column
    return _select if is_selected else _attend_precisely if is_precise else _fold


def _fold(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    plan = results_of(call, names, empties)
    plan = plan if missing is DEFAULTS else plan._replace(missing=missing)
    results: list[tf.Tensor] = route().pool(call, plan, name)
    if any(plan.empties) and call.x.dtype.is_complex:
        # The routes see pairs of reals, and have put the real part into both.
        filled = _count(call, missing) > 0
        pairs = zip(results, plan.empties, strict=True)
        return [tf.where(filled, result, scalar(empty, result.dtype)) for result, empty in pairs]
    return results


def _select(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    plan = results_of(call, names, empties)._replace(missing=missing)
    if call.has_sparse_gradient:  # which only a fold can give on every route

        def fold(each: Call, *rest: Any) -> Any:
            return route().pool(each._replace(has_sparse_gradient=True), *rest)

        call = gathered(call, fold)._replace(has_sparse_gradient=False)
    results: list[tf.Tensor] = route().select(call, plan, name)
    return results


def _count(call: Call, missing: Missing) -> tf.Tensor:
    """Of complex numbers."""
    call = as_reals(call, route().pool) if missing.skipna else call._replace(x=tf.math.real(call.x))
    return pool_dense(call, ("count",), (None,), Missing(missing.skipna))[0]


def _attend_precisely(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    return [precise_attention(call, empty, name) for empty in empties]


def _by_column(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    columns, restore = by_column(call, route().pool)
    results = pool_dense(columns, names, empties, missing._replace(skipna=False), name)
    return [restore(result) for result in results]


def _widened(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    """For 16-bit floats."""
    dtypes, call = results_of(call, names, empties).dtypes, gathered(call, route().pool)
    wide = call._replace(x=tf.cast(call.x, tf.float32))
    return list(map(tf.cast, pool_dense(wide, names, empties, missing, name), dtypes))


def _of_bools(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    call, results = gathered(call, route().pool), []
    for reduction, empty in zip(names, empties, strict=True):
        dtype = result_dtype(reduction, tf.bool)
        numbers = call._replace(x=tf.cast(call.x, dtype if dtype.is_floating else route().COUNTER))
        [result] = pool_dense(numbers, (reduction,), (empty,), missing, name)
        results.append(tf.cast(result, dtype))
    return results


def _with_counts(
    call: Call, names: Names, empties: Empties, missing: Missing, name: str | None
) -> list[tf.Tensor]:
    """`min_count` and `ddof` only change what becomes of a result."""
    rest = Missing(missing.skipna)
    if all(fewest_rows(reduction, missing) == 1 for reduction in names):
        return pool_dense(call, names, empties, rest, name)
    if call.x.dtype.is_complex:
        results, counts = pool_dense(call, names, empties, rest, name), _count(call, missing)
    elif ("count", None) in (pairs := list(zip(names, empties, strict=True))):
        results = pool_dense(call, names, empties, rest, name)
        counts = results[pairs.index(("count", None))]
    else:
        *results, counts = pool_dense(call, (*names, "count"), (*empties, None), rest, name)
    is_spoiled = _is_spoiled(call, counts)
    for at, empty in enumerate(results_of(call, names, empties).empties):
        if fewest_rows(names[at], missing) > 1:
            values = with_ddof(results[at], counts, names[at], missing)
            stays = has_enough(counts, names[at], missing) | is_spoiled
            results[at] = route().fill(values, stays, empty)
    return results


def _is_spoiled(call: Call, like: tf.Tensor) -> tf.Tensor:
    """Where nothing can raise, a bad index turns its group NaN, and `empty` must not hide that."""
    if tf.executing_eagerly() or (route() is native and not tracing_for_xla()):
        return tf.constant(False)
    grouping = call.grouping
    if grouping.gather is None:
        zeros, axis = tf.zeros_like(call.x, tf.float32), grouping.axis
    else:
        zeros, axis = tf.zeros(tf.shape(call.x)[:1]), None
    probe = read_call(zeros, grouping, grouping.mask, None, grouping.gather, axis, warns=False)
    [sums] = pool_dense(probe, ("sum",), (None,), DEFAULTS)
    return with_ones(tf.math.is_nan(sums), like)
