"""Sum, mean and max at many widths, against the streaming limit and PyTorch's embedding_bag."""

import functools
from collections.abc import Sequence

from benchmarks.cpu import in_tensorflow, limit, sketches, workloads
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import by_family, race, upstream_for
from benchmarks.cpu.report import figure, print_header, print_row

FORMS = [(width, "") for width in (24, 48, 64, 100, 300, 768)] + [(100, "bfloat16"), (100, "bags")]
CASES = {
    f"width {width} {name} {variant}".strip(): (width, variant, name)
    for width, variant in FORMS
    for name in ("sum", "mean", "max")
}


@functools.lru_cache(1)
def _workload(width: int, variant: str) -> workloads.Workload:
    if variant == "bags":
        return workloads.bags(width=width)
    return workloads.graphs(width=width).astype(variant or "float32")


def _measure(width: int, variant: str, name: str, options: Options) -> dict[str, float]:
    work = _workload(width, variant)
    upstream = upstream_for(work)
    contenders = list(in_tensorflow.ours(work, [name], upstream))
    if not options.tensorflow_only:
        from benchmarks.cpu import in_torch

        peers = in_torch.contenders(work, [name], upstream)
        contenders += [one for one in peers if one.formulation == "embedding_bag"]
    if variant != "bags":
        contenders += limit.contenders(work.x.nbytes, upstream.nbytes)
    if options.sketches:
        contenders += sketches.bare_and_dispatched(work, [name], upstream)
    slack = 0.05 if variant == "bfloat16" else 0.005
    return by_family(race(contenders, False, slack, options.pace.finer()))


def run(labels: Sequence[str], options: Options) -> None:
    header = ["Forward", "Share of the limit", "vs embedding_bag", "Our time under XLA"]
    print_header([*header, "Ours, ms", "Limit, ms", "embedding_bag, ms"])
    for label in labels:
        times, targets = _measure(*CASES[label], options), options.targets
        print_row(
            label,
            *(
                targets.at_least(times[peer], times, target) if peer in times else ""
                for peer, target in (("limit", limit.SHARE), ("PyTorch", 1))
            ),
            targets.at_most(times["ours under XLA"] / times["ours"], in_tensorflow.XLA_ALLOWANCE),
            *(figure(times[one]) if one in times else "" for one in ("ours", "limit", "PyTorch")),
        )
