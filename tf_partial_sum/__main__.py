"""`python -m tf_partial_sum` tells what is installed, and `... build` rebuilds the glue."""

import argparse

import tensorflow as tf

from tf_partial_sum._install import loader
from tf_partial_sum._routes.native import library


def report() -> None:
    devices = library.kernel_devices()
    print(f"TensorFlow:  {tf.__version__}")
    print(f"library:     {library.path or 'none, so stock ops do the work'}")
    print(f"CPU target:  {library.cpu_target() if library.path else 'none'}")
    print(f"GPU kernels: {'yes' if 'GPU' in devices else 'no'}")
    print(f"XLA kernels: {'yes' if 'XLA_CPU_JIT' in devices else 'no'}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m tf_partial_sum", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["build"])
    if parser.parse_args().command is None:
        report()
        return
    path = loader.cached_library()
    loader.rebuild(path, unless_present=False)
    print(f"built {path}")


if __name__ == "__main__":
    main()
