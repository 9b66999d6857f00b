"""Windows whose rows count less as they age: attention, with the times as logits."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_count
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._routes import dispatch
from tf_partial_sum._routes.portable.folds import take_each
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.windows import Frame, Windows, at_places

DECAYING = ("sum", "mean")
# A float64 weight is 0 after e to the minus this, so a longer gap need count no more.
_FORGOTTEN = 800.0


def _age(now: tf.Tensor, then: tf.Tensor, halflife: float) -> tf.Tensor:
    """The logarithm of what a weight shrinks by. Times are subtracted before they are rounded."""
    if now.dtype.is_floating:
        age = tf.where(tf.equal(now, then), tf.zeros_like(now), now - then)
    else:  # unsigned, the difference of any two times fits
        age = tf.cast(tf.cast(now, tf.int64) - tf.cast(then, tf.int64), tf.uint64)
    return tf.cast(age, tf.float64) * scalar(math.log(2) / halflife, tf.float64)


def _previous(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[:, :1], values[:, :-1]], 1)


def _at_last(flags: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """For each row, the value at the last flag up to it, or else the first."""
    runs = tf.cumsum(tf.cast(flags, tf.int32), 1)
    grouping = Grouping("ids", runs, as_count("rows", length(values, 1) + 1))
    [firsts] = dispatch.pool(read_call(values, grouping, warns=False), ("first",), (None,))
    return take_each(firsts, runs)


def _logits(times: tf.Tensor, keys: tf.Tensor | None, halflife: float) -> tf.Tensor:
    """Of sorted rows. They are kept small, since their rounding is the error of a weight.

    So they start again at each key, and skip most of a long gap.
    """
    is_new = tf.zeros_like(times, tf.bool) if keys is None else tf.not_equal(keys, _previous(keys))
    is_far = _age(times, _previous(times), halflife) > _FORGOTTEN
    within = _age(times, _at_last(is_new | is_far, times), halflife)
    # Whole numbers add up exactly.
    steps = tf.where(is_far, tf.math.ceil(_previous(within)) + _FORGOTTEN, tf.zeros_like(within))
    offsets = tf.cumsum(steps, 1)
    return (offsets - _at_last(is_new, offsets)) + within


def pool_decayed(
    x: tf.Tensor,
    frame: Frame,
    windows: Windows,
    halflife: float,
    empties: dict[str, Any],
    missing: Missing,
) -> dict[str, tf.Tensor]:
    """Takes the rows in order, and the empty value of each reduction that is asked for."""
    times, now = frame.rows.times, frame.queries.times
    if times is None:
        times, now = tf.cumsum(tf.ones_like(windows.order), 1, exclusive=True), windows.places
    else:
        now = tf.stop_gradient(times if now is None else now)
        if frame.rows.mask is not None:
            times = tf.where(frame.rows.mask, times, tf.zeros_like(times))
        times = take_each(tf.stop_gradient(times), windows.order)
    keys = None if frame.rows.keys is None else take_each(frame.rows.keys, windows.order)
    logits, wide = _logits(times, keys, halflife), tf.cast(x, tf.float64)
    [mean] = windows.pool(wide, ("attention",), (empties.get("mean"),), missing, logits[:, None])
    results = {"mean": mean}
    if "sum" in empties:
        terms = logits[:, None, :, None] + tf.zeros([length(x, 1), 1, 1], tf.float64)
        if missing.skipna:
            terms = tf.where(tf.math.is_nan(wide), scalar(math.nan, tf.float64), terms)
        [total] = windows.pool(terms, ("logsumexp",), (None,), missing)
        newest = take_each(windows.ranges[..., 1], windows.places) - 1
        age = _age(now, at_places(times, newest, 0), halflife)
        exponent = (total - at_places(logits, newest, 0)[:, None, :, None]) - age[:, None, :, None]
        is_empty = tf.equal(total, -math.inf)
        weight = tf.exp(tf.where(is_empty, total, exponent))
        results["sum"] = tf.where(is_empty, scalar(empties["sum"] or 0, tf.float64), mean * weight)
    return {name: tf.cast(results[name], x.dtype) for name in empties}
