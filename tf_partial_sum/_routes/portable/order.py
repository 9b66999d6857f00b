"""Order statistics in stock ops. cc/core/selection.h has the rules."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import tensorflow as tf

from tf_partial_sum._operands.call import Call
from tf_partial_sum._operands.plan import Plan
from tf_partial_sum._operands.reductions import REDUCTIONS
from tf_partial_sum._routes.portable import wavelet
from tf_partial_sum._routes.portable.folds import gather_repeatedly, owners, take
from tf_partial_sum._routes.portable.layout import length
from tf_partial_sum._routes.portable.matrix import Matrix, nan_unless
from tf_partial_sum._routes.portable.pooling import fill
from tf_partial_sum._routes.portable.reductions import ascending
from tf_partial_sum._routes.scalars import scalar

_PRIME = 2**31 + 11  # above every rank and denominator


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


class Ranking:
    """The columns of a matrix end to end, each sorted. What is for groups is `[groups, n, width]`.

    Disjoint groups are sorted each by itself, and rows that no group uses come last.
    """

    def __init__(self, matrix: Matrix, descends: bool = False) -> None:
        bounds, self.height = matrix.bounds, length(matrix.picks)
        self.is_disjoint = bounds.covered is not None
        columns = tf.transpose(take(matrix.x, matrix.picks, 0))
        self.values = tf.reshape(columns, [-1, 1])
        self.origins = tf.range(matrix.layout.width) * self.height
        self.starts, self.ends = (
            each[:, None, None] + self.origins for each in (bounds.starts, bounds.ends)
        )

        keys, is_nan = tf.stop_gradient(columns), tf.zeros_like(columns, tf.bool)
        if keys.dtype.is_floating:
            zero, is_nan = scalar(0, keys.dtype), tf.math.is_nan(keys)
            keys = tf.where(is_nan, zero, keys)
            keys = tf.where(tf.equal(keys, zero), zero, keys)  # XLA tells the two zeros apart
        keys = ascending(matrix, keys, reverse=not descends)
        tiers = tf.cast(~is_nan if descends else is_nan, tf.int32)
        if self.is_disjoint:
            tiers += 2 * owners(tf.concat([[0], bounds.ends, [self.height]], 0), self.height)
        is_used = tf.zeros_like(is_nan) | (matrix.picks >= 0)
        tiers = tf.where(is_used, -tiers, -2 * length(bounds.ends) - 2)
        # Two stable sorts, of which the last counts most.
        by_key = self._sort(keys)
        self.order = _flat(tf.gather(_flat(by_key), self._sort(tf.gather(_flat(tiers), by_key))))
        self.keys, self.tiers = _flat(keys), _flat(tiers)
        self.is_nan, self.is_used = _flat(is_nan), _flat(is_used)

        used = wavelet.totals_before(matrix.picks >= 0)
        first, last = (
            tf.gather(used, each)[:, None, None] for each in (bounds.starts, bounds.ends)
        )
        self.firsts, self.count = first + self.origins, last - first + tf.zeros_like(self.origins)

    def _sort(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.math.top_k(keys, self.height).indices + self.origins[:, None]

    def _unsorted(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(self.order[:, None], numbers, tf.shape(self.order))

    def count_nans(self) -> tf.Tensor:
        before = wavelet.totals_before(self.is_nan)
        return tf.gather(before, self.ends) - tf.gather(before, self.starts)

    def entries_at(self, ranks: tf.Tensor) -> tf.Tensor:
        """A rank of -1 gives -1."""
        if self.is_disjoint:
            places = self.firsts + tf.maximum(ranks, 0)
        else:
            numbers = self._unsorted(tf.range(length(self.order)) % self.height)
            queries = (
                _flat(each + tf.zeros_like(ranks)) for each in (self.starts, self.ends, ranks)
            )
            found = wavelet.select(numbers, self.height - 1, *queries)
            places = tf.reshape(found, tf.shape(ranks)) + self.origins
        return tf.where(ranks >= 0, tf.gather(self.order, places), -1)

    def values_of(self, entries: tf.Tensor) -> tf.Tensor:
        """An entry of -1 gives 0."""
        return tf.reshape(
            take(self.values, _flat(entries), 0, gather_repeatedly), tf.shape(entries)
        )

    def count_distinct(self, skipna: bool) -> tf.Tensor:
        order = self.order
        previous = tf.concat([order[-1:], order[:-1]], 0)
        repeats = tf.equal(tf.gather(self.keys, order), tf.gather(self.keys, previous))
        repeats &= tf.equal(tf.gather(self.tiers, order), tf.gather(self.tiers, previous))
        counts = tf.gather(self.is_used & ~self.is_nan if skipna else self.is_used, order)
        if self.is_disjoint:
            before = wavelet.totals_before(counts & ~repeats)
            return tf.gather(before, self.firsts + self.count) - tf.gather(before, self.firsts)
        # A distinct value is an entry whose last equal one lies before the range.
        after_last = tf.where(repeats, previous % self.height + 1, 0)
        numbers = self._unsorted(tf.where(counts, after_last, self.height))
        starts, ends = _flat(self.starts), _flat(self.ends)
        found = wavelet.count_below(numbers, self.height, starts, ends, starts % self.height + 1)
        return tf.reshape(found, tf.shape(self.starts))


def _either(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """By a gather, as `take` is."""
    size = tf.size(condition)
    picks = tf.range(size) + tf.where(_flat(condition), 0, size)
    both = tf.concat([_flat(chosen), _flat(otherwise)], 0)[:, None]
    return tf.reshape(take(both, picks, 0), tf.shape(condition))


def _times(numbers: tf.Tensor, fractions: Sequence[Fraction]) -> tuple[tf.Tensor, tf.Tensor]:
    """The whole part of each product, and the numerator of its rest.

    LiteRT has only the remainder of int64, so an exact division is a product modulo a prime.
    """
    terms = [(*each.as_integer_ratio(), pow(each.denominator, -1, _PRIME)) for each in fractions]
    numerators, denominators, inverses = (
        scalar([[term] for term in own], tf.int64) for own in zip(*terms, strict=True)
    )
    scaled, prime = tf.cast(numbers, tf.int64) * numerators, scalar(_PRIME, tf.int64)
    rests = scaled % denominators
    return tf.cast((scaled - rests) % prime * inverses % prime, tf.int32), tf.cast(rests, tf.int32)


def _quantiles(
    ranking: Ranking, quantiles: Sequence[Fraction], skipna: bool
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Also which columns of which groups have any."""
    numbers = ranking.count - ranking.count_nans()
    count = numbers if skipna else ranking.count
    ranks, parts = _times(tf.maximum(count - 1, 0), quantiles)
    has_nan = numbers < count
    ranks, parts = tf.where(has_nan, numbers, ranks), tf.where(has_nan, 0, parts)
    ranks = tf.concat([tf.where(count > 0, ranks, -1), tf.where(parts > 0, ranks + 1, -1)], 1)
    lower, upper = tf.split(ranking.values_of(ranking.entries_at(ranks)), 2, 1)

    wholes = scalar([[each.denominator] for each in quantiles], tf.int32)
    shares, rests = (
        tf.cast(each, lower.dtype) / tf.cast(wholes, lower.dtype)
        for each in (parts, wholes - parts)
    )
    gaps = upper - lower
    near = _either(shares < 0.5, lower + gaps * shares, upper - gaps * rests)
    has_gap = (parts > 0) & (tf.abs(gaps) < float("inf"))
    values = _either(has_gap, near, lower * rests + upper * shares)
    return tf.split(values, len(quantiles), 1), count > 0


