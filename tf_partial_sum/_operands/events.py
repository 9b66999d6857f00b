"""The operands of `rolling`, checked against each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import shape_of
from tf_partial_sum._operands.geometry import Geometry, Sizes, geometry_of_rolling
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_axis, as_data, as_mask, as_positive
from tf_partial_sum._operands.keys import read_keys
from tf_partial_sum._operands.masked import Hidden, refuse_used, unmask
from tf_partial_sum._operands.times import check_closed, read_times


class Events(NamedTuple):
    """Rows, or the queries of an as-of join. The routes take each as `[examples, count]`."""

    times: tf.Tensor | None = None
    keys: tf.Tensor | None = None
    mask: tf.Tensor | None = None


class Window(NamedTuple):
    length: tf.Tensor  # infinite for the whole past
    closed: str
    max_rows: int | None = None


class RollingCall(NamedTuple):
    x: tf.Tensor
    operands: dict[str, tf.Tensor]  # those that there are, of ROWS and QUERIES
    window: Window
    halflife: float | None
    axis: int | None
    geometry: Geometry | None  # None if a rank is unknown
    is_mask_sound: tf.Tensor | None


# The times, the keys, and the masks that must all hold.
ROWS = ("times", "keys", "mask", "has_key")
QUERIES = ("at", "at_keys", "at_mask", "has_at_key")


def read_rolling(
    x: Any,
    given: Mapping[str, Any],
    window: Any,
    closed: str,
    max_rows: Any,
    halflife: Any,
    axis: Any,
    hidden: Hidden | None = None,
) -> RollingCall:
    """`given` has the operands by name, and None for one that is absent.

    `hidden` is for a layer, which has had to unmask its arguments already.
    """
    check_closed(closed)
    given = {name: value for name, value in given.items() if value is not None}
    _check_presence(set(given))
    for name, value in given.items():
        if isinstance(value, str):
            raise TypeError(f"{name} takes the column itself, as frame[{value!r}], not its name")
    [x], own = unmask(x=x)
    hidden = own or hidden
    x, axis = as_data(x), as_axis(axis)
    operands, missing, clock = read_times({name: given.get(name) for name in ("times", "at")})
    if "keys" in given:
        found = read_keys(given["keys"], given.get("at_keys"))
        for (_, name, _, has_key), keys in zip((ROWS, QUERIES), found, strict=False):
            operands[name] = keys.values
            operands |= {} if keys.present is None else {has_key: keys.present}
    is_mask_sound = None
    if "mask" in given:
        operands["mask"], is_mask_sound = as_mask(given["mask"])
    for name in given.keys() & {"has_key", "at_mask", "has_at_key"}:  # Keras masks
        operands[name] = as_mask(given[name])[0] & operands.get(name, True)

    length, closed = clock.window(window, closed, may_be_endless=True)
    max_rows = None if max_rows is None else min(as_positive("max_rows", max_rows), tf.int64.max)
    halflife = None if halflife is None else clock.halflife(halflife)

    shapes = {name: shape_of(tensor) for name, tensor in operands.items()}
    geometry = geometry_of_rolling(axis, shape_of(x), *by_side(shapes), Sizes())
    for name, marks in missing.items():
        _refuse_missing(name, marks, operands)
    if hidden:
        mask = operands.get("mask")
        rows = None if geometry is None else geometry.axis
        is_whole = mask is not None and rows is not None and mask.shape.rank == rows + 1
        refuse_used(hidden, x, Grouping("whole", mask=mask if is_whole else None, axis=rows))
    return RollingCall(
        x, operands, Window(length, closed, max_rows), halflife, axis, geometry, is_mask_sound
    )


def by_side(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the rows and those of the queries, each in the order of their names."""
    rows, queries = (
        {name: values[name] for name in side if name in values} for side in (ROWS, QUERIES)
    )
    return rows, queries


def _check_presence(given: set[str]) -> None:
    if "at" in given and "times" not in given:
        raise ValueError("at needs times, which it is compared with")
    if "at_keys" in given and not given >= {"at", "keys"}:
        raise ValueError("at_keys needs both at and keys")
    if given >= {"at", "keys"} and "at_keys" not in given:
        raise ValueError("with keys, at needs at_keys: the key to look up at each of those times")


def _refuse_missing(name: str, marks: np.ndarray, operands: Mapping[str, tf.Tensor]) -> None:
    """A row that is masked or has no key may have no time either."""
    masks = (ROWS if name == "times" else QUERIES)[2:]
    known = [tf.get_static_value(operands[mask]) for mask in masks if mask in operands]
    flags = [marks, *(each for each in known if each is not None)]
    rank, is_faulty = max(each.ndim for each in flags), np.True_
    for each in flags:
        is_faulty = is_faulty & np.expand_dims(each, tuple(range(each.ndim - 1, rank - 1)))
    if is_faulty.any():
        *front, row = np.argwhere(is_faulty)[0].tolist()
        raise ValueError(
            f"{name}{[*front[: marks.ndim - 1], row]} is missing. Drop its row"
            + (", or leave it out with mask=." if name == "times" else ".")
        )
