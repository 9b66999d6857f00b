"""Order statistics, missing values and the windows of rolling, forward, beside PyTorch."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from calls import call, invoke, pool
from measuring import agree, milliseconds
from torch import Tensor
from workloads import Workload, consecutive, trailing

Way = Callable[[], list[Tensor]]
# A name, our way and PyTorch's.
Race = tuple[str, Way, Way]
TOP = 3


def select(library: ctypes.CDLL, workload: Workload, name: str) -> Way:
    empty = torch.zeros(1, dtype=torch.int64)
    shape = [workload.groups, *([TOP] if name == "top" else []), workload.x.shape[1]]

    def run() -> list[Tensor]:
        result = empty.new_empty(shape) if name == "nunique" else workload.x.new_empty(shape)
        more = ctypes.c_int64(TOP), ctypes.c_void_p(empty.data_ptr())
        call(library.tps_select, replace(workload, reductions=name), [result], more=more)
        return [result]

    return run


def over_groups(library: ctypes.CDLL, scale: float) -> Iterator[Race]:
    lengths = torch.randint(10, 41, [max(int(40_000 * scale), 2)])
    groups = consecutive("groups", "mean", lengths, 4)
    x, starts = groups.x.mul_(8).round_(), groups.index[:-1]
    ids = torch.arange(len(lengths)).repeat_interleave(lengths)

    def in_order() -> Tensor:
        values, rows = x.sort(0)
        return values.gather(0, ids[rows].argsort(dim=0, stable=True))

    def median() -> list[Tensor]:
        values = in_order()
        return [(values[starts + (lengths - 1) // 2] + values[starts + lengths // 2]) / 2]

    def top() -> list[Tensor]:
        return [in_order()[(starts + lengths - 1)[:, None] - torch.arange(TOP)]]

    def sums(terms: Tensor) -> Tensor:
        return torch.segment_reduce(terms.float(), "sum", offsets=groups.index, unsafe=True)

    def nunique() -> list[Tensor]:
        values = in_order()
        is_new = values != values.roll(1, 0)
        is_new[starts] = True
        return [sums(is_new)]

    for name, peer in {"median": median, "top": top, "nunique": nunique}.items():
        yield f"{name} of groups", select(library, groups, name), peer

    holes = replace(groups, x=x.where(torch.rand(x.shape) > 0.1, torch.nan), skipna=True)
    yield (
        "mean of groups, skipna",
        lambda: pool(library.tps_run, holes),
        lambda: [sums(holes.x.nan_to_num()) / sums(~holes.x.isnan()).clamp(min=1)],
    )


def over_windows(library: ctypes.CDLL, scale: float) -> Iterator[Race]:
    for size in (11, 1001):
        ends = torch.arange(max(int(50_000 * scale), 2)) + size
        windows = trailing("windows", "median", ends, torch.tensor(size), 1)
        yield (
            f"median of {size} rows",
            select(library, windows, "median"),
            lambda x=windows.x, size=size: [x.unfold(0, size, 1).median(-1).values],
        )


def rolling(library: ctypes.CDLL, scale: float) -> Race:
    rows, period = max(int(1_000_000 * scale), 2), 2**32
    times, keys = torch.randint(period, [rows]), torch.randint(1000, [rows])
    window = torch.tensor(period // 50)

    def ours() -> list[Tensor]:
        order, ranges, places = (times.new_empty(shape) for shape in ([rows], [rows, 2], [rows]))
        arrays = [array.data_ptr() for array in (times, keys, window, order, ranges, places)]
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        invoke(library.tps_rolling, stream, ctypes.c_int64(rows), (ctypes.c_void_p * 6)(*arrays))
        return [order, ranges.diff(), places]

    def in_pytorch() -> list[Tensor]:
        """It knows that a key and a time fit one number."""
        joined, order = (keys * 2 * period + times).sort(stable=True)
        ranges = torch.searchsorted(joined, torch.stack([joined - window, joined], 1), right=True)
        return [
            order,
            ranges.diff(),
            torch.empty_like(order).scatter_(0, order, torch.arange(rows)),
        ]

    return "windows by key and time", ours, in_pytorch


def compare_all(library: ctypes.CDLL, scale: float) -> list[bool]:
    """Prints a line for each race, and returns whether PyTorch agreed."""
    torch.manual_seed(0)
    print(f"{'milliseconds':26}{'ours':>10}{'PyTorch':>10}")
    verdicts = []
    races = [*over_groups(library, scale), *over_windows(library, scale), rolling(library, scale)]
    for name, ours, peer in races:
        torch.cuda.empty_cache()
        verdicts.append(agree(ours(), peer()))
        own, theirs = milliseconds(ours), milliseconds(peer)
        line = f"{name:26}{own:10.3f}{theirs:10.3f}{theirs / own:8.1f}x"
        print(line + ("" if verdicts[-1] else "  DIFFERS"), flush=True)
    return verdicts
