"""The options for missing values and short groups."""

import numbers
from typing import Any, NamedTuple

from tf_partial_sum._operands.inputs import as_constant


class Missing(NamedTuple):
    skipna: bool = False
    min_count: int = 1
    ddof: int = 0


DEFAULTS = Missing()


def as_flag(name: str, value: Any) -> bool:
    known = as_constant(name, value)
    if known not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(known)


def as_size(name: str, value: Any) -> int:
    known = as_constant(name, value)
    if not isinstance(known, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 0 <= int(known) < 2**62:
        raise ValueError(f"{name} must be from 0 to 2**62 - 1, not {known}")
    return int(known)


def read_missing(skipna: Any = False, min_count: Any = 1, ddof: Any = 0) -> Missing:
    """A group with no rows is empty anyway, so a `min_count` of 0 is one of 1."""
    if skipna is False and type(min_count) is type(ddof) is int and (min_count, ddof) == (1, 0):
        return DEFAULTS  # the general way shows in a small eager call
    return Missing(
        as_flag("skipna", skipna), max(as_size("min_count", min_count), 1), as_size("ddof", ddof)
    )
