"""Running reductions within groups."""

from collections.abc import Sequence
from typing import Any

from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.grouping import ScanOrder, read_grouping
from tf_partial_sum._operands.missing import as_flag
from tf_partial_sum._operands.plan import empties_for
from tf_partial_sum._operands.reductions import REDUCTIONS, REQUIRED, names_of
from tf_partial_sum._routes import scans


def scan(
    x: Any,
    reduce: str | Sequence[str] = "sum",
    *,
    splits: Any = None,
    lengths: Any = None,
    ids: Any = None,
    mask: Any = None,
    axis: int | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    empty: Any = None,
    skipna: bool = False,
    name: str | None = None,
) -> Any:
    """Gives each row the reduction of its group's rows up to itself.

    A row that is masked or in no group gets the empty result.

    Args:
        x: The data, dense or ragged, with N rows along `axis`.
        reduce: A reduction of `pool` that needs no weights, or a list of them.
        splits, lengths, ids: At most one grouping, as for `pool`. The ids need not be sorted.
        mask, axis, empty, skipna: As in `pool`.
        reverse: Takes the rows from each one to the end of its group instead.
        exclusive: Leaves the row itself out.
        name: A name for the ops.

    Returns:
        A tensor in the shape of `x`, or a tuple of them for a list of reductions.

    >>> tps.scan([1, 2, 4, 8], ids=[0, 1, 0, 1]).numpy().tolist()
    [1, 2, 5, 10]
    """
    names = names_of(reduce)
    for each in names:
        if REDUCTIONS[each].weights == REQUIRED:
            raise ValueError(f"{each!r} needs weights, which scan does not take")
    order = ScanOrder(as_flag("reverse", reverse), as_flag("exclusive", exclusive))
    call = read_call(x, read_grouping(None, splits, lengths, ids, None), mask, axis=axis)
    empties = empties_for(reduce, empty, call.x.dtype)
    results = scans.scan(call, names, empties, order, as_flag("skipna", skipna), name)
    return results[0] if isinstance(reduce, str) else tuple(results)
