"""`scan` on either route: by the CPU's shortcut, or as a pool over a range for each row."""

import functools
import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.broadcast import read_broadcast
from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.dtypes import KINDS, accumulator
from tf_partial_sum._operands.grouping import Grouping, ScanOrder
from tf_partial_sum._operands.inputs import on_the_host
from tf_partial_sum._operands.missing import Missing
from tf_partial_sum._operands.reductions import BOOL, FLOAT, INTEGER, PLACE, REDUCTIONS
from tf_partial_sum._routes import dispatch, native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.native import scans as shortcut
from tf_partial_sum._routes.native import shortcuts
from tf_partial_sum._routes.portable.folds import take_each
from tf_partial_sum._routes.portable.layout import Layout
from tf_partial_sum._routes.portable.matrix import nan_unless
from tf_partial_sum._routes.products import running_products
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.ways import Empties, Names, results_of
from tf_partial_sum._routes.windows import Windows


def scan(
    call: Call, names: Names, empties: Empties, order: ScanOrder, skipna: bool, name: str | None
) -> list[Any]:
    plan = results_of(call, names, empties)
    is_place = [call.nesting is not None and REDUCTIONS[each].family == PLACE for each in names]
    own = tuple(None if place else empty for place, empty in zip(is_place, empties, strict=True))
    with tf.name_scope(name or "scan"):
        results = _Scan(dispatch.prepared(call), order, skipna).results(names, own)
        for at, empty in enumerate(plan.empties):
            if is_place[at]:
                results[at] = _within_group(results[at], call.grouping, empty)
        return [dispatch.per_row(call, result) for result in results]


def _to_rows(per_group: tf.Tensor, grouping: Grouping, rows: Any, axis: int = -1) -> tf.Tensor:
    return dispatch.broadcast(*read_broadcast(per_group, grouping, None, rows, axis))


def _within_group(places: tf.Tensor, grouping: Grouping, empty: Any) -> tf.Tensor:
    """For the flat values of a ragged tensor."""
    assert grouping.index is not None
    starts = _to_rows(tf.cast(grouping.index[:-1], tf.int64), grouping, tf.shape(places)[0])
    column = tf.concat([tf.shape(starts), tf.ones([tf.rank(places) - 1], tf.int32)], 0)
    return tf.where(places < 0, empty, places - tf.reshape(starts, column))


class _Scan:
    def __init__(self, call: Call, order: ScanOrder, skipna: bool) -> None:
        self._call, self._order, self._kind = call, order, KINDS[call.x.dtype]
        self._skipna = skipna and self._kind not in (INTEGER, BOOL)
        self._has_shortcut = route() is native and shortcuts.are_usable()

    @functools.cached_property
    def _ranges(self) -> "_Ranges":
        return _Ranges(self._call, self._order)

    def results(self, names: Names, empties: Empties) -> list[tf.Tensor]:
        plan, x = results_of(self._call, names, empties), self._call.x
        results = {
            at: self._running(name, plan.dtypes[at], plan.empties[at])
            for at, name in enumerate(names)
            if self._runs(name)
        }
        if rest := [at for at in range(len(names)) if at not in results]:
            asked = tuple(names[at] for at in rest), tuple(empties[at] for at in rest)
            results.update(zip(rest, self._ranges.pool(x, *asked, self._skipna), strict=True))
        return [results[at] for at in range(len(names))]

    def _runs(self, name: str) -> bool:
        """Whether it has a better way than ranges."""
        if not self._has_shortcut:
            return name == "prod" and self._kind == FLOAT
        if name in ("min", "max"):
            return not self._skipna and self._call.x.dtype != tf.uint64
        if name == "mean":
            return self._kind in (FLOAT, BOOL)
        return name in ("sum", "prod", "count") and self._kind in (FLOAT, INTEGER, BOOL)

    def _running(self, name: str, dtype: tf.DType, empty: Any) -> tf.Tensor:
        wide, default = accumulator(dtype) if dtype.is_floating else tf.int64, name == "prod"
        counts = functools.cache(lambda: self._counts(wide))
        if name == "count":
            result = counts()
        else:
            x = tf.cast(self._call.x, wide)
            x = tf.where(tf.math.is_nan(x), scalar(default, wide), x) if self._skipna else x
            result = self._combined("sum" if name == "mean" else name, x)
        if name == "mean":
            result /= tf.maximum(counts(), scalar(1, wide))
        if empty != default or math.copysign(1, empty) < 0:
            # The count of a group with a bad index may be NaN.
            result = route().fill(
                result, tf.not_equal(counts(), 0), empty.astype(wide.as_numpy_dtype)
            )
        return tf.cast(result, dtype)

    def _counts(self, dtype: tf.DType) -> tf.Tensor:
        x = self._call.x
        marks = tf.cast(~tf.math.is_nan(x), dtype) if self._skipna else tf.ones_like(x, dtype)
        return self._combined("sum", marks)

    def _combined(self, name: str, x: tf.Tensor) -> tf.Tensor:
        if self._has_shortcut:
            return shortcut.scan(name, x, self._call.grouping, self._order)
        if name == "prod":  # in float64 as the shortcut, but LiteRT has none
            wide = tf.float64 if route() is native else x.dtype
            return tf.cast(self._ranges.products(tf.cast(x, wide)), x.dtype)
        return self._ranges.pool(x, (name,), (None,), False)[0]


