"""Each reduction once, for segments and the tree alike. cc/core/reductions.h has the rules.

TensorFlow differentiates these formulas, to any order.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_partial_sum._routes.portable.folds import (
    Blocks,
    Fields,
    Monoid,
    Parts,
    gather_repeatedly,
    take,
)
from tf_partial_sum._routes.portable.matrix import Matrix, nan_unless
from tf_partial_sum._routes.scalars import scalar

# The result for each group, and which groups have one, if it takes more than a row.
Result = tuple[tf.Tensor, tf.Tensor | None]


@tf.custom_gradient
def _with_gradient_of(value: tf.Tensor, stand_in: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Unlike `value + stand_in - stop_gradient(stand_in)`, it holds for inf and NaN."""
    return tf.identity(value), lambda upstream: (tf.zeros_like(upstream), upstream)


def _where(condition: tf.Tensor, number: float, otherwise: tf.Tensor) -> tf.Tensor:
    return tf.where(condition, scalar(number, otherwise.dtype), otherwise)


def _lowest(dtype: tf.DType) -> float:
    return -math.inf if dtype.is_floating else dtype.min


def in_unsigned_order(bits: tf.Tensor) -> tf.Tensor:
    """int64 values that compare as these bits do in uint64, which few kernels take."""
    return tf.bitwise.bitwise_xor(tf.cast(bits, tf.int64), scalar(tf.int64.min, tf.int64))


def greatest(parts: Parts, values: tf.Tensor) -> tf.Tensor:
    """A NaN wins, and -inf is an ordinary value. It has no gradient."""
    if not values.dtype.is_floating:
        return parts.max(values)
    values = tf.stop_gradient(values)
    kind = parts.max(_where(tf.math.is_nan(values), 2, tf.cast(values > -math.inf, values.dtype)))
    return _where(kind > 1, math.nan, _where(kind < 1, -math.inf, parts.max(values)))


