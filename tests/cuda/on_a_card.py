"""Checks and times the kernels on a real card, without TensorFlow."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from compiling import NVCC, ROOT, TESTS, compile_all, compile_backend, run, sources


def toolchain() -> tuple[list[str], Path]:
    """The package's own command."""
    try:
        return NVCC["toolchain"]()
    except NVCC["NoToolkit"] as reason:
        sys.exit(str(reason))


def build(folder: Path, compiler: list[str], runtime: Path) -> tuple[Path, Path, Path | None]:
    """Returns the test program, the benchmark's library and, if there is JAX, the XLA handler."""
    linker = [*compiler, f"-L{runtime.parent}"]
    backend = compile_backend(compiler, folder)
    run(*linker, *backend, *compile_all(compiler, TESTS, folder), "-o", folder / "check")
    exporting = [*compiler, "-Xcompiler=-fvisibility=default"]
    bindings = compile_all(exporting, sources("benchmarks/gpu/*.cu"), folder)
    run(*linker, "-shared", *backend, *bindings, "-o", folder / "benchmark.so")
    handler = None
    if (jaxlib := importlib.util.find_spec("jaxlib")) and jaxlib.origin:
        handler = folder / "handler.so"
        include = Path(jaxlib.origin).with_name("include")
        host = ["g++", "-std=c++17", "-O2", "-fPIC", f"-isystem{include}"]
        glue = compile_all(host, sources("cc/xla/call.cc", "cc/xla/gpu_handler.cc"), folder)
        run(*linker, "-shared", *backend, *glue, "-o", handler)
    return folder / "check", folder / "benchmark.so", handler


def check(folder: Path, only: str) -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    compiler, runtime = toolchain()
    tests, library, handler = build(folder, compiler, runtime)
    run(tests, only)
    if handler:
        run(sys.executable, ROOT / "tests/cuda/through_jax.py", "gpu", handler)
    else:
        print("the XLA handler is not checked, because JAX is not installed")
    places = os.pathsep.join([str(Path(compiler[0]).parent), os.environ.get("PATH", "")])
    sanitizer = shutil.which("compute-sanitizer", path=places)
    if sanitizer:
        # racecheck would have nothing to do: it watches shared memory, which only CUB uses.
        for tool in ["memcheck", "synccheck"]:
            run(sanitizer, f"--tool={tool}", "--error-exitcode=1", tests, only)
    run(sys.executable, ROOT / "benchmarks/gpu/compare.py", library)
    if not sanitizer:
        sys.exit("all else passed, but found no compute-sanitizer beside nvcc or on PATH")
