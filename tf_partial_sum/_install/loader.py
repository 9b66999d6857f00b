"""Finds the op library that fits the TensorFlow in use, and builds one if there is none."""

import hashlib
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import filelock

from tf_partial_sum._install import build

NATIVE = Path(__file__).resolve().parents[1] / "native"


def cached_library() -> Path:
    """Where the library for this install and this TensorFlow goes, if it has to be rebuilt."""
    install = hashlib.sha256((NATIVE / build.LIBRARY).read_bytes()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return cache / "tf_partial_sum" / f"{install}-tf{build.tensorflow_version()}" / build.LIBRARY


def rebuild(library: Path, unless_present: bool) -> None:
    """The library appears whole or not at all, however many processes do this or are killed."""
    library.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(library.with_suffix(".lock")):
        if unless_present and library.exists():
            return
        for unfinished in library.parent.glob("tmp*"):
            shutil.rmtree(unfinished, ignore_errors=True)
        build.build_glue(NATIVE, library)


def find_library() -> Path | None:
    """None, after a warning, if the library does not fit and cannot be rebuilt."""
    if not (NATIVE / build.STAMP).exists():
        raise ImportError(
            f"{NATIVE.parent} has not been built; run `pip install .` in its checkout"
        )
    cached = cached_library()
    if os.path.exists(cached):
        return cached
    # Loading glue that was built for another version would fail on an undefined symbol, or worse.
    built_for, in_use = (NATIVE / build.STAMP).read_text(), build.tensorflow_version()
    if built_for == in_use:
        return NATIVE / build.LIBRARY
    mismatch = f"tf_partial_sum was built for TensorFlow {built_for}, but this is {in_use}"
    print(f"{mismatch}. Rebuilding it once, into {cached.parent}", file=sys.stderr, flush=True)
    try:
        rebuild(cached, unless_present=True)
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(
            f"{mismatch}, and rebuilding it failed: {error}\nIt now runs on slower stock ops, and "
            "cannot load SavedModels that hold its own. Install a C++17 compiler, or set "
            "XDG_CACHE_HOME to a writable folder, and run `python -m tf_partial_sum build`.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return cached
