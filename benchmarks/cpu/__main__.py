"""Times tf_partial_sum beside its peers, and prints Markdown tables."""

import argparse
import re
from importlib import metadata
from pathlib import Path

import tensorflow as tf

from benchmarks.cpu import limit
from benchmarks.cpu.options import Options
from benchmarks.cpu.parts import PARTS, run
from benchmarks.cpu.report import Targets
from tf_partial_sum._routes.native import library


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS)
    add("--only", nargs="+", help="a case's whole label, or else text that labels must contain")
    add("--list", action="store_true", help="prints the labels of the chosen cases, and stops")
    add("--quick", action="store_true", help="fewer rounds and peers; by default, the headline")
    add("--targets", action="store_true", help="marks each figure against its target")
    add("--sketches", action="store_true", help="also times a minimal kernel, for missed targets")
    add("--tensorflow-only", action="store_true", help="without PyTorch and JAX")
    add("--chart", help="draws the headline ratios into this file")
    return parser


def _matches(text: str, labels: list[str]) -> list[str]:
    return [text] if text in labels else [label for label in labels if text in label]


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    parts = given.parts or (["headline"] if given.quick and not given.only else list(PARTS))
    labels = [label for part in parts for label in PARTS[part].CASES]
    chosen = set() if given.only else set(labels)
    for text in given.only or ():
        chosen.update(_matches(text, labels) or parser.error(f"no case has {text!r}; see --list"))
    by_part = {part: [label for label in PARTS[part].CASES if label in chosen] for part in parts}
    if given.list:
        print(*(f"{part}: {label}" for part in parts for label in by_part[part]), sep="\n")
        return

    targets = Targets(given.targets or given.sketches)
    options = Options(targets, given.quick, given.tensorflow_only, given.sketches, given.chart)
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())
    peers = [] if options.tensorflow_only else ["torch", "jax"]
    print(
        f"{limit.THREADS} threads of {processor and processor[1]}, target {library.cpu_target()}",
        f"TensorFlow {tf.__version__}",
        *(f"{peer} {metadata.version(peer)}" for peer in peers),
        sep=", ",
        flush=True,
    )
    for part in parts:
        if by_part[part]:
            targets = run(part, by_part[part], options._replace(targets=targets))
    if verdicts := targets.verdicts:
        print(f"\n{sum(verdicts)} of {len(verdicts)} targets are met.")
    if given.sketches:
        shared = targets.shared_misses
        print(f"Sketches miss {len(shared)} of the others too, and come closer in {sum(shared)}.")


if __name__ == "__main__":
    main()
