"""Checks that contenders agree, and times them side by side."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from benchmarks.cpu.contender import Contender
from benchmarks.cpu.workloads import Array, Workload, generator

Key = TypeVar("Key")

ROUNDS = 3
# A contender this many times behind another of its family cannot catch up, and stops.
HOPELESS = 2


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def upstream_for(work: Workload) -> Array:
    return generator().standard_normal((work.groups, work.x.shape[-1])).astype(work.x.dtype)


def _best_time(call: Callable[[], Any], seconds: float) -> float:
    time.sleep(0.01)  # lets the last contender's threads stop spinning
    best, deadline = math.inf, time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        call()
        best = min(best, time.perf_counter() - start)
    return best * 1000


def milliseconds(calls: Mapping[Key, Callable[[], Any]], seconds: float = 0.2) -> dict[Key, float]:
    """The best time of each call. They take turns, so that a slow spell falls on all."""
    rounds = [
        {key: _best_time(call, seconds) for key, call in calls.items()} for _ in range(ROUNDS)
    ]
    return {key: min(times[key] for times in rounds) for key in calls}


def _as_array(value: Any) -> Array:
    if hasattr(value, "to_dense"):  # PyTorch
        return np.asarray(value.detach().to_dense().float()).ravel()
    return np.asarray(tf.cast(tf.convert_to_tensor(value), tf.float32)).ravel()


def assert_agree(label: str, expected: Sequence[Any], actual: Sequence[Any], slack: float) -> None:
    for ours, theirs in zip(map(_as_array, expected), map(_as_array, actual), strict=True):
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
        if not error <= slack:
            raise AssertionError(f"{label} differs from ours by {error:.2g} of the norm")


def race(
    contenders: Iterable[Contender], backward: bool, slack: float = 0.005, seconds: float = 0.2
) -> dict[str, float]:
    """Each family's best milliseconds. The first contender's outputs are the reference.

    The slack allows for PyTorch, which gives a tied maximum's gradient to one row or to all.
    """
    calls, first_times, expected = {}, {}, None
    for family, formulation, forward, with_backward in contenders:
        call = calls[family, formulation] = with_backward if backward else forward
        outputs = call()
        if expected is None:
            expected = list(map(_as_array, outputs))
        elif family != "limit":
            assert_agree(f"{family} {formulation}", expected, outputs, slack)
        del outputs
        first_times[family, formulation] = _best_time(call, seconds / 4)

    def by_family(times: dict[tuple[str, str], float]) -> dict[str, float]:
        slowest_first = sorted(times.items(), key=lambda item: -item[1])
        return {family: taken for (family, _), taken in slowest_first}

    best = by_family(first_times)
    hopeful = {
        key: call for key, call in calls.items() if first_times[key] < HOPELESS * best[key[0]]
    }
    return by_family(milliseconds(hopeful, seconds))