def _finish(
    matrix: Matrix, values: tf.Tensor, filled: tf.Tensor, empty: Any, shape: tf.Tensor
) -> tf.Tensor:
    values = values if values.dtype.is_floating else tf.cast(values, tf.int64)
    values = fill(values, filled, empty.astype(values.dtype.as_numpy_dtype))
    return tf.reshape(tf.cast(nan_unless(matrix.sound[:, None], values), empty.dtype), shape)


def select(call: Call, plan: Plan, name: str | None = None) -> list[tf.Tensor]:
    with tf.name_scope(name or "pool"):
        matrix, skipna = Matrix(call, folds=False), plan.missing.skipna
        ranking, shape = Ranking(matrix), matrix.layout.result_shape(matrix.bounds.groups)
        asked = [REDUCTIONS[reduction].quantile for reduction in plan.reductions]
        found: dict[Fraction | None, tuple[tf.Tensor, tf.Tensor]] = {}
        if quantiles := sorted({each for each in asked if each is not None}):
            values, filled = _quantiles(ranking, quantiles, skipna)
            found = {each: (own, filled) for each, own in zip(quantiles, values, strict=True)}
        if None in asked:
            distinct = ranking.count_distinct(skipna)
            found[None] = distinct, distinct > 0
        pairs = zip(asked, plan.empties, strict=True)
        return [_finish(matrix, *found[each], empty, shape) for each, empty in pairs]


def top_k(call: Call, k: int, empty: Any, name: str | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.name_scope(name or "top_k"):
        matrix = Matrix(call, folds=False)
        ranking, layout = Ranking(matrix, descends=True), matrix.layout
        ranks = tf.range(k)[:, None]
        filled = ranks < ranking.count
        entries = ranking.entries_at(tf.where(filled, ranks, -1))
        rows = tf.gather(matrix.picks, entries % ranking.height) % tf.maximum(layout.rows, 1)
        shape = layout.result_shape(matrix.bounds.groups, k)
        places = tf.reshape(tf.cast(tf.where(filled, rows, -1), tf.int64), shape)
        return _finish(matrix, ranking.values_of(entries), filled, empty, shape), places
