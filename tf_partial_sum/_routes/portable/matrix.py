"""A call's data as one matrix, with the means to combine the rows of each group."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._internals import read_without_copy, tracing_for_a_saved_model, tracing_for_xla
from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.dtypes import accumulator
from tf_partial_sum._routes.portable.checks import entry, require
from tf_partial_sum._routes.portable.folds import (
    Fields,
    Monoid,
    Segments,
    Tree,
    gather_repeatedly,
    take_states,
)
from tf_partial_sum._routes.portable.groupings import lower
from tf_partial_sum._routes.portable.layout import Layout, extent, length
from tf_partial_sum._routes.sparse_tables import rows_to_list

_TOTAL = Monoid(lambda parts, values: [parts.sum(values)], [0])


class Matrix:
    """`x` has 32 or 64 bits and a sign. Complex data has real columns, then imaginary ones."""

    def __init__(self, call: Call, folds: bool = True) -> None:
        """Unless it `folds`, the rows of x that lie in no range may count as used."""
        x, grouping, weights = _read(call.x), call.grouping, call.weights
        self.dtype, self._has_sparse_gradient = x.dtype, call.has_sparse_gradient
        self.layout = layout = Layout(call._replace(x=x))
        with tf.control_dependencies(layout.checks):
            self.bounds = bounds = lower(grouping, layout)
            if bounds.covered is not None:
                self.used = bounds.covered
            elif folds or grouping.gather is not None:
                self.used = self.tree.covered
            else:
                self.used = tf.ones([layout.all_rows], tf.bool)
            if grouping.mask is not None:
                self.used &= tf.reshape(grouping.mask, [layout.all_rows])
            height = layout.all_rows if grouping.gather is None else length(x)
            if not call.has_sparse_gradient:  # such a table is a matrix already
                x = tf.reshape(x, [height, layout.width])
            self.has_heads = weights is not None and (
                tf.is_tensor(layout.axis) or weights.shape.rank != layout.axis + 1
            )
            self.weights = None if weights is None else self._columns_of(weights)

        numbers = tf.range(layout.all_rows)
        self.numbers = numbers[:, None]
        picks = tf.where(self.used, numbers, -1)
        picks = picks if bounds.order is None else tf.gather(picks, bounds.order)
        # The rows in the order of the bounds. One spare row keeps empty tensors from the runtimes.
        self.picks = tf.concat([picks, [-1]], 0)

        sound = tf.zeros([layout.batch, layout.outer, bounds.groups], tf.bool) | bounds.sound
        self.sound = tf.reshape(sound, [length(bounds.starts), 1])
        gather = grouping.gather
        self.x = widen(x) if gather is None else self._gather(x, tf.cast(gather, tf.int64))
        if self.weights is not None:
            self.x, self.weights = self.blank(self.x), self.blank(self.weights)

    def _columns_of(self, weights: tf.Tensor) -> tf.Tensor:
        """One for all of x, or with heads one for each of its columns."""
        rows, width = self.layout.all_rows, self.layout.width
        if not self.has_heads:
            return tf.reshape(weights, [rows, 1])
        heads = extent(weights, self.layout.axis + 1)
        copies = width // (tf.maximum if tf.is_tensor(heads) else max)(heads, 1)
        return tf.reshape(
            tf.tile(tf.reshape(weights, [rows, heads, 1]), [1, 1, copies]), [rows, width]
        )

    def blank(self, values: tf.Tensor) -> tf.Tensor:
        """For arithmetic ahead of a fold: the gradient of an unused NaN would be 0 · NaN."""
        return tf.where(self.used[:, None], values, 0)

    def _gather(self, table: tf.Tensor, gather: tf.Tensor) -> tf.Tensor:
        height = length(table)
        found = (gather >= 0) & (gather < tf.cast(height, tf.int64))
        fits = require(
            found | ~tf.reshape(self.used, tf.shape(gather)),
            "gather{at} = {index} is not one of the {rows} rows of x",
            index=entry(gather),
            rows=height,
        )
        self.sound &= tf.equal(self.sum(tf.reshape(tf.cast(~fits, tf.int32), [-1, 1])), 0)
        count = self.layout.all_rows
        indices = tf.reshape(gather * tf.cast(found & fits, tf.int64), [count])
        may_be_empty = tf.is_tensor(height) or height == 0  # so that there is no row 0
        indices = indices[: count * tf.minimum(height, 1)] if may_be_empty else indices
        if self._has_sparse_gradient:
            rows = widen(_rows(table, rows_to_list(indices, self.used)))
        else:
            rows = widen(gather_repeatedly(table, indices, _rows))
        width = length(rows, 1)
        rows = tf.pad(rows, [[0, count - length(rows)], [0, 0]]) if may_be_empty else rows
        return tf.reshape(rows, [count, width])

    @functools.cached_property
    def tree(self) -> Tree:
        return Tree(
            self.bounds.starts, self.bounds.ends, self.layout.all_rows + 1, self.layout.rows
        )

    @functools.cached_property
    def segments(self) -> Segments:
        return Segments(self.bounds.ends, self.layout.all_rows + 1, self.layout.rows)

    @functools.cached_property
    def count(self) -> tf.Tensor:
        return self.sum(tf.ones_like(self.numbers))

    def fold(self, monoid: Monoid, *fields: tf.Tensor) -> Fields:
        """The state of each group, from that of each row."""
        by_segments = self.bounds.covered is not None and monoid.has_segment_op
        way = self.segments if by_segments else self.tree
        return way.fold(monoid, take_states(fields, self.picks, monoid))

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return self.fold(_TOTAL, values)[0]


def _read(x: Any) -> tf.Tensor:
    # Converters do not know the op that avoids the copy.
    if isinstance(x, tf.Variable) and tf.executing_eagerly():
        return read_without_copy(x)
    return tf.convert_to_tensor(x)


def _rows(table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """16-bit floats come out as float32, so that their gradient is not rounded before its sum."""
    dtype = table.dtype
    if dtype not in (tf.float16, tf.bfloat16):
        return tf.gather(table, indices)
    if tracing_for_xla() or not tracing_for_a_saved_model():
        return widen(tf.gather(table, indices))
    # A SavedModel may be converted, and LiteRT gathers only their bits. tf2onnx has no bitcast, but
    # folds that of saved weights, so the way back is a lookup.
    bits = tf.gather(tf.bitcast(table, tf.int16), indices)
    with np.errstate(invalid="ignore"):
        floats = np.arange(-(2**15), 2**15, dtype=np.int16).view(dtype.as_numpy_dtype).astype("f")
    return tf.gather(floats, tf.cast(bits, tf.int32) + 2**15)


def widen(x: tf.Tensor) -> tf.Tensor:
    if x.dtype.is_complex:
        return tf.concat([tf.math.real(x), tf.math.imag(x)], 1)
    if x.dtype.is_floating:
        return tf.cast(x, accumulator(x.dtype))
    return tf.cast(x, tf.int64 if x.dtype in (tf.uint32, tf.int64, tf.uint64) else tf.int32)


def narrow(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The way back from `widen`."""
    return tf.complex(*tf.split(values, 2, 1)) if dtype.is_complex else tf.cast(values, dtype)


def nan_unless(sound: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """By a product, so that the gradient shows the fault too. Integers stay as they are."""
    if not values.dtype.is_floating:
        return values
    return values * tf.where(sound, tf.ones([], values.dtype), tf.constant(math.nan, values.dtype))
