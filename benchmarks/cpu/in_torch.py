"""PyTorch's contenders."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.cpu.contender import Contender, Primitives, compose
from benchmarks.cpu.workloads import Array, Workload


def _tensor(array: Array) -> torch.Tensor:
    """A copy in PyTorch's own aligned memory."""
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


@functools.lru_cache(1)
def _operands(work: Workload) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    rows = None if work.rows is None else _tensor(work.rows).long()
    return _tensor(work.table).requires_grad_(), _tensor(work.ids).long(), rows


def contenders(work: Workload, names: Sequence[str], upstream: Array) -> Iterator[Contender]:
    (x, ids, rows), given = _operands(work), _tensor(upstream)
    sizes = torch.bincount(ids, minlength=work.groups).clamp(min=1)[:, None].to(x.dtype)

    def contender(formulation: str, function: Callable[[], list[Any]]) -> Contender:
        def with_backward() -> list[Any]:
            results = function()
            return [*results, *torch.autograd.grad(results, x, [given] * len(results))]

        return Contender("PyTorch", formulation, torch.no_grad()(function), with_backward)

    def composed(reduce: Callable[[str, Any], Any]) -> Callable[[], list[Any]]:
        peer = Primitives(reduce, lambda of: of.index_select(0, ids), torch.detach, torch)
        return lambda: compose(names, x if rows is None else x.index_select(0, rows), peer)

    def scatter(name: str, values: torch.Tensor) -> torch.Tensor:
        zeros = values.new_zeros(given.shape)
        if name in ("min", "max"):
            places = ids[:, None].expand_as(values)
            return zeros.scatter_reduce_(0, places, values, f"a{name}", include_self=False)
        sums = zeros.index_add_(0, ids, values)
        return sums / sizes if name == "mean" else sums

    yield contender("index_add or scatter_reduce", composed(scatter))
    if work.lengths is None:
        return
    splits, in_order = _tensor(work.splits), torch.arange(len(ids))

    def segments(name: str, values: torch.Tensor) -> torch.Tensor:
        return torch.segment_reduce(values, name, offsets=splits, unsafe=True)

    def bags(name: str, values: torch.Tensor) -> torch.Tensor:
        if name == "min":
            return -bags("max", -values)
        indices = in_order if rows is None else rows
        sparse = "gather" in work.keywords and name != "max"
        return torch.nn.functional.embedding_bag(
            indices, values, splits, mode=name, sparse=sparse, include_last_offset=True
        )

    yield contender("segment_reduce", composed(segments))
    yield contender(
        "embedding_bag", composed(bags) if rows is None else lambda: [bags(names[0], x)]
    )
