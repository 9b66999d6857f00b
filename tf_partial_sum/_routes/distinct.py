"""The distinct rows that a vector of indices names. Under XLA the rest is padded with -1."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._routes import dispatch

# With this many buckets for each index, about an eighth of them need a second round.
_BUCKETS_PER_INDEX = 4


def distinct_rows(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows, and the place of each index among them."""
    if not tracing_for_xla():
        return tuple(tf.unique(indices))
    firsts = _first_equal(indices)
    return tf.where(tf.equal(firsts, tf.range(tf.size(indices))), indices, -1), firsts


def _first_equal(indices: tf.Tensor) -> tf.Tensor:
    """By hashing, as XLA's own `unique` is a sort and then a loop over the elements.

    A round settles the first open index of each bucket, with all its repeats. The next has another
    modulus, which parts those that collided.
    """
    count = tf.size(indices)
    places, buckets = tf.range(count), _BUCKETS_PER_INDEX * count + 1

    def settle(firsts: tf.Tensor, round_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_open, own = firsts < 0, indices % tf.cast(buckets - round_, indices.dtype)
        winners = tf.math.unsorted_segment_min(places, tf.where(is_open, own, -1), buckets)
        winners = tf.gather(winners, own)
        has_won = is_open & tf.equal(tf.gather(indices, winners), indices)
        return tf.where(has_won, winners, firsts), round_ + 1

    def is_open(firsts: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(firsts < 0)

    firsts, _ = tf.while_loop(is_open, settle, (-tf.ones_like(places), 0))
    return tf.slice(firsts, [0], [count])  # a loop pads a dynamic size to its bound


def add_up_repeats(slices: tf.IndexedSlices) -> tf.IndexedSlices:
    rows, places = distinct_rows(slices.indices)
    call = read_call(slices.values, Grouping("ids", places, tf.size(rows, tf.int64)), warns=False)
    return tf.IndexedSlices(dispatch.pool(call, ("sum",), (None,))[0], rows, slices.dense_shape)


def take(table: Any, rows: tf.Tensor, mask: tf.Tensor | None = None, sparse: bool = False) -> Any:
    """`tf.gather`, with zeros where the mask is off. Unlike that, it checks its indices under XLA,
    and never makes TensorFlow copy a variable that a `pool` reads too."""
    mask = None if mask is None else mask[..., tf.newaxis]
    call = read_call(table, Grouping("whole"), mask, gather=rows[..., tf.newaxis])
    return dispatch.pool(call._replace(has_sparse_gradient=sparse), ("sum",), (None,))[0]
