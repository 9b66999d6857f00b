"""Pickles and Keras configs name a function or class by its module, so released names stay."""

import sys
from types import ModuleType
from typing import Any

# Where public names are, and where 0.1.0 had them.
_RELEASED_IN = {
    "tf_partial_sum._functions.export": "tf_partial_sum._export",
    "tf_partial_sum._functions.pack": "tf_partial_sum._pack",
    "tf_partial_sum._functions.pool": "tf_partial_sum._pool",
    "tf_partial_sum._functions.segments": "tf_partial_sum._segments",
    "tf_partial_sum._functions.sparse": "tf_partial_sum._sparse",
    "tf_partial_sum._functions.windows": "tf_partial_sum._windows",
    # This hides the subpackage as an attribute: write `from ..._routes.portable import name`.
    "tf_partial_sum._routes.choice": "tf_partial_sum._routes",
}


def keep_released_paths(public: dict[str, Any]) -> None:
    for name, value in public.items():
        if released := _RELEASED_IN.get(getattr(value, "__module__", "")):
            setattr(sys.modules.setdefault(released, ModuleType(released)), name, value)
