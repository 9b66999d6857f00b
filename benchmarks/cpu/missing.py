"""What `skipna` costs, beside the same call on the same data without it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import assert_agree, milliseconds
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.workloads import Workload

WIDTH, MISSING_SHARE, TARGET = 16, 0.1, 1.5
GROUPINGS: dict[str, Callable[[], Workload]] = {
    "groups of 25": lambda: workloads.packed(1 + workloads.generator().poisson(24, 40_000), WIDTH),
    "unsorted ids": lambda: workloads.scattered(1_000_000, 50_000, WIDTH),
    "windows of 1,000": lambda: workloads.sliding(300_000, WIDTH, 1000),
}
LISTS = [["sum"], ["mean"], ["max"], ["std"], ["count", "mean", "std"]]
CASES = {
    f"skipna, {', '.join(names)}, {grouping}": (make, names)
    for grouping, make in GROUPINGS.items()
    for names in LISTS
}


def _times(work: Workload, names: list[str], options: Options) -> dict[bool, float]:
    fixed = {name: value for name, value in work.keywords.items() if np.isscalar(value)}
    index = {name: tf.constant(work.keywords[name]) for name in work.keywords.keys() - fixed.keys()}
    is_missing = workloads.generator().random(work.x.shape, np.float32) < MISSING_SHARE
    x = tf.constant(np.where(is_missing, np.nan, work.x))
    pool = tf.function(
        lambda x, index, skipna: tps.pool(x, names, skipna=skipna, **index, **fixed),
        autograph=False,
    )
    masked = tps.pool(x[:, 0], names, mask=~is_missing[:, 0], **work.keywords)
    assert_agree("a mask", [result[:, 0] for result in pool(x, index, True)], masked, 1e-5)
    calls = {skipna: functools.partial(pool, x, index, skipna) for skipna in (True, False)}
    return milliseconds(calls, options.pace)


def run(labels: Sequence[str], options: Options) -> None:
    print_header([f"{WIDTH} columns, forward", "With / without", "With, ms", "Without, ms"])
    for label in labels:
        make, names = CASES[label]
        times = _times(make(), names, options)
        ratio = options.targets.at_most(times[True] / times[False], TARGET)
        print_row(label, ratio, figure(times[True]), figure(times[False]))
