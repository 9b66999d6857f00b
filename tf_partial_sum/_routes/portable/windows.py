"""`window_ranges` in stock ops. cc/core/windows.h has the rules."""

from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._routes.portable.checks import entry, require
from tf_partial_sum._routes.portable.folds import owners
from tf_partial_sum._routes.portable.groupings import splits_of_lengths
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.portable.reductions import in_unsigned_order

Test = Callable[[tf.Tensor], tf.Tensor]


def reaches(now: tf.Tensor, window: tf.Tensor, closed: bool) -> Test:
    """Tests whether the window that ends `now` goes back to a time that is no later."""
    if now.dtype.is_floating:
        window = tf.cast(window, tf.float64)
        if closed:
            return lambda then: (then >= now - window) | tf.equal(then, now)
        # At a large time, now - window may round back to now.
        return lambda then: (then > now - window) | (tf.equal(then, now) & (window > 0))
    covers_whole, whole = tf.constant(closed), window
    if window.dtype.is_floating:
        is_endless = window >= 2.0**64
        covers_whole |= is_endless | (tf.floor(window) < window)
        whole = tf.cast(
            tf.cast(tf.where(is_endless, tf.zeros_like(window), window), tf.uint64), tf.int64
        )
        whole -= tf.cast(is_endless, tf.int64)

    limit = tf.cast(whole, tf.int64)

    def test(then: tf.Tensor) -> tf.Tensor:
        # Unsigned, the difference of any two times fits. Converters have no 64-bit xor.
        age = now - then
        is_less = tf.math.logical_xor(age < limit, tf.math.logical_xor(age < 0, limit < 0))
        return is_less | (tf.equal(age, limit) & covers_whole)

    return test


def search(test: Test, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """For each row, the first place from `low` that passes, or else `high`, which may be tested."""

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = low + (high - low) // 2
        passes = test(middle) | (low >= high)
        return tf.where(passes, low, middle + 1), tf.where(passes, middle, high)

    unknown = tf.TensorShape([None])
    return tf.while_loop(
        lambda low, high: tf.reduce_any(low < high), halve, (low, high), (unknown, unknown)
    )[0]


def window_ranges(
    times: tf.Tensor,
    window: tf.Tensor,
    lengths: tf.Tensor | None,
    closed: str,
    name: str | None = None,
) -> tf.Tensor:
    with tf.name_scope(name or "window_ranges"):
        times, window = tf.ensure_shape(times, [None]), tf.ensure_shape(window, [])
        rows = length(times)
        limit = tf.cast(rows, tf.int64)
        lengths = [limit] if lengths is None else tf.ensure_shape(lengths, [None])
        splits = splits_of_lengths(tf.cast(lengths, tf.int64), limit, "the {rows} times")
        sound = tf.reduce_all((splits[:-1] <= splits[1:]) & (splits[1:] <= limit))
        # The rows past the total are one more series.
        splits = tf.concat([tf.cast(splits, tf.int32) * tf.cast(sound, tf.int32), [rows]], 0)
        series, total, places = owners(splits, rows), splits[-2], tf.range(rows)
        low, high = (tf.minimum(tf.gather(splits, at), total) for at in (series, series + 1))

        keys = in_unsigned_order(times) if times.dtype == tf.uint64 else times
        before = tf.maximum(places - 1, 0)
        is_spare = places >= total
        checks = [
            require(tf.cast(window, tf.float64) >= 0, "window = {w} is not 0 or more", w=window),
            require(is_spare | tf.equal(keys, keys), "times{at} is NaN"),
            require(
                is_spare | tf.equal(places, low) | (tf.gather(keys, before) <= keys),
                "times{at} = {time} is less than the {previous} before it; "
                "times must be in ascending order",
                time=entry(times),
                previous=entry(tf.gather(times, before)),
            ),
        ]
        for check in checks:
            sound &= tf.reduce_all(check)

        holds_present = closed in ("right", "both")
        covers = reaches(keys, window, closed in ("left", "both"))

        def then(row: tf.Tensor) -> tf.Tensor:
            return tf.gather(keys, tf.minimum(row, rows - 1))

        ends = search(
            lambda row: then(row) > keys if holds_present else then(row) >= keys, low, high
        )
        starts = search(lambda row: covers(then(row)), low, ends)
        # Where nothing can raise, a reversed range turns what is pooled over it NaN.
        ranges = tf.where(sound, tf.stack([starts, ends], 1), [1, 0])
        return tf.reshape(tf.cast(ranges, tf.int64), [rows, 2])
