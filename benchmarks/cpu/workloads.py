"""Seeded inputs, in our form and in the form that suits the peers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclasses.dataclass(eq=False)  # so that the frameworks can keep their copies of one
class Workload:
    """The peers reduce `x[rows]` by `ids`. They get these, and `splits`, outside the clock."""

    x: Array
    keywords: dict[str, Any]  # of tps.pool
    groups: int
    lengths: Array | None = None  # unless the ids are unsorted
    unsorted_ids: Array | None = None

    @functools.cached_property
    def splits(self) -> Array:
        assert self.lengths is not None
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @functools.cached_property
    def ids(self) -> Array:
        if self.lengths is None:
            return np.asarray(self.unsorted_ids)
        return np.repeat(np.arange(self.groups, dtype=np.int32), self.lengths)

    @functools.cached_property
    def rows(self) -> Array | None:
        if "ranges" not in self.keywords:
            return self.keywords.get("gather")
        shifts = self.keywords["ranges"][:, 0] - self.splits[:-1]
        return np.asarray(np.arange(len(self.ids)) + shifts[self.ids], np.int32)

    @property
    def table(self) -> Array:
        """x without batch dimensions."""
        return self.x.reshape(-1, self.x.shape[-1])

    def astype(self, dtype: str) -> "Workload":
        return dataclasses.replace(self, x=self.x.astype(dtype, copy=False))


def generator() -> np.random.Generator:
    return np.random.default_rng(0)


class _Normals:
    """One seeded sequence, drawn as far as it was ever needed. All data is a prefix of it."""

    def __init__(self) -> None:
        self._random, self._drawn = generator(), np.empty(0, np.float32)

    def first(self, count: int) -> Array:
        if count > len(self._drawn):
            more = self._random.standard_normal(count - len(self._drawn), np.float32)
            self._drawn = np.concatenate([self._drawn, more])
        return self._drawn[:count]


_NORMALS = _Normals()


def data(rows: int, width: int) -> Array:
    return _NORMALS.first(rows * width).reshape(rows, width)


def packed(lengths: Array, width: int) -> Workload:
    keywords = {"lengths": lengths.astype(np.int32)}
    return Workload(data(int(lengths.sum()), width), keywords, len(lengths), lengths)


def overlapping(ranges: Array, rows: int, width: int) -> Workload:
    keywords = {"ranges": ranges.astype(np.int32)}
    return Workload(data(rows, width), keywords, len(ranges), ranges[:, 1] - ranges[:, 0])


def scattered(rows: int, groups: int, width: int) -> Workload:
    ids = generator().integers(0, groups, rows, np.int32)
    return Workload(data(rows, width), {"ids": ids, "num_groups": groups}, groups, None, ids)


def sliding(rows: int, width: int, length: int) -> Workload:
    ends = np.arange(1, rows + 1)
    return overlapping(np.stack([np.maximum(ends - length, 0), ends], 1), rows, width)


def graphs(scale: int = 1, width: int = 64) -> Workload:
    """It has about as many elements at any width."""
    return packed(1 + generator().poisson(24, 40_000 * scale * 64 // width), width)


def words(scale: int = 1) -> Workload:
    return packed(generator().integers(1, 4, 16_384 * scale), 768)


def narrow(scale: int = 1) -> Workload:
    return packed(1 + generator().poisson(9, 1_600_000 * scale), 1)


def skewed(scale: int = 1) -> Workload:
    lengths = np.minimum(generator().zipf(1.9, 60_000 * scale), 20_000)
    return packed(np.insert(lengths, len(lengths) // 3, 500_000 * scale), 64)


def windows(scale: int = 1, longest: int = 512) -> Workload:
    ends = np.arange(1, 50_000 * scale + 1)
    starts = np.maximum(ends - generator().integers(1, longest + 1, len(ends)), 0)
    return overlapping(np.stack([starts, ends], 1), len(ends), 16)


def spans(scale: int = 1) -> Workload:
    rows = 4096 * scale
    starts = np.arange(rows).repeat(16)
    ranges = np.stack([starts, starts + np.tile(np.arange(1, 17), rows)], 1)
    return overlapping(ranges[ranges[:, 1] <= rows], rows, 256)


def scatter(scale: int = 1) -> Workload:
    return scattered(1_000_000 * scale, 50_000 * scale, 64)


def bags(scale: int = 1, width: int = 64) -> Workload:
    lengths = 1 + generator().poisson(19, 20_000 * scale)
    gather = generator().integers(0, 1_000_000, lengths.sum(), np.int32)
    keywords = {"lengths": lengths.astype(np.int32), "gather": gather}
    return Workload(data(1_000_000, width), keywords, len(lengths), lengths)


def small(scale: int = 1) -> Workload:
    return packed(1 + generator().poisson(24, 32 * scale), 64)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (graphs, words, narrow, skewed, windows, spans, scatter, bags)
}
