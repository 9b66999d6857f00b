"""Keys of any kind as int64 tensors, which are equal where the keys are."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import is_guessing_dtypes, tracing_for_xla
from tf_partial_sum._operands import arrays, frames
from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.foreign import refuse_foreign
from tf_partial_sum._operands.inputs import as_data, holds_tensors, not_integers
from tf_partial_sum._operands.reductions import BOOL, INTEGER


class Keys(NamedTuple):
    values: Any  # a tensor, or on the way there an array
    present: Any = None  # false for a key that matches nothing, unless there is none


class _Labelled(NamedTuple):
    codes: np.ndarray  # -1 for a missing key
    labels: list[Any]  # of each code


def read_keys(keys: Any, at_keys: Any) -> list[Keys]:
    """The keys, and any `at_keys`."""
    given = {"keys": keys} | ({} if at_keys is None else {"at_keys": at_keys})
    own, other = map(frames.column_names, (keys, at_keys))
    if own != other and set(own) == set(other):
        raise ValueError(f"keys has the columns {own}, and at_keys has them in another order")
    columns = {name: _read(name, value) for name, value in given.items()}
    kinds = {name: kind for name, column in columns.items() if (kind := _kind(column))}
    if len(set(kinds.values())) > 1:
        raise TypeError(
            " but ".join(f"{name} holds {kind}" for name, kind in kinds.items())
            + ", so none would match"
        )
    found = list(columns.values())
    if any(isinstance(each, Keys) and tf.is_tensor(each.values) for each in found):
        return _as_int64([_unlabelled(each) for each in found])
    if any(isinstance(each, _Labelled) for each in found):
        found = [Keys(codes, codes >= 0) for codes in _shared_codes(list(map(_labelled, found)))]
    return _as_int64(found)


def _read(name: str, value: Any) -> Keys | _Labelled:
    for part in tf.nest.flatten(value)[:1]:
        refuse_foreign(name, part)
    if tf.is_tensor(value) or holds_tensors(value):
        return _from_tensor(name, as_data(value))
    if (columns := frames.columns_of(value)) is not None:
        return _combined([_labelled(_read(name, column)) for column in columns])
    if (numbered := frames.numbered(value)) is not None:
        return _Labelled(*numbered)
    if isinstance(value, list | tuple):  # NumPy would turn 1 and "1" into one string
        value = np.array(value, object)
    is_plain = isinstance(value, np.ndarray)
    array = value if is_plain else arrays.read(name, value)
    values, present = np.ma.getdata(array), ~np.ma.getmaskarray(array)
    if values.dtype.kind in "OSUT":
        return _from_entries(name, values, present)
    if values.dtype.kind == "f":  # as pandas keeps integers of which one is missing
        present &= ~np.isnan(values)
        values, limit = np.where(present, values, 0), 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if np.any((values != np.round(values)) | (abs(values) >= limit)):
            raise not_integers(name, tf.as_dtype(values.dtype))
    elif values.dtype.kind not in "iub":
        raise _of_no_kind(name, values.dtype)
    return Keys(values if values.dtype.kind in "iu" else values.astype(np.int64), present)


def _of_no_kind(name: str, found: Any) -> TypeError:
    return TypeError(f"{name} must be integers, strings or categories, not {found}")


def _from_tensor(name: str, tensor: tf.Tensor) -> Keys:
    if tensor.dtype == tf.string and tracing_for_xla():
        raise TypeError(f"XLA has no strings. Look {name} up first, as with a StringLookup.")
    is_sound = tensor.dtype == tf.string or KINDS.get(tensor.dtype) in (INTEGER, BOOL)
    if not (is_sound or tensor.shape.num_elements() == 0 or is_guessing_dtypes()):
        raise not_integers(name, tensor.dtype)
    return Keys(tensor)


def _from_entries(name: str, values: np.ndarray, present: np.ndarray) -> _Labelled:
    entries = values[present].tolist()
    try:
        labels = [label for label in dict.fromkeys(entries) if not frames.is_missing(label)]
    except TypeError:  # a list is not hashable
        raise ValueError(f"{name} must be rectangular") from None
    for label in labels:
        is_whole = isinstance(label, float) and label.is_integer() and abs(label) < 2**53
        if not (is_whole or isinstance(label, str | bytes | numbers.Integral | np.bool_)):
            raise _of_no_kind(name, repr(label))
    code_of, codes = {label: code for code, label in enumerate(labels)}, np.full(values.shape, -1)
    codes[present] = [code_of.get(entry, -1) for entry in entries]
    return _Labelled(codes, labels)


def _combined(columns: list[_Labelled]) -> _Labelled:
    """The rows of a table, each as one key."""
    if len(columns) == 1:
        return columns[0]
    parts = np.stack([column.codes for column in columns], -1)
    present = (parts >= 0).all(-1)
    rows, codes = parts[present], np.zeros(present.sum(), np.int64)
    for column, own in zip(columns, rows.T, strict=True):
        joined = codes * len(column.labels) + own
        _, firsts, codes = np.unique(joined, return_index=True, return_inverse=True)
    labels = [
        tuple(_plain(column.labels[code]) for column, code in zip(columns, row, strict=True))
        for row in rows[firsts].tolist()
    ]
    every = np.full(present.shape, -1)
    every[present] = codes
    return _Labelled(every, labels)


def _kind(column: Keys | _Labelled) -> str | None:
    """None if there is no key to tell, or no one kind."""
    if isinstance(column, Keys) and tf.is_tensor(column.values):
        return "strings" if column.values.dtype == tf.string else "numbers"
    if isinstance(column, Keys):
        return "numbers" if column.present.any() else None
    if column.labels and isinstance(column.labels[0], tuple):
        return f"rows of ({', '.join(_kind_of_type(type(part)) for part in column.labels[0])})"
    kinds = set(map(_kind_of_type, set(map(type, column.labels))))
    return kinds.pop() if len(kinds) == 1 else None


def _kind_of_type(kind: type) -> str:
    return "strings" if issubclass(kind, str | bytes) else "numbers"


def _plain(label: Any) -> Any:
    """TensorFlow knows a string by its bytes."""
    return label.encode(errors="surrogatepass") if isinstance(label, str) else label


def _labelled(column: Keys | _Labelled) -> _Labelled:
    if isinstance(column, _Labelled):
        return column
    labels, codes = np.unique(column.values, return_inverse=True)
    return _Labelled(
        np.where(column.present, codes.reshape(column.values.shape), -1), labels.tolist()
    )


def _unlabelled(column: Keys | _Labelled) -> Keys:
    """To go with a tensor."""
    if isinstance(column, Keys):
        return column
    if _kind(column) == "strings":
        labels = np.array([*map(_plain, column.labels), b""], object)
    else:
        labels = arrays.read("keys", [*column.labels, 0])
        if labels.dtype.kind not in "iu":
            raise TypeError("keys that go with a tensor must be strings, or integers of 64 bits")
    return Keys(labels[column.codes], column.codes >= 0)


def _shared_codes(columns: list[_Labelled]) -> list[np.ndarray]:
    """Those of the first. A label that it lacks is as good as missing."""
    first, *others = columns
    if not others:
        return [first.codes]
    code_of = {_plain(label): code for code, label in enumerate(first.labels)}
    return [
        np.array([*(code_of.get(_plain(label), -1) for label in labels), -1])[codes]
        for codes, labels in columns
    ]


def _as_int64(columns: list[Any]) -> list[Keys]:
    tensors = [tf.convert_to_tensor(column.values) for column in columns]
    presents = [
        None if each.present is None or each.present.all() else each.present for each in columns
    ]
    dtypes = {tensor.dtype for tensor in tensors}
    if tf.string in dtypes:  # any other operand has no key at all
        texts = [each if each.dtype == tf.string else tf.as_string(each) for each in tensors]
        flat = tf.unique(tf.concat([tf.reshape(each, [-1]) for each in texts], 0), tf.int64).idx
        parts = tf.split(flat, [tf.size(each) for each in texts], num=len(texts))
        tensors = [
            tf.reshape(part, tf.shape(each)) for part, each in zip(parts, texts, strict=True)
        ]
    tensors = [tf.cast(tensor, tf.int64) for tensor in tensors]
    if tf.uint64 in dtypes and len(dtypes) > 1:  # the same bits may then be different numbers
        presents[1] = tf.logical_and(tensors[1] >= 0, True if presents[1] is None else presents[1])
    return [
        Keys(tensor, None if present is None else tf.convert_to_tensor(present))
        for tensor, present in zip(tensors, presents, strict=True)
    ]
