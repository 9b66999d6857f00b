"""The two ways to combine the rows of each group: segments if they are disjoint, or else a tree."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_a_saved_model, tracing_for_xla
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size

# A float32 sum is within 1e-5 · Σ|x| if no term passes through more than 167 additions. With pieces
# of this many rows, all the stages of 2³¹ rows take 151.
PIECE = 24
# The children of a node. More make a smaller graph, but a range then needs more nodes.
BRANCHES = 4
_HALF = 2**16

Fields = Sequence[tf.Tensor]
Gather = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Parts(Protocol):
    """Sets of states that are each to become one."""

    def sum(self, values: tf.Tensor) -> tf.Tensor: ...

    def max(self, values: tf.Tensor) -> tf.Tensor:
        """Runtimes disagree on the result for a NaN, and for only -inf."""

    def back(self, values: tf.Tensor) -> tf.Tensor:
        """Gives each state the value of its set."""


class Monoid(NamedTuple):
    """A state is a few `[n, width]` or `[n, 1]` fields. `merge(parts, *fields)` combines states."""

    merge: Callable[..., Fields]
    identity: Sequence[Any]
    has_segment_op: bool = True


def gather_densely(values: tf.Tensor, picks: tf.Tensor) -> tf.Tensor:
    """The reshape makes the gradient dense. XLA gets a sparse one wrong behind a concat."""
    return tf.gather(tf.reshape(values, tf.shape(values)), picks)


def gather_repeatedly(values: tf.Tensor, picks: tf.Tensor, gather: Gather = tf.gather) -> tf.Tensor:
    """Sums the gradient in float64, since any number of picks may share a row."""
    if not (values.dtype.is_floating or values.dtype.is_complex):
        return gather(values, picks)
    # Once loaded, a custom gradient fails inside control flow. Only 16 bits cannot do without one.
    if tracing_for_a_saved_model() and values.dtype.size > 2:
        return gather_densely(values, picks)
    dtype, height = values.dtype, length(values)
    wide = tf.complex128 if dtype.is_complex else tf.float64

    @tf.custom_gradient
    def rows(values: tf.Tensor, picks: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
            terms = tf.cast(tf.convert_to_tensor(upstream), wide)
            return tf.cast(tf.math.unsorted_segment_sum(terms, picks, height), dtype), None

        return gather(values, picks), gradient

    return rows(values, picks)


def take(
    values: tf.Tensor, picks: tf.Tensor, fill: Any, gather: Gather = gather_densely
) -> tf.Tensor:
    """Gathers rows. A pick of -1 gives a row of `fill`."""
    filler = tf.fill([1, length(values, 1)], scalar(fill, values.dtype))
    return gather(tf.concat([filler, values], 0), picks + 1)


def take_each(values: tf.Tensor, picks: tf.Tensor, axis: int = 1) -> tf.Tensor:
    """`tf.gather` with one batch dimension, which tf2onnx would get wrong.

    The dimensions of `picks` after the first take the place of the axis.
    """
    sizes = [length(values, at) for at in range(values.shape.rank)]
    slices, rows = math.prod(sizes[:axis]), sizes[axis]
    for _ in range(1, axis):
        picks = tf.expand_dims(picks, 1)
    if tf.is_tensor(slices) or slices != 1:
        origins = tf.cast(tf.range(slices), picks.dtype) * tf.cast(rows, picks.dtype)
        picks += tf.reshape(origins, sizes[:axis] + [1] * (picks.shape.rank - axis))
    return tf.gather(tf.reshape(values, [slices * rows, *sizes[axis + 1 :]]), picks)


def take_states(
    fields: Fields, picks: tf.Tensor, monoid: Monoid, gather: Gather = gather_densely
) -> Fields:
    pairs = zip(fields, monoid.identity, strict=True)
    return [take(field, picks, fill, gather) for field, fill in pairs]


def place(values: tf.Tensor, places: tf.Tensor, chosen: tf.Tensor, size: Size) -> tf.Tensor:
    """`size` zeros, with the chosen values at their places. One at `size` is dropped.

    In ONNX, values that share a place overwrite each other.
    """
    return tf.scatter_nd(tf.where(chosen, places, size)[:, None], values, [size + 1])[:-1]


def owners(splits: tf.Tensor, rows: Size) -> tf.Tensor:
    """The group of each row, for splits that run from 0 to `rows`."""
    starts, ends = splits[:-1], splits[1:]
    numbers, has_rows = tf.range(length(starts)), starts < ends
    return tf.cumsum(place(numbers, starts, has_rows, rows) - place(numbers, ends, has_rows, rows))


def _powers(base: int, most: Size) -> list[int]:
    """1, and the higher powers of `base` up to `most`, or else up to the largest int32."""
    limit = tf.int32.max if tf.is_tensor(most) else max(most, 1)
    return [base**power for power in range(31) if base**power <= limit]


class Segments:
    """Consecutive groups, given by their ends. Rows between groups must hold the identity.

    Long groups are reduced piece by piece, in stages. That keeps sums accurate, and bounds the
    groups-by-longest-group grid that ONNX builds for a segment op.
    """

    def __init__(self, ends: tf.Tensor, rows: Size, longest: Size) -> None:
        # One more group takes the rows after the last.
        splits, count = tf.concat([[0], ends, [rows]], 0), length(ends) + 1
        self._stages = []
        for _ in _powers(PIECE, longest)[1:]:
            pieces = count + rows // PIECE
            self._stages.append((owners(splits, rows) + tf.range(rows) // PIECE, pieces))
            splits, rows = tf.range(count + 1) + splits // PIECE, pieces
        self._stages.append((owners(splits, rows), count))

    def _reduce(self, segment_op: Callable[..., tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        for ids, count in self._stages:
            values = segment_op(values, ids, count)
        return values

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return self._reduce(tf.math.unsorted_segment_sum, values)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        if values.dtype != tf.int32:
            return self._reduce(tf.math.unsorted_segment_max, values)
        # tf2onnx fails on a segment max of integers, but a float32 holds either half of one.
        high = tf.cast(values // _HALF, tf.float32)
        low = tf.cast(values % _HALF, tf.float32)
        top = tf.maximum(self.max(high), -_HALF)
        rest = tf.maximum(self.max(tf.where(high < self.back(top), -float(_HALF), low)), -_HALF)
        return tf.cast(top, tf.int32) * _HALF + tf.cast(rest, tf.int32)

    def back(self, values: tf.Tensor) -> tf.Tensor:
        for ids, _ in reversed(self._stages):
            values = gather_densely(values, ids)
        return values

    def fold(self, monoid: Monoid, fields: Fields) -> Fields:
        return [field[:-1] for field in monoid.merge(self, *fields)]


class Blocks:
    """The parts are along axis 1 of `[sets, parts, width]` fields."""

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, 1)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(values, 1)

    def back(self, values: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(values, 1)

    def prod(self, values: tf.Tensor) -> tf.Tensor:
        """By halves, because the second derivative of tf.reduce_prod is wrong at a zero."""
        most_parts = values.shape[1] or 2 * (BRANCHES - 1) * len(_powers(BRANCHES, tf.int32.max))
        for _ in range((most_parts - 1).bit_length()):
            values = tf.concat([values, tf.ones_like(values[:, :1])], 1)
            half = length(values, 1) // 2
            values = values[:, :half] * values[:, half : 2 * half]
        return values[:, 0]


class Tree:
    """Ranges that may overlap. A node holds the state of `span` rows, from a multiple of `span`.

    A range is a few nodes of each level, so the cost follows the logarithm of its length.
    """

    def __init__(self, starts: tf.Tensor, ends: tf.Tensor, rows: Size, longest: Size) -> None:
        if not tracing_for_xla():  # where shapes cannot depend on values
            measured = tf.reduce_max(tf.concat([ends - starts, [1]], 0))
            spans = _powers(BRANCHES, int(measured) if tf.executing_eagerly() else longest)
            longest = measured
        else:
            spans = _powers(BRANCHES, longest)
        # Each level ends with a spare node, so that none is empty.
        sizes = [(rows - 1) // span + 1 for span in spans]
        depth: Size = len(spans)
        if tf.is_tensor(longest):
            depth = tf.reduce_sum(tf.cast(tf.constant(spans) <= tf.maximum(longest, 1), tf.int32))
        offsets = tf.cumsum(tf.convert_to_tensor(sizes), exclusive=True)
        self.picks = _cover(starts, ends, tf.constant(spans)[:depth], offsets[:depth])
        self.sizes = sizes

        # A node that no range needs stays empty, or its NaN would reach its other rows' gradients.
        picks = tf.reshape(self.picks, [-1])
        picked = tf.split(place(tf.ones_like(picks), picks, picks >= 0, sum(sizes)), sizes)
        needed = picked[-1] > 0
        self._children: list[tf.Tensor] = []
        for level in reversed(range(len(spans) - 1)):
            nodes = tf.reshape(tf.range(sizes[level + 1] * BRANCHES), [sizes[level + 1], BRANCHES])
            children = (nodes + 1) * tf.cast(needed, tf.int32)[:, None] - 1
            self._children.insert(0, children)
            needed = (picked[level] > 0) | (tf.reshape(children, [-1])[: sizes[level]] >= 0)
        self.covered = needed[:-1]

    def fold(self, monoid: Monoid, fields: Fields) -> Fields:
        levels = [fields]
        for children in self._children:
            levels.append(monoid.merge(Blocks(), *take_states(levels[-1], children, monoid)))
        nodes = [tf.concat(field, 0) for field in zip(*levels, strict=True)]
        return monoid.merge(Blocks(), *take_states(nodes, self.picks, monoid, gather_repeatedly))

    def descend(self, nodes: tf.Tensor) -> tf.Tensor:
        """Gives each row the sum of the nodes that hold it."""
        *levels, total = tf.split(nodes, self.sizes)
        for level in reversed(levels):
            total = level + gather_densely(total, tf.range(length(level)) // BRANCHES)
        return total[:-1]


def _cover(starts: tf.Tensor, ends: tf.Tensor, spans: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """For each range, the nodes that lie in it while their parents do not, and -1 as padding."""
    spans, offsets, steps = spans[:, None], offsets[:, None], tf.range(BRANCHES - 1)
    low, high = (starts[:, None, None] + spans - 1) // spans, ends[:, None, None] // spans
    inner_low = (low + BRANCHES - 1) // BRANCHES * BRANCHES
    left, right = low + steps, tf.maximum(inner_low, high // BRANCHES * BRANCHES) + steps
    inside = tf.concat([left < tf.minimum(inner_low, high), right < high], 2)
    picks = tf.where(inside, tf.concat([left, right], 2) + offsets, -1)
    return tf.reshape(picks, [length(starts), length(spans) * 2 * (BRANCHES - 1)])
