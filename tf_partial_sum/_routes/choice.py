"""Chooses what computes a call."""

import contextlib
import contextvars
from collections.abc import Iterator
from types import ModuleType

import tensorflow as tf

from tf_partial_sum._internals import forget_python_numbers, tracing_for_xla
from tf_partial_sum._routes import native
from tf_partial_sum._routes import portable as stock
from tf_partial_sum._routes.native import library
from tf_partial_sum._routes.native.gpu import warn_if_unusable

_is_portable = contextvars.ContextVar("is_portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What this thread runs or traces in the block uses stock TensorFlow ops only.

    So do its gradients, whenever they are taken. That is slower, but such a graph runs in plain
    TensorFlow, LiteRT and ONNX Runtime. A function that was traced earlier keeps its custom ops.

    >>> with tps.portable():
    ...     tps.pool([1.0, 2.0, 4.0], "sum", lengths=[2, 1]).numpy().tolist()
    [3.0, 4.0]
    """
    token = _is_portable.set(True)
    try:
        yield
    finally:
        _is_portable.reset(token)


def _xla_has_kernels() -> bool:
    """For every device that XLA may choose, which a trace does not know yet."""
    needed = {"XLA_CPU_JIT", *(["XLA_GPU_JIT"] if tf.config.get_visible_devices("GPU") else [])}
    return needed <= library.kernel_devices()


def route() -> ModuleType:
    """A module with `pool`, `broadcast`, `dot`, both softmaxes and `window_ranges`."""
    if _is_portable.get() or library.path is None:
        forget_python_numbers()  # such as the sizes of earlier calls
        return stock
    warn_if_unusable()
    return stock if tracing_for_xla() and not _xla_has_kernels() else native
