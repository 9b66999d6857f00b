"""Order statistics of any ranges, in a step for each bit. cc/cpu/wavelet.h explains the levels.

Each level is built, used and dropped in turn, so memory follows the numbers and the ranges.
"""

from collections.abc import Callable

import tensorflow as tf

from tf_partial_sum._routes.sizes import Size

# Whether each range goes on among the ones, given the level's bit and how many numbers it has
# before those.
Choice = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def totals_before(flags: tf.Tensor) -> tf.Tensor:
    """With one more for the end."""
    return tf.concat([[0], tf.cumsum(tf.cast(flags, tf.int32))], 0)


def _descend(
    numbers: tf.Tensor, greatest: Size, starts: tf.Tensor, ends: tf.Tensor, choose: Choice
) -> list[tf.Tensor]:
    """For each range, the number that the choices spell, and how many of its own are less."""

    def level(
        bit: tf.Tensor,
        numbers: tf.Tensor,
        starts: tf.Tensor,
        ends: tf.Tensor,
        spelt: tf.Tensor,
        less: tf.Tensor,
    ) -> list[tf.Tensor]:
        is_one = numbers >= bit
        ones, size = totals_before(is_one), tf.size(numbers)

        def follow(places: tf.Tensor, ones_before: tf.Tensor, to_ones: tf.Tensor) -> tf.Tensor:
            return tf.where(to_ones, size - ones[-1] + ones_before, places - ones_before)

        first, last = tf.gather(ones, starts), tf.gather(ones, ends)
        before_ones = less + (ends - starts) - (last - first)
        to_ones = choose(bit, before_ones)
        moves = follow(tf.range(size), ones[:-1], is_one)[:, None]
        return [
            bit // 2,
            tf.scatter_nd(moves, tf.where(is_one, numbers - bit, numbers), [size]),
            follow(starts, first, to_ones),
            follow(ends, last, to_ones),
            tf.where(to_ones, spelt + bit, spelt),
            tf.where(to_ones, before_ones, less),
        ]

    bits, zeros = tf.constant([2**power for power in range(31)]), tf.zeros_like(starts)
    state = [
        tf.reduce_max(tf.where(bits <= greatest, bits, 0)),
        numbers,
        starts,
        ends,
        zeros,
        zeros,
    ]
    shapes = [tf.TensorShape([])] + [tf.TensorShape([None])] * 5
    return list(tf.while_loop(lambda bit, *_: bit > 0, level, state, shapes)[-2:])


def select(
    numbers: tf.Tensor, greatest: Size, starts: tf.Tensor, ends: tf.Tensor, ranks: tf.Tensor
) -> tf.Tensor:
    """The number at a rank of each range. For a rank that it lacks, any up to `greatest`."""
    spelt, _ = _descend(numbers, greatest, starts, ends, lambda _, before: ranks >= before)
    return tf.minimum(spelt, greatest)


def count_below(
    numbers: tf.Tensor, greatest: Size, starts: tf.Tensor, ends: tf.Tensor, limits: tf.Tensor
) -> tf.Tensor:
    """No limit is above `greatest`."""
    return _descend(numbers, greatest, starts, ends, lambda bit, _: limits // bit % 2 > 0)[1]
