"""`like`: a tensor whose rows, and whose Keras mask, a layer's result takes over."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask
from tf_partial_sum._operands.inputs import as_count, as_mask, on_the_host


def count_rows(name: str, like: Any, axis: int) -> tf.Tensor:
    if not isinstance(like, tf.Tensor):
        raise TypeError(f"{name} must be dense here, not a {type(like).__name__}")
    if like.shape.rank is not None and like.shape.rank <= axis:
        raise ValueError(
            f"{name} must have as many rows as the result, on axis {axis}, but has shape "
            f"{like.shape.as_list()}"
        )
    if like.shape.rank and like.shape[axis] is not None:
        return as_count(name, like.shape[axis])
    with on_the_host():
        return as_count(name, tf.shape(like, tf.int64)[axis])


def mask_up_to(tensor: Any, rank: int) -> tf.Tensor | None:
    """The Keras mask of a tensor, with one entry for each place along its first axes."""
    if (carried := keras_mask(tensor)) is None:
        return None
    mask = as_mask(carried)[0]
    if mask.shape.rank >= rank:
        return tf.reduce_any(mask, list(range(rank, mask.shape.rank)))
    return tf.broadcast_to(padded_to(mask, rank), tf.shape(tensor)[:rank])


def padded_to(mask: tf.Tensor, rank: int) -> tf.Tensor:
    return mask[(..., *[tf.newaxis] * (rank - mask.shape.rank))]


def both(one: tf.Tensor | None, other: tf.Tensor | None) -> tf.Tensor | None:
    """Joins two masks of leading axes."""
    if one is None or other is None:
        return other if one is None else one
    rank = max(one.shape.rank, other.shape.rank)
    return padded_to(one, rank) & padded_to(other, rank)
