"""`rolling` on either route: `pool` over its windows."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.events import RollingCall
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import empties_for, plan_for
from tf_partial_sum._operands.reductions import BOOL, FLOAT, INTEGER, REDUCTIONS, REQUIRED, names_of
from tf_partial_sum._routes import native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.decay import DECAYING, pool_decayed
from tf_partial_sum._routes.last_rows import LastRows
from tf_partial_sum._routes.native import last_rows as shortcut
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.windows import Frame, Windows, last_rows_of


def check_rolling(names: tuple[str, ...], decays: bool) -> None:
    for name in names:
        if REDUCTIONS[name].weights == REQUIRED:
            raise ValueError(f"{name!r} needs weights, which rolling does not take")
        if decays and name not in DECAYING and not REDUCTIONS[name].ignores_weights:
            raise ValueError(f"halflife goes with {' and '.join(DECAYING)}, not with {name!r}")


def _dtype_for(name: str, call: RollingCall) -> tf.DType:
    """That which the data is taken in."""
    kinds = REDUCTIONS[name].kinds
    has_fractions = name == "mean" or (FLOAT in kinds and INTEGER not in kinds)
    has_fractions |= name in DECAYING and call.halflife is not None
    return (
        tf.float64 if has_fractions and KINDS.get(call.x.dtype) in (INTEGER, BOOL) else call.x.dtype
    )


def pool_windows(
    call: RollingCall, reduce: Any, empty: Any, missing: Missing, name: str | None = None
) -> list[tf.Tensor]:
    """`empty` may also be a dict, with one for each reduction."""
    names = names_of(reduce)
    check_rolling(names, call.halflife is not None)
    dtypes = {each: _dtype_for(each, call) for each in names}
    empties = {}
    for each, dtype in dtypes.items():
        own = empty[each] if isinstance(empty, dict) else empty
        [empties[each]] = empties_for(each if isinstance(reduce, str) else [each], own, dtype)
        plan_for((each,), (empties[each],), dtype, each in DECAYING and call.halflife is not None)
    with tf.name_scope(name or "rolling"):
        results, last_rows = {}, last_rows_of(call)
        if last_rows is not None and route() is native:
            for each, dtype in dtypes.items():
                if shortcut.can_take(call, dtype, last_rows, each, empties[each], missing):
                    results[each] = shortcut.pool(
                        call, dtype, last_rows, each, empties[each], missing
                    )
        if others := {each: dtype for each, dtype in dtypes.items() if each not in results}:
            results |= _pool_ranges(call, last_rows, others, empties, missing)
        return [results[each] for each in names]


def _pool_ranges(
    call: RollingCall,
    last_rows: LastRows | None,
    dtypes: dict[str, tf.DType],
    empties: dict[str, Any],
    missing: Missing,
) -> dict[str, tf.Tensor]:
    frame = Frame(call)
    results: dict[str, tf.Tensor] = {}
    if last_rows is None:
        windows = Windows.of(frame, call.window, call.is_mask_sound)
    else:
        windows = Windows(None, last_rows.ranges(length(frame.x, 2), route().COUNTER), None)
    x = windows.in_order(frame.x)
    if call.halflife is not None and (asked := {n: empties[n] for n in DECAYING if n in dtypes}):
        data = tf.cast(x, dtypes[next(iter(asked))])
        results |= pool_decayed(data, frame, windows, call.halflife, asked, missing)
    for dtype in dict.fromkeys(dtypes.values()):
        names = tuple(name for name in dtypes if dtypes[name] == dtype and name not in results)
        if names:
            own = tuple(empties[name] for name in names)
            results.update(
                zip(names, windows.pool(tf.cast(x, dtype), names, own, missing), strict=True)
            )
    return {name: frame.restore(result) for name, result in results.items()}
