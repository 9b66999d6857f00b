"""Calls the op that orders the rows and finds their windows."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import loop_output, vectorizes
from tf_partial_sum._operands.events import Events, Window
from tf_partial_sum._routes.native import library
from tf_partial_sum._routes.native.ops import listed

# The attribute that counts each input before the window.
_COUNTS = ("Ttimes", "Nkeys", "Nmask", "Tat", "Nat_keys", "Nat_mask")


def rolling_ranges(rows: Events, queries: Events, window: Window) -> tuple[tf.Tensor, ...]:
    """The order, the ranges and the places of cc/core/rolling.h."""
    max_rows = -1 if window.max_rows is None else window.max_rows
    operands = map(listed, (*rows, *queries))
    return tuple(
        library.ops.partial_sum_rolling_ranges(*operands, window.length, window.closed, max_rows)
    )


tf.no_gradient("PartialSum>RollingRanges")


@vectorizes("PartialSum>RollingRanges")
def _vectorized(loop: Any) -> list[Any]:
    """The iterations become further examples."""
    last = loop.num_inputs - 1
    if loop.input(last).is_stacked:
        raise ValueError("window must be the same in every iteration of a vectorized map")
    loop.stack_inputs(list(range(last)))
    front = tf.shape(loop.input(0).t)[:2]
    joined = (
        tf.reshape(operand.t, [front[0] * front[1], tf.shape(operand.t)[2]])
        for operand in loop.inputs[:last]
    )
    operands = [next(joined) if loop.get_attr(count) else None for count in _COUNTS]
    window = Window(loop.input(last).t, loop.get_attr("closed"), loop.get_attr("max_rows"))
    return [
        loop_output(tf.reshape(result, tf.concat([front, tf.shape(result)[1:]], 0)))
        for result in rolling_ranges(Events(*operands[:3]), Events(*operands[3:]), window)
    ]
