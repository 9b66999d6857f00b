"""Times work on the card, and compares its results."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor


def milliseconds(work: Callable[[], object]) -> float:
    """The median of up to 30 runs, after one that warms up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= 30 and sum(times) < 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """Loosely: peers add serially or in 16 bits, and break ties otherwise. The tests are strict."""
    return all(
        torch.dist(a.float(), b.float()) <= 0.02 * torch.linalg.norm(b.float())
        for a, b in zip(ours, theirs, strict=True)
    )
