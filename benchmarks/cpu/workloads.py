"""Seeded inputs, in our form and in the form that suits the peers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclasses.dataclass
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


def generator() -> np.random.Generator:
    return np.random.default_rng(0)


def data(rows: int, width: int) -> Array:
    return generator().standard_normal((rows, width), np.float32)


def packed(lengths: Array, width: int) -> Workload:
    keywords = {"lengths": lengths.astype(np.int32)}
    return Workload(data(int(lengths.sum()), width), keywords, len(lengths), lengths)


def overlapping(ranges: Array, rows: int, width: int) -> Workload:
    keywords = {"ranges": ranges.astype(np.int32)}
    return Workload(data(rows, width), keywords, len(ranges), ranges[:, 1] - ranges[:, 0])


def scattered(rows: int, groups: int, width: int) -> Workload:
    ids = generator().integers(0, groups, rows, np.int32)
    return Workload(data(rows, width), {"ids": ids, "num_groups": groups}, groups, None, ids)


def graphs(scale: int = 1) -> Workload:
    return packed(1 + generator().poisson(24, 40_000 * scale), 64)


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


def bags(scale: int = 1) -> Workload:
    lengths = 1 + generator().poisson(19, 20_000 * scale)
    gather = generator().integers(0, 1_000_000, lengths.sum(), np.int32)
    keywords = {"lengths": lengths.astype(np.int32), "gather": gather}
    return Workload(data(1_000_000, 64), keywords, len(lengths), lengths)


def small(scale: int = 1) -> Workload:
    return packed(1 + generator().poisson(24, 32 * scale), 64)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (graphs, words, narrow, skewed, windows, spans, scatter, bags)
}
