"""pool, the softmaxes and dynamic_partial_sum."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.missing import read_missing
from tf_partial_sum._operands.plan import empties_for
from tf_partial_sum._operands.reductions import names_of
from tf_partial_sum._routes import dispatch


def dynamic_partial_sum(
    data: Any, index: Any, axis: int | None = None, name: str | None = None
) -> tf.Tensor:
    """Sums the rows of each `[start, end)` range: `pool(data, "sum", ranges=index)`.

    >>> data = [[1, 1, 1], [10, 10, 10], [100, 100, 100]]
    >>> tps.dynamic_partial_sum(data, [[0, 2], [2, 3]]).numpy().tolist()
    [[11, 11, 11], [100, 100, 100]]
    """
    if index is None:
        raise TypeError("index must hold [start, end) ranges, not None")
    return pool(data, "sum", ranges=index, axis=axis, name=name)


def pool(
    x: Any,
    reduce: str | Sequence[str] = "mean",
    *,
    ranges: Any = None,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    num_groups: Any = None,
    mask: Any = None,
    weights: Any = None,
    gather: Any = None,
    axis: int | None = None,
    empty: Any = None,
    name: str | None = None,
    skipna: bool = False,
    min_count: int = 1,
    ddof: int = 0,
) -> Any:
    """Reduces each group of rows to one row.

    Give at most one of `ranges`, `splits`, `lengths` and `ids`. Their leading dimensions `B...` are
    batch dimensions, shared with `x`. With none, the whole axis is one group and is dropped; for a
    ragged `x` or `gather` that is the innermost ragged dimension.

    Args:
        x: The data, with N rows along `axis`.
        reduce: A reduction such as "sum", "mean" or "max", or a list of them. docs/reference.md has
            them all, and so does the error for an unknown name.
        ranges: `[B..., G, 2]` half-open ranges, which may overlap. `start == end` is empty.
        splits: `[B..., G + 1]` non-decreasing boundaries.
        lengths: `[B..., G]` sizes of consecutive groups from row 0.
        ids: `[B..., N]` groups of the rows, in any order, or categories. A negative or missing id
            means no group.
        num_groups: G, for `ids`. It defaults to the largest id plus one.
        mask: One bool, or 0 or 1, per row, of shape `x.shape[:axis + 1]`. False rows are left out.
            A dimension before the axis may be 1, here and in `weights`.
        weights: One per row, for a reduction that takes them. For "attention" they are logits.
            Further dimensions line up with the front of a row, and each equals its size or 1: for
            `x` of `[N, H, D]`, weights of `[N, H]` are one per head.
        gather: Pools `tf.gather(x, gather)` over the last axis of `gather`, without building it.
        axis: The axis of the rows. It defaults to the first after the batch dimensions. With no
            grouping it defaults to 0 for a vector, and to 1 for rank 2 or 3.
        empty: The result for a group with no rows, in place of the reduction's own. In a list
            of reductions, a NaN is for the float results alone.
        name: A name for the op.
        skipna: Whether a NaN is left out of its column, as if it were masked there.
        min_count: A column of a group with fewer rows is empty, except for "count".
        ddof: "var" and "std" divide by n - ddof, and are empty unless that is positive.

    Returns:
        `x` with G in place of N, or a tuple of such tensors for a list of reductions.

    >>> tps.pool([2.0, 4.0, 6.0], "mean", lengths=[2, 0, 1]).numpy().tolist()
    [3.0, 0.0, 6.0]
    """
    names, missing = names_of(reduce), read_missing(skipna, min_count, ddof)
    grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
    call = read_call(x, grouping, mask, weights, gather, axis)
    results = dispatch.pool(call, names, empties_for(reduce, empty, call.x.dtype), name, missing)
    return results[0] if isinstance(reduce, str) else tuple(results)


def softmax(
    x: Any,
    *,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    num_groups: Any = None,
    mask: Any = None,
    axis: int | None = None,
    name: str | None = None,
) -> Any:
    """The softmax within each group, in the shape of `x`.

    The arguments are those of `pool`. It needs a grouping, a mask, an axis or a ragged `x`. A row
    that is masked, in no group, or in a group of only -inf gets 0.

    >>> tps.softmax([3.0, 3.0, 7.0, 9.0], lengths=[2, 1]).numpy().tolist()
    [0.5, 0.5, 1.0, 0.0]
    """
    grouping = read_grouping(None, splits, lengths, ids, num_groups)
    _require_groups("softmax", x, grouping.index, mask, axis)
    return dispatch.softmax(read_call(x, grouping, mask, axis=axis), name)


def log_softmax(
    x: Any,
    *,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    num_groups: Any = None,
    mask: Any = None,
    axis: int | None = None,
    name: str | None = None,
) -> Any:
    """The logarithm of `softmax`, which stays finite where a share would round to 0.

    The arguments are those of `softmax`. A row that is masked, in no group, or in a group of only
    -inf gets -inf, and passes on no gradient.

    >>> tps.log_softmax([0.0, -200.0, 7.0, 9.0], lengths=[2, 1]).numpy().tolist()
    [0.0, -200.0, 0.0, -inf]
    """
    grouping = read_grouping(None, splits, lengths, ids, num_groups)
    _require_groups("log_softmax", x, grouping.index, mask, axis)
    return dispatch.log_softmax(read_call(x, grouping, mask, axis=axis), name)


def _require_groups(function: str, x: Any, *signs: Any) -> None:
    if not isinstance(x, tf.RaggedTensor) and all(sign is None for sign in signs):
        raise ValueError(f"{function} needs a grouping, a mask or an axis")
