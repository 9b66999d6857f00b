"""All that dtypes, shapes and options decide about a call, checked once and remembered."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._groups import Groups, resolve_axis, shape_of
from tf_partial_sum._reductions import REDUCTIONS, check_reduction, empty_value, result_dtype


class Plan(NamedTuple):
    """One entry for each result. `any` and `all` have become `max` and `min`."""

    reductions: tuple[str, ...]
    dtypes: tuple[tf.DType, ...]
    empties: tuple[np.generic, ...]
    empty_bits: tuple[int, ...]  # of the real part


def _bits(value: np.generic) -> int:
    return int.from_bytes(value.real.tobytes(), "little", signed=value.real.itemsize == 8)


@functools.lru_cache(maxsize=1024)
def _plan(
    names: tuple[str, ...], empties: tuple[Any, ...], dtype: tf.DType, weighted: bool, _: str
) -> Plan:
    for name in names:
        check_reduction(name, dtype, weighted)
    values = [empty_value(name, dtype, empty) for name, empty in zip(names, empties, strict=True)]
    return Plan(
        tuple(REDUCTIONS[name].alias_of or name for name in names),
        tuple(result_dtype(name, dtype) for name in names),
        tuple(values),
        tuple(map(_bits, values)),
    )


def plan_for(
    names: tuple[str, ...], empties: tuple[Any, ...], dtype: tf.DType, weighted: bool
) -> Plan:
    # The text tells -0.0 from 0.0, which are equal as keys.
    return _plan(names, empties, dtype, weighted, repr(empties))


_resolve_axis = functools.lru_cache(maxsize=1024)(resolve_axis)


def checked(groups: Groups, x: tf.Tensor, weights: tf.Tensor | None = None) -> Groups:
    """The groups with their axis resolved. Raises ValueError if the shapes do not fit."""
    grouping, index, num_groups, mask, gather, axis = groups
    shapes = shape_of(x), shape_of(index), shape_of(mask), shape_of(weights)
    axis = _resolve_axis(grouping, axis, *shapes, gather is not None, shape_of(gather))
    return Groups(grouping, index, num_groups, mask, gather, axis)
