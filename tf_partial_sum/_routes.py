"""Chooses what computes a call."""

from types import ModuleType

from tf_partial_sum import _gradients, _native, _vectorize  # noqa: F401 (they register themselves)


def route() -> ModuleType:
    """A module with `pool`, `softmax` and `window_ranges`."""
    return _native
