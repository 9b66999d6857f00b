"""Tells a user who has a GPU, once, if the ops cannot use it."""

import ctypes
import functools
import inspect
import itertools
import warnings

import tensorflow as tf

from tf_partial_sum._install import nvcc
from tf_partial_sum._routes.native import library


def obstacle() -> str:
    """Why the GPU kernels cannot run here, with the remedy. Empty if they can."""
    ask = getattr(ctypes.CDLL(str(library.path)), "tps_gpu_obstacle", None)
    if ask is None:
        return "it was built without CUDA, so data goes to the CPU and back. " + (
            f"Here {reason}, and reinstall it with `TPS_CUDA=1 pip install .`"
            if (reason := nvcc.why_not_from_pypi())
            else "Reinstall it with `TPS_CUDA=1 pip install .`"
        )
    ask.restype = ctypes.c_char_p
    cards = [int(card.name.rpartition(":")[2]) for card in tf.config.get_visible_devices("GPU")]
    return str(ask((ctypes.c_int * len(cards))(*cards), len(cards)).decode())


@functools.cache
def warn_if_unusable() -> None:
    """Not for import time: listing GPUs starts CUDA, which fixes the cards that a process sees."""
    if library.path and tf.config.get_visible_devices("GPU") and (reason := obstacle()):
        modules = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
        ours = itertools.takewhile(lambda name: name.startswith("tf_partial_sum."), modules)
        message = f"tf_partial_sum cannot use the GPU: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=len(list(ours)) + 1)
