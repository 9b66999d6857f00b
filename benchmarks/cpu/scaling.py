"""How our time and memory grow."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from benchmarks.cpu import in_tensorflow, sketches, workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import milliseconds, upstream_for
from benchmarks.cpu.report import figure, print_header, print_row
from benchmarks.cpu.scratch import peak_megabytes


class Change(NamedTuple):
    workload: str
    reduction: str
    target: float
    # The arguments of the workload.
    before: dict[str, Any]
    after: dict[str, Any]


CASES = {
    **{
        f"10× {name} sum": Change(name, "sum", 12, {}, {"scale": 10})
        for name in ("graphs", "narrow", "scatter", "bags")
    },
    # Windows start at twenty times their size, to be beyond the caches.
    "10× windows max": Change("windows", "max", 12, {"scale": 20}, {"scale": 200}),
    **{
        f"100× longer windows {name}": Change("windows", name, 2, {}, {"longest": 50_000})
        for name in ("sum", "max")
    },
}


def _compare(change: Change, options: Options) -> list[str]:
    make, at_most = workloads.WORKLOADS[change.workload], options.targets.at_most
    pair = make(**change.before), make(**change.after)
    makers = [in_tensorflow.ours] + [sketches.contenders] * options.sketches
    contenders = [
        first
        for make in makers
        for work in pair
        for first in islice(make(work, [change.reduction], upstream_for(work)), 1)
    ]
    row, scratch = [], []
    for calls in ([one.forward for one in contenders], [one.with_backward for one in contenders]):
        peaks = [peak_megabytes(call) for call in calls[:2]]
        times = milliseconds(dict(enumerate(filter(None, calls))), options.pace)
        of_sketch = times[3] / times[2] if len(times) > 2 else None
        row.append(at_most(times[1] / times[0], change.target, of_sketch))
        scratch.append(figure(peaks[0][0] - peaks[0][1]))
    data = figure(pair[0].x.nbytes * (1 + pair[0].groups / len(pair[0].x)) / 1e6)
    of_sketch = None
    if options.sketches and "ranges" in pair[0].keywords:
        before, after = map(sketches.peak_bytes, pair, [[change.reduction]] * 2, calls[2:])
        of_sketch = after / before
    memory = at_most(peaks[1][0] / peaks[0][0], change.target, of_sketch)
    return [*row, memory, data, " / ".join(scratch)]


def run(labels: Sequence[str], options: Options) -> None:
    header = ["Change", "Forward time", "Time with backward", "Peak memory"]
    print_header([*header, "Input + result before, MB", "Scratch before, MB, forward / backward"])
    for label in labels:
        print_row(label, *_compare(CASES[label], options))