def _ties(parts: Parts, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The greatest values, and the parts that fall short of them."""
    top = greatest(parts, values)
    beaten = tf.not_equal(values, parts.back(top))
    return top, beaten & ~tf.math.is_nan(values) if values.dtype.is_floating else beaten


def _merge_tied(parts: Parts, values: tf.Tensor, *sums: tf.Tensor) -> Fields:
    top, beaten = _ties(parts, values)
    return [top, *(parts.sum(_where(beaten, 0, field)) for field in sums)]


def _merge_placed(parts: Parts, values: tf.Tensor, precedence: tf.Tensor) -> Fields:
    top, beaten = _ties(parts, values)
    return top, parts.max(_where(beaten, tf.int32.min, precedence))


def _pivot(parts: Parts, portions: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """About the mean, and exactly that of equal values: a huge one's rounding has no square."""
    largest = scalar(values.dtype.max, values.dtype)
    rough = tf.maximum(tf.minimum(parts.sum(portions * values), largest), -largest)
    return tf.stop_gradient(rough + parts.sum(portions * (values - parts.back(rough))))


def _merge_moments(
    parts: Parts, counts: tf.Tensor, pivots: tf.Tensor, offsets: tf.Tensor, squares: tf.Tensor
) -> Fields:
    """The mean is a pivot plus an offset, so that a large one keeps the precision of the spread."""
    count = parts.sum(counts)
    divisor = tf.maximum(count, 1)
    pivot = _pivot(parts, counts / parts.back(divisor), tf.stop_gradient(pivots))
    # A part with no rows may lie so far from the pivot that its gradient would be 0 · inf.
    means = _where(tf.equal(counts, 0), 0, (pivots - parts.back(pivot)) + offsets)
    offset = parts.sum(counts * means) / divisor
    deviations = means - parts.back(offset)
    return count, pivot, offset, parts.sum(squares + counts * deviations * deviations)


def _merge_weighted_moments(
    parts: Parts,
    masses: tf.Tensor,
    pivots: tf.Tensor,
    weights: tf.Tensor,
    firsts: tf.Tensor,
    seconds: tf.Tensor,
) -> Fields:
    """Σw, Σwd and Σwd², for the distance d from a pivot. The masses only choose that pivot.

    Nothing that has a gradient is divided, so a part whose weights are 0 still gets one.
    """
    masses, pivots = tf.stop_gradient(masses), tf.stop_gradient(pivots)
    mass = parts.sum(masses)
    pivot = _pivot(parts, masses / parts.back(_where(tf.equal(mass, 0), 1, mass)), pivots)
    steps = _where(tf.equal(masses, 0), 0, pivots - parts.back(pivot))
    moved = firsts + weights * steps
    sums = weights, moved, seconds + (firsts + moved) * steps
    return [mass, pivot, *map(parts.sum, sums)]


def _gaps(parts: Parts, levels: tf.Tensor, top: tf.Tensor) -> tf.Tensor:
    gaps = levels - parts.back(top)
    return _where(tf.math.is_nan(gaps), 0, gaps)  # equal infinities have no gap


def _decay(parts: Parts, levels: tf.Tensor, top: tf.Tensor) -> tf.Tensor:
    return tf.exp(_gaps(parts, levels, top))


def _merge_leveled(parts: Parts, levels: tf.Tensor, *sums: tf.Tensor) -> Fields:
    """Each of the sums is scaled by exp(-level)."""
    top = greatest(parts, levels)
    decay = _decay(parts, levels, top)
    return [top, *(parts.sum(field * decay) for field in sums)]


def _exponentials(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The levels, and exp(logit - level), which is 1 unless the logit is NaN."""
    levels = tf.stop_gradient(logits)
    zeros = tf.zeros_like(levels)
    # LiteRT's exp would lose the NaN.
    nans = _where(tf.math.is_nan(levels), math.nan, zeros)
    return levels, tf.exp(_with_gradient_of(zeros, logits)) + nans


def shares(parts: Parts, logits: tf.Tensor) -> tf.Tensor:
    """The softmax within each set."""
    levels, units = _exponentials(logits)
    top = greatest(parts, levels)
    terms = units * _decay(parts, levels, top)
    result = terms / parts.back(parts.sum(terms))
    # A row with no share must not pass on a NaN from upstream.
    return _where(tf.equal(result, 0) | tf.equal(parts.back(top), -math.inf), 0, result)


def log_shares(parts: Parts, logits: tf.Tensor) -> tf.Tensor:
    """Its logarithm. A logit of inf has no gradient."""
    logits = _where(tf.equal(logits, math.inf), math.inf, logits)
    top = greatest(parts, logits)
    gaps = _gaps(parts, tf.stop_gradient(logits), top)
    gaps = _with_gradient_of(gaps, logits)
    # LiteRT's exp and log would lose a NaN.
    nans = _where(tf.math.is_nan(top), math.nan, tf.zeros_like(top))
    result = gaps - parts.back(tf.math.log(parts.sum(tf.exp(gaps))) + nans)
    return _where(tf.equal(parts.back(top), -math.inf), -math.inf, result)


def _sum(matrix: Matrix) -> Result:
    return matrix.sum(matrix.x if matrix.weights is None else matrix.x * matrix.weights), None


def _quotient(matrix: Matrix, root: bool) -> Result:
    if not matrix.x.dtype.is_floating:
        return _integer_mean(matrix), None
    if matrix.weights is None:
        norm = tf.cast(matrix.count, matrix.x.dtype)
    else:
        norm = matrix.sum(matrix.weights * matrix.weights if root else matrix.weights)
    is_empty = tf.equal(norm, 0)
    norm = _where(is_empty, 1, norm)
    return _sum(matrix)[0] / (tf.sqrt(norm) if root else norm), ~is_empty


def _integer_mean(matrix: Matrix) -> tf.Tensor:
    """Long division of the totals of the high and low halves, since the whole might not fit."""
    base, count = scalar(2**32, tf.int64), tf.cast(tf.maximum(matrix.count, 1), tf.int64)
    x = tf.cast(matrix.x, tf.int64)
    high = x // base % base if matrix.dtype == tf.uint64 else x // base
    low = matrix.sum(x % base)
    high = matrix.sum(high) + low // base
    rest = high % count * base + low % base
    toward_zero = (high < 0) & (rest % count > 0)
    return high // count * base + rest // count + tf.cast(toward_zero, tf.int64)


def _prod(matrix: Matrix) -> Result:
    def merge(parts: Blocks, factors: tf.Tensor) -> Fields:
        return [parts.prod(factors)]

    # The gradient of the stock segment product divides.
    return matrix.fold(Monoid(merge, [1], has_segment_op=False), matrix.x)[0], None


def ascending(matrix: Matrix, values: tf.Tensor, reverse: bool) -> tf.Tensor:
    """Makes the wanted extreme the greatest value. It is its own inverse."""
    if values.dtype.is_floating:
        return -values if reverse else values
    values = in_unsigned_order(values) if matrix.dtype == tf.uint64 else values
    return -1 - values if reverse else values


def _extreme(matrix: Matrix, reverse: bool) -> Result:
    keys = ascending(matrix, matrix.x, reverse)
    if not keys.dtype.is_floating:
        [top] = matrix.fold(Monoid(_merge_tied, [keys.dtype.min]), keys)
        return ascending(matrix, top, reverse), None
    monoid = Monoid(_merge_tied, [-math.inf, 0, 0])
    top, ties, total = matrix.fold(monoid, tf.stop_gradient(keys), tf.ones_like(keys), keys)
    return ascending(matrix, _with_gradient_of(top, total / tf.maximum(ties, 1)), reverse), None


def _place_of_extreme(matrix: Matrix, reverse: bool) -> Result:
    keys = tf.stop_gradient(ascending(matrix, matrix.x, reverse))
    precedence = tf.zeros_like(keys, tf.int32) - matrix.numbers % tf.maximum(matrix.layout.rows, 1)
    monoid = Monoid(_merge_placed, [_lowest(keys.dtype), tf.int32.min])
    return -tf.cast(matrix.fold(monoid, keys, precedence)[1], tf.int64), None


def _end(matrix: Matrix, sign: int) -> Result:
    [top] = matrix.fold(Monoid(_merge_tied, [tf.int32.min]), sign * matrix.numbers)
    picks = tf.where(matrix.count > 0, sign * top, -1)[:, 0]
    return take(matrix.x, picks, 0, gather_repeatedly), None


def _unweighted_variance(matrix: Matrix) -> Result:
    ones, zeros = tf.ones_like(matrix.numbers, matrix.x.dtype), tf.zeros_like(matrix.x)
    count, _, _, squares = matrix.fold(
        Monoid(_merge_moments, [0] * 4), ones, matrix.x, zeros, zeros
    )
    return squares / tf.maximum(count, 1), None


def _weighted_variance(matrix: Matrix, weights: tf.Tensor) -> Result:
    pivots = tf.stop_gradient(matrix.x)
    distances = matrix.x - pivots  # 0 with a gradient, and NaN unless the row is finite
    weights = nan_unless(weights >= 0, weights)
    masses = weights + np.finfo(weights.dtype.as_numpy_dtype).tiny
    fields = masses, pivots, weights, weights * distances, weights * distances * distances
    _, _, total, first, second = matrix.fold(Monoid(_merge_weighted_moments, [0] * 5), *fields)
    is_empty = tf.equal(total, 0)
    total = _where(is_empty, 1, total)
    return (second - first * (first / total)) / total, ~is_empty


def _variance(matrix: Matrix, root: bool) -> Result:
    if matrix.weights is None:
        variance, filled = _unweighted_variance(matrix)
    else:
        variance, filled = _weighted_variance(matrix, matrix.weights)
    if not root:
        return variance, filled
    is_flat = tf.equal(variance, 0)
    return _where(is_flat, 0, tf.sqrt(_where(is_flat, 1, variance))), filled


def _logsumexp(matrix: Matrix) -> Result:
    fields = _exponentials(matrix.blank(matrix.x))
    top, total = matrix.fold(Monoid(_merge_leveled, [-math.inf, 0]), *fields)
    return top + tf.math.log(_where(tf.equal(top, -math.inf), 1, total)), None


def _attention(matrix: Matrix) -> Result:
    levels, units = _exponentials(matrix.weights)
    monoid = Monoid(_merge_leveled, [-math.inf, 0, 0])
    top, total, weighted = matrix.fold(monoid, levels, units, units * matrix.x)
    is_empty = tf.equal(top, -math.inf)
    return weighted / _where(is_empty, 1, total), ~is_empty


def _count(matrix: Matrix) -> Result:
    return matrix.count + tf.zeros([matrix.layout.width], tf.int32), None


FORMULAS: dict[str, Callable[[Matrix], Result]] = {
    "sum": _sum,
    "mean": partial(_quotient, root=False),
    "sqrt_n": partial(_quotient, root=True),
    "prod": _prod,
    "min": partial(_extreme, reverse=True),
    "max": partial(_extreme, reverse=False),
    "argmin": partial(_place_of_extreme, reverse=True),
    "argmax": partial(_place_of_extreme, reverse=False),
    "var": partial(_variance, root=False),
    "std": partial(_variance, root=True),
    "logsumexp": _logsumexp,
    "attention": _attention,
    "first": partial(_end, sign=-1),
    "last": partial(_end, sign=1),
    "count": _count,
}
