"""The operands of a broadcast, whose x has an entry for each group and not for each row."""

import contextlib
import functools
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import shape_of, tracing_for_xla
from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.dtypes import KINDS
from tf_partial_sum._operands.geometry import Geometry, Shape, Sizes, geometry_of_broadcast
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_axis, as_count, as_data, as_mask, on_the_host


@functools.lru_cache(maxsize=1024)
def _geometry(
    kind: str, axis: int | None, rows: int | None, *shapes: tuple[str, Shape]
) -> Geometry | None:
    return geometry_of_broadcast(kind, axis, dict(shapes), rows, Sizes())


def read_broadcast(
    x: Any, grouping: Grouping, mask: Any = None, num_rows: Any = None, axis: Any = None
) -> tuple[Call, int | tf.Tensor]:
    """The call, whose geometry is that of the result, and the number of rows."""
    if isinstance(x, tf.RaggedTensor):
        raise TypeError("broadcast needs a dense x; for a ragged one, broadcast its flat_values")
    x, axis, is_mask_sound = as_data(x), as_axis(axis), None
    if x.dtype not in KINDS:
        raise TypeError(f"broadcast needs numbers or bools, but x is {x.dtype.name}")
    if mask is not None:
        mask, is_mask_sound = as_mask(mask)
        if mask.shape.rank == 0:
            raise ValueError("mask must have one entry per row, but is a scalar")
    grouping = grouping._replace(mask=mask)
    shapes = [(name, shape_of(operand)) for name, operand in [("x", x), *grouping.named()]]
    if num_rows is None and mask is None:
        _geometry(grouping.kind, axis, None, *shapes)  # before the rows are read off the grouping
    rows = _count_rows(grouping) if num_rows is None else as_count("num_rows", num_rows)
    known = tf.get_static_value(rows)
    if known is not None and (rows := int(known)) < 0:
        raise ValueError(f"num_rows = {rows} is negative")
    geometry = _geometry(grouping.kind, axis, None if known is None else rows, *shapes)
    grouping = grouping._replace(axis=axis if geometry is None else geometry.axis)
    return Call(x, grouping, None, geometry, None, is_mask_sound=is_mask_sound), rows


def _count_rows(grouping: Grouping) -> int | tf.Tensor:
    per_row = grouping.index if grouping.kind == "ids" else grouping.mask
    if per_row is not None:
        if per_row.shape.rank and per_row.shape[-1] is not None:
            return int(per_row.shape[-1])
        with on_the_host():
            return tf.reduce_sum(tf.shape(per_row, tf.int64)[-1:])  # a scalar is refused later
    if grouping.index is None:
        raise ValueError("with no grouping, broadcast needs num_rows or a mask")
    known = None if tf.executing_eagerly() else tf.get_static_value(grouping.index)
    if known is None and tracing_for_xla():
        raise ValueError(
            f"under XLA, a broadcast by {grouping.kind} needs num_rows or a mask, as shapes cannot "
            "depend on values; pass one, or turn XLA off with jit_compile=False"
        )
    with contextlib.nullcontext() if known is None else tf.init_scope():
        return _last_end(grouping.kind, grouping.index if known is None else known)


def _last_end(kind: str, index: Any) -> tf.Tensor:
    """A bad index is left for the route to report."""
    ends = tf.maximum(tf.cast(index, tf.int64), 0)
    if kind == "lengths":
        ends = tf.reduce_sum(ends, -1)
    elif kind == "ranges":  # an empty one may lie anywhere
        is_empty = tf.equal(ends[..., :1], ends[..., 1:])
        ends *= tf.cast(~is_empty, tf.int64)
    return tf.reduce_max(tf.concat([tf.reshape(ends, [-1]), [0]], 0))
