"""top_k. The other order statistics are reductions of `pool`."""

from typing import Any

from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import read_grouping
from tf_partial_sum._operands.inputs import as_constant
from tf_partial_sum._operands.missing import as_size
from tf_partial_sum._routes import dispatch


def top_k(
    x: Any,
    k: int,
    *,
    ranges: Any = None,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    num_groups: Any = None,
    mask: Any = None,
    axis: int | None = None,
    empty: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The `k` greatest values of each group, and their places, for each column by itself.

    The other arguments are those of `pool`. Values descend, a NaN comes first, and equal values go
    by their place. A group of fewer than `k` rows is filled up with `empty`, or else 0, and with
    the place -1.

    Returns:
        `(values, places)`, each in the shape of `x` with `G, k` in place of N. The places are
        int64, and count as those of "argmax" do.

    >>> values, places = tps.top_k([3, 9, 5, 7], 2, lengths=[3, 1])
    >>> values.numpy().tolist(), places.numpy().tolist()
    ([[9, 5], [7, 0]], [[1, 2], [3, -1]])
    """
    grouping = read_grouping(ranges, splits, lengths, ids, num_groups)
    empty = None if empty is None else as_constant("empty", empty)
    return dispatch.top_k(read_call(x, grouping, mask, axis=axis), as_size("k", k), empty, name)
