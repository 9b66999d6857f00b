"""What a trace is for. Neither Keras nor TensorFlow tells that, so this looks at the stack."""

import sys
import traceback
from typing import Any

import keras

_DEFAULT_BATCH_SIZE = 32


def _locals_of(*functions: str) -> list[dict[str, Any]]:
    frames = traceback.walk_stack(None)
    return [frame.f_locals for frame, _ in frames if frame.f_code.co_name in functions]


def is_exporting() -> bool:
    return bool(_locals_of("export", "save"))


def is_guessing_dtypes() -> bool:
    """To load a subclassed model, Keras traces it on float32 inputs and throws the trace away.

    An error there would leave the model with random weights.
    """
    return bool(_locals_of("build_from_config"))


def is_sequential_asking() -> bool:
    """Whether a Sequential that is making its own input has called the caller."""
    frame = sys._getframe(2)
    return frame.f_code.co_name == "build" and isinstance(
        frame.f_locals.get("self"), keras.Sequential
    )


def size_of_cut_batches() -> int | None:
    """The batch size, if `predict` is cutting arrays into several batches."""
    for scope in _locals_of("predict"):
        if isinstance(scope.get("self"), keras.Model):
            size = scope.get("batch_size") or _DEFAULT_BATCH_SIZE
            inputs = keras.tree.flatten(scope.get("x"))
            if any(getattr(each, "shape", ()) and each.shape[0] > size for each in inputs):
                return int(size)
    return None
