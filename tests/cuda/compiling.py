"""Compiles only what has changed, for the checks that run.py starts."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Importing the package would need TensorFlow.
NVCC = runpy.run_path(str(ROOT / "tf_partial_sum/_install/nvcc.py"))


def sources(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


TESTS = sources("tests/cuda/*.cc")
SHIM = sources("tests/cuda/shim/*.cc")
# Compiles CUDA sources for the CPU.
WITH_SHIM = ["g++", "-x", "c++", "-std=c++17", "-fno-strict-aliasing", f"-I{ROOT}/tests/cuda/shim"]


def run(*command: str | Path, **options: object) -> None:
    if subprocess.run(command, check=False, **options).returncode != 0:
        sys.exit("failed: " + " ".join(map(str, command)))


def is_current(target: Path, command: str) -> bool:
    """Whether this command made the object, after all that the compiler read for it."""
    record = target.with_suffix(".command")
    if not (target.exists() and record.exists() and record.read_text() == command):
        return False
    rule = target.with_suffix(".d").read_text().replace("\\\n", " ")
    inputs = [Path(name) for name in rule.partition(":")[2].split()]
    return all(path.exists() and path.stat().st_mtime < target.stat().st_mtime for path in inputs)


def compile_each(commands: list[list[str]], folder: Path) -> list[Path]:
    """Each command ends with its source."""

    def compile_one(command: list[str]) -> Path:
        target = folder / Path(command[-1]).relative_to(ROOT).with_suffix(".o")
        if not is_current(target, record := " ".join(command)):
            target.parent.mkdir(parents=True, exist_ok=True)
            run(*command, f"-I{ROOT}", "-MMD", "-MF", target.with_suffix(".d"), "-c", "-o", target)
            target.with_suffix(".command").write_text(record)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, commands))


def compile_all(compiler: list[str], paths: list[Path], folder: Path) -> list[Path]:
    return compile_each([[*compiler, str(path)] for path in paths], folder)


def compile_backend(compiler: list[str], folder: Path) -> list[Path]:
    """The kernels in the package's own units, and the core."""
    kernels = compile_each(NVCC["commands"](compiler, ROOT), folder)
    return kernels + compile_all(compiler, sources("cc/core/*.cc"), folder)
