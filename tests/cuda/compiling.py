"""Compiles only what has changed, for the checks that run.py starts."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def sources(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


BACKEND = sources("cc/cuda/*/*.cu", "cc/cuda/*.cu", "cc/core/*.cc")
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


def compile_all(compiler: list[str], paths: list[Path], folder: Path) -> list[Path]:
    def compile_one(source: Path) -> Path:
        target = folder / source.relative_to(ROOT).with_suffix(".o")
        if not is_current(target, command := " ".join(compiler)):
            target.parent.mkdir(parents=True, exist_ok=True)
            options = [f"-I{ROOT}", "-MMD", "-MF", target.with_suffix(".d")]
            run(*compiler, *options, "-c", source, "-o", target)
            target.with_suffix(".command").write_text(command)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, paths))
