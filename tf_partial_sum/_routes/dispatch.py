"""Hands a checked call to its route, and gives the results the form of the input."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.masked import refuse_used
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._operands.reductions import FLOAT, PLACE, REDUCTIONS
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.logits import precise_attention
from tf_partial_sum._routes.scalars import scalar


def pool(
    call: Call, names: tuple[str, ...], empties: tuple[Any, ...], name: str | None = None
) -> list[Any]:
    """Takes an empty value, or None, for each reduction."""
    _check_masked(call)
    if call.nesting is None:
        return _pool_dense(call, names, empties, name)
    plan = plan_for(names, empties, call.x.dtype, call.weights is not None)
    is_place = [REDUCTIONS[reduction].family == PLACE for reduction in names]
    own = tuple(None if place else empty for place, empty in zip(is_place, empties, strict=True))
    results = _pool_dense(call, names, own, name)
    return [
        call.nesting.per_group(call.nesting.within_row(result, empty) if place else result)
        for result, place, empty in zip(results, is_place, plan.empties, strict=True)
    ]


def _check_masked(call: Call) -> None:
    if call.hidden:
        axis = None if call.geometry is None else call.geometry.axis
        refuse_used(call.hidden, call.x, call.grouping._replace(axis=axis), call.weights)


def _pool_dense(
    call: Call, names: tuple[str, ...], empties: tuple[Any, ...], name: str | None
) -> list[tf.Tensor]:
    plan = plan_for(names, empties, call.x.dtype, call.weights is not None)
    if call.is_mask_sound is not None:
        results = _pool_dense(call._replace(is_mask_sound=None), names, empties, name)
        return [_nan_for_a_bad_mask(call, result) for result in results]
    if call.logits is not None and "attention" in names:
        rounded = call._replace(logits=None)
        return [
            precise_attention(call, empty, name)
            if reduction == "attention"
            else _pool_dense(rounded, (reduction,), (empty,), name)[0]
            for reduction, empty in zip(names, empties, strict=True)
        ]
    results = route().pool(call, plan, name)
    if any(plan.empties) and call.x.dtype.is_complex:
        # The routes see pairs of reals, and have put the real part into both.
        [count] = _pool_dense(call._replace(x=tf.math.real(call.x)), ("count",), (None,), None)
        pairs = zip(results, plan.empties, strict=True)
        return [tf.where(count > 0, result, scalar(empty, result.dtype)) for result, empty in pairs]
    return results


def _nan_for_a_bad_mask(call: Call, result: tf.Tensor) -> tf.Tensor:
    """XLA and converters drop the assertion."""
    if call.is_mask_sound is None or not result.dtype.is_floating:
        return result
    return result * tf.cast(tf.where(call.is_mask_sound, 1.0, math.nan), result.dtype)


def softmax(call: Call, name: str | None = None) -> Any:
    if KINDS.get(call.x.dtype) != FLOAT:
        raise TypeError(f"softmax needs float data, but x is {call.x.dtype.name}; cast it first")
    _check_masked(call)
    shares = _nan_for_a_bad_mask(call, route().softmax(call, name))
    return shares if call.nesting is None else call.nesting.per_row(shares)


def zero_if(holds: tf.Tensor, dtype: tf.DType, fault: str) -> tf.Tensor:
    """An assertion that XLA and converters keep: a bad split raises there, or else gives NaN."""
    splits = tf.stack([0, tf.where(holds, 1, 2)])
    call = read_call(tf.zeros([1], dtype), Grouping("splits", splits))
    return route().pool(call, plan_for(("sum",), (None,), dtype, False)._replace(fault=fault))[0][0]
