"""Builds the CUDA backend and checks it against the oracle.

python tests/cuda/run.py cpu          the same kernels on the CPU, under ASan and UBSan; needs g++
python tests/cuda/run.py tensorflow   those under TensorFlow, on two emulated cards; needs the
                                      package's `test` extra, and fetches tensorflow-cpu
python tests/cuda/run.py gpu          on a card, then compute-sanitizer and the benchmark; needs
                                      nvcc and PyTorch, and JAX to check the XLA handler too
"""

import argparse
from pathlib import Path

import in_tensorflow
import on_a_card
from compiling import ROOT, SHIM, TESTS, WITH_SHIM, compile_all, compile_backend, run

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def on_cpu(folder: Path, only: str) -> None:
    compiler = [*WITH_SHIM, "-Og", "-g1", *SANITIZERS, "-Wall", "-Werror", "-Wno-unknown-pragmas"]
    objects = compile_backend(compiler, folder) + compile_all(compiler, TESTS + SHIM, folder)
    run("g++", *SANITIZERS, *objects, "-o", folder / "check")
    run(folder / "check", only)


CHECKS = {"cpu": on_cpu, "tensorflow": in_tensorflow.check, "gpu": on_a_card.check}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=CHECKS)
    parser.add_argument("--only", default="", help="run the tests whose names contain this")
    parser.add_argument("--build", type=Path, default=ROOT / "build/cuda", help="for objects")
    arguments = parser.parse_args()
    CHECKS[arguments.device](arguments.build.resolve() / arguments.device, arguments.only)


if __name__ == "__main__":
    main()
