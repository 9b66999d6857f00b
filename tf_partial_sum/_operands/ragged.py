"""A ragged tensor as flat rows and splits."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_ragged, as_ragged_lists, as_table


def _without_uniform_tail(ragged: tf.RaggedTensor) -> tf.RaggedTensor:
    """Makes inner dimensions of a uniform length dense: they are features, not groups."""
    if ragged.ragged_rank == 1:
        return ragged
    values = _without_uniform_tail(ragged.values)
    is_uniform = values.ragged_rank == 1 and values.uniform_row_length is not None
    return ragged.with_values(values.to_tensor() if is_uniform else values)


def _too_ragged(name: str, ragged: tf.RaggedTensor, depth: int) -> str:
    return (
        f"{name} of shape {ragged.shape.as_list()} is ragged along its heads or features, which "
        f"must be dense. Build it with ragged_rank={depth}."
    )


class Nesting:
    """The groups along the innermost ragged dimension of `x`, or else of `gather`."""

    def __init__(self, x: Any, gather: Any, given: Grouping, axis: int | None) -> None:
        if given.index is not None:
            raise ValueError(f"a ragged tensor has its own groups, so it takes no {given.kind}")
        if isinstance(x, tf.RaggedTensor) and gather is not None:
            raise ValueError("gather needs a dense x")
        self._ragged = ragged = _without_uniform_tail(x if gather is None else gather)
        self.values, self.splits = ragged.flat_values, ragged.nested_row_splits[-1]
        rank = (self.values if gather is None else as_table(x)).shape.rank
        if axis is not None and axis not in (ragged.ragged_rank, None if rank is None else -rank):
            raise ValueError(
                f"a ragged tensor pools its innermost ragged axis, {ragged.ragged_rank}, "
                f"not axis {axis}"
            )

    def flat(self, name: str, per_row: Any) -> Any:
        """The flat values of a mask or of weights, whose rows must match."""
        if per_row is None:
            return None
        return self._flat(name, per_row, self._ragged.ragged_rank)

    def require_features(self) -> None:
        """`tf.ragged.constant` makes every dimension ragged, unless it is told otherwise."""
        if self.values.shape.rank == 1 and self._ragged.ragged_rank > 1:
            raise ValueError(_too_ragged("x", self._ragged, self._ragged.ragged_rank - 1))

    def flat_groups(self, name: str, per_group: Any) -> Any:
        """The same for an operand that is nested as the result of a pool is."""
        depth = self._ragged.ragged_rank - 1
        return self._flat(name, per_group, depth) if depth else per_group

    def _flat(self, name: str, nested: Any, depth: int) -> tf.Tensor:
        if isinstance(nested, tf.RaggedTensor):
            nested = _without_uniform_tail(nested)
            if nested.ragged_rank > depth:
                raise ValueError(_too_ragged(name, nested, depth))
        nested = as_ragged(name, as_ragged_lists(name, nested), depth)
        pairs = zip(nested.nested_row_splits, self._ragged.nested_row_splits[:depth], strict=True)
        message = f"{name} must have the same row lengths as the ragged tensor that is pooled"
        checks = [
            tf.debugging.assert_equal(tf.cast(theirs, ours.dtype), ours, message)
            for theirs, ours in pairs
        ]
        with tf.control_dependencies([check for check in checks if check is not None]):
            return tf.identity(nested.flat_values)

    def within_row(self, places: tf.Tensor, empty: Any) -> tf.Tensor:
        """Counts places in the flat rows from the start of their group. -1 marks an empty one."""
        starts = tf.cast(self.splits[:-1], tf.int64)
        column = tf.concat([tf.shape(starts), tf.ones([tf.rank(places) - 1], tf.int32)], 0)
        return tf.where(places < 0, empty, places - tf.reshape(starts, column))

    def per_row(self, values: tf.Tensor) -> tf.RaggedTensor:
        return self._ragged.with_flat_values(values)

    def per_group(self, values: tf.Tensor) -> Any:
        def rebuild(ragged: tf.RaggedTensor) -> Any:
            return values if ragged.ragged_rank == 1 else ragged.with_values(rebuild(ragged.values))

        return rebuild(self._ragged)
