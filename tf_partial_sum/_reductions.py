"""What each reduction accepts and returns. cc/core/reductions.h has the arithmetic."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

FLOAT, INTEGER, COMPLEX, BOOL = "float", "integer", "complex", "bool"
REAL = (FLOAT, INTEGER)
ANY = (FLOAT, INTEGER, COMPLEX, BOOL)


class Reduction(NamedTuple):
    kinds: tuple[str, ...]  # of data
    empty: float = 0
    takes_weights: bool = False
    is_linear: bool = False  # without weights
    is_index: bool = False  # the result is int64, and has no gradient
    alias_of: str | None = None


REDUCTIONS = {
    "sum": Reduction((*REAL, COMPLEX), takes_weights=True, is_linear=True),
    "mean": Reduction((*REAL, COMPLEX), takes_weights=True, is_linear=True),
    "sqrt_n": Reduction((FLOAT, COMPLEX), takes_weights=True, is_linear=True),
    "prod": Reduction(REAL, empty=1),
    "min": Reduction(REAL),
    "max": Reduction(REAL),
    "argmin": Reduction(REAL, empty=-1, is_index=True),
    "argmax": Reduction(REAL, empty=-1, is_index=True),
    "var": Reduction((FLOAT,)),
    "std": Reduction((FLOAT,)),
    "logsumexp": Reduction((FLOAT,), empty=-math.inf),
    "attention": Reduction((FLOAT,), takes_weights=True),
    "first": Reduction(ANY, is_linear=True),
    "last": Reduction(ANY, is_linear=True),
    "count": Reduction((*REAL, BOOL), is_index=True),
    "any": Reduction((BOOL,), alias_of="max"),
    "all": Reduction((BOOL,), empty=1, alias_of="min"),
}

_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
_INTEGERS = (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64)
KINDS = {
    **dict.fromkeys(_FLOATS, FLOAT),
    **dict.fromkeys(_INTEGERS, INTEGER),
    **dict.fromkeys((tf.complex64, tf.complex128), COMPLEX),
    tf.bool: BOOL,
}


def accumulator(dtype: tf.DType) -> tf.DType:
    """The type that float data is computed in, and that its weights have."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def names_of(reduce: Any) -> tuple[str, ...]:
    """The one name, or the list of names, as a tuple of known ones."""
    names = tuple(reduce) if isinstance(reduce, list | tuple) else (reduce,)
    for name in names or [reduce]:
        if not isinstance(name, str) or name not in REDUCTIONS:
            raise ValueError(f"unknown reduction {name!r}; choose from {', '.join(REDUCTIONS)}")
    return names


def result_dtype(name: str, dtype: tf.DType) -> tf.DType:
    return tf.int64 if REDUCTIONS[name].is_index else dtype


def check_reduction(name: str, dtype: tf.DType, weighted: bool) -> None:
    reduction = REDUCTIONS[name]
    if weighted and not reduction.takes_weights:
        takers = ", ".join(other for other in REDUCTIONS if REDUCTIONS[other].takes_weights)
        raise ValueError(f"{name!r} takes no weights; they go with {takers}")
    if name == "attention" and not weighted:
        raise ValueError("'attention' needs weights, which are its logits")
    kinds = (FLOAT,) if weighted else reduction.kinds
    if KINDS.get(dtype) not in kinds:
        raise TypeError(
            f"{'weighted ' * weighted}{name!r} needs {' or '.join(kinds)} data, "
            f"but x is {dtype.name}; cast it first"
        )


def empty_value(name: str, dtype: tf.DType, empty: Any) -> np.generic:
    """The result for an empty group, in the result's dtype."""
    dtype = result_dtype(name, dtype)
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
