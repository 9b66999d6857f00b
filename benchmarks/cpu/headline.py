"""The named workloads against every peer and their targets."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.cpu import csr, in_tensorflow, limit, sketches
from benchmarks.cpu.contender import Contender
from benchmarks.cpu.options import Options
from benchmarks.cpu.race import PEERS, by_family, race, upstream_for
from benchmarks.cpu.report import figure, print_header, print_row, progress
from benchmarks.cpu.workloads import WORKLOADS, Workload

SKETCHES = ("sketch", "dispatched sketch")
FAMILIES = ("ours", "ours under XLA", *PEERS, "limit", *SKETCHES, "inexact")
STREAMED = ("graphs", "words", "skewed")


class Case(NamedTuple):
    workload: str
    reduce: str
    # The targets: forward against TF and the best peer, and with backward against the best peer.
    over_tf: float | None = None
    over_best: float | None = None
    with_backward: float | None = None
    dtype: str = "float32"

    @property
    def label(self) -> str:
        suffix = "" if self.dtype == "float32" else f" {self.dtype}"
        return f"{self.workload} {self.reduce}{suffix}"


_LISTED = [
    Case("graphs", "sum", 3.5, 1.1, 1.1),
    Case("graphs", "mean", 2.5),
    Case("graphs", "max", 3, 2, 3),
    Case("graphs", "std", 12, 3.5, 4),
    Case("graphs", "logsumexp", 7, 3, 1.5),
    Case("graphs", "mean+min+max+std", 12, 4, 4),
    Case("graphs", "sum", 8, 1.1, 1.1, "bfloat16"),
    Case("words", "sum", 2.5),
    Case("words", "mean", 4, 2.5, 1.5),
    Case("words", "max", 2.5),
    Case("narrow", "sum", 6, 2.5, 1.5),
    Case("narrow", "mean", 2.5),
    Case("narrow", "max", 2.5),
    Case("skewed", "sum", 3.5, 1.2, 1.1),
    Case("skewed", "mean", 2.5),
    Case("skewed", "max", 2.5),
    Case("windows", "sum", 150, 12, 100),
    Case("windows", "max", 250, 250, 100),
    Case("spans", "max", 20, 20, 20),
    Case("scatter", "sum", 10, 1.1, 1.5),
    Case("bags", "sum", 6, 1, 2),
]
CASES = {case.label: case for case in _LISTED}
Times = dict[str, float]


@functools.lru_cache(1)
def _workload(name: str, dtype: str) -> Workload:
    return WORKLOADS[name]().astype(dtype)


def _contenders(work: Workload, names: Sequence[str], options: Options) -> list[Contender]:
    frameworks = [in_tensorflow.ours, in_tensorflow.stock, csr.contenders]
    if not options.tensorflow_only:
        from benchmarks.cpu import in_jax, in_torch

        frameworks += [in_torch.contenders] + [in_jax.contenders] * (not options.quick)
    frameworks += [sketches.bare_and_dispatched] * options.sketches
    contenders = [one for make in frameworks for one in make(work, names, upstream_for(work))]
    if not options.quick:
        return contenders
    has_bags = names in (["sum"], ["mean"])
    return [
        one
        for one in contenders
        if one.family != "PyTorch" or (has_bags and one.formulation == "embedding_bag")
    ]


def _measure(case: Case, options: Options) -> tuple[Times, Times]:
    work = _workload(case.workload, case.dtype)
    contenders = _contenders(work, case.reduce.split("+"), options)
    streams = case.workload in STREAMED and case.reduce in ("sum", "mean", "max")
    limits = limit.contenders(work.x.nbytes, upstream_for(work).nbytes) if streams else []
    slack = 0.005 if case.dtype == "float32" else 0.05  # the peers add in bfloat16
    pooled = [peer for peer in PEERS if peer != "TF"]
    forward = race([*contenders, *limits], False, slack, options.pace, pooled)
    if options.quick:
        contenders = [one for one in contenders if one.family in ("ours", "XLA", *SKETCHES)]
    both = race(contenders, True, slack, options.pace, PEERS, forward)
    return by_family(forward), by_family(both)


def _best_peer(times: Times) -> float:
    return min(times[peer] for peer in PEERS if peer in times)


def _chart(measured: dict[Case, tuple[Times, Times]], path: str) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    chart, axes = pyplot.subplots(figsize=(8, 6), layout="constrained")
    pairs = measured.values()
    bars = {
        "forward, against TensorFlow's segment ops": [t["TF"] / t["ours"] for t, _ in pairs],
        "forward, against the best peer": [_best_peer(t) / t["ours"] for t, _ in pairs],
        "with backward, against the best peer": [_best_peer(t) / t["ours"] for _, t in pairs],
    }
    for at, (label, ratios) in enumerate(bars.items()):
        places = [row + 0.28 * (at - 1) for row in range(len(ratios))]
        axes.barh(places, [ratio - 1 for ratio in ratios], 0.28, 1, label=label)
    axes.set(xscale="log", xlabel="times as fast", ylim=(len(measured) - 0.4, -0.6))
    axes.set_yticks(range(len(measured)), [case.label for case in measured])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="x", alpha=0.3)
    axes.legend()
    chart.savefig(path, metadata={"Date": None})


def _milliseconds(pair: tuple[Times, Times], families: Sequence[str]) -> list[str]:
    return [" / ".join(figure(t[name]) for t in pair if name in t) for name in families]


def run(labels: Sequence[str], options: Options) -> None:
    best = ["best that ran", "XLA"] if options.quick else ["best peer"] * 2
    header = ["Workload", "Forward vs TF", f"Forward vs {best[0]}", f"With backward vs {best[1]}"]
    print_header([*header, "Share of the limit", "Our time under XLA"])
    measured, targets = {}, options.targets
    for label in labels:
        case = CASES[label]
        if options.quick:  # the best peer may not run
            case = case._replace(over_best=None, with_backward=None)
        forward, both = measured[case] = _measure(case, options)
        print_row(
            label,
            targets.at_least(forward["TF"], forward, case.over_tf),
            targets.at_least(_best_peer(forward), forward, case.over_best),
            targets.at_least(_best_peer(both), both, case.with_backward),
            targets.at_least(forward["limit"], forward, limit.SHARE) if "limit" in forward else "",
            targets.at_most(
                forward["ours under XLA"] / forward["ours"], in_tensorflow.XLA_ALLOWANCE
            ),
        )
        times = zip(FAMILIES, _milliseconds(measured[case], FAMILIES), strict=True)
        progress("    ms: " + ", ".join(f"{family} {text}" for family, text in times if text))

    families = [one for one in FAMILIES if one not in SKETCHES or options.sketches]
    header = ["Workload", *families[:-1], "cumsum (inexact)"]
    print_header(header, "Milliseconds, forward / with backward:")
    for case, pair in measured.items():
        print_row(case.label, *_milliseconds(pair, families))
    if options.chart:
        _chart(measured, options.chart)
