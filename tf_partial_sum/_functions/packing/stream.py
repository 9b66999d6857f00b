"""Examples that come one by one from a tf.data.Dataset."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_partial_sum._functions.packing.examples import ONE_SHAPE, Examples, is_rows

# How far to look for an example that has rows, to learn their shape.
_PEEK = 1000


def _as_examples(element: Any) -> Examples:
    """An example, a pair with its target, or a triple with its weight too."""
    parts = element if isinstance(element, tuple) else (element,)
    fields = parts[0].values() if isinstance(parts[0], Mapping) else parts[:1]
    if len(parts) > 3 or not fields or any(map(tf.nest.is_nested, fields)):
        raise ValueError(
            "a dataset must hold examples, (example, target) or (example, target, weight), where "
            "an example is a tensor or a dict of tensors"
        )
    return Examples(*parts)


def _present(examples: Examples) -> tuple[Any, ...]:
    return tuple(part for part in examples if part is not None)


def read_whole(dataset: tf.data.Dataset, targets: Any, weights: Any) -> tuple[Any, ...]:
    """The sequences, targets and weights, from the dataset as lists or else as they were given."""
    spec, given = _present(_as_examples(dataset.element_spec)), (None, targets, weights)
    if any(each is not None for each in given[: len(spec)]):
        raise ValueError("the dataset has its own targets or weights, so give none beside it")
    columns: list[list[Any]] = [[] for _ in tf.nest.flatten(spec)]
    for element in dataset:
        for column, entry in zip(columns, tf.nest.flatten(element), strict=True):
            column.append(entry)
    return (*tf.nest.pack_sequence_as(spec, columns), *given[len(spec) :])


def _undeclared(spec: Any) -> set[int]:
    parts = enumerate(tf.nest.flatten(spec))
    return {at for at, part in parts if not part.shape[1:].is_fully_defined()}


def _read_ahead(dataset: tf.data.Dataset) -> tuple[Iterator[Any], tf.data.Dataset]:
    """The elements, and a dataset that still has all, even if the source cannot start again."""
    ahead, whole = itertools.tee(dataset)
    first_pass = [whole]
    resumed = tf.data.Dataset.from_generator(
        lambda: first_pass.pop() if first_pass else dataset, output_signature=dataset.element_spec
    )
    if (count := dataset.cardinality()) != tf.data.UNKNOWN_CARDINALITY:
        resumed = resumed.apply(tf.data.experimental.assert_cardinality(count))
    return ahead, resumed


def _shapes(spec: Any, elements: Iterator[Any], fields: int) -> list[tf.TensorShape]:
    """The declared shapes. Layers need the shape of a row, so the data fills in what that lacks."""
    declared = [part.shape for part in tf.nest.flatten(spec)]
    shapes, unknown = list(declared), _undeclared(spec)
    for element in itertools.islice(elements, _PEEK if unknown else 0):
        for at, entry in enumerate(tf.nest.flatten(element)):
            if at in unknown:
                shape = _dense(entry).shape
                may_vary = shape.rank and (at < fields or declared[at].rank)
                first = declared[at][:1] if declared[at].rank else [None]
                shapes[at] = shape[:0] + first + shape[1:] if may_vary else shape
                unknown -= set() if shape[:1] == [0] else {at}
        if not unknown:
            break
    if any(shape.rank is None for shape in shapes):
        raise ValueError("there are no sequences to pack")
    return shapes


def _dense(entry: Any) -> tf.Tensor:
    if isinstance(entry, tf.SparseTensor):
        raise TypeError("the examples of a dataset must be dense, not sparse")
    if not is_rows(entry):
        return entry
    dense = entry.to_tensor()
    tf.debugging.assert_equal(tf.size(dense), tf.size(entry), f"sequences {ONE_SHAPE}")
    return dense


def _as_rows(entry: tf.Tensor, shape: tf.TensorShape) -> tf.RaggedTensor:
    """`batch` can join these, whatever their lengths."""
    row = shape[1:].as_list()
    if not entry.shape[1:].is_fully_defined():  # an empty list has no say in the shape
        given = entry
        is_empty = tf.shape(given)[0] == 0
        entry = tf.reshape(
            given, tf.cond(is_empty, lambda: tf.constant([0, *row]), lambda: tf.shape(given))
        )
    entry = tf.ensure_shape(entry, [None, *row])
    return tf.RaggedTensor.from_row_lengths(entry, tf.shape(entry, tf.int64)[:1], validate=False)


def numbered(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Pairs each example with its place. `side_by_side` reads a batch of the examples."""
    spec = _as_examples(dataset.element_spec)
    fields = len(tf.nest.flatten(spec.fields))
    ahead: Iterator[Any] = iter(())
    if _undeclared(dataset.element_spec):
        ahead, dataset = _read_ahead(dataset)
    shapes = _shapes(dataset.element_spec, ahead, fields)
    if not isinstance(spec.fields, Mapping) and shapes[0].rank == 0:
        raise ValueError("sequences[0] must have at least one dimension, but is a scalar")

    def prepare(number: tf.Tensor, element: Any) -> Any:
        flat = []
        for at, (entry, shape) in enumerate(zip(tf.nest.flatten(element), shapes, strict=True)):
            # A target or a weight of a fixed size belongs to the example as a whole.
            has_rows = shape.rank > 0 and (at < fields or shape[0] is None)
            entry = _dense(entry)
            flat.append(_as_rows(entry, shape) if has_rows else tf.ensure_shape(entry, shape))
        return number, tf.nest.pack_sequence_as(_present(spec), flat)

    return dataset.enumerate().map(prepare)


def side_by_side(batch: Any) -> Examples:
    return Examples(
        *tf.nest.map_structure(lambda part: part.values if is_rows(part) else part, batch)
    )
