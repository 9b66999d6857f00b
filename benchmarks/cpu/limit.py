"""The streaming limit of stream.cc, compiled for this very machine."""

import ctypes
import functools
import os
from collections.abc import Iterator

import numpy as np

from benchmarks.cpu.compiled import compiled
from benchmarks.cpu.contender import Contender
from benchmarks.cpu.workloads import Array

THREADS = len(os.sched_getaffinity(0))
LINE = 64
# The share of the limit that a plain reduction should reach.
SHARE = 0.85


@functools.lru_cache(1)
def _arrays(*sizes: int) -> list[Array]:
    return [np.ones((size + LINE) // 4, np.float32) for size in sizes]


def contenders(input_bytes: int, output_bytes: int) -> Iterator[Contender]:
    """One for each prefetch distance. NumPy puts large arrays on huge pages."""
    arrays = _arrays(input_bytes, output_bytes)

    def lines(array: Array) -> tuple[ctypes.c_void_p, ctypes.c_int64]:
        aligned = array.ctypes.data + -array.ctypes.data % LINE
        return ctypes.c_void_p(aligned), ctypes.c_int64(array.nbytes // LINE - 1)

    def stream(ahead: int) -> list[Array]:
        compiled("stream.cc").stream(*lines(arrays[0]), *lines(arrays[1]), THREADS, ahead)
        return []

    for ahead in (0, 32, 64):
        call = functools.partial(stream, ahead)
        yield Contender("limit", f"{ahead} lines ahead", call, call)
