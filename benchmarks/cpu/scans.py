"""Running reductions within groups, beside stock TensorFlow and XLA."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import tf_partial_sum as tps
from benchmarks.cpu import workloads
from benchmarks.cpu.attention import FAMILIES, Match, contenders
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import by_family, race
from benchmarks.cpu.report import figure, print_header, print_row

COMBINE = {"sum": tf.add, "prod": tf.multiply, "max": tf.maximum}
CUMULATE = {"sum": tf.cumsum, "prod": tf.math.cumprod}


def _match(name: str, workload: str) -> Match:
    """The peers get each row's place in its group, and the padded layout, outside the clock."""
    work = workloads.WORKLOADS[workload]()
    assert work.lengths is not None
    (rows, width), longest = work.x.shape, int(work.lengths.max())
    places = (np.arange(rows) - work.splits[work.ids]).astype(np.int32)
    slots = work.ids * longest + places
    sources = np.zeros(work.groups * longest, np.int32)
    sources[slots] = np.arange(rows)

    def padded(x: Any, sources: Any, slots: Any, **_: Any) -> tf.Tensor:
        grid = tf.reshape(tf.gather(x, sources), [work.groups, longest, width])
        return tf.gather(tf.reshape(CUMULATE[name](grid, 1), [-1, width]), slots)

    def doubling(x: Any, places: Any, **_: Any) -> tf.Tensor:
        for step in 2 ** np.arange(math.ceil(math.log2(longest))):
            earlier = tf.pad(x[:-step], [[step, 0], [0, 0]])
            x = tf.where((places >= step)[:, None], COMBINE[name](x, earlier), x)
        return x

    def subtracting(x: Any, starts: Any, **_: Any) -> tf.Tensor:
        """Not exact: it loses digits, and lets a NaN into later groups."""
        totals = tf.pad(tf.cumsum(x), [[1, 0], [0, 0]])
        return totals[1:] - tf.gather(totals, starts)

    stock: dict[str, Callable[..., tf.Tensor]] = (
        {"subtracting": subtracting} if name == "sum" else {}
    )
    stock |= {"doubling": doubling} | ({"padded": padded} if name in CUMULATE else {})
    indices = {"lengths": work.keywords["lengths"], "places": places, "slots": slots}
    indices |= {"sources": sources, "starts": np.arange(rows, dtype=np.int32) - places}
    # The gradient of the stock product divides.
    x = 1 + work.x / 16 if name == "prod" else work.x
    return Match([x], indices, lambda x, lengths, **_: tps.scan(x, name, lengths=lengths), stock)


CASES = {
    f"scan, {name}, {workload}{', with backward' * backward}": (
        functools.partial(_match, name, workload),
        backward,
    )
    for name in COMBINE
    for workload in ("graphs", "narrow")
    for backward in (False, True)
}


def run(labels: Sequence[str], options: Options) -> None:
    print_header(["Scans", "vs TF", "Under XLA, vs XLA", *(f"{name}, ms" for name in FAMILIES)])
    for label in labels:
        make, backward = CASES[label]
        times = by_family(race(contenders(make()), backward, 1e-3, options.pace))
        print_row(
            label,
            options.targets.at_least(times["TF"], times, 1),
            options.targets.at_least(times["XLA"], {"ours": times["ours under XLA"]}, 1),
            *(figure(times[family]) for family in FAMILIES),
        )
