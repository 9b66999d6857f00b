"""pool, softmax and dynamic_partial_sum."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_partial_sum._groups import Groups, read_groups
from tf_partial_sum._operands import as_constant, as_data, as_weights
from tf_partial_sum._plan import checked, plan_for
from tf_partial_sum._ragged import RaggedRows
from tf_partial_sum._reductions import FLOAT, KINDS, names_of
from tf_partial_sum._routes import route
from tf_partial_sum._tables import read_table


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
) -> Any:
    """Reduces each group of rows to one row.

    Give at most one of `ranges`, `splits`, `lengths` and `ids`. Their leading dimensions `B...` are
    batch dimensions, shared with `x`. With none, the whole axis is one group and is dropped; for a
    ragged `x` or `gather` that is the innermost ragged dimension.

    Args:
        x: The data, with N rows along `axis`.
        reduce: "sum", "mean", "sqrt_n", "prod", "min", "max", "argmin", "argmax", "var", "std",
            "logsumexp", "attention", "first", "last", "count", "any" or "all", or a list of them.
        ranges: `[B..., G, 2]` half-open ranges, which may overlap. `start == end` is empty.
        splits: `[B..., G + 1]` non-decreasing boundaries.
        lengths: `[B..., G]` sizes of consecutive groups from row 0.
        ids: `[B..., N]` groups of the rows, in any order. A negative id means no group.
        num_groups: G, for `ids`. It defaults to the largest id plus one.
        mask: One bool per row, of shape `x.shape[:axis + 1]`. False rows are left out.
        weights: One per row, for "sum", "mean" and "sqrt_n", or the logits of "attention".
        gather: Pools `tf.gather(x, gather)` over the last axis of `gather`, without building it.
        axis: The axis of the rows. It defaults to the first after the batch dimensions. With no
            grouping it defaults to 0 for a vector, and to 1 for rank 2 or 3.
        empty: The result for a group with no rows, in place of the reduction's own.
        name: A name for the op.

    Returns:
        `x` with G in place of N, or a tuple of such tensors for a list of reductions.

    >>> tps.pool([2.0, 4.0, 6.0], "mean", lengths=[2, 0, 1]).numpy().tolist()
    [3.0, 0.0, 6.0]
    """
    names = names_of(reduce)
    empties = (None if empty is None else as_constant("empty", empty),) * len(names)
    groupings = {"ranges": ranges, "splits": splits, "lengths": lengths, "ids": ids}
    if gather is not None:
        x = read_table(x)
    if isinstance(x, tf.RaggedTensor) or isinstance(gather, tf.RaggedTensor):
        rows = RaggedRows(x, gather, read_groups(groupings, num_groups, None, None, axis), mask)
        results = pool_ragged(rows, weights, names, empties, name)
    else:
        groups = read_groups(groupings, num_groups, mask, gather, axis)
        results = pool_groups(as_data(x), groups, weights, names, empties, name)
    return results[0] if isinstance(reduce, str) else tuple(results)


def pool_groups(
    x: tf.Tensor,
    groups: Groups,
    weights: Any,
    names: tuple[str, ...],
    empties: tuple[Any, ...],
    name: str | None,
) -> list[tf.Tensor]:
    """`pool` of dense data, with an empty value for each reduction."""
    plan = plan_for(names, empties, x.dtype, weights is not None)
    if weights is not None:
        weights = as_weights(weights, x.dtype)
    groups = checked(groups, x, weights)
    results: list[tf.Tensor] = route().pool(x, groups, weights, plan, name)
    if any(plan.empties) and x.dtype.is_complex:
        # The routes see pairs of reals, and have put the real part into both.
        [count] = pool_groups(tf.math.real(x), groups, None, ("count",), (None,), None)
        pairs = zip(results, plan.empties, strict=True)
        return [tf.where(count > 0, result, empty) for result, empty in pairs]
    return results


def pool_ragged(
    rows: RaggedRows, weights: Any, names: tuple[str, ...], empties: tuple[Any, ...], name: Any
) -> list[Any]:
    plan = plan_for(names, empties, rows.x.dtype, weights is not None)
    is_place = [reduction in ("argmin", "argmax") for reduction in names]
    empties = tuple(
        None if place else empty for place, empty in zip(is_place, empties, strict=True)
    )
    results = pool_groups(rows.x, rows.groups, rows.flat("weights", weights), names, empties, name)
    return [
        rows.per_group(rows.within_row(result, empty) if place else result)
        for result, place, empty in zip(results, is_place, plan.empties, strict=True)
    ]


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
    groupings = {"splits": splits, "lengths": lengths, "ids": ids}
    if isinstance(x, tf.RaggedTensor):
        rows = RaggedRows(x, None, read_groups(groupings, num_groups, None, None, axis), mask)
        return rows.per_row(softmax_groups(rows.x, rows.groups, name))
    groups = read_groups(groupings, num_groups, mask, None, axis)
    if groups.index is None and mask is None and axis is None:
        raise ValueError("softmax needs a grouping, a mask or an axis")
    return softmax_groups(as_data(x), groups, name)


def softmax_groups(x: tf.Tensor, groups: Groups, name: str | None) -> tf.Tensor:
    if KINDS.get(x.dtype) != FLOAT:
        raise TypeError(f"softmax needs float data, but x is {x.dtype.name}; cast it first")
    return route().softmax(x, checked(groups, x), name)
