"""Running products in stock ops. Their derivatives take linear time, and never divide."""

import tensorflow as tf

from tf_partial_sum._routes.portable.folds import take
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.sizes import Size


def running_products(
    factors: tf.Tensor, starts: tf.Tensor, longest: Size, exclusive: bool
) -> tf.Tensor:
    """Of `[rows, width]`. `starts` has the first row of each row's group, and ascends."""
    most = tf.int32.max if tf.is_tensor(longest) else longest
    products = _by_pairs(factors, starts, max(most - 1, 0).bit_length())
    rows = tf.range(length(factors))
    return take(products, tf.where(starts < rows, rows - 1, -1), 1) if exclusive else products


def _by_pairs(factors: tf.Tensor, starts: tf.Tensor, levels: int) -> tf.Tensor:
    """A pair of rows is a row of the next level, with the part of it in its last row's group."""
    if levels == 0:
        return factors
    rows, seconds = tf.range(length(factors)), tf.range(length(factors) // 2) * 2 + 1
    of_seconds = tf.gather(starts, seconds)
    firsts = tf.where(of_seconds < seconds, seconds - 1, -1)
    pairs = take(factors, firsts, 1) * take(factors, seconds, 1)
    pairs = _by_pairs(pairs, of_seconds // 2, levels - 1)
    is_second = tf.equal(rows % 2, 1)
    up_to = tf.where(is_second | (starts < rows), (rows + 1) // 2 - 1, -1)
    return take(pairs, up_to, 1) * take(factors, tf.where(is_second, -1, rows), 1)
