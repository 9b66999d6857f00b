"""Trailing time windows as ranges."""

import datetime
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_array, as_index, as_numbers, on_the_host
from tf_partial_sum._operands.masked import refuse_used, unmask
from tf_partial_sum._routes.choice import route

_CLOSED = ("right", "left", "both", "neither")
_ATTOSECONDS = {
    **{unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])},
    **{"m": 60 * 10**18, "h": 3600 * 10**18, "D": 86400 * 10**18, "W": 604800 * 10**18},
}


def _tick(dtype: np.dtype[Any]) -> int:
    unit, count = np.datetime_data(dtype)
    if unit not in _ATTOSECONDS:
        raise ValueError(f"{dtype} has no fixed length; use weeks or a shorter unit")
    return count * _ATTOSECONDS[unit]


def _are_dates(times: Any) -> bool:
    return isinstance(times, np.ndarray) and times.dtype.kind in "Mm"


def _in_ticks(times: Any, window: Any, closed: str) -> tuple[Any, Any, str]:
    """Dates as integers, and the window in their unit. Python's integers keep that exact."""
    if not _are_dates(times):
        raise TypeError("a timedelta window needs NumPy datetime64 times")
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        times = times.astype("datetime64[D]")
    if np.isnat(times).any():
        raise ValueError(f"times[{np.isnat(times).argmax()}] is NaT")
    if isinstance(window, datetime.timedelta):
        microseconds = window // datetime.timedelta(microseconds=1)
        length = microseconds * _ATTOSECONDS["us"] + getattr(window, "nanoseconds", 0) * 10**9
    else:
        length = int(window.astype(np.int64)) * _tick(window.dtype)
    if length < 0:
        raise ValueError(f"window = {window} is not 0 or more")
    ticks, rest = divmod(length, _tick(times.dtype))
    if rest or ticks > tf.uint64.max:  # no time lies on the window's left end, which is further
        closed = {"right": "both", "neither": "left"}.get(closed, closed)
    return times.astype(np.int64), np.uint64(min(ticks, tf.uint64.max)), closed


def window_ranges(
    times: Any, window: Any, *, closed: str = "right", lengths: Any = None, name: str | None = None
) -> tf.Tensor:
    """For each row, the range of the rows whose time lies in `(t - window, t]`.

    Rows with equal times get the same range, so `closed="left"` leaks nothing from the present.

    Args:
        times: Ascending integers, floats or dates in an array or a column. They are never rounded.
        window: A number, or for dates a `numpy.timedelta64` or `datetime.timedelta`.
        closed: The ends that belong to the window: "right", "left", "both" or "neither".
        lengths: The sizes of several series that lie end to end. No window crosses from one to the
            next, and rows past their total get empty ranges.
        name: A name for the op.

    Returns:
        An int64 tensor of shape `[N, 2]`, for `pool(x, ranges=...)`.

    >>> tps.window_ranges([0, 1, 1, 5], 2).numpy().tolist()
    [[0, 1], [0, 3], [0, 3], [3, 4]]
    """
    if closed not in _CLOSED:
        raise ValueError(f"closed must be one of {', '.join(_CLOSED)}, not {closed!r}")
    [times], hidden = unmask(times=times)
    is_duration = isinstance(window, datetime.timedelta | np.timedelta64)
    if (is_duration or hasattr(times, "__array__")) and not tf.is_tensor(times):
        times = as_array("times", times)
    if is_duration:
        times, window, closed = _in_ticks(times, window, closed)
    elif _are_dates(times):
        raise TypeError(f"{times.dtype} times need a timedelta window, not {window!r}")
    times = as_numbers("times", times)
    with on_the_host():
        window = as_numbers("window", window)
    lengths = None if lengths is None else as_index("lengths", lengths)
    for label, tensor, rank in (
        ("times", times, 1),
        ("window", window, 0),
        ("lengths", lengths, 1),
    ):
        if tensor is not None and tensor.shape.rank not in (rank, None):
            form = "a vector" if rank else "a scalar"
            raise ValueError(f"{label} must be {form}, not of shape {tensor.shape}")
    known = tf.get_static_value(window)
    if known is not None and not known >= 0:
        raise ValueError(f"window = {known} is not 0 or more")
    if hidden:
        refuse_used(hidden, times, Grouping("lengths", lengths, axis=0))
    return route().window_ranges(times, window, lengths, closed, name)
