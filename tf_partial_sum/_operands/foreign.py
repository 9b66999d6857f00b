"""Tensors of other frameworks that hold no values, and what to do instead."""

import contextlib
import sys
from typing import Any

import keras

from tf_partial_sum._operands.frames import belongs_to

NEEDS_TENSORFLOW = "Set KERAS_BACKEND=tensorflow before Keras is first imported."


def _is_legacy_symbol(value: Any) -> bool:
    legacy = sys.modules.get("tf_keras")
    if legacy is not None:
        with contextlib.suppress(ValueError):  # for what is no tensor at all
            return bool(legacy.backend.is_keras_tensor(value))
    return False


def refuse_foreign(name: str, value: Any) -> None:
    if isinstance(value, keras.KerasTensor):
        raise TypeError(
            f"{name} is a symbolic Keras tensor, which only layers take. Use one of tps.layers, "
            "such as GroupPooling, or call this function in the `call` of a layer of your own."
        )
    if belongs_to(value, "jax.core", "Tracer"):
        raise TypeError(
            f"{name} is a JAX tracer, but tf_partial_sum needs the TensorFlow backend. Call it "
            f"outside JAX's transformations. In a Keras model: {NEEDS_TENSORFLOW}"
        )
    if _is_legacy_symbol(value):
        raise TypeError(
            f"{name} is a symbolic tensor of tf_keras. Call this function inside a layer, as in "
            "tf_keras.layers.Lambda(lambda pair: tps.segment_sum(*pair))([data, ids])."
        )
