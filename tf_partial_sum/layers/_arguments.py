"""A layer's arguments, read before Keras turns them into tensors and loses what is missing."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import keras_mask, with_keras_mask
from tf_partial_sum._operands.inputs import (
    as_data,
    as_index,
    as_plain,
    as_ragged_lists,
    holds_tensors,
)
from tf_partial_sum._operands.masked import Hidden, unmask

_GROUPINGS = ("ranges", "splits", "lengths", "ids")
_OPERANDS = (*_GROUPINGS, "num_groups", "num_rows", "mask", "weights", "gather", "like", "query")
# The masked entries of the running layer's arguments, which Keras cannot hand to `call`.
hidden_entries = contextvars.ContextVar[Hidden | None]("hidden_entries", default=None)


def is_symbolic(value: Any) -> bool:
    return any(isinstance(part, keras.KerasTensor) for part in tf.nest.flatten(value))


def check_one_input(
    layer: str, name: str, inputs: Any, others: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    """Beside a grouping, a list of like tensors passes for their stack, as in `pool`."""
    stacks = name == "x" and any(keywords.get(kind) is not None for kind in _GROUPINGS)
    is_several = bool(others) or isinstance(inputs, dict)
    if isinstance(inputs, list | tuple) and all(hasattr(part, "shape") for part in inputs):
        forms = {(tuple(part.shape), str(getattr(part, "dtype", None))) for part in inputs}
        is_several |= not stacks or len(forms) > 1 or is_symbolic(inputs)
    if is_several:
        raise TypeError(
            f"{layer} takes one input. Pass the grouping as a keyword, as in layer(x, ids=ids) or "
            "layer(x, lengths=lengths), and likewise mask=, weights= or times=."
        )


def warn_if_count_is_lost(inputs: Any, keywords: dict[str, Any]) -> None:
    """In a functional model `keras.ops.shape(x)[0]` is None, which reads as no count at all."""
    given = {name for name, value in keywords.items() if value is not None}
    if "num_groups" in keywords and "ids" in given and not given & {"num_groups", "like", "query"}:
        name, fallback = "num_groups", "the largest id"
    elif "num_rows" in keywords and not given & {"num_rows", "like", "ids", "mask"}:
        name, fallback = "num_rows", "the end of the last group"
    else:
        return
    if is_symbolic([inputs, keywords]):
        warnings.warn(
            f"{name} is None, as keras.ops.shape gives it in a functional model, so the size of "
            f"the result will follow {fallback}. Pass like=, a tensor with as many rows as the "
            f"result should have, or leave {name} out.",
            stacklevel=4,
        )


def _as_tensor(part: Any) -> Any:
    return part if tf.is_tensor(part) else tf.constant(np.asarray(part))


def _stacked(parts: Any) -> tf.Tensor:
    """Keras would take a list for several inputs, and pass a list of their masks."""
    masks = [keras_mask(part) for part in parts]
    some = next((mask for mask in masks if mask is not None), None)
    if some is None:
        return as_data(parts)
    masks = [tf.ones_like(some) if mask is None else mask for mask in masks]
    return with_keras_mask(as_data(parts), tf.stack(masks))


@contextlib.contextmanager
def read_arguments(
    name: str, inputs: Any, keywords: dict[str, Any]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """`name` is that of the input. Tensors stay the same objects, and so keep their Keras masks."""
    rows = inputs, keywords.get("gather"), keywords.get("like")
    has_ragged_rows = any(isinstance(each, tf.RaggedTensor) for each in rows)

    def read(name: str, value: Any) -> Any:
        if value is None or isinstance(value, tf.Tensor) or is_symbolic(value):
            return value
        if name == "tokens" and isinstance(value, int | list | tuple):  # Keras wants a tensor
            return as_index(name, value)
        if name in ("like", "query"):  # Keras takes the shapes of tensors only
            return (
                value
                if isinstance(value, tf.RaggedTensor)
                else tf.convert_to_tensor(as_plain(name, value))
            )
        is_ragged = name in ("mask", "weights") and has_ragged_rows
        value = as_ragged_lists(name, value) if is_ragged else as_plain(name, value)
        if not isinstance(value, list | tuple):
            return value
        if name == "x" and any(hasattr(part, "shape") for part in tf.nest.flatten(value)):
            return _stacked(value)
        # Keras refuses a list that mixes tensors with numbers.
        return tf.nest.map_structure(_as_tensor, value) if holds_tensors(value) else value

    per_row = {key: keywords[key] for key in ("mask", "weights", "gather") if key in keywords}
    [inputs, *unmasked], hidden = unmask(**{name: inputs}, **per_row)
    keywords = keywords | dict(zip(per_row, unmasked, strict=True))
    operands = {key: read(key, keywords[key]) for key in _OPERANDS if key in keywords}
    token = hidden_entries.set(hidden)
    try:
        yield read(name, inputs), keywords | operands
    finally:
        hidden_entries.reset(token)
