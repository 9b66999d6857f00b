"""Lists, masked arrays, columns and frames as plain NumPy arrays, free of TensorFlow.

An operand's name says what a missing entry means. Until `filled`, a masked array marks them.
"""

import datetime
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_partial_sum._operands import frames

_TAKE_NAN = ("x", "weights", "times", "sequences", "targets", "row_targets")
_NESTED = (list, tuple, np.ndarray)
MISSING_LIST = "is missing. Drop it, or fill it in with an empty list."
TO_NUMBER_IDS = 'Number them first, with tf.unique(ids).idx, or in pandas ids.astype("category").'


def read(name: str, value: Any) -> np.ndarray:
    """Nothing is rounded, and missing entries are masked."""
    if type(value) is np.ndarray and value.dtype != object:
        return value
    if isinstance(value, np.ma.MaskedArray):
        return _from_masked(name, value)
    value = frames.storage_of(value)
    if (columns := frames.columns_of(value)) is not None:
        return _stacked(name, columns, 1)
    if (lists := frames.lists_of(value)) is not None:
        return _from_lists(name, lists)
    if (parts := frames.present_and_missing(value)) is not None:
        array, codes = _scattered(*parts), frames.codes_of(value) if name == "ids" else None
        return array if codes is None else _category_ids(array, codes)
    if isinstance(value, list | tuple):
        return _from_entries(name, value)
    array = np.asarray(value)
    if array.dtype != object:
        return array
    flat = _from_entries(name, list(array.flat))
    if flat.dtype.kind in "SU" and flat.ndim == 1 and not np.ma.is_masked(flat):
        return array  # NumPy's own strings lose their trailing zeros
    return flat.reshape(array.shape + flat.shape[1:])


