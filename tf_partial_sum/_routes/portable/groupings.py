"""Checks each grouping, and lowers it to ranges over the rows of all examples, end to end."""

from typing import NamedTuple

import tensorflow as tf

from tf_partial_sum._internals import tracing_for_xla
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._routes.memory import HUGE_ID_ADVICE, check_room
from tf_partial_sum._routes.portable.checks import entry, require, reserve
from tf_partial_sum._routes.portable.folds import place
from tf_partial_sum._routes.portable.layout import Layout, length
from tf_partial_sum._routes.scalars import scalar
from tf_partial_sum._routes.sizes import Size

_WORDS_PER_GROUP = 16  # of scratch, at the least
_MOST_GROUPS = 2**30
_TOO_MANY = (
    "{count} groups are too many: the portable route takes fewer than 2**30 in all examples "
    "together" + HUGE_ID_ADVICE
)
_LENGTHS_ADVICE = (
    ". lengths are the sizes of consecutive groups; for the sequence lengths of a padded batch, "
    "pass mask=tf.sequence_mask(lengths, steps)"
)


class Bounds(NamedTuple):
    """Safe to follow, whatever the grouping held."""

    groups: Size  # of one example
    starts: tf.Tensor
    ends: tf.Tensor
    sound: tf.Tensor  # [batch, 1, count or 1]: false for the groups that a bad index spoils
    covered: tf.Tensor | None = None  # the rows that are in a group, unless groups may overlap
    order: tf.Tensor | None = None  # of the rows that the ranges count in, if not their own
    ids: tf.Tensor | None = None  # with an order: each covered row's group, across all examples


def lower(grouping: Grouping, layout: Layout) -> Bounds:
    rows = tf.cast(layout.rows, tf.int64)
    if grouping.index is None:
        return _consecutive(layout, tf.stack([0, rows]))
    index = tf.cast(grouping.index, tf.int64)
    all_rows = "the {rows} rows of " + ("x" if grouping.gather is None else "gather")
    if grouping.kind == "ids":
        return _ids(layout, index, _count_ids(grouping, layout))
    if grouping.kind == "ranges":
        return _ranges(layout, index, rows, all_rows)
    if grouping.kind == "lengths":
        return _consecutive(layout, splits_of_lengths(index, rows, all_rows + _LENGTHS_ADVICE))
    previous = _after_zero(index)[..., :-1]
    fault, values = "splits{at} = {split} is ", {"split": entry(index)}
    checks = [
        require(index >= 0, fault + "before row 0", **values),
        require(
            index >= previous,
            fault + "less than the {previous} before it",
            **values,
            previous=entry(previous),
        ),
        require(index <= rows, fault + "past " + all_rows, **values, rows=rows),
    ]
    with tf.control_dependencies(checks):
        return _consecutive(layout, tf.identity(index))


def splits_of_lengths(lengths: tf.Tensor, rows: tf.Tensor, all_rows: str) -> tf.Tensor:
    # Clipped, bad lengths stay bad, and their total cannot wrap.
    splits = _after_zero(tf.cumsum(_clip(lengths, -1, rows + 1), -1))
    fault, values = "lengths{at} = {length} ", {"length": entry(lengths)}
    checks = [
        require(lengths >= 0, fault + "is negative", **values),
        require(
            splits[..., 1:] <= rows,
            fault + "starts at row {start} and ends past " + all_rows,
            **values,
            start=entry(splits[..., :-1]),
            rows=rows,
        ),
    ]
    with tf.control_dependencies(checks):
        return tf.identity(splits)


def _clip(values: tf.Tensor, low: Size, high: Size) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, low), high)


def _after_zero(values: tf.Tensor) -> tf.Tensor:
    zero = tf.zeros(tf.concat([tf.shape(values)[:-1], [1]], 0), values.dtype)
    return tf.concat([zero, values], -1)


def _flat(layout: Layout, places: tf.Tensor, per_example: Size) -> tf.Tensor:
    """Counts `[batch, 1, n]` places from the first example, not from their own."""
    examples = layout.batch * layout.outer
    offsets = tf.reshape(tf.range(examples) * per_example, [layout.batch, layout.outer, 1])
    return tf.reshape(tf.cast(places, tf.int32) + offsets, [examples * length(places, 2)])


def _each_row(layout: Layout, flags: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.tile(flags, [1, layout.outer, 1]), [layout.all_rows])