class _Ranges:
    """The rows of each slice in the order of their groups, and for each the range that it takes."""

    def __init__(self, call: Call, order: ScanOrder) -> None:
        with on_the_host():
            layout = Layout(call)
            slices, self._rows = layout.batch * layout.outer, layout.rows
            self._shape, self._given = [slices, 1, layout.rows, layout.width], layout.data_shape()
        self._order, self._static_shape = order, call.x.shape
        with tf.control_dependencies(layout.checks):
            keys, self._is_sound = (
                tf.reshape(
                    tf.tile(tf.reshape(each, [layout.batch, 1, self._rows]), [1, layout.outer, 1]),
                    [slices, self._rows],
                )
                for each in _owners(call.grouping, self._rows)
            )
            used = keys >= 0
            if call.grouping.mask is not None:
                used &= tf.reshape(call.grouping.mask, [slices, self._rows])
        rows, ranges, places = route().running_ranges(keys, used)
        # A row that is not used has an empty range, and lies after those that are.
        starts, nexts = ranges[..., 0], ranges[..., 1]
        self._is_used = starts < nexts
        steps = tf.cast(self._is_used, starts.dtype)
        if order.reverse:
            self._bound = starts + _sizes(starts, steps, self._rows)
            bounds = [nexts if order.exclusive else nexts - steps, self._bound]
        else:
            self._bound = starts
            bounds = [starts, nexts - steps if order.exclusive else nexts]
        self._windows = Windows(rows, tf.stack(bounds, -1), places)

    def _in_order(self, x: tf.Tensor) -> tf.Tensor:
        return self._windows.in_order(tf.reshape(x, self._shape))

    def _restore(self, result: tf.Tensor) -> tf.Tensor:
        result = tf.reshape(nan_unless(self._is_sound[:, None, :, None], result), self._given)
        result.set_shape(self._static_shape)
        return result

    def pool(self, x: tf.Tensor, names: Names, empties: Empties, skipna: bool) -> list[tf.Tensor]:
        results = self._windows.pool(self._in_order(x), names, empties, Missing(skipna))
        return [self._restore(result) for result in results]

    def products(self, x: tf.Tensor) -> tf.Tensor:
        """The gradient of a pool would take the total length of the ranges."""
        slices, _, rows, width = self._shape
        flat = tf.reshape(self._in_order(x), [slices * rows, width])
        is_used = tf.reshape(self._is_used, [slices * rows])
        factors = route().fill(flat, tf.tile(is_used[:, None], [1, width]), 1)
        numbers = tf.range(slices * rows)
        bounds = tf.cast(self._bound, tf.int32) + tf.range(slices)[:, None] * rows
        bounds = tf.reshape(bounds, [slices * rows]) - int(self._order.reverse)
        starts = tf.where(is_used, bounds, numbers)
        if self._order.reverse:
            factors, starts = factors[::-1], slices * rows - 1 - starts[::-1]
        products = running_products(factors, starts, rows, self._order.exclusive)
        products = tf.reshape(products[::-1] if self._order.reverse else products, self._shape)
        return self._restore(take_each(products, self._windows.places, 2))


def _owners(grouping: Grouping, rows: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's group or -1, and whether the index is sound, for where nothing can raise."""
    kind, index = grouping.kind, grouping.index
    dtype = route().COUNTER  # TensorFlow would take int32 off a GPU for each step
    if index is None or kind == "ids":
        owners = tf.zeros([rows], dtype) if index is None else index
        owners = tf.cast(owners, dtype) if owners.dtype.size < dtype.size else owners
        return owners, tf.ones_like(owners, tf.bool)
    ones, plain = tf.ones_like(index[..., int(kind == "splits") :], dtype), Grouping(kind, index)
    owners = _to_rows(tf.cumsum(ones, -1), plain, rows) - 1
    return owners, ~tf.math.is_nan(_to_rows(tf.cast(ones, tf.float32), plain, rows))


def _sizes(starts: tf.Tensor, steps: tf.Tensor, rows: Any) -> tf.Tensor:
    """Of each row's group, which its start stands for."""
    with on_the_host():
        by_start = Grouping("ids", starts, tf.cast(rows + 1, tf.int64))
    call = read_call(tf.cast(steps, route().COUNTER), by_start, warns=False)
    [sizes] = dispatch.pool(call, ("sum",), (None,))
    return tf.cast(take_each(sizes, starts), starts.dtype)
