"""Looks for shapes and dtypes on which stock TensorFlow or XLA wins."""

import argparse
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.cpu import in_tensorflow
from benchmarks.cpu.race import progress, race, upstream_for
from benchmarks.cpu.report import figure, print_table
from benchmarks.cpu.workloads import Workload, generator, packed, scattered

ELEMENTS = 4 << 20


def _lengths(length: int, width: int) -> np.ndarray:
    return 1 + generator().poisson(length - 1, max(ELEMENTS // (length * width), 1))


def _packed(length: int, width: int, dtype: tf.DType = tf.float32) -> Workload:
    work = packed(_lengths(length, width), width)
    if dtype.is_integer:  # small enough that no sum wraps
        work.x = np.abs(work.x * 3)
    return dataclasses.replace(work, x=work.x.astype(dtype.as_numpy_dtype))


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


def run(options: argparse.Namespace) -> None:
    rows = []
    for label, make in _cases():
        if options.only not in label:
            continue
        progress(label)
        work = make()
        upstream, row = upstream_for(work), [label]
        for backward in (False, True)[: 1 + (work.x.dtype.kind not in "iu")]:
            for name in ("sum", "max"):
                ours = next(in_tensorflow.ours(work, [name], upstream))
                contenders = [ours, *in_tensorflow.stock(work, [name], upstream)]
                times = race(contenders, backward, slack=0.05, seconds=0.02)
                ratios = [times[peer] / times["ours"] for peer in ("TF", "XLA")]
                row.append(" / ".join(figure(r) if r >= 1 else f"**{figure(r)}**" for r in ratios))
        rows.append(row + [""] * (5 - len(row)))
    print("Times as fast as stock TensorFlow / as XLA. Losses are bold.\n")
    print_table(["Case", "sum", "max", "sum with backward", "max with backward"], rows)
