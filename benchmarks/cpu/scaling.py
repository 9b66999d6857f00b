"""How our time and memory grow."""

import argparse
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks.cpu import in_tensorflow, workloads
from benchmarks.cpu.race import milliseconds, progress, upstream_for
from benchmarks.cpu.report import at_most, figure, print_table


def _peak_megabytes(call: Callable[[], Any]) -> tuple[float, float]:
    """What a call allocates at its peak, and how much of that it returns."""
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    tf.config.experimental.reset_memory_stats("CPU:0")
    outputs = call()
    info = tf.config.experimental.get_memory_info("CPU:0")
    del outputs
    return (info["peak"] - before) / 1e6, (info["current"] - before) / 1e6


def _compare(label: str, name: str, target: float, *pair: workloads.Workload) -> list[str]:
    progress(label)
    contenders = [next(in_tensorflow.ours(work, [name], upstream_for(work))) for work in pair]
    row, scratch = [f"{label} {name}"], []
    for calls in ([one.forward for one in contenders], [one.with_backward for one in contenders]):
        peaks = [_peak_megabytes(call) for call in calls]
        times = milliseconds(dict(enumerate(calls)))
        row.append(at_most(times[1] / times[0], target))
        scratch.append(figure(peaks[0][0] - peaks[0][1]))
    data = figure(pair[0].x.nbytes * (1 + pair[0].groups / len(pair[0].x)) / 1e6)
    return [*row, at_most(peaks[1][0] / peaks[0][0], target), data, " / ".join(scratch)]


def run(options: argparse.Namespace) -> None:
    rows = []
    # Windows start at twenty times their size, to be beyond the caches.
    for name, reduction, scale in (
        ("graphs", "sum", 1),
        ("narrow", "sum", 1),
        ("scatter", "sum", 1),
        ("bags", "sum", 1),
        ("windows", "max", 20),
    ):
        if options.only in name:
            make = workloads.WORKLOADS[name]
            rows.append(_compare(f"10× {name}", reduction, 12, make(scale), make(10 * scale)))
    for reduction in ("sum", "max") if options.only in "windows" else ():
        pair = workloads.windows(), workloads.windows(longest=50_000)
        rows.append(_compare("100× longer windows", reduction, 2, *pair))
    header = ["Change", "Forward time", "Time with backward", "Peak memory"]
    print_table(
        [*header, "Input + result before, MB", "Scratch before, MB, forward / backward"], rows
    )
