"""Loads the op library. That registers the ops, which a SavedModel needs before it loads."""

import ctypes
import itertools
import os
from pathlib import Path

import tensorflow as tf

from tf_partial_sum import _build

NATIVE = Path(__file__).resolve().parent / "native"

path = NATIVE / _build.LIBRARY
ops = tf.load_op_library(str(path))

_switches = ctypes.CDLL(str(path))
_switches.tps_cpu_target.restype = _switches.tps_cpu_targets.restype = ctypes.c_char_p
_switches.tps_set_cpu_target.restype = ctypes.c_bool
_switches.tps_tuning.restype = ctypes.POINTER(ctypes.c_int64)


def cpu_target() -> str:
    return str(_switches.tps_cpu_target().decode())


def cpu_targets() -> list[str]:
    """The instruction sets that this CPU can run, from the best down."""
    names = map(_switches.tps_cpu_targets, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def set_cpu_target(name: str) -> None:
    if not _switches.tps_set_cpu_target(name.encode()):
        raise ValueError(f"this CPU cannot run the target {name!r}; it has {cpu_targets()}")


def tuning(name: str) -> ctypes.c_int64:
    """A threshold of cc/cpu/tuning.h. Set its `value` while no op runs."""
    field: ctypes.c_int64 = _switches.tps_tuning(name.encode()).contents
    return field


if "TPS_CPU_TARGET" in os.environ:
    set_cpu_target(os.environ["TPS_CPU_TARGET"])
