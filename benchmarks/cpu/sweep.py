"""Looks for shapes and dtypes on which stock TensorFlow or XLA wins."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.cpu import in_tensorflow, sketches
from benchmarks.cpu.options import Options, Pace
from benchmarks.cpu.race import by_family, race, upstream_for
from benchmarks.cpu.report import Targets, print_header, print_row
from benchmarks.cpu.workloads import Workload, generator, packed, scattered

ELEMENTS = 4 << 20
TARGETS = {"TF": 1, "XLA": 0.9}


def _lengths(length: int, width: int) -> np.ndarray:
    return 1 + generator().poisson(length - 1, max(ELEMENTS // (length * width), 1))


def _packed(length: int, width: int, dtype: tf.DType = tf.float32) -> Workload:
    work = packed(_lengths(length, width), width)
    if dtype.is_integer:  # small enough that no sum wraps
        work.x = np.abs(work.x * 3)
    return work.astype(dtype.name)


def _sorted_ids(width: int) -> Workload:
    work = _packed(10, width)
    return dataclasses.replace(work, keywords={"ids": work.ids, "num_groups": work.groups})


def _masked(width: int) -> Workload:
    work = _packed(10, width)
    mask = generator().random(len(work.x)) < 0.8
    mask[work.splits[:-1]] = True  # the peers differ on empty groups
    ids = np.where(mask, work.ids, -1)
    return Workload(work.x, work.keywords | {"mask": mask}, work.groups, None, ids)


def _stacked(width: int, is_batch: bool) -> Workload:
    lengths = _lengths(10, 32 * width)
    work = packed(np.tile(lengths, 32), width)
    keywords = {"lengths": np.tile(lengths, (32, 1)) if is_batch else lengths, "axis": 1}
    return dataclasses.replace(work, x=work.x.reshape(32, -1, width), keywords=keywords)


def _unsorted(width: int) -> Workload:
    return scattered(ELEMENTS // width, ELEMENTS // width // 25, width)


def _cases() -> Iterator[tuple[str, Callable[[], Workload]]]:
    for width in (1, 2, 3, 8, 17, 100, 1024):
        for length in (1, 3, 25, 1000, 1_000_000):
            if length * width <= ELEMENTS:
                yield f"width {width}, groups of {length:,}", partial(_packed, length, width)
    for width in (1, 3, 32):
        for dtype in (tf.float64, tf.float16, tf.bfloat16, tf.int32, tf.int64, tf.uint8):
            yield f"width {width}, {dtype.name}", partial(_packed, 10, width, dtype)
        yield f"width {width}, sorted ids", partial(_sorted_ids, width)
        yield f"width {width}, unsorted ids", partial(_unsorted, width)
        yield f"width {width}, a mask", partial(_masked, width)
        yield f"width {width}, a batch", partial(_stacked, width, True)
        yield f"width {width}, a later axis", partial(_stacked, width, False)


CASES = dict(_cases())


def _ratios(times: dict[str, float], targets: Targets) -> str:
    cells = []
    for peer, target in TARGETS.items():
        text = targets.at_least(times[peer], times, target).replace("×", "")
        cells.append(text if times[peer] >= times["ours"] or targets.shown else f"**{text}**")
    return " / ".join(cells)


def run(labels: Sequence[str], options: Options) -> None:
    print_header(
        ["Case", "sum", "max", "sum with backward", "max with backward"],
        "Times as fast as stock TensorFlow / as XLA. Losses are bold.",
    )
    for label in labels:
        work = CASES[label]()
        upstream = upstream_for(work)
        fields = [
            [
                next(in_tensorflow.ours(work, names, upstream)),
                *in_tensorflow.stock(work, names, upstream),
                *(sketches.bare_and_dispatched(work, names, upstream) if options.sketches else ()),
            ]
            for names in (["sum"], ["max"])
        ]
        cells = [
            _ratios(by_family(race(field, backward, 0.05, Pace(3, 0.02).finer())), options.targets)
            for backward in (False, True)[: 1 + (work.x.dtype.kind not in "iu")]
            for field in fields
        ]
        print_row(label, *cells, *[""] * (4 - len(cells)))
