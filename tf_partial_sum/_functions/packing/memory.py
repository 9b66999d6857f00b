"""Examples that are read into memory, from lists, arrays, columns and ragged tensors."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._functions.packing.examples import ONE_SHAPE, Examples, is_rows, size_of
from tf_partial_sum._operands import frames
from tf_partial_sum._operands.arrays import (
    MISSING_LIST,
    filled,
    joined,
    read,
    refuse_dates,
    refuse_missing,
)
from tf_partial_sum._operands.foreign import refuse_foreign


def read_examples(sequences: Any, targets: Any, row_targets: Any, weights: Any) -> Examples:
    """Takes the arguments of `pack`."""
    if isinstance(sequences, Mapping):
        fields = {key: _as_field(f"sequences[{key!r}]", part) for key, part in sequences.items()}
        sizes = {key: size_of(field) for key, field in fields.items()}
        if len(set(sizes.values())) != 1:
            raise ValueError(f"each field needs one entry for each example, but they have {sizes}")
    else:
        fields = _as_ragged("sequences", sequences)
    count = size_of(tf.nest.flatten(fields)[0])
    if targets is not None:
        targets = _as_targets("targets", targets, count)
    if row_targets is not None:
        targets = _joined(targets, _as_row_targets("row_targets", row_targets, fields))
    if weights is not None and row_targets is None:
        weights = _as_targets("sample_weights", weights, count)
    elif weights is not None:
        weights = _as_weights("sample_weights", weights, targets, count)
    return Examples(fields, targets, weights)


def _as_field(name: str, values: Any) -> Any:
    """Ragged if each example has rows, and a vector if it has a scalar."""
    values = list(values) if isinstance(values, Iterator) else values
    if _holds_scalars(name, values):
        return tf.convert_to_tensor(filled(name, _as_array(name, values)))
    return _as_ragged(name, values)


def _holds_scalars(name: str, values: Any) -> bool:
    refuse_foreign(name, values)
    if isinstance(values, tf.RaggedTensor | Mapping) or frames.columns_of(values) is not None:
        return False
    if frames.lists_of(frames.storage_of(values)) is not None:
        return False
    if _is_scalar(values):
        raise ValueError(f"{name} must have one entry for each example, but is {values!r}")
    return _is_scalar(next((entry for entry in values if not frames.is_missing(entry)), None))


def _is_scalar(entry: Any) -> bool:
    if isinstance(entry, str | bytes):
        return True
    return len(entry.shape) == 0 if hasattr(entry, "shape") else not isinstance(entry, Iterable)


def _as_array(name: str, value: Any) -> np.ndarray:
    """Its missing entries are still masked."""
    refuse_foreign(name, value)
    if frames.is_missing(value):
        raise ValueError(f"{name} {MISSING_LIST}")
    if isinstance(value, Mapping):
        raise ValueError(
            f"{name} is a dict. For several fields, pass a dict of lists, not a list of dicts."
        )
    array = read(name, value)
    refuse_dates(name, array)
    if array.ndim == 0:
        raise ValueError(f"{name} must have at least one dimension, but is {value!r}")
    return array


def _as_ragged(name: str, sequences: Any) -> tf.RaggedTensor:
    """With one ragged dimension, and int64 splits."""
    if isinstance(sequences, tf.RaggedTensor):
        values = sequences.values
        if isinstance(values, tf.RaggedTensor):  # tf.ragged.constant makes features ragged too
            values = values.to_tensor()
            if tf.size(values) != tf.size(sequences):
                raise ValueError(f"{name} {ONE_SHAPE}")
        return tf.RaggedTensor.from_row_splits(values, tf.cast(sequences.row_splits, tf.int64))
    if isinstance(sequences, Mapping):
        raise TypeError(f"{name} must be a list of arrays or a ragged tensor, not a dict")
    refuse_foreign(name, sequences)
    if frames.columns_of(sequences) is not None:
        raise TypeError(f"{name} must be one column of lists, or a list of tables, not a table")
    lists = frames.lists_of(frames.storage_of(sequences))
    if lists is not None and len(lists.lengths):
        refuse_missing(name, lists)
        values = filled(name, _as_array(name, lists.values))
        return tf.RaggedTensor.from_row_lengths(values, lists.lengths)
    arrays = [_as_array(f"{name}[{at}]", rows) for at, rows in enumerate(sequences)]
    if not arrays:
        raise ValueError(f"there are no {name} to pack")
    # An empty list has no say in the shape or the dtype.
    with_rows = {at: array for at, array in enumerate(arrays) if len(array)}
    with_rows = with_rows or {0: max(arrays, key=np.ndim)}
    first = next(iter(with_rows))
    for at, array in with_rows.items():
        if array.shape[1:] != with_rows[first].shape[1:]:
            raise ValueError(
                f"{name} {ONE_SHAPE}, but {name}[{first}] has "
                f"shape {list(with_rows[first].shape)} and {name}[{at}] has {list(array.shape)}"
            )
    lengths = np.array([len(array) for array in arrays], np.int64)
    values = filled(name, joined(np.concatenate, list(with_rows.values())))
    return tf.RaggedTensor.from_row_lengths(values, lengths)


def _are_several(name: str, targets: Any, count: int) -> bool:
    """Whether a tuple has one array for each output, rather than one entry for each sequence."""
    if not isinstance(targets, tuple) or not targets:
        return False
    if not all(np.ndim(part) and len(part) == count for part in targets):
        return False
    if len(targets) == count and len({np.shape(part) for part in targets}) == 1:
        warnings.warn(
            f"{name} is read as one array, with one entry of the tuple for each sequence. For "
            'several outputs pass a dict, as in {"first": a, "second": b}; for one, an array.',
            stacklevel=5,
        )
        return False
    return True


def _as_targets(name: str, targets: Any, count: int) -> Any:
    if isinstance(targets, Mapping):
        return {key: _as_targets(f"{name}[{key!r}]", part, count) for key, part in targets.items()}
    if _are_several(name, targets, count):
        return tuple(_as_targets(f"{name}[{at}]", part, count) for at, part in enumerate(targets))
    entries = targets if isinstance(targets, list) else ()
    if len({len(entry) for entry in entries if not _is_scalar(entry)}) > 1:
        raise ValueError(
            f"{name} must be rectangular, but its entries differ in length. For one target for "
            "each row, pass row_targets."
        )
    array = filled(name, _as_array(name, targets))
    if len(array) != count:
        raise ValueError(
            f"{name} has {len(array)} entries for {count} sequences; give one each, or a dict of "
            "such arrays for several outputs"
        )
    return tf.convert_to_tensor(array)


def _counted(name: str, field: Any, count: int) -> Any:
    if size_of(field) != count:
        raise ValueError(f"{name} has {size_of(field)} entries for {count} sequences")
    return field


def _as_row_targets(name: str, targets: Any, fields: Any) -> Any:
    if isinstance(targets, Mapping):
        return {
            key: _as_row_targets(f"{name}[{key!r}]", part, fields) for key, part in targets.items()
        }
    if isinstance(targets, tuple) and not _fits_a_field(targets, fields):
        return tuple(
            _as_row_targets(f"{name}[{at}]", part, fields) for at, part in enumerate(targets)
        )
    return _counted(name, _as_ragged(name, targets), size_of(tf.nest.flatten(fields)[0]))


def _fits_a_field(targets: tuple[Any, ...], fields: Any) -> bool:
    """Whether a tuple has the rows of each example, rather than an entry for each output."""
    if not targets or any(isinstance(part, tf.RaggedTensor) for part in targets):
        return not targets
    if any(_is_scalar(part) or _holds_scalars("row_targets", part) for part in targets):
        return True
    lengths = [len(part) for part in targets]
    rows = filter(is_rows, tf.nest.flatten(fields))
    return any(np.array_equal(field.row_lengths(), lengths) for field in rows)


def _joined(targets: Any, row_targets: Any) -> Any:
    if targets is None:
        return row_targets
    both = targets, row_targets
    if not any(isinstance(each, dict) for each in both):
        return tuple(
            part for each in both for part in (each if isinstance(each, tuple) else [each])
        )
    if not all(isinstance(each, dict) for each in both) or targets.keys() & row_targets.keys():
        raise ValueError("if targets or row_targets is a dict, both must be, with different keys")
    return targets | row_targets


def _as_weights(name: str, weights: Any, targets: Any, count: int) -> Any:
    """Beside row targets, an example may have one weight or one for each row."""
    if weights is None:
        return None
    if isinstance(weights, Mapping):
        return {
            key: _as_weights(f"{name}[{key!r}]", part, None, count) for key, part in weights.items()
        }
    are_tuples = isinstance(weights, tuple) and isinstance(targets, tuple)
    if are_tuples and not any(_is_scalar(part) for part in weights if part is not None):
        return tuple(
            _as_weights(f"{name}[{at}]", part, None, count) for at, part in enumerate(weights)
        )
    return _counted(name, _as_field(name, weights), count)
