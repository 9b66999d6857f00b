"""Times tf_partial_sum beside its peers, and prints Markdown tables."""

import argparse
import re
from importlib import metadata
from pathlib import Path

import tensorflow as tf

from benchmarks.cpu import headline, limit, scaling, sweep, tasks, training
from tf_partial_sum._routes.native import library

PARTS = {
    part.__name__.split(".")[-1]: part.run for part in (headline, tasks, training, scaling, sweep)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", default="", help="only the cases whose name has this text")
    parser.add_argument("--tensorflow-only", action="store_true", help="without PyTorch and JAX")
    parser.add_argument("--chart", help="draws the headline ratios into this file")
    options = parser.parse_args()

    tf.config.set_visible_devices([], "GPU")
    tf.get_logger().setLevel("ERROR")  # it takes the many contenders for retracing
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())
    peers = [] if options.tensorflow_only else ["torch", "jax"]
    print(
        f"{limit.THREADS} threads of {processor and processor[1]}, target {library.cpu_target()}",
        f"TensorFlow {tf.__version__}",
        *(f"{peer} {metadata.version(peer)}" for peer in peers),
        sep=", ",
        end="\n\n",
    )
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