def _consecutive(layout: Layout, splits: tf.Tensor) -> Bounds:
    count, rows = length(splits, -1) - 1, tf.cast(layout.rows, tf.int64)
    splits = tf.reshape(splits, [layout.batch, 1, count + 1])
    starts, ends = splits[..., :-1], splits[..., 1:]
    # After a step back, groups would overlap.
    in_order = tf.equal(tf.cumsum(tf.cast(ends < starts, tf.int32), -1), 0)
    sound = in_order & (starts >= 0) & (ends <= rows)
    splits = tf.cast(_clip(splits, 0, rows), tf.int32)
    sizes = (splits[..., 1:] - splits[..., :-1]) * tf.cast(in_order, tf.int32)
    first, places = splits[..., :1], tf.range(layout.rows)
    covered = (first <= places) & (places < first + tf.reduce_sum(sizes, -1, keepdims=True))
    ends = first + tf.cumsum(sizes, -1)
    starts, ends = (_flat(layout, bounds, layout.rows) for bounds in (ends - sizes, ends))
    return Bounds(count, starts, ends, sound, _each_row(layout, covered))


def _ranges(layout: Layout, ranges: tf.Tensor, rows: tf.Tensor, all_rows: str) -> Bounds:
    starts, ends = ranges[..., 0], ranges[..., 1]
    is_empty = tf.equal(starts, ends)
    fault, values = "ranges{at} = [{start}, {end}) ", {"start": entry(starts), "end": entry(ends)}
    sound = (
        require(starts <= ends, fault + "ends before it starts", **values)
        & require(is_empty | (starts >= 0), fault + "starts before row 0", **values)
        & require(is_empty | (ends <= rows), fault + "ends past " + all_rows, **values, rows=rows)
    )
    count = length(ranges, -2)
    shape, kept = [layout.batch, 1, count], tf.cast(sound & ~is_empty, tf.int64)
    starts, ends = (
        _flat(layout, tf.reshape(bounds * kept, shape), layout.rows) for bounds in (starts, ends)
    )
    return Bounds(count, starts, ends, tf.reshape(sound, shape))


def _count_ids(grouping: Grouping, layout: Layout) -> Size:
    count = grouping.num_groups
    if count is None:
        ids = tf.get_static_value(grouping.index)
        if ids is None and tracing_for_xla():
            raise ValueError("under XLA, ids need num_groups, because it sets the result's shape")
        flat = tf.concat([tf.reshape(tf.cast(grouping.index, tf.int64), [-1]), [-1]], 0)
        count = tf.minimum(tf.reduce_max(flat), scalar(tf.int64.max - 1, tf.int64)) + 1
        known = None if ids is None else int(ids.max(initial=-1)) + 1
    else:
        known = tf.get_static_value(count)
    examples, words = layout.batch * layout.outer, layout.width + _WORDS_PER_GROUP
    if known is not None:
        _refuse_at_once(int(known), examples, words)

    is_sound = require(count >= 0, "num_groups = {n} is negative", n=count)
    total = tf.minimum(count, _MOST_GROUPS) * tf.cast(examples, tf.int64)
    is_sound &= require(tf.maximum(count, total) < _MOST_GROUPS, _TOO_MANY, count=count)
    with tf.control_dependencies([is_sound]):  # ahead of the allocator's wait
        # A stray large id must fail here, and not after its indices have filled the memory.
        room = reserve(tf.stack([total, tf.cast(words, tf.int64)]))
    if known is not None and known >= 0:
        return int(known)
    with tf.control_dependencies(room):
        # XLA and converters drop assertions, but no runtime makes several values out of one.
        size = tf.where(is_sound, tf.ones_like(count), tf.maximum(count, 2))
        count = tf.reshape(count, [size], name="num_groups_is_negative_or_too_large")
    return tf.cast(tf.reduce_sum(count), tf.int32)


def _refuse_at_once(count: int, examples: Size, words: Size) -> None:
    """Goes by what the trace knows. A graph may run on a larger machine."""
    total = count * (1 if tf.is_tensor(examples) else examples)
    if max(count, total) >= _MOST_GROUPS:
        raise tf.errors.ResourceExhaustedError(None, None, _TOO_MANY.format(count=count))
    if not tf.is_tensor(words) and tf.executing_eagerly():
        check_room(count, total * words * tf.float32.size)


def _ids(layout: Layout, ids: tf.Tensor, count: Size) -> Bounds:
    message = "ids{at} = {id} is not below num_groups = {count}"
    fits = require(ids < tf.cast(count, tf.int64), message, id=entry(ids), count=count)
    shape, total = [layout.batch, 1, layout.rows], layout.batch * layout.outer * count
    covered = _each_row(layout, tf.reshape(fits & (ids >= 0), shape))
    owners = tf.where(covered, _flat(layout, tf.reshape(ids, shape), count), total)
    keys, order = tf.math.top_k(-owners, layout.all_rows)
    keys, places = -keys, tf.range(layout.all_rows)
    edges = tf.concat([keys, [-1]], 0) - tf.concat([[-1], keys], 0)
    firsts = place(places, keys, tf.not_equal(edges[:-1], 0), total)
    sizes = place(places + 1, keys, tf.not_equal(edges[1:], 0), total) - firsts
    ends = tf.cumsum(sizes)
    sound = tf.reduce_all(tf.reshape(fits, shape), -1, keepdims=True)
    return Bounds(count, ends - sizes, ends, sound, covered, order, owners)
