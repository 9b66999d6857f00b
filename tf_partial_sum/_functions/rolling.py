"""Trailing windows in one call."""

from collections.abc import Sequence
from typing import Any

from tf_partial_sum._operands.events import read_rolling
from tf_partial_sum._operands.missing import read_missing
from tf_partial_sum._operands.reductions import names_of
from tf_partial_sum._routes.rolling import pool_windows


def rolling(
    x: Any,
    window: Any,
    reduce: str | Sequence[str] = "mean",
    *,
    times: Any = None,
    keys: Any = None,
    at: Any = None,
    at_keys: Any = None,
    closed: str = "right",
    max_rows: int | None = None,
    halflife: Any = None,
    mask: Any = None,
    axis: int | None = None,
    empty: Any = None,
    skipna: bool = False,
    min_count: int = 1,
    ddof: int = 0,
    name: str | None = None,
) -> Any:
    """For each row, reduces the rows of its key whose time lies in `(t - window, t]`.

    Rows may come in any order, and the result has one row for each, in the same order.

    Args:
        x: The data, with N rows along `axis`.
        window: A number, or for dates a duration: a timedelta, or a string such as "3h". None is
            the whole past.
        reduce: A reduction of `pool` that needs no weights, or a list of them. Integers and bools
            are taken as float64 where the result has fractions.
        times: `[B..., N]` numbers or dates. Without them, a row's time is its place among the
            unmasked rows of its key, so `window` counts rows.
        keys: `[B..., N]` integers, strings or categories, or a frame of several such columns. A
            missing key matches nothing.
        at: `[B..., Q]` times. The result then has a row for each of those instead: an as-of join.
        at_keys: The key for each of `at`.
        closed: The ends that belong to the window: "right", "left", "both" or "neither".
        max_rows: Keeps only the last so many rows of each window. Equal times go by their place.
        halflife: Weighs a row by `2 ** (-age / halflife)`, for "sum" and "mean".
        mask: One bool per row. A false row may hold any time, is in no window, and gets the empty
            result.
        axis: The axis of the rows. It defaults to the last of `times`, or else of `keys` or
            `mask`, or else 0.
        empty, skipna, min_count, ddof: As in `pool`.
        name: A name for the ops.

    Returns:
        A tensor in the shape of `x`, with Q in place of N if there is `at`. For a list of
        reductions, a tuple of them.

    >>> keys = ["a", "b", "a", "a"]
    >>> tps.rolling([1.0, 10, 2, 4], 5, "sum", times=[9, 1, 3, 7], keys=keys).numpy().tolist()
    [5.0, 10.0, 2.0, 6.0]
    """
    names_of(reduce)
    missing = read_missing(skipna, min_count, ddof)
    given = {"times": times, "keys": keys, "mask": mask, "at": at, "at_keys": at_keys}
    call = read_rolling(x, given, window, closed, max_rows, halflife, axis)
    results = pool_windows(call, reduce, empty, missing, name)
    return results[0] if isinstance(reduce, str) else tuple(results)
