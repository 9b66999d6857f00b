"""Trailing time windows as ranges."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands import arrays
from tf_partial_sum._operands.dates import Dates
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_index, as_numbers, on_the_host
from tf_partial_sum._operands.masked import refuse_used, unmask
from tf_partial_sum._operands.times import Clock, check_closed, is_blank, read_column
from tf_partial_sum._routes.choice import route


def _refuse_disorder(dates: Dates, lengths: tf.Tensor | None) -> None:
    """The routes would show integers. A bad length is left for them to report."""
    values = dates.values
    sizes = [len(values)] if lengths is None else tf.get_static_value(lengths)
    if sizes is None or np.any(np.less(sizes, 0)):
        return
    rows, ends = np.flatnonzero(values[1:] < values[:-1]) + 1, np.cumsum(sizes)
    for row in rows[(rows < ends.max(initial=0)) & ~np.isin(rows, ends)][:1]:
        message = (
            f"times[{row}] = {dates.show(row)} is less than the {dates.show(row - 1)} before it; "
            "times must be in ascending order. tps.rolling takes them in any."
        )
        raise tf.errors.InvalidArgumentError(None, None, message)


def window_ranges(
    times: Any, window: Any, *, closed: str = "right", lengths: Any = None, name: str | None = None
) -> tf.Tensor:
    """For each row, the range of the rows whose time lies in `(t - window, t]`.

    Rows with equal times get the same range, so `closed="left"` leaks nothing from the present.

    Args:
        times: Ascending integers, floats or dates in an array, a column or a list. They are never
            rounded.
        window: A number, or for dates a duration: a timedelta, or a string such as "3h".
        closed: The ends that belong to the window: "right", "left", "both" or "neither".
        lengths: The sizes of several series that lie end to end. No window crosses from one to the
            next, and rows past their total get empty ranges.
        name: A name for the op.

    Returns:
        An int64 tensor of shape `[N, 2]`, for `pool(x, ranges=...)`.

    >>> tps.window_ranges([0, 1, 1, 5], 2).numpy().tolist()
    [[0, 1], [0, 3], [0, 3], [3, 4]]
    """
    check_closed(closed)
    [times], hidden = unmask(times=times)
    column = read_column("times", times)
    if isinstance(column, Dates):
        if np.isnat(column.values).any():
            raise ValueError(f"times[{np.isnat(column.values).argmax()}] is NaT")
        clock, times = Clock(column.values.dtype), column.values.astype(np.int64)
    else:
        clock, times = Clock(is_open=is_blank(column)), arrays.filled("times", column)
    with on_the_host():
        window, closed = clock.window(window, closed)
    times = as_numbers("times", times)
    lengths = None if lengths is None else as_index("lengths", lengths)
    for label, tensor in (("times", times), ("lengths", lengths)):
        if tensor is not None and tensor.shape.rank not in (1, None):
            raise ValueError(f"{label} must be a vector, not of shape {tensor.shape}")
    if hidden:
        refuse_used(hidden, times, Grouping("lengths", lengths, axis=0))
    if isinstance(column, Dates):
        _refuse_disorder(column, lengths)
    return route().window_ranges(times, window, lengths, closed, name)
