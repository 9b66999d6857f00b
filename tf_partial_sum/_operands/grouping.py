"""Which rows make up each group."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_partial_sum._operands.inputs import as_count, as_index


class Grouping(NamedTuple):
    """As the ops take it."""

    kind: str  # "ranges", "splits", "lengths", "ids" or "whole"
    index: tf.Tensor | None = None  # type: ignore[assignment]  # tuple.index is of no use here
    num_groups: tf.Tensor | None = None
    mask: tf.Tensor | None = None
    gather: tf.Tensor | None = None
    axis: int | None = None
    dense_table: bool = False  # the gradient of a gathered x is not to be sparse

    def named(
        self, weights: tf.Tensor | None = None, queries: tf.Tensor | None = None
    ) -> list[tuple[str, tf.Tensor]]:
        """The operands beside x whose shapes have rules, by the names that users know."""
        operands = self.index, self.mask, weights, self.gather, queries
        pairs = zip((self.kind, "mask", "weights", "gather", "queries"), operands, strict=True)
        return [pair for pair in pairs if pair[1] is not None]


class ScanOrder(NamedTuple):
    """Which rows of its group a row takes in a scan."""

    reverse: bool = False
    exclusive: bool = False


def read_grouping(ranges: Any, splits: Any, lengths: Any, ids: Any, num_groups: Any) -> Grouping:
    """`read_call` adds the mask, the gather and the axis."""
    offered = {"ranges": ranges, "splits": splits, "lengths": lengths, "ids": ids}
    given = [kind for kind, value in offered.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"give at most one grouping, not {' and '.join(given)}")
    if num_groups is not None and ids is None:
        raise ValueError("num_groups goes with ids only")
    if not given:
        return Grouping("whole")
    index = as_index(given[0], offered[given[0]])
    count = None if num_groups is None else as_count("num_groups", num_groups)
    return Grouping(given[0], index, count)
