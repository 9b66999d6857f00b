"""C++ beside this file, compiled for this very machine."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

FLAGS = ["-std=c++17", "-O3", "-march=native", "-fPIC", "-pthread", "-Wno-psabi"]


@functools.cache
def compiled(name: str, *flags: str) -> ctypes.CDLL:
    source = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(["c++", *FLAGS, *flags, "-c", source, "-o", f"{folder}/code.o"])
        # Linked with -ffast-math, a library would make the whole process flush subnormals.
        link = ["c++", "-shared", "-fopenmp", f"{folder}/code.o", "-o", f"{folder}/code.so"]
        subprocess.check_call(link)
        return ctypes.CDLL(f"{folder}/code.so")
