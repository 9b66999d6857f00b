"""From groups back to rows: broadcast and dot."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.broadcast import read_broadcast
from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._routes import dispatch


def broadcast(
    x: Any,
    *,
    ranges: Any = None,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    num_rows: Any = None,
    mask: Any = None,
    axis: int | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Gives each row the value of its group. It is the transpose of `pool(..., "sum")`.

    A row that is masked or in no group gets 0, and one in several ranges gets their sum. With no
    grouping, an axis of rows is added: `[B, F]` becomes `[B, N, F]`.

    Args:
        x: Numbers or bools, with G groups along `axis`.
        ranges, splits, lengths, ids: At most one grouping, as for `pool`.
        num_rows: N. It defaults to the length of `ids` or `mask`, or else to where the last group
            ends, which XLA cannot know.
        mask: One bool per row of the result.
        axis: The axis of the rows in the result. It has the defaults of `pool`.
        name: A name for the op.

    Returns:
        `x` with N in place of G.

    >>> tps.broadcast([10, 20], ids=[1, -1, 0, 1]).numpy().tolist()
    [20, 0, 10, 20]
    """
    grouping = read_grouping(ranges, splits, lengths, ids, None)
    return dispatch.broadcast(*read_broadcast(x, grouping, mask, num_rows, axis), name)


def dot(
    queries: Any,
    x: Any,
    *,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    mask: Any = None,
    gather: Any = None,
    name: str | None = None,
) -> Any:
    """Gives each row its dot product, over the last axis, with the query of its group.

    `[G, H, D]` and `[N, H, D]` give `[N, H]`. With no grouping, `[B, F]` and `[B, N, F]` give
    `[B, N]`, and `[F]` and `[N, F]` give `[N]`. A row that is masked or in no group gets 0.

    Args:
        queries: One for each group, in the shape of `pool(x, ...)`. They are cast to the dtype of
            `x`.
        x: Float data. If it or `gather` is ragged, that has the groups, and so has the result.
        splits, lengths, ids: At most one grouping, as for `pool`.
        mask: One bool per row.
        gather: Takes the rows of `tf.gather(x, gather)`, which only the portable route builds.
        name: A name for the op.

    >>> nodes = [[1.0, 0.0], [2.0, 3.0]]
    >>> tps.dot(nodes, nodes, gather=[0, 1, 1], ids=[1, 1, -1]).numpy().tolist()
    [2.0, 13.0, 0.0]
    """
    if queries is None:
        raise TypeError("queries must hold one query for each group, not None")
    grouping = read_grouping(None, splits, lengths, ids, None)
    return dispatch.dot(read_call(x, grouping, mask, gather=gather, queries=queries), name)
