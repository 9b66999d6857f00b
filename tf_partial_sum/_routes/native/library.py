"""The loaded op library. Loading registers the ops, which a SavedModel needs before it loads."""

import ctypes
import functools
import itertools
import json
import os
from typing import Any

import tensorflow as tf

from tf_partial_sum._install.loader import find_library
from tf_partial_sum._internals import devices_with_kernel

# Both are None where there is no library, and only the portable route works.
path = find_library()
ops: Any = path and tf.load_op_library(str(path))


@functools.cache
def kernel_devices() -> frozenset[str]:
    """The kinds of device that have our kernels, such as "CPU", "GPU" and "XLA_CPU_JIT"."""
    return devices_with_kernel("PartialSum>Pool")


@functools.cache
def _switches() -> ctypes.CDLL:
    """cc/cpu/targets.h and probes.h declare them."""
    library = ctypes.CDLL(str(path))
    library.tps_cpu_target.restype = library.tps_cpu_targets.restype = ctypes.c_char_p
    library.tps_set_cpu_target.restype = ctypes.c_bool
    library.tps_tuning.restype = ctypes.POINTER(ctypes.c_int64)
    library.tps_strategies_taken.restype = library.tps_reductions.restype = ctypes.c_char_p
    return library


def cpu_target() -> str:
    return str(_switches().tps_cpu_target().decode())


def cpu_targets() -> list[str]:
    """The instruction sets that this CPU can run, from the best down."""
    names = map(_switches().tps_cpu_targets, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def set_cpu_target(name: str) -> None:
    if not _switches().tps_set_cpu_target(name.encode()):
        raise ValueError(f"this CPU cannot run the target {name!r}; it has {cpu_targets()}")


def tuning(name: str) -> ctypes.c_int64:
    """A threshold of cc/cpu/tuning.h. Set its `value` while no op runs."""
    field: ctypes.c_int64 = _switches().tps_tuning(name.encode()).contents
    return field


def strategies_taken() -> set[str]:
    """Those of cc/cpu/strategy.h that have run since this was last asked."""
    return set(_switches().tps_strategies_taken().decode().split())


def reductions() -> dict[str, dict[str, Any]]:
    """The table of cc/core/reductions.h."""
    return dict(json.loads(_switches().tps_reductions()))


if path and os.environ.get("TPS_CPU_TARGET"):
    set_cpu_target(os.environ["TPS_CPU_TARGET"])
