"""Examples end to end, as Keras takes them."""

import collections
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_partial_sum._functions.packing.examples import Examples, is_rows
from tf_partial_sum._internals import models_match_inputs_by_name


def batch_of(
    examples: Examples, size: int | None, offsets: Mapping[str, str], multiple: int | None
) -> Any:
    """`size` is the number of examples, if all batches have the same."""
    fields, inputs = examples.named_fields(), {}
    is_named = isinstance(examples.fields, Mapping)
    for name, field in fields.items():
        if name in offsets:
            field = _shifted(field, fields[offsets[name]].row_starts())
        if is_rows(field):
            lengths = tf.ensure_shape(field.row_lengths(), [size])
            inputs[f"{name}_lengths" if is_named else "lengths"] = lengths
        inputs[name] = _flat(field, multiple, -1 if name in offsets else None)
    inputs = _led_by_examples(inputs, next(iter(inputs)))
    if examples.targets is None:
        return inputs
    targets = tf.nest.map_structure(lambda target: _flat(target, multiple), examples.targets)
    weights = _sample_weights(examples, multiple)
    return (inputs, targets) if weights is None else (inputs, targets, weights)


def _led_by_examples(inputs: dict[str, tf.Tensor], first: str) -> dict[str, tf.Tensor]:
    """Keras weights the logged loss by the size of the first input, and sorts a plain dict."""
    if first == min(inputs) or not models_match_inputs_by_name():
        return inputs
    return collections.OrderedDict(inputs)


def _shifted(field: Any, starts: tf.Tensor) -> Any:
    if is_rows(field):
        return field.with_values(_shifted(field.values, tf.gather(starts, field.value_rowids())))
    # A narrower type that holds the row numbers of an example need not hold those of a batch.
    dtype = tf.int32 if field.dtype == tf.int32 else tf.int64
    column = tf.reshape(starts, [-1] + [1] * (field.shape.rank - 1))
    return tf.cast(field, dtype) + tf.cast(column, dtype)


def _flat(field: Any, multiple: int | None, padding: int | None = None) -> tf.Tensor:
    if not is_rows(field):
        return field
    values = field.values
    if multiple is None:
        return values
    missing = -tf.shape(values, tf.int64)[0] % multiple
    zeros = tf.zeros([missing, *values.shape[1:]], values.dtype)
    return tf.concat([values, zeros if padding is None else zeros + padding], 0)


def _sample_weights(examples: Examples, multiple: int | None) -> Any:
    targets = tf.nest.flatten(examples.targets)
    has_rows = any(map(is_rows, targets))
    if examples.weights is None and not (has_rows and multiple):
        return None
    if not has_rows and not tf.nest.is_nested(examples.weights):
        return examples.weights

    def weights_of(target: Any, weights: Any) -> tf.Tensor:
        if weights is None:
            weights = tf.ones([target.nrows() if is_rows(target) else tf.shape(target)[0]])
        if is_rows(target) and not is_rows(weights):
            weights = target.with_values(tf.gather(weights, target.value_rowids()))
        return _flat(weights, multiple)

    flat = list(map(weights_of, targets, examples.weights_by_output()))
    return tf.nest.pack_sequence_as(examples.targets, flat)
