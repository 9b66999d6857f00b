"""The windows of `rolling`: an order of the rows, ranges over it, and the way back."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import shape_of, tracing_for_xla
from tf_partial_sum._operands.broadcast import read_broadcast
from tf_partial_sum._operands.call import read_call
from tf_partial_sum._operands.events import QUERIES, ROWS, Events, RollingCall, Window, by_side
from tf_partial_sum._operands.geometry import geometry_of_rolling
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.plan import plan_for
from tf_partial_sum._operands.reductions import PLACE, REDUCTIONS
from tf_partial_sum._routes import dispatch, native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.last_rows import LastRows
from tf_partial_sum._routes.native import shortcuts
from tf_partial_sum._routes.portable.folds import take_each
from tf_partial_sum._routes.portable.layout import CheckedSizes, dimensions, extent, length
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size


def _is_known(shape: Any) -> bool:
    return shape is not None and None not in shape


def _reshape(tensor: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """Eager TensorFlow takes five times as long over a list as over an array."""
    is_known = all(type(size) is int and size < 2**31 for size in sizes)
    return tf.reshape(tensor, np.array(sizes, np.int32) if is_known else sizes)


class Frame:
    """Sees x as `[batch, outer, rows, width]`, and the other operands as `[batch, count]`."""

    def __init__(self, call: RollingCall) -> None:
        x, operands, geometry = call.x, call.operands, call.geometry
        sizes = CheckedSizes()
        with on_the_host():
            if not all(_is_known(shape_of(each)) for each in [x, *operands.values()]):
                shapes = {name: tf.shape(operand) for name, operand in operands.items()}
                measured = geometry_of_rolling(call.axis, tf.shape(x), *by_side(shapes), sizes)
                geometry = geometry or measured
            assert geometry is not None  # a tensor has a shape at any rank
            self._x, (_, self._batch_rank, self._axis) = x, geometry
            axis, self._batch = self._axis, extent(x, 0, self._batch_rank)
            shape = [self._batch, extent(x, self._batch_rank, axis), extent(x, axis, axis + 1)]
            shape.append(extent(x, axis + 1))
        with tf.control_dependencies(sizes.checks):
            self.x = _reshape(x, shape)
            self.rows, self.queries = (self._events(operands, side) for side in (ROWS, QUERIES))

    def _events(self, operands: dict[str, tf.Tensor], side: tuple[str, ...]) -> Events:
        times, keys, mask, has_key = (
            self._matrix(operands[name]) if name in operands else None for name in side
        )
        return Events(
            times, keys, has_key if mask is None else mask if has_key is None else mask & has_key
        )

    def _matrix(self, operand: tf.Tensor) -> tf.Tensor:
        x, batch_rank, count = self._x, self._batch_rank, length(operand, -1)
        front = (shape_of(operand) or (None, None))[:-1]
        if tf.is_tensor(batch_rank) or None in front or front != (shape_of(x) or ())[:batch_rank]:
            with on_the_host():
                ones = tf.ones([batch_rank + 1 - tf.rank(operand)], tf.int32)
                own = tf.concat([tf.shape(operand)[:-1], ones, [count]], 0)
                full = tf.concat([dimensions(x, 0, batch_rank), [count]], 0)
            operand = tf.broadcast_to(tf.reshape(operand, own), full)
        return _reshape(operand, [self._batch, count])

    def restore(self, result: tf.Tensor) -> tf.Tensor:
        x, axis, count = self._x, self._axis, length(result, 2)
        if not tf.is_tensor(axis) and x.shape.rank is not None:
            sizes = [count if at == axis else length(x, at) for at in range(x.shape.rank)]
            return _reshape(result, sizes)
        with on_the_host():
            shape = tf.concat([dimensions(x, 0, axis), [count], dimensions(x, axis + 1)], 0)
        return tf.reshape(result, shape)


def last_rows_of(call: RollingCall) -> LastRows | None:
    """None unless each window is a fixed number of neighbours."""
    (_, closed, max_rows), known = call.window, tf.get_static_value(call.window.length)
    if call.operands or call.halflife is not None or known is None:
        return None
    lag, reach = int(closed in ("left", "neither")), min(known.item(), 2**62)
    ages = math.floor(reach) + 1 if closed in ("left", "both") else math.ceil(reach)
    return LastRows(min(max(ages - lag, 0), max_rows or ages), lag)


def _take_rows(x: tf.Tensor, picks: tf.Tensor) -> tf.Tensor:
    """Along axis 2. On the CPU, `tf.gather` takes twice as long as `broadcast`."""
    if (
        x.dtype.is_floating
        and route() is native
        and shortcuts.are_usable()
        and not tracing_for_xla()
    ):
        return dispatch.broadcast(*read_broadcast(x, Grouping("ids", picks), axis=2))
    return take_each(x, picks, 2)


class Windows(NamedTuple):
    """cc/core/rolling.h has the three. With no order, the rows and queries stay as they are."""

    order: tf.Tensor | None
    ranges: tf.Tensor
    places: tf.Tensor | None
    is_mask_sound: tf.Tensor | None = None

    @classmethod
    def of(cls, frame: Frame, window: Window, is_mask_sound: tf.Tensor | None) -> "Windows":
        rows = frame.rows
        if all(operand is None for operand in rows):
            rows = Events(mask=tf.ones([1, length(frame.x, 2)], tf.bool))
        order, ranges, places = route().rolling_ranges(rows, frame.queries, window)
        return cls(order, ranges, places, is_mask_sound)

    def in_order(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.order is None else _take_rows(x, self.order)

    def pool(
        self,
        x: tf.Tensor,
        names: tuple[str, ...],
        empties: tuple[Any, ...],
        missing: Missing,
        weights: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """From rows that are `in_order` to results in the order that the queries came in."""
        call = read_call(x, Grouping("ranges", self.ranges), weights=weights, axis=2)
        call = call._replace(is_mask_sound=self.is_mask_sound)
        if self.places is None:
            return dispatch.pool(call, names, empties, None, missing)
        is_place = [REDUCTIONS[name].family == PLACE for name in names]
        own = tuple(
            None if place else empty for place, empty in zip(is_place, empties, strict=True)
        )
        results = dispatch.pool(call, names, own, None, missing)
        for at, name in enumerate(names):
            if is_place[at]:
                [empty] = plan_for((name,), (empties[at],), x.dtype, False).empties
                results[at] = at_places(self.order, results[at], empty)
            results[at] = _take_rows(results[at], self.places)
        return results


def at_places(values: tf.Tensor, places: tf.Tensor, fill: Any) -> tf.Tensor:
    """Of `[batch, count]` values. A place of -1 gives `fill`."""
    batch: Size = length(values)
    filler = tf.fill([batch, 1], scalar(fill, values.dtype))
    return take_each(tf.concat([filler, values], 1), places + 1)
