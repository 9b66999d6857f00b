"""Drop-in replacements for the segment functions of tf.math."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._functions.pool import pool
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_count, as_data, as_index
from tf_partial_sum._operands.masked import refuse_used, unmask


def _data(data: Any, segment_ids: Any) -> tf.Tensor:
    [data], hidden = unmask(x=data)
    data = as_data(data)
    if hidden:
        ids = as_index("ids", segment_ids)
        rank = ids.shape.rank
        if ids.shape.is_compatible_with(data.shape[:rank]):  # or else the ids are refused later
            rows, ids = (data[None], ids[None]) if rank == 0 else (data, ids)
            axis = None if rank is None else ids.shape.rank - 1
            refuse_used(hidden, rows, Grouping("ids", ids, axis=axis))
    return data


def _flatten(data: Any, segment_ids: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Makes one axis of the dimensions that the ids share with the data."""
    data, ids = _data(data, segment_ids), as_index("ids", segment_ids)
    rank = ids.shape.rank
    if rank == 1:
        return data, ids
    message = "the shape of segment_ids must be a prefix of the shape of data"
    if rank is not None and not ids.shape.is_compatible_with(data.shape[:rank]):
        raise ValueError(f"{message}, but they are {ids.shape} and {data.shape}")
    front, shape = tf.shape(ids, tf.int64), tf.shape(data, tf.int64)
    check = tf.debugging.assert_equal(front, shape[: tf.rank(ids)], message)
    with tf.control_dependencies([] if check is None else [check]):
        rows = tf.reshape(data, tf.concat([[tf.size(ids, tf.int64)], shape[tf.rank(ids) :]], 0))
    return rows, tf.reshape(ids, [-1])


def _segment(
    reduce: str, data: Any, segment_ids: Any, count: Any, name: str | None, empty: Any = None
) -> tf.Tensor:
    data, ids = _flatten(data, segment_ids)
    if reduce == "prod" and data.dtype.is_complex:  # which is no product of pairs of reals
        count = tf.maximum(tf.reduce_max(ids), -1) + 1 if count is None else count
        count = as_count("num_segments", count)
        # The result depends on `pool`, so that its checks come first, under XLA too.
        sizes = pool(tf.math.real(data), "count", ids=ids, num_groups=count)
        with tf.control_dependencies([sizes]):
            products = tf.math.unsorted_segment_prod(data, ids, count, name)
        return tf.where(sizes > 0, products, tf.ones([], data.dtype))
    return pool(data, reduce, ids=ids, num_groups=count, empty=empty, name=name)


def _finite_limit(data: tf.Tensor, end: str) -> Any:
    return getattr(data.dtype, end) if data.dtype.is_floating or data.dtype.is_integer else None


def segment_sum(
    data: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
) -> tf.Tensor:
    """`tf.math.segment_sum`, for ids in any order. A negative id drops its row.

    >>> tps.segment_sum([1, 2, 4], [2, 0, 0], num_segments=4).numpy().tolist()
    [6, 0, 1, 0]
    """
    return _segment("sum", data, segment_ids, num_segments, name)


def segment_mean(
    data: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
) -> tf.Tensor:
    """`tf.math.segment_mean`, for ids in any order. Integers truncate toward zero."""
    return _segment("mean", data, segment_ids, num_segments, name)


def segment_prod(
    data: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
) -> tf.Tensor:
    """`tf.math.segment_prod`, for ids in any order. An empty segment gives 1."""
    return _segment("prod", data, segment_ids, num_segments, name)


def segment_min(
    data: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
) -> tf.Tensor:
    """`tf.math.segment_min`, for ids in any order. An empty segment gives 0."""
    return _segment("min", data, segment_ids, num_segments, name)


def segment_max(
    data: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
) -> tf.Tensor:
    """`tf.math.segment_max`, for ids in any order. An empty segment gives 0."""
    return _segment("max", data, segment_ids, num_segments, name)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_sum`. Ids of a higher rank are flattened, not batched.

    >>> tps.unsorted_segment_sum([[1, 2], [3, 4]], [[0, 1], [1, 2]], 4).numpy().tolist()
    [1, 5, 4, 0]
    """
    return _segment("sum", data, segment_ids, num_segments, name)


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_mean`. As there, the mean of integers is a float."""
    data = _data(data, segment_ids)
    if not data.dtype.is_integer:
        return _segment("mean", data, segment_ids, num_segments, name)
    # The sums of the 32-bit halves are exact, where one of whole numbers might wrap or round.
    wide = tf.cast(data, tf.uint64 if data.dtype == tf.uint64 else tf.int64)
    halves = [tf.bitwise.right_shift(wide, 32), tf.bitwise.bitwise_and(wide, 2**32 - 1)]
    rows, ids = _flatten(tf.stack(halves, -1), segment_ids)
    sums, counts = pool(rows, ["sum", "count"], ids=ids, num_groups=num_segments, name=name)
    high, low = tf.unstack(tf.cast(sums, tf.float64), 2, axis=-1)
    means = (high * 2.0**32 + low) / tf.cast(tf.maximum(counts[..., 0], 1), tf.float64)
    return tf.cast(means, tf.float32 if data.dtype.size < 4 else tf.float64)


def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_sqrt_n`: each sum over the root of its number of rows."""
    return _segment("sqrt_n", data, segment_ids, num_segments, name)


def unsorted_segment_prod(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_prod`. An empty segment gives 1."""
    return _segment("prod", data, segment_ids, num_segments, name)


def unsorted_segment_min(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_min`. An empty segment gives the highest finite value."""
    data = _data(data, segment_ids)
    return _segment("min", data, segment_ids, num_segments, name, _finite_limit(data, "max"))


def unsorted_segment_max(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> tf.Tensor:
    """`tf.math.unsorted_segment_max`. An empty segment gives the lowest finite value."""
    data = _data(data, segment_ids)
    return _segment("max", data, segment_ids, num_segments, name, _finite_limit(data, "min"))
