"""A masked entry of a NumPy masked array is refused if, and only if, a group uses its row."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands.arrays import masked_message
from tf_partial_sum._operands.grouping import Grouping

# For each operand with masked entries, a flat array that marks them.
Hidden = Mapping[str, np.ndarray]
_MAY_BE_MASKED = (np.ma.MaskedArray, list, tuple)


def unmask(**operands: Any) -> tuple[list[Any], Hidden]:
    """The operands without their masks, and what `refuse_used` needs of those."""
    hidden = {}
    for name, value in operands.items():
        if isinstance(value, _MAY_BE_MASKED):
            operands[name], marks = _split(value)
            if marks is not None and marks.any():
                hidden[name] = marks
    return list(operands.values()), hidden


def _split(value: Any) -> tuple[Any, np.ndarray | None]:
    parts = tf.nest.flatten(value)
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, parts))):
        return value, None
    marks = [np.zeros(np.shape(part), bool) for part in parts]
    for at, part in enumerate(parts):
        if isinstance(part, np.ma.MaskedArray):
            parts[at], marks[at] = part.data, np.ma.getmaskarray(part)
    return tf.nest.pack_sequence_as(value, parts), np.concatenate(marks, None)


def refuse_used(hidden: Hidden, x: Any, grouping: Grouping, weights: Any = None) -> None:
    """Warns instead where that depends on a tensor whose value the trace does not know."""
    gather = grouping.gather
    per_row = {"mask": grouping.mask, "weights": weights, "gather": gather, "tokens": gather}
    for name, marks in hidden.items():
        marks = marks.reshape(per_row.get(name, x).shape)
        needed = {"index": grouping.index, "mask": grouping.mask}
        needed["gather"] = None if name in per_row else gather
        known = {key: tf.get_static_value(each) for key, each in needed.items() if each is not None}
        is_certain = all(value is not None for value in known.values())
        if grouping.axis is None or known.get("gather", 0) is None:
            is_certain = False
        elif not _may_be_used(marks, grouping.kind, grouping.axis, **known):
            continue
        if is_certain:
            raise ValueError(masked_message(name))
        warnings.warn(
            f"{name} is a NumPy masked array, and this trace cannot tell whether a group uses the "
            "values under its mask. See that none does, and pass array.filled(...) instead.",
            stacklevel=1,
        )


def _may_be_used(
    marks: np.ndarray, kind: str, axis: int, index: Any = None, mask: Any = None, gather: Any = None
) -> bool:
    """An index or a mask of None leaves nothing out."""
    if gather is not None:
        marks = np.isin(gather, np.nonzero(marks)[0])
    rows = marks.any(tuple(range(axis + 1, marks.ndim)))
    if index is not None:
        covered = _covered(kind, index, rows.shape[-1])
        rows = rows & np.expand_dims(covered, tuple(range(covered.ndim - 1, axis)))
    return bool(np.any(rows if mask is None else rows & mask))


def _covered(kind: str, index: np.ndarray, rows: int) -> np.ndarray:
    """Whether each row is in a group. A bad index is left for the pooling to report."""
    if kind == "ids":
        return index >= 0
    if kind == "ranges":
        steps = np.zeros((*index.shape[:-2], rows + 1), int)
        for example in np.ndindex(index.shape[:-2]):
            starts, ends = np.clip(index[example], 0, rows).T
            np.add.at(steps[example], starts, 1)
            np.add.at(steps[example], ends, -1)
        return steps.cumsum(-1)[..., :-1] > 0
    places = np.arange(rows)
    if kind == "lengths":
        return places < index.sum(-1, keepdims=True)
    return (index[..., :1] <= places) & (places < index[..., -1:])
