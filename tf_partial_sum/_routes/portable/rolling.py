"""The order of the rows and their windows, in stock ops. cc/core/rolling.h has the rules."""

import math

import tensorflow as tf

from tf_partial_sum._operands.events import Events, Window
from tf_partial_sum._routes.portable.checks import require
from tf_partial_sum._routes.portable.folds import take_each
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.portable.reductions import in_unsigned_order
from tf_partial_sum._routes.portable.windows import reaches, search


def _ascending(values: tf.Tensor) -> tf.Tensor:
    """The places of a stable sort of each example."""
    keys = -values if values.dtype.is_floating else -1 - values
    return tf.math.top_k(keys, length(values, 1)).indices


def _sorted(events: Events) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """The order, and in it the times, the keys and the mask."""
    some = next(operand for operand in events if operand is not None)
    zeros = tf.zeros_like(some, tf.int64)
    times, keys = (zeros if each is None else each for each in events[:2])
    times = in_unsigned_order(times) if times.dtype == tf.uint64 else times
    mask = tf.ones_like(some, tf.bool) if events.mask is None else events.mask
    # XLA would tell -0 from 0.
    times = tf.where(mask & tf.not_equal(times, 0), times, tf.zeros_like(times))
    keys = tf.where(mask, keys, zeros)
    order = places = tf.cast(zeros, tf.int32) + tf.range(length(some, 1))
    for given, values in zip(events, (times, keys, tf.cast(~mask, tf.int32)), strict=True):
        if given is not None:
            step = _ascending(take_each(values, order))
            order = take_each(order, step)
    times, keys, mask = (take_each(each, order) for each in (times, keys, mask))
    return order, tf.cast(places, tf.int64) if events.times is None else times, keys, mask


def _is_sound(name: str, events: Events) -> tf.Tensor:
    if events.times is None or not events.times.dtype.is_floating:
        return tf.constant(True)
    is_nan = tf.math.is_nan(events.times)
    holds = ~is_nan if events.mask is None else ~(is_nan & events.mask)
    holds = holds[0] if holds.shape[0] == 1 else holds
    return tf.reduce_all(require(holds, name + "{at} is NaN. Drop its row, or fill it in"))


def rolling_ranges(rows: Events, queries: Events, window: Window) -> tuple[tf.Tensor, ...]:
    reach = tf.cast(tf.ensure_shape(window.length, []), tf.float64)
    sound = require(reach >= 0, "window = {w} is not 0 or more", w=window.length)
    sound &= _is_sound("times", rows) & _is_sound("at", queries)
    order, times, keys, mask = of_rows = _sorted(rows)
    asked, now, key, is_asked = of_rows if queries.times is None else _sorted(queries)

    # The examples lie end to end, and each has a spare row, so that no gather is from nothing.
    examples, count = length(order), length(asked, 1)
    times, keys = (tf.reshape(tf.pad(each, [[0, 0], [0, 1]]), [-1]) for each in (times, keys))
    origins = tf.range(examples)[:, None] * (length(order, 1) + 1) + tf.zeros_like(asked)
    high = origins + tf.reduce_sum(tf.cast(mask, tf.int32), 1, keepdims=True)
    low = tf.where(is_asked, origins, high)
    low, high, now, key = (tf.reshape(each, [-1]) for each in (low, high, now, key))

    def is_past_the_end(row: tf.Tensor) -> tf.Tensor:
        own, then = tf.gather(keys, row), tf.gather(times, row)
        is_later = then > now if window.closed in ("right", "both") else then >= now
        return (own > key) | (tf.equal(own, key) & is_later)

    covers = reaches(now, window.length, window.closed in ("left", "both"))

    def is_held(row: tf.Tensor) -> tf.Tensor:
        is_recent = tf.equal(reach, math.inf) | covers(tf.gather(times, row))
        return tf.equal(tf.gather(keys, row), key) & is_recent

    ends = search(is_past_the_end, low, high)
    starts = search(is_held, low, ends)
    if window.max_rows is not None:
        starts = tf.maximum(starts, ends - min(window.max_rows, tf.int32.max))
    ranges = tf.reshape(tf.stack([starts, ends], 1), [examples, count, 2]) - origins[:, :, None]
    # Where nothing can raise, a reversed range turns what is pooled over it NaN.
    results = order, tf.where(sound, ranges, [1, 0]), _ascending(asked)
    return tuple(tf.cast(result, tf.int64) for result in results)
