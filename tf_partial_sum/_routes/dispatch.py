"""Hands a checked call to its route, and gives the results the form of the input."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import require_floats
from tf_partial_sum._operands.masked import refuse_used
from tf_partial_sum._operands.missing import DEFAULTS, Missing
from tf_partial_sum._operands.plan import empty_value, plan_for
from tf_partial_sum._operands.reductions import PLACE, REAL, REDUCTIONS
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size, TensorSizes
from tf_partial_sum._routes.stretch import stretch_call, stretched
from tf_partial_sum._routes.ways import pool_dense, results_of


def pool(
    call: Call,
    names: tuple[str, ...],
    empties: tuple[Any, ...],
    name: str | None = None,
    missing: Missing = DEFAULTS,
) -> list[Any]:
    """Takes an empty value, or None, for each reduction."""
    call = prepared(call)
    if call.nesting is None:
        results = pool_dense(call, names, empties, missing, name)
        return [_nan_for_a_bad_mask(call, result) for result in results]
    plan = results_of(call, names, empties)
    is_place = [REDUCTIONS[reduction].family == PLACE for reduction in names]
    own = tuple(None if place else empty for place, empty in zip(is_place, empties, strict=True))
    results = [_nan_for_a_bad_mask(call, r) for r in pool_dense(call, names, own, missing, name)]
    return [
        call.nesting.per_group(call.nesting.within_row(result, empty) if place else result)
        for result, place, empty in zip(results, is_place, plan.empties, strict=True)
    ]


def top_k(call: Call, k: int, empty: Any, name: str | None = None) -> tuple[Any, Any]:
    if KINDS.get(call.x.dtype) not in REAL:
        raise TypeError(f"top_k needs float or integer data, but x is {call.x.dtype.name}")
    empty = empty_value("top_k", call.x.dtype, 0 if empty is None else empty)
    values, places = route().top_k(prepared(call), k, empty, name)
    values = _nan_for_a_bad_mask(call, values)
    if call.nesting is None:
        return values, places
    places = call.nesting.within_row(places, scalar(-1, tf.int64))
    return call.nesting.per_group(values), call.nesting.per_group(places)


def prepared(call: Call) -> Call:
    if call.hidden:
        axis = None if call.geometry is None else call.geometry.axis
        refuse_used(call.hidden, call.x, call.grouping._replace(axis=axis), call.weights)
    return stretch_call(call)


def _nan_for_a_bad_mask(call: Call, result: tf.Tensor) -> tf.Tensor:
    """XLA and converters drop the assertion."""
    if call.is_mask_sound is None or not result.dtype.is_floating:
        return result
    return result * tf.cast(tf.where(call.is_mask_sound, 1.0, math.nan), result.dtype)


def per_row(call: Call, result: tf.Tensor) -> Any:
    result = _nan_for_a_bad_mask(call, result)
    return result if call.nesting is None else call.nesting.per_row(result)


def softmax(call: Call, name: str | None = None) -> Any:
    require_floats("softmax", call.x.dtype)
    return per_row(call, route().softmax(prepared(call), name))


def log_softmax(call: Call, name: str | None = None) -> Any:
    require_floats("log_softmax", call.x.dtype)
    return per_row(call, route().log_softmax(prepared(call), name))


def dot(call: Call, name: str | None = None) -> Any:
    products = route().dot(prepared(call), name)
    if call.geometry is not None:
        products.set_shape(call.geometry.data[:-1])
    return per_row(call, products)


def broadcast(call: Call, rows: Size, name: str | None = None) -> tf.Tensor:
    """Takes what `read_broadcast` gives."""
    x, grouping, geometry = call.x, call.grouping, call.geometry
    if grouping.mask is not None:
        mask = stretched(
            grouping.mask, geometry, lambda: TensorSizes().geometry_of_broadcast(x, grouping, rows)
        )
        call = call._replace(grouping=grouping._replace(mask=mask))
    result = route().broadcast(call, rows, name)
    if geometry is not None:
        result.set_shape(geometry.data)
    return per_row(call, result)


def zero_if(holds: tf.Tensor, dtype: tf.DType, fault: str) -> tf.Tensor:
    """An assertion that XLA and converters keep: a bad split raises there, or else gives NaN."""
    splits = tf.stack([0, tf.where(holds, 1, 2)])
    call = read_call(tf.zeros([1], dtype), Grouping("splits", splits))
    return route().pool(call, plan_for(("sum",), (None,), dtype, False)._replace(fault=fault))[0][0]
