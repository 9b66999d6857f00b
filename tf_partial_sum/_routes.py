"""Chooses what computes a call."""

from types import ModuleType

from tf_partial_sum import _gradients, _native, _vectorize  # noqa: F401 (they register themselves)
from tf_partial_sum._gpu import warn_if_unusable


def route() -> ModuleType:
    """A module with `pool`, `softmax` and `window_ranges`."""
    warn_if_unusable()
    return _native
