"""Some examples side by side, before they are packed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

ONE_SHAPE = "may differ only in their first dimension"


class Examples(NamedTuple):
    """Each tensor has the examples along axis 0, and is ragged if it has their rows."""

    fields: Any  # a dict by name, or the one field that has none
    targets: Any = None  # a tensor, or a dict or tuple for several outputs
    weights: Any = None

    def named_fields(self) -> dict[str, Any]:
        return dict(self.fields) if isinstance(self.fields, Mapping) else {"values": self.fields}

    def at(self, numbers: tf.Tensor) -> "Examples":
        return tf.nest.map_structure(
            lambda part: None if part is None else tf.gather(part, numbers), self
        )

    def weights_by_output(self) -> list[Any]:
        """The weights, or None, for each of the flat targets."""
        return _weights_by_output(self.targets, self.weights)


def is_rows(tensor: Any) -> bool:
    return isinstance(tensor, tf.RaggedTensor)


def size_of(tensor: Any) -> int:
    return int(tensor.nrows()) if is_rows(tensor) else len(tensor)


def _weights_by_output(targets: Any, weights: Any) -> list[Any]:
    if not tf.nest.is_nested(weights):
        return [weights] * len(tf.nest.flatten(targets))
    if isinstance(weights, Mapping) and isinstance(targets, Mapping):
        if weights.keys() <= targets.keys():
            pairs = [(targets[key], weights.get(key)) for key in sorted(targets)]
            return [each for pair in pairs for each in _weights_by_output(*pair)]
    elif isinstance(weights, tuple) and isinstance(targets, tuple) and len(weights) == len(targets):
        pairs = list(zip(targets, weights, strict=True))
        return [each for pair in pairs for each in _weights_by_output(*pair)]
    raise ValueError(
        "sample_weights must be one array, or have the keys or the length of the targets"
    )
