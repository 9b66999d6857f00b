"""The parts of the benchmark, each of which runs in a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import tensorflow as tf

from benchmarks.cpu import (
    attention,
    headline,
    missing,
    networks,
    order,
    rolling,
    scaling,
    scans,
    scratch,
    sweep,
    tasks,
    training,
    widths,
)
from benchmarks.cpu.options import Options
from benchmarks.cpu.report import Targets

# A part has CASES, by label, and run(labels, options).
PARTS = {
    part.__name__.split(".")[-1]: part
    for part in (
        headline,
        widths,
        attention,
        missing,
        scans,
        tasks,
        order,
        rolling,
        networks,
        training,
        scaling,
        scratch,
        sweep,
    )
}


def _run(part: str, labels: list[str], options: Options) -> Targets:
    tf.config.set_visible_devices([], "GPU")
    tf.get_logger().setLevel("ERROR")  # it takes the many contenders for retracing
    PARTS[part].run(labels, options)
    return options.targets


def run(part: str, labels: list[str], options: Options) -> Targets:
    """Allocators keep what a part used, so one process would run out of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, part, labels, options).result()
