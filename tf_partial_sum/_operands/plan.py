"""The results that a call asks for: checked against the dtype once, and remembered."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.inputs import as_constant
from tf_partial_sum._operands.missing import DEFAULTS, Missing
from tf_partial_sum._operands.reductions import (
    COMPLEX,
    FLOAT,
    REDUCTIONS,
    check_reductions,
    names_of,
)


class Plan(NamedTuple):
    """One entry for each result. Aliases have become the names that the ops know."""

    reductions: tuple[str, ...]
    dtypes: tuple[tf.DType, ...]
    empties: tuple[np.generic, ...]
    empty_bits: tuple[int, ...]  # of the real part
    has_free_empty: bool = False  # whether one may be any number, not just the default or 0
    fault: str = ""  # if set, the native route's message for a bad index
    missing: Missing = DEFAULTS


def result_dtype(name: str, dtype: tf.DType) -> tf.DType:
    reduction = REDUCTIONS[name]
    if dtype == tf.bool and reduction.of_bools:
        return tf.as_dtype(reduction.of_bools)
    return tf.int64 if reduction.is_index else dtype


def empties_for(reduce: Any, empty: Any, dtype: tf.DType) -> tuple[Any, ...]:
    """One for each reduction. In a list, a NaN is for the results that can hold one."""
    names = names_of(reduce)
    if empty is None:
        return (None,) * len(names)
    empty = as_constant("empty", empty)
    if isinstance(reduce, str) or empty == empty:
        return (empty,) * len(names)
    kinds = (KINDS.get(result_dtype(name, dtype)) for name in names)
    return tuple(empty if kind in (FLOAT, COMPLEX) else None for kind in kinds)


def empty_value(name: str, dtype: tf.DType, empty: Any) -> np.generic:
    value = REDUCTIONS[name].empty if empty is None else empty
    try:
        with np.errstate(over="ignore"):
            held: np.generic = dtype.as_numpy_dtype(value)
        if dtype.is_floating or dtype.is_complex:
            fits = bool(np.isfinite(held)) == bool(np.isfinite(complex(value)))
        else:
            fits = held.item() == value
    except (OverflowError, TypeError, ValueError):
        fits = False
    if not fits:
        raise ValueError(f"empty={value!r} does not fit the {dtype.name} result of {name!r}")
    return held


def bits_of(value: np.generic) -> int:
    return int.from_bytes(value.real.tobytes(), "little", signed=value.real.itemsize == 8)


@functools.lru_cache(maxsize=1024)
def _plan(
    names: tuple[str, ...], empties: tuple[Any, ...], dtype: tf.DType, weighted: bool, _: str
) -> Plan:
    check_reductions(names, KINDS.get(dtype), dtype.name, weighted)
    dtypes = tuple(result_dtype(name, dtype) for name in names)
    values = tuple(map(empty_value, names, dtypes, empties))
    known_as = tuple(REDUCTIONS[name].alias_of or name for name in names)
    return Plan(known_as, dtypes, values, tuple(map(bits_of, values)), any(empties))


def plan_for(
    names: tuple[str, ...], empties: tuple[Any, ...], dtype: tf.DType, weighted: bool
) -> Plan:
    # The text tells -0.0 from 0.0, which are equal as keys.
    return _plan(names, empties, dtype, weighted, repr(empties))


def with_empty(plan: Plan, empty: int) -> Plan:
    values = tuple(dtype.as_numpy_dtype(empty) for dtype in plan.dtypes)
    return plan._replace(
        empties=values, empty_bits=tuple(map(bits_of, values)), has_free_empty=False
    )
