"""The minimal kernels of sketches.cc, compiled for one workload on this very machine."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.cpu.compiled import compiled
from benchmarks.cpu.contender import Contender
from benchmarks.cpu.limit import LINE
from benchmarks.cpu.workloads import Array, Workload

# Jamming two rows together would leave the loop over columns without vectors.
FLAGS = ["-fopenmp", "-ffast-math", "-fno-loop-unroll-and-jam"]
NAMES = ["sum", "mean", "min", "max", "std", "logsumexp"]
# The element and the accumulator.
TYPES = {
    "float32": ("float", "float"),
    "float64": ("double", "double"),
    "bfloat16": ("bfloat16", "float"),
    "float16": ("_Float16", "float"),
    "int32": ("int32_t", "int32_t"),
    "int64": ("int64_t", "int64_t"),
    "uint8": ("uint8_t", "uint8_t"),
}


def _aligned(shape: tuple[int, ...], like: Array) -> Array:
    """A new array that starts on a cache line, as a tensor does."""
    memory = np.empty(math.prod(shape) * like.itemsize + LINE, np.uint8)
    return np.ndarray(shape, like.dtype, memory, -memory.ctypes.data % LINE)


def _library(work: Workload, names: Sequence[str]) -> ctypes.CDLL:
    defines = {
        "WIDTH": work.x.shape[-1],
        "NAMES": sum(1 << NAMES.index(name) for name in names),
        "MASKS": int("mask" in work.keywords),
        "GATHERS": int("gather" in work.keywords),
    } | dict(zip(("ELEMENT", "ACCUMULATOR"), TYPES[work.x.dtype.name], strict=True))
    flags = [f"-D{name}={value}" for name, value in defines.items()]
    return compiled("sketches.cc", *FLAGS, *flags)


def _kernel(work: Workload, names: Sequence[str]) -> tuple[Any, Array]:
    """With its index, which is ready made."""
    library = _library(work, names)
    if "ranges" in work.keywords:
        return library.overlapping, work.keywords["ranges"]
    if "mask" in work.keywords:
        return library.packed, np.cumsum([0, *work.keywords["lengths"]], dtype=np.int32)
    if work.lengths is None:
        return library.scattered, work.ids
    return library.packed, work.splits.astype(np.int32)


def contenders(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    """It writes to arrays that it already has. The gradient of bags has a row for each id."""
    gather = np.pad(work.keywords["gather"], (0, 16)) if "gather" in work.keywords else None
    (kernel, index), mask = _kernel(work, names), work.keywords.get("mask")
    x, given = _aligned(work.table.shape, work.x), _aligned(upstream.shape, upstream)
    x[...], given[...] = work.table, upstream
    results = _aligned((len(names), *upstream.shape), x)
    gradient = rows = _aligned((len(x if gather is None else work.ids), x.shape[1]), x)
    if gather is not None:
        gradient = tf.IndexedSlices(rows, work.rows, tf.constant(x.shape))

    def call(rows: Array | None) -> list[Array]:
        fields = [x, index, mask, gather, len(x), work.groups, results, given, rows]
        numbers = [one.ctypes.data if isinstance(one, np.ndarray) else one or 0 for one in fields]
        kernel((ctypes.c_int64 * len(numbers))(*numbers))
        return [*results] if rows is None else [*results, gradient]

    with_backward = (lambda: call(rows)) if gather is None or list(names) == ["sum"] else None
    yield Contender("sketch", "", lambda: call(None), with_backward)


def peak_bytes(work: Workload, names: Sequence[str], call: Callable[[], Sequence[Any]]) -> int:
    """The outputs and the scratch of a sketch for ranges."""
    outputs = sum(output.nbytes for output in call())
    return int(outputs + ctypes.c_int64.in_dll(_library(work, names), "scratch_bytes").value)


def with_dispatch(bare: Contender) -> list[Contender]:
    """The second also calls an empty `tf.function`, as no op in a graph can cost less than that."""
    empty, operand = tf.function(tf.negative, autograph=False), tf.constant(0)

    def dispatched(call: Any) -> Any:
        return call and (lambda: (empty(operand), call())[1])

    calls = dispatched(bare.forward), dispatched(bare.with_backward)
    return [
        bare._replace(family="sketch"),
        Contender("dispatched sketch", bare.formulation, *calls),
    ]


def bare_and_dispatched(work: Workload, names: Sequence[str], upstream: Array) -> list[Contender]:
    [bare] = contenders(work, names, upstream)
    return with_dispatch(bare)