def filled(name: str, array: np.ndarray) -> np.ndarray:
    """A missing id is no group, and a missing number NaN. Anything else would be a guess."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    values, missing, kind = array.data, np.ma.getmaskarray(array), array.dtype.kind
    if not missing.any():
        return values
    if name == "ids":
        if kind == "u":  # an id that wrapped to a negative one would be dropped
            values = np.minimum(values.astype(np.uint64), np.uint64(2**63 - 1)).astype(np.int64)
        return np.where(missing, -1, values) if kind in "iu" else values
    if kind in "Mm":
        return np.where(missing, np.array("NaT", values.dtype), values)
    where = f"{name}{np.argwhere(missing)[0].tolist()} is missing"
    if name.partition("[")[0] not in _TAKE_NAN or kind not in "iufc":
        raise ValueError(f"{where}. Drop its row, or fill it in, as with fillna or fill_null.")
    if kind in "iu" and max(int(array.max(fill_value=0) or 0), -int(array.min() or 0)) > 2**53:
        raise ValueError(
            f"{where}, and as floats with a NaN these integers would be rounded. Drop its row, or "
            "fill it in, as with fillna or fill_null, and leave it out with mask=."
        )
    return np.where(missing, np.nan, values)


def joined(join: Callable[..., Any], arrays: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    """`np.stack` or `np.concatenate`, which by themselves would drop the masks."""
    if not any(isinstance(array, np.ma.MaskedArray) for array in arrays):
        return join(arrays, axis)
    values = join([np.ma.getdata(array) for array in arrays], axis)
    return np.ma.array(values, mask=join([np.ma.getmaskarray(array) for array in arrays], axis))


def refuse_dates(name: str, array: np.ndarray) -> None:
    dates = datetime.date, datetime.timedelta
    is_object = array.dtype == object
    if array.dtype.kind in "Mm" or (is_object and any(isinstance(e, dates) for e in array.flat)):
        remedy = (
            'Pass their integers, as np.asarray(dates, "datetime64[us]").astype("int64") gives '
            "them, and cast the result back."
        )
        raise TypeError(
            f"{name} holds dates or durations, which TensorFlow has no dtype for. "
            + (TO_NUMBER_IDS if name == "ids" else remedy)
        )


def as_lists(name: str, value: Any) -> Any:
    """Nested lists of Python numbers, which may differ in length."""
    if (lists := frames.lists_of(frames.storage_of(value))) is not None:
        refuse_missing(name, lists)
        flat, ends = as_lists(name, lists.values), np.cumsum(lists.lengths)
        return [flat[start:end] for start, end in zip(ends - lists.lengths, ends, strict=True)]
    if isinstance(value, list | tuple) and any(map(_is_nested, value)):
        return [as_lists(name, row) for row in value]
    return filled(name, read(name, value)).tolist()


def refuse_missing(name: str, lists: frames.Lists) -> None:
    """Where lists differ in length, nothing can stand for a missing one."""
    if lists.missing.any():
        raise ValueError(f"{name}[{lists.missing.argmax()}] {MISSING_LIST}")


def masked_message(name: str) -> str:
    return (
        f"{name} is a NumPy masked array, and the values under its mask would be used. Leave those "
        "rows out, as mask=~np.ma.getmaskarray(array) does for a vector, or choose their values "
        "with array.filled(...)."
    )


def _from_masked(name: str, array: np.ma.MaskedArray) -> np.ndarray:
    if not np.ma.is_masked(array):
        return read(name, array.data)
    if name == "ids":
        return array
    raise ValueError(masked_message(name))


def _from_lists(name: str, lists: frames.Lists) -> np.ndarray:
    """A missing list is a row of missing entries."""
    values, lengths = read(name, lists.values), lists.lengths[~lists.missing]
    if not len(lists.lengths) and lists.size is None:
        return values  # as for `[]`, nothing tells a second dimension
    sizes = np.unique(lengths).tolist() or [lists.size or 0]
    _require_one_shape(name, {(size, *values.shape[1:]) for size in sizes})
    return _scattered(values.reshape(len(lengths), sizes[0], *values.shape[1:]), lists.missing)


def _category_ids(labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "iu":
        return np.ma.array(codes, mask=np.ma.getmaskarray(labels))
    if np.ma.filled(labels != codes, False).any():
        warnings.warn(
            "ids are categories that are integers themselves, so their values are the groups, not "
            "their codes. Say which you mean: pass ids.cat.codes (in Arrow, ids.indices) or "
            'ids.astype("Int64").',
            stacklevel=1,
        )
    return labels


def _scattered(present: np.ndarray, missing: np.ndarray) -> np.ndarray:
    if not missing.any():
        return present
    # With nothing present, a library may name no dtype.
    dtype = present.dtype if present.size or present.dtype != object else int
    values = np.ma.array(np.zeros(missing.shape + present.shape[1:], dtype), mask=True)
    values[~missing] = present
    return values


def _is_nested(entry: Any) -> bool:
    return isinstance(entry, _NESTED) or (
        hasattr(entry, "__array__") and not isinstance(entry, np.generic)
    )


def _from_entries(name: str, entries: Sequence[Any]) -> np.ndarray:
    kinds = set(map(type, entries))
    # Among ids, which are never floats, a NaN can only stand for a missing one.
    scalars = (int, np.integer, np.bool_) if name == "ids" else (int, float, np.number, np.bool_)
    if all(issubclass(kind, (*scalars, str, bytes)) for kind in kinds):
        return of_scalars(name, entries, kinds)
    if any(map(_is_nested, entries)):
        return _stacked(name, entries)
    missing = np.array([frames.is_missing(entry) for entry in entries], bool)
    present = [entry for entry, is_missing in zip(entries, missing, strict=True) if not is_missing]
    has_nan = name != "ids" and any(issubclass(kind, float | np.floating) for kind in kinds)
    if has_nan and not present:
        return np.full(len(entries), np.nan)
    return _scattered(of_scalars(name, present, set(map(type, present))), missing)


def of_scalars(name: str, value: Any, kinds: set[type]) -> np.ndarray:
    """Nested lists whose entries have these types, and of which none is missing."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "f" and all(issubclass(kind, numbers.Integral) for kind in kinds):
            array = np.asarray(value, np.int64)  # NumPy joins uint64 and int in a float
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be rectangular, and fit one dtype: {error}") from None
    return array


def _require_one_shape(name: str, shapes: set[tuple[int, ...]]) -> None:
    if len(shapes) > 1:
        raise ValueError(
            f"{name} must be rectangular, but has parts of shapes "
            + " and ".join(str(list(shape)) for shape in sorted(shapes)[:2])
        )


def _stacked(name: str, parts: Sequence[Any], axis: int = 0) -> np.ndarray:
    arrays = [read(name, part) for part in parts]
    if not arrays:
        return np.zeros(0, np.int64)
    _require_one_shape(name, {array.shape for array in arrays})
    if len({array.dtype.kind in "Mm" for array in arrays}) > 1:
        for array in arrays:
            refuse_dates(name, array)
    return joined(np.stack, arrays, axis)
