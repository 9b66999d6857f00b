"""The GPU benchmark's inputs, and PyTorch's ways to pool them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

Pooling = Callable[[Tensor], list[Tensor]]


@dataclass
class Workload:
    name: str
    reductions: str  # with spaces between them
    x: Tensor
    groups: int
    grouping: str
    index: Tensor
    gather: Tensor | None = None
    weights: Tensor | None = None  # [rows, heads]
    skipna: bool = False


def splits_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def consecutive(name: str, reductions: str, lengths: Tensor, width: int) -> Workload:
    x = torch.randn(int(lengths.sum()), width)
    return Workload(name, reductions, x, len(lengths), "splits", splits_of(lengths))


def trailing(name: str, reductions: str, ends: Tensor, lengths: Tensor, width: int) -> Workload:
    ranges = torch.stack([(ends - lengths).clamp(min=0), ends], 1)
    return Workload(
        name, reductions, torch.randn(int(ends.max()), width), len(ends), "ranges", ranges
    )


def workloads(scale: float) -> Iterator[Workload]:
    """The CPU benchmark's workloads at `scale` times the rows, on the default device."""

    def scaled(count: int) -> int:
        return max(int(count * scale), 2)

    def lengths(least: int, greatest: int, count: int) -> Tensor:
        return torch.randint(least, greatest + 1, [scaled(count)])

    torch.manual_seed(0)
    graphs = consecutive("graphs", "sum", lengths(10, 40, 40_000), 64)
    for reductions in ["sum", "mean", "max", "std", "logsumexp", "mean min max std"]:
        yield replace(graphs, reductions=reductions)
    yield replace(graphs, name="graphs, bfloat16", x=graphs.x.bfloat16())
    del graphs

    zipf = (1 / torch.rand(scaled(60_000))).clamp(max=2_000).long()
    skewed = torch.cat([torch.tensor([scaled(500_000)]), zipf])
    for reductions in ["sum", "mean", "max"]:
        yield consecutive("words", reductions, lengths(1, 3, 16_384), 768)
        yield consecutive("skewed", reductions, skewed, 64)
    yield consecutive("narrow", "sum", lengths(1, 19, 1_600_000), 1)

    ends = torch.arange(scaled(50_000)) + 1
    for reductions in ["sum", "max"]:
        yield trailing("windows", reductions, ends, lengths(1, 512, 50_000), 16)
    spans = torch.arange(16 * scaled(4_096))
    yield trailing("spans", "max", spans // 16 + 1, spans % 16 + 1, 256)

    x, groups = torch.randn(scaled(1_000_000), 64), scaled(50_000)
    yield Workload("scatter", "sum", x, groups, "ids", torch.randint(groups, [len(x)]))
    splits = splits_of(lengths(10, 30, 20_000))
    gather = torch.randint(len(x), [int(splits[-1])])
    yield Workload("bags", "sum", x, len(splits) - 1, "splits", splits, gather)


def peers(workload: Workload) -> dict[str, Pooling]:
    """Each has its index form made beforehand."""
    index, groups, rows = workload.index, workload.groups, workload.gather
    names = workload.reductions.split()
    if workload.grouping == "ids":
        ids = index
    else:
        lengths = index.diff() if workload.grouping == "splits" else index[:, 1] - index[:, 0]
        splits = splits_of(lengths)
        ids = torch.arange(groups).repeat_interleave(lengths)
        if workload.grouping == "ranges":
            rows = torch.arange(len(ids)) + (index[:, 0] - splits[:-1])[ids]

    def index_add(x: Tensor) -> list[Tensor]:
        return [x.new_zeros(groups, x.shape[1]).index_add_(0, ids, x)]

    def reduce(x: Tensor, name: str) -> Tensor:
        if name == "std":
            variance = reduce((x - reduce(x, "mean").index_select(0, ids)).square(), "mean")
            return variance.sqrt()
        if name == "logsumexp":
            level = reduce(x.detach(), "max")
            return reduce((x - level.index_select(0, ids)).exp(), "sum").log() + level
        return torch.segment_reduce(x, name, offsets=splits, unsafe=True)

    def segment_reduce(x: Tensor) -> list[Tensor]:
        gathered = x if rows is None else x.index_select(0, rows)
        return [reduce(gathered, name) for name in names]

    found: dict[str, Pooling] = {}
    if workload.grouping != "ids":
        found["segment_reduce" if rows is None else "gather, segment_reduce"] = segment_reduce
        if workload.reductions in ("sum", "mean", "max"):
            bagged = torch.arange(len(ids)) if rows is None else rows
            found["embedding_bag"] = lambda x: [
                embedding_bag(bagged, x, splits, mode=names[0], include_last_offset=True)
            ]
    if names == ["sum"] and rows is None:
        found["index_add"] = index_add
    return found
