"""A layer's arguments, read before Keras turns them into tensors and loses what is missing."""

from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._operands.inputs import as_plain, as_ragged_lists, without_unused_mask

_GROUPINGS = ("ranges", "splits", "lengths", "ids")
_OPERANDS = (*_GROUPINGS, "num_groups", "mask", "weights")


def _is_symbolic(value: Any) -> bool:
    return any(isinstance(part, keras.KerasTensor) for part in tf.nest.flatten(value))


def check_one_input(
    layer: str, name: str, inputs: Any, others: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    """Beside a grouping, a list of like tensors passes for their stack, as in `pool`."""
    stacks = name == "x" and any(keywords.get(kind) is not None for kind in _GROUPINGS)
    is_several = bool(others) or isinstance(inputs, dict)
    if isinstance(inputs, list | tuple) and all(hasattr(part, "shape") for part in inputs):
        forms = {(tuple(part.shape), str(getattr(part, "dtype", None))) for part in inputs}
        is_several |= not stacks or len(forms) > 1 or _is_symbolic(inputs)
    if is_several:
        raise TypeError(
            f"{layer} takes one input. Pass the grouping as a keyword, as in layer(x, ids=ids) or "
            "layer(x, lengths=lengths), and likewise mask= and weights=."
        )


def read_arguments(
    name: str, inputs: Any, keywords: dict[str, Any], axis: int | None
) -> tuple[Any, dict[str, Any]]:
    """`name` is that of the input. Tensors stay the same objects, and so keep their Keras masks."""
    mask, ids = keywords.get("mask"), keywords.get("ids") if axis is None else None

    def read(name: str, value: Any) -> Any:
        if value is None or isinstance(value, tf.Tensor) or _is_symbolic(value):
            return value
        if name in ("mask", "weights") and isinstance(inputs, tf.RaggedTensor):
            return as_ragged_lists(name, value)
        if name in ("x", "tokens", "weights"):
            value = without_unused_mask(value, mask, ids)
        return as_plain(name, value)

    operands = {key: read(key, keywords[key]) for key in _OPERANDS if key in keywords}
    return read(name, inputs), keywords | operands
