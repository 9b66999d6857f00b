"""Examples as a dataset of packed batches."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_partial_sum._functions.packing import stream
from tf_partial_sum._functions.packing.batches import batch_of
from tf_partial_sum._functions.packing.checks import check_examples
from tf_partial_sum._functions.packing.examples import Examples, size_of
from tf_partial_sum._functions.packing.memory import read_examples
from tf_partial_sum._operands.inputs import as_positive

# A stream is shuffled within so many batches, and at least so many examples.
_BUFFERED_BATCHES, _BUFFERED_EXAMPLES = 16, 1024


def pack(
    sequences: Any,
    targets: Any = None,
    *,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    pad_multiple: int | None = None,
    row_targets: Any = None,
    sample_weights: Any = None,
    offsets: Mapping[str, str] | None = None,
    drop_remainder: bool = False,
) -> tf.data.Dataset:
    """Batches examples end to end, for `fit`, `evaluate` and `predict`.

    Args:
        sequences: A list of arrays that differ only in their first dimension, a column of lists, or
            a ragged tensor. Or a dict of such fields, where one may have a scalar for each example.
            Or a `tf.data.Dataset` of examples or of `(example, target)` pairs, which streams
            unless targets or weights are given beside it.
        targets: One for each example, or a dict or tuple of such arrays for several outputs.
        batch_size: The examples in a batch. The last batch may have fewer.
        shuffle: Whether each pass takes the examples in a new order. A stream uses a buffer.
        seed: The seed of those orders.
        pad_multiple: Adds rows, which are in no group, up to a multiple of this, so that XLA
            compiles a few shapes and not one per batch. They hold 0, or -1 in a field of `offsets`.
            A `BatchNormalization` before the pooling would count those rows.
        row_targets: For each example, an array with one target for each row of some field. Padding
            rows get a sample weight of 0. A dict or tuple holds several outputs.
        sample_weights: One for each example, or for each row of `row_targets`. A dict or tuple has
            those of each output.
        offsets: `{"edges": "atoms"}` says that the field "edges" holds row numbers of "atoms"
            within each example, and shifts them to their place in the batch.
        drop_remainder: Whether to leave out a last batch that has fewer examples.

    Returns:
        A dataset of `inputs`, `(inputs, targets)` or `(inputs, targets, sample_weights)`. The
        inputs are "values" and "lengths", or for each field `name` and `name_lengths`.

    >>> batch, targets = next(iter(tps.pack([[1, 2, 3], [], [4]], [7, 8, 9])))
    >>> batch["values"].numpy().tolist(), batch["lengths"].numpy().tolist()
    ([1, 2, 3, 4], [3, 0, 1])
    >>> graphs = {"atoms": [[6, 8], [7, 6]], "edges": [[[0, 1]], [[1, 0]]]}
    >>> next(iter(tps.pack(graphs, offsets={"edges": "atoms"})))["edges"].numpy().tolist()
    [[0, 1], [3, 2]]
    """
    batch_size = as_positive("batch_size", batch_size)
    multiple = None if pad_multiple is None else as_positive("pad_multiple", pad_multiple)
    if not isinstance(offsets, Mapping | None):
        raise TypeError(f'offsets must be a dict such as {{"edges": "atoms"}}, not {offsets!r}')
    shifts = dict(offsets or {})
    is_dataset = isinstance(sequences, tf.data.Dataset)

    if is_dataset and all(each is None for each in (targets, row_targets, sample_weights)):
        order = stream.numbered(sequences)
        buffer = max(_BUFFERED_BATCHES * batch_size, _BUFFERED_EXAMPLES)

        def choose(numbers: tf.Tensor, batch: Any) -> Examples:
            chosen = stream.side_by_side(batch)
            check_examples(chosen, numbers, shifts)
            return chosen

    else:
        if is_dataset:
            sequences, targets, sample_weights = stream.read_whole(
                sequences, targets, sample_weights
            )
        examples = read_examples(sequences, targets, row_targets, sample_weights)
        count = size_of(tf.nest.flatten(examples.fields)[0])
        check_examples(examples, tf.range(count, dtype=tf.int64), shifts)
        order, buffer = tf.data.Dataset.range(count), max(count, 1)

        def choose(numbers: tf.Tensor, batch: Any) -> Examples:
            return examples.at(numbers)

    def packed(numbers: tf.Tensor, batch: Any = None) -> Any:
        return batch_of(choose(numbers, batch), numbers.shape[0], shifts, multiple)

    if shuffle:
        order = order.shuffle(buffer, seed)
    return order.batch(batch_size, bool(drop_remainder)).map(packed).prefetch(2)
