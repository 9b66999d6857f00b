"""The CPU's shortcut for a step on some rows, which adds up repeats and writes in place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._routes.native import library, shortcuts


class Settings(NamedTuple):
    """As in cc/core/row_update.h."""

    rate: Any
    epsilon: Any = 0.0
    decay: Any = 0.0
    first_share: Any = 0.0
    second_share: Any = 0.0


def can_take(variable: Any) -> bool:
    """A distributed variable has its own way to each copy."""
    return (
        tf.as_dtype(variable.dtype) in (tf.float32, tf.float64)
        and not tf.distribute.has_strategy()
        and shortcuts.are_usable()
    )


def update_rows(slices: tf.IndexedSlices, variables: Sequence[Any], settings: Settings) -> None:
    """The number of slots after the table tells the rule."""
    dtype = tf.as_dtype(variables[0].dtype)
    library.ops.partial_sum_update_rows(
        [each.handle for each in variables],
        tf.cast(slices.values, dtype),
        slices.indices,
        tf.stack([tf.convert_to_tensor(each, dtype) for each in settings]),
        has_padding=tracing_for_xla(),
    )
