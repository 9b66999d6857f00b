"""The memory that a call borrows, beyond its operands and results."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.cpu import in_tensorflow, workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import upstream_for
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.workloads import Workload
from tf_partial_sum._operands.reductions import FLOAT, REDUCTIONS, REQUIRED

# Every call may take "a few indices" for each row and group.
INDEX_BYTES = 4 * 8


def peak_megabytes(call: Callable[[], Any]) -> tuple[float, float]:
    """What a call allocates at its peak, and how much of that it returns."""
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    tf.config.experimental.reset_memory_stats("CPU:0")
    outputs = call()
    info = tf.config.experimental.get_memory_info("CPU:0")
    del outputs
    return (info["peak"] - before) / 1e6, (info["current"] - before) / 1e6


def _copies(count: int) -> Workload:
    return workloads.overlapping(np.tile([0, 1_000_000], (count, 1)), 1_000_000, 64)


def _gathered_overlap() -> Workload:
    """Long ranges over a million picks from a table of 0.25 MiB."""
    random = workloads.generator()
    work = workloads.overlapping(np.sort(random.integers(0, 1_000_001, (1000, 2))), 1024, 64)
    work.keywords["gather"] = random.integers(0, 1024, 1_000_000, np.int32)
    return work


WORKLOADS: dict[str, Callable[[], Workload]] = workloads.WORKLOADS | {
    "sliding": lambda: workloads.sliding(50_000, 16, 256),
    "4 copies": functools.partial(_copies, 4),
    "5 copies": functools.partial(_copies, 5),
    "gathered overlap": _gathered_overlap,
    "bfloat16 graphs": lambda: workloads.graphs().astype("bfloat16"),
}


def _cases() -> Iterator[tuple[str, str]]:
    for workload in ("graphs", "scatter", "windows", "sliding"):
        yield from ((workload, name) for name, row in REDUCTIONS.items() if FLOAT in row.kinds)
    yield "bfloat16 graphs", "mean+max"
    yield "spans", "max"
    yield from (("4 copies", "std"), ("5 copies", "std"))
    yield from (("gathered overlap", "sum"), ("gathered overlap", "max"))


CASES = {f"scratch of {workload} {reduce}": (workload, reduce) for workload, reduce in _cases()}


@functools.lru_cache(1)
def _workload(name: str) -> Workload:
    return WORKLOADS[name]()


def _allowed_megabytes(work: Workload, names: Sequence[str], overlaps: bool) -> float:
    rows = len(work.keywords.get("gather", work.x))
    sizes = (8 if REDUCTIONS[name].is_index else work.x.itemsize for name in names)
    output = sum(sizes) * work.groups * work.x.shape[-1]
    for_data = 4 * (work.x.nbytes + output) if overlaps else work.x.nbytes / 10
    return (for_data + INDEX_BYTES * (rows + work.groups)) / 1e6


def run(labels: Sequence[str], options: Options) -> None:
    print_header(["Case", "x, MB", "Forward, MB", "With backward, MB", "Time, ms"])
    for label in labels:
        workload, reduce = CASES[label]
        work, names = _workload(workload), reduce.split("+")
        if REDUCTIONS[names[0]].weights == REQUIRED:
            logits = workloads.data(len(work.x), 1)[:, 0]
            work = dataclasses.replace(work, keywords=work.keywords | {"weights": logits})
        ours = next(in_tensorflow.ours(work, names, upstream_for(work)))
        overlaps = "ranges" in work.keywords
        # A handful of ranges can be read one by one, like disjoint groups.
        calls = {ours.forward: overlaps and work.groups > 5}
        if not REDUCTIONS[names[0]].is_index:
            calls[ours.with_backward] = overlaps
        cells, times = [], []
        for call, as_overlap in calls.items():
            call()
            start = time.perf_counter()
            peak, returned = peak_megabytes(call)
            times.append(figure((time.perf_counter() - start) * 1000))
            taken, allowed = peak - returned, _allowed_megabytes(work, names, as_overlap)
            cells.append(
                options.targets.mark(figure(taken), f"≤ {figure(allowed)}", taken <= allowed)
            )
        print_row(label, figure(work.x.nbytes / 1e6), *[*cells, ""][:2], " / ".join(times))
