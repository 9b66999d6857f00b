"""`python -m tf_partial_sum` tells what is installed, and `... build` rebuilds the glue."""

import argparse

import tensorflow as tf

from tf_partial_sum._install import driver, loader
from tf_partial_sum._routes.native import gpu, library


def why_no_gpu() -> str:
    """Why our kernels cannot run on this machine's GPUs, with the remedy. Empty if they can."""
    if not driver.cuda_release():
        return "there is no NVIDIA driver"
    if not driver.cards():
        return "the driver reports none. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if not library.path:
        return "there is no library. Run `python -m tf_partial_sum build`."
    if reason := gpu.obstacle():
        return reason
    if not tf.test.is_built_with_cuda():
        return 'this TensorFlow is for the CPU only. Uninstall it and run `pip install ".[gpu]"`.'
    if not tf.config.list_physical_devices("GPU"):
        return 'TensorFlow sees none. `pip install ".[gpu]"` brings the CUDA libraries it needs.'
    return ""


def report() -> None:
    devices = library.kernel_devices()
    print(f"TensorFlow:  {tf.__version__}")
    print(f"library:     {library.path or 'none, so stock ops do the work'}")
    print(f"CPU target:  {library.cpu_target() if library.path else 'none'}")
    print(f"GPU kernels: {'yes' if 'GPU' in devices else 'no'}")
    print(f"XLA kernels: {'yes' if 'XLA_CPU_JIT' in devices else 'no'}")
    print(f"GPUs seen:   {', '.join(card.name for card in driver.cards()) or 'none'}")
    print(f"GPUs usable: {f'no, {reason}' if (reason := why_no_gpu()) else 'yes'}")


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
