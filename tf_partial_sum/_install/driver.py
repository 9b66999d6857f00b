"""Asks NVIDIA's driver about itself and its cards. The build runs this file alone."""

import ctypes
from typing import NamedTuple

LIBRARY = "libcuda.so.1"
# The two parts of the compute capability, in CUdevice_attribute.
MAJOR, MINOR = 75, 76


class Card(NamedTuple):
    name: str
    architecture: int


def cuda_release() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, or None if there is no driver."""
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return None
    version = ctypes.c_int()
    # The stub that toolkits have for linking loads too, and then fails every call.
    if driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES leaves. It starts CUDA, but takes no memory on a card."""
    if not cuda_release():
        return []
    driver = ctypes.CDLL(LIBRARY)
    count = ctypes.c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    found = []
    for number in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), MINOR, device)
        found.append(Card(name.value.decode(), 10 * major.value + minor.value))
    return found
