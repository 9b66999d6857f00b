"""Checks that contenders agree, and times them side by side."""

import functools
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from benchmarks.cpu.contender import Contender
from benchmarks.cpu.options import Pace
from benchmarks.cpu.workloads import Array, Workload, generator

Key = TypeVar("Key")

# Milliseconds, by family and formulation.
Times = dict[tuple[str, str], float]

PEERS = ("TF", "TF CSR", "XLA", "PyTorch", "JAX")
# A contender this many times behind another of its family cannot catch up, and stops.
HOPELESS = 2
# The same for one that is behind another peer, where only the best peer counts.
OUTCLASSED = 3
# Outputs are compared in pieces of so many elements, whose differences stay in the cache.
PIECE = 1 << 16


@functools.lru_cache(1)
def upstream_for(work: Workload) -> Array:
    return generator().standard_normal((work.groups, work.x.shape[-1])).astype(work.x.dtype)


def _best_time(call: Callable[[], Any], seconds: float, calls: int = 1) -> float:
    time.sleep(0.01)  # lets the last contender's threads stop spinning
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < calls:
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def milliseconds(calls: Mapping[Key, Callable[[], Any]], pace: Pace) -> dict[Key, float]:
    """The best time of each call. They take turns, so that a slow spell falls on all.

    Each runs twice in a row at least, as the first run finds memory as another left it.
    """
    turns = [
        {key: _best_time(call, pace.seconds, 2) for key, call in calls.items()}
        for _ in range(pace.rounds)
    ]
    return {key: min(times[key] for times in turns) for key in calls}


def _as_array(value: Any) -> Array:
    """Flat float32, without a copy where it is that already."""
    if hasattr(value, "to_dense"):  # PyTorch
        value = value.detach().to_dense().float()
    elif isinstance(value, tf.Tensor | tf.IndexedSlices):
        value = memoryview(tf.cast(tf.convert_to_tensor(value), tf.float32))
    return np.asarray(value, np.float32).ravel()


def _squares(values: Array) -> float:
    return float(np.einsum("i,i", values, values))  # unlike `dot`, it wakes no threads


def assert_agree(label: str, expected: Sequence[Any], actual: Sequence[Any], slack: float) -> None:
    for ours, theirs in zip(map(_as_array, expected), map(_as_array, actual), strict=True):
        if ours.size != theirs.size:
            raise AssertionError(f"{label} has {theirs.size} elements, and ours {ours.size}")
        pieces = [slice(at, at + PIECE) for at in range(0, ours.size, PIECE)]
        sums = np.sum([(_squares(ours[at] - theirs[at]), _squares(ours[at])) for at in pieces], 0)
        error = np.sqrt(sums[0] / sums[1])
        if not error <= slack:
            raise AssertionError(f"{label} differs from ours by {error:.2g} of the norm")


def _best_of(families: Collection[str], times: Times) -> float:
    return min((taken for key, taken in times.items() if key[0] in families), default=math.inf)


def by_family(times: Times) -> dict[str, float]:
    return {family: _best_of([family], times) for family, _ in times}


def race(
    contenders: Iterable[Contender],
    backward: bool,
    slack: float,
    pace: Pace,
    pooled: Collection[str] = (),
    floors: Times | None = None,
) -> Times:
    """Times each contender briefly, and in full rounds if a ratio may depend on it.

    The first one's outputs are the reference. The slack allows for PyTorch, which gives a tied
    maximum's gradient to one row or to all. The `pooled` families count only towards the best peer.
    `floors` are times that contenders cannot beat. One whose floor is hopeless does not run at all.
    """
    calls, expected = {}, None
    times: Times = {}
    for family, formulation, forward, with_backward in contenders:
        if floors and floors[family, formulation] > HOPELESS * _best_of([family], times):
            continue
        if not (call := with_backward if backward else forward):
            continue
        calls[family, formulation] = call
        outputs = call()
        if expected is None:
            expected = list(map(_as_array, outputs))
        elif family != "limit":
            assert_agree(f"{family} {formulation}", expected, outputs, slack)
        del outputs
        times[family, formulation] = _best_time(call, pace.seconds / 4)

    hopeful = {
        key: call
        for key, call in calls.items()
        if times[key] < HOPELESS * _best_of(key[:1], times)
        and (key[0] not in pooled or times[key] < OUTCLASSED * _best_of(PEERS, times))
    }
    return times | {key: min(times[key], ms) for key, ms in milliseconds(hopeful, pace).items()}
