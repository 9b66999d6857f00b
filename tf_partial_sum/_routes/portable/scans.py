"""The order and the ranges of a scan, without the binary searches that converters refuse."""

import tensorflow as tf

from tf_partial_sum._routes.portable.folds import place
from tf_partial_sum._routes.portable.layout import length


def running_ranges(keys: tf.Tensor, used: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """As `rolling_ranges` over the whole past, for `[examples, rows]` keys from 0 up."""
    examples, rows = length(keys), length(keys, 1)
    keys, order = tf.math.top_k(tf.where(used, keys, -tf.ones_like(keys)), rows)
    before = tf.concat([keys[:, :1], keys], 1)[:, :-1]
    own = tf.zeros_like(order) + tf.range(rows)
    is_first = tf.reshape(tf.not_equal(keys, before) | tf.equal(own, 0), [examples * rows])
    groups = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    firsts = place(tf.reshape(own, [examples * rows]), groups, is_first, examples * rows)
    starts = tf.reshape(tf.gather(firsts, groups), [examples, rows])
    ranges = tf.stack([starts, tf.where(keys >= 0, own + 1, starts)], -1)
    return tf.cast(order, tf.int64), ranges, tf.math.top_k(-order, rows).indices
