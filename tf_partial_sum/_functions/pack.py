"""Sequences as a dataset of packed batches."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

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
from tf_partial_sum._operands.inputs import as_positive


def pack(
    sequences: Any,
    targets: Any = None,
    *,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    pad_multiple: int | None = None,
) -> tf.data.Dataset:
    """Batches sequences end to end, for `fit`, `evaluate` and `predict`.

    Args:
        sequences: A list of arrays that differ only in their first dimension, a column of lists, or
            a ragged tensor.
        targets: One for each sequence, or a dict or tuple of such arrays for several outputs.
        batch_size: The sequences in a batch. The last batch may have fewer.
        shuffle: Whether each pass takes the sequences in a new order.
        seed: The seed of those orders.
        pad_multiple: Adds zero rows, which are in no group, up to a multiple of this, so that XLA
            compiles a few shapes and not one per batch. A `BatchNormalization` before the pooling
            would count those rows.

    Returns:
        A dataset of `({"lengths": ..., "values": ...}, targets)`, or of the dicts alone.

    >>> batch, targets = next(iter(tps.pack([[1, 2, 3], [], [4]], [7, 8, 9])))
    >>> batch["values"].numpy().tolist(), batch["lengths"].numpy().tolist()
    ([1, 2, 3, 4], [3, 0, 1])
    """
    batch_size = as_positive("batch_size", batch_size)
    multiple = None if pad_multiple is None else as_positive("pad_multiple", pad_multiple)
    ragged = _as_ragged(sequences)
    count = int(ragged.nrows())
    targets = None if targets is None else _as_targets("targets", targets, count)

    def batch_of(chosen: tf.Tensor) -> Any:
        rows = tf.gather(ragged, chosen)
        values = rows.values if multiple is None else _padded(rows.values, multiple)
        # Keras weights the logged loss by the size of the first input, so "lengths" comes first.
        inputs = {"lengths": rows.row_lengths(), "values": values}
        if targets is None:
            return inputs
        return inputs, tf.nest.map_structure(lambda target: tf.gather(target, chosen), targets)

    order = tf.data.Dataset.range(count)
    if shuffle:
        order = order.shuffle(max(count, 1), seed)
    return order.batch(batch_size).map(batch_of).prefetch(tf.data.AUTOTUNE)


def _padded(values: tf.Tensor, multiple: int) -> tf.Tensor:
    missing = -tf.shape(values, tf.int64)[0] % multiple
    return tf.concat([values, tf.zeros([missing, *values.shape[1:]], values.dtype)], 0)


def _as_array(name: str, value: Any) -> np.ndarray:
    """Its missing entries are still masked."""
    refuse_foreign(name, value)
    if frames.is_missing(value):
        raise ValueError(f"{name} {MISSING_LIST}")
    array = read(name, value)
    refuse_dates(name, array)
    if array.ndim == 0:
        raise ValueError(f"{name} must have at least one dimension, but is {value!r}")
    return array


def _as_ragged(sequences: Any) -> tf.RaggedTensor:
    """With one ragged dimension, and int64 splits."""
    if isinstance(sequences, tf.RaggedTensor):
        values = sequences.values
        if isinstance(values, tf.RaggedTensor):  # tf.ragged.constant makes features ragged too
            values = values.to_tensor()
            if tf.size(values) != tf.size(sequences):
                raise ValueError("sequences may differ only in their first dimension")
        return tf.RaggedTensor.from_row_splits(values, tf.cast(sequences.row_splits, tf.int64))
    if isinstance(sequences, Mapping):
        raise TypeError("sequences must be a list of arrays or a ragged tensor, not a dict")
    refuse_foreign("sequences", sequences)
    if frames.columns_of(sequences) is not None:
        raise TypeError("sequences must be one column of lists, or a list of tables, not a table")
    lists = frames.lists_of(frames.storage_of(sequences))
    if lists is not None and len(lists.lengths):
        refuse_missing("sequences", lists)
        values = filled("sequences", _as_array("sequences", lists.values))
        return tf.RaggedTensor.from_row_lengths(values, lists.lengths)
    arrays = [_as_array(f"sequences[{at}]", rows) for at, rows in enumerate(sequences)]
    if not arrays:
        raise ValueError("there are no sequences to pack")
    # An empty list has no say in the shape or the dtype.
    with_rows = {at: array for at, array in enumerate(arrays) if len(array)}
    with_rows = with_rows or {0: max(arrays, key=np.ndim)}
    first = next(iter(with_rows))
    for at, array in with_rows.items():
        if array.shape[1:] != with_rows[first].shape[1:]:
            raise ValueError(
                f"sequences may differ only in their first dimension, but sequences[{first}] has "
                f"shape {list(with_rows[first].shape)} and sequences[{at}] has {list(array.shape)}"
            )
    lengths = np.array([len(array) for array in arrays], np.int64)
    values = filled("sequences", joined(np.concatenate, list(with_rows.values())))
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
            stacklevel=4,
        )
        return False
    return True


def _as_targets(name: str, targets: Any, count: int) -> Any:
    if isinstance(targets, Mapping):
        return {key: _as_targets(f"{name}[{key!r}]", part, count) for key, part in targets.items()}
    if _are_several(name, targets, count):
        return tuple(_as_targets(f"{name}[{at}]", part, count) for at, part in enumerate(targets))
    array = filled(name, _as_array(name, targets))
    if len(array) != count:
        raise ValueError(
            f"{name} has {len(array)} entries for {count} sequences; give one each, or a dict of "
            "such arrays for several outputs"
        )
    return tf.convert_to_tensor(array)
