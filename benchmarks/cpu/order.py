"""Order statistics beside padded forms, and how their cost grows. rolling.py has windows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.contender import Contender
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import by_family, milliseconds, race
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.scratch import peak_megabytes
from benchmarks.cpu.workloads import Array

K = 10
Forms = dict[str, Callable[[Any], Sequence[Any]]]


def _values(rows: int) -> Array:
    return workloads.data(rows, 1)[:, 0]


def _lengths(groups: int = 20_000) -> Array:
    return workloads.generator().poisson(100, groups)


def _padding(lengths: Array, centres: bool) -> Array:
    """Indices into the rows, with -inf and inf behind them. A median lies in the middle columns."""
    longest, rows = lengths.max() + lengths.max() % 2, lengths.sum()
    places = np.arange(longest) - (longest - lengths[:, None]) // 2 * centres
    after = np.where(
        places < lengths[:, None], places + (lengths.cumsum() - lengths)[:, None], rows + centres
    )
    return np.where(places < 0, rows, after).astype(np.int32)


def _tensorflow_forms(statistic: str, lengths: Array, half: int) -> Forms:
    def middle(lower: tf.Tensor, upper: tf.Tensor) -> list[tf.Tensor]:
        return [tf.where(lengths % 2 == 0, (lower + upper) / 2, lower)]

    def by_top_k(padded: tf.Tensor) -> list[tf.Tensor]:
        top = tf.math.top_k(padded, half + 1).values
        return middle(top[:, -1], top[:, -2])

    if statistic == "top_k":
        return {"top_k": lambda padded: tf.math.top_k(padded, K)}
    return {
        "top_k": by_top_k,
        "nth_element": lambda padded: middle(
            *(tf.raw_ops.NthElement(input=padded, n=n) for n in (half - 1, half))
        ),
    }


def _in_tensorflow(statistic: str, x: Array, lengths: Array, picks: Array) -> Iterator[Contender]:
    operands = tf.constant(np.append(x, np.float32([-np.inf, np.inf]))), tf.constant(picks)
    for name, form in _tensorflow_forms(statistic, lengths, picks.shape[1] // 2).items():
        for family in ("TF",) if name == "nth_element" else ("TF", "XLA"):
            call = tf.function(
                lambda x, picks, form=form: form(tf.gather(x, picks))[:1],
                jit_compile=family == "XLA",
            )
            yield Contender(family, name, partial(call, *operands), None)


def _in_torch(statistic: str, x: Array, lengths: Array, picks: Array) -> Iterator[Contender]:
    import torch

    rows = torch.tensor(np.append(x, np.float32([-np.inf, np.inf])))
    flat, is_even, half = (
        torch.tensor(picks).ravel(),
        torch.tensor(lengths % 2 == 0),
        picks.shape[1] // 2,
    )

    def middle(lower: Any, upper: Any) -> list[Any]:
        return [torch.where(is_even, (lower + upper) / 2, lower)]

    def by_topk(padded: Any) -> list[Any]:
        top = padded.topk(half + 1, largest=False, sorted=False).values.topk(2).values
        return middle(top[:, 1], top[:, 0])

    def by_median(padded: Any) -> list[Any]:
        lower = padded.median(1, keepdim=True).values
        above = padded > lower
        next_one = torch.where(above, padded, np.inf).amin(1)
        return middle(lower[:, 0], torch.where(above.sum(1) == half, next_one, lower[:, 0]))

    forms: Forms = {"topk": lambda padded: [padded.topk(K).values]}
    if statistic == "median":
        forms = {
            "topk": by_topk,
            "median": by_median,
            "sort": lambda padded: middle(*padded.sort().values[:, half - 1 : half + 1].T),
        }
    for name, form in forms.items():
        call = partial(lambda form: form(rows.index_select(0, flat).view(picks.shape)), form)
        yield Contender("PyTorch", name, call, None)


def _short_groups(statistic: str, options: Options) -> list[str]:
    lengths = _lengths()
    x, picks = _values(lengths.sum()), _padding(lengths, centres=statistic == "median")

    @tf.function
    def ours(x: tf.Tensor, lengths: tf.Tensor) -> Sequence[tf.Tensor]:
        if statistic == "top_k":
            return tps.top_k(x, K, lengths=lengths)[:1]
        return tps.pool(x, ["median"], lengths=lengths)

    contenders = [Contender("ours", "", partial(ours, tf.constant(x), tf.constant(lengths)), None)]
    for peers in (_in_tensorflow,) if options.tensorflow_only else (_in_tensorflow, _in_torch):
        contenders += peers(statistic, x, lengths, picks)
    times = by_family(race(contenders, False, 1e-6, options.pace))
    peers = {family: taken for family, taken in times.items() if family != "ours"}
    listed = ", ".join(f"{family} {figure(taken)}" for family, taken in peers.items())
    return [options.targets.at_least(min(peers.values()), times, 5), figure(times["ours"]), listed]


def _groups(reduce: str, scale: int = 1) -> Callable[[], Any]:
    lengths = _lengths(20_000 * scale)
    call = tf.function(lambda x, lengths: tps.pool(x, reduce, lengths=lengths))
    return partial(call, tf.constant(_values(lengths.sum())), tf.constant(lengths))


def _ranges(
    reduce: str, scale: int = 1, length: int = 1000, slides: bool = True, portable: bool = False
) -> Callable[[], Any]:
    """As many as there are rows. Unless they slide, they lie anywhere."""
    rows = scale * (1_000_000 if slides and not portable else 200_000)
    ends = np.arange(1, rows + 1) if slides else workloads.generator().integers(1, rows, rows)

    def pool(x: tf.Tensor, ranges: tf.Tensor) -> tf.Tensor:
        return tps.pool(x, reduce, ranges=ranges)

    call = tf.function(tps.portable()(pool) if portable else pool)
    ranges = np.stack([np.maximum(ends - length, 0), ends], 1)
    return partial(call, tf.constant(_values(rows)), tf.constant(ranges))


class Growth(NamedTuple):
    make: Callable[..., Callable[[], Any]]
    change: dict[str, int]
    target: float


RACES = {
    "top 10 in 20,000 groups of about 100": partial(_short_groups, "top_k"),
    "median in 20,000 groups of about 100": partial(_short_groups, "median"),
}
_OVERLAPS = {
    "sliding median": partial(_ranges, "median"),
    "sliding nunique": partial(_ranges, "nunique"),
    "median of scattered ranges": partial(_ranges, "median", slides=False),
    "portable sliding median": partial(_ranges, "median", portable=True),
}
GROWTH = {
    "10× rows, median of groups": Growth(partial(_groups, "median"), {"scale": 10}, 12),
    **{f"10× rows, {name}": Growth(make, {"scale": 10}, 12) for name, make in _OVERLAPS.items()},
    **{
        f"100× longer, {name}": Growth(make, {"length": 100_000}, 2)
        for name, make in _OVERLAPS.items()
    },
}
CASES = RACES | GROWTH


def _grow(growth: Growth, options: Options) -> list[str]:
    calls = growth.make(), growth.make(**growth.change)
    before, after = milliseconds(dict(enumerate(calls)), options.pace).values()
    small, large = (peak_megabytes(call)[0] for call in calls)
    at_most = partial(options.targets.at_most, target=growth.target)
    # The allocator does not count small arrays.
    memory = at_most(large / small) if small else f"{figure(large)} MB"
    return [at_most(after / before), memory, figure(before), figure(small)]


def run(labels: Sequence[str], options: Options) -> None:
    if races := [label for label in labels if label in RACES]:
        print_header(["Order statistic", "vs best peer", "Ours, ms", "Peers, ms"])
    for label in races:
        print_row(label, *RACES[label](options))
    if changes := [label for label in labels if label in GROWTH]:
        print_header(["Change", "Time", "Peak memory", "Before, ms", "Before, MB"])
    for label in changes:
        print_row(label, *_grow(GROWTH[label], options))
