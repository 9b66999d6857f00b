"""Builds the CUDA backend without TensorFlow and checks it against the oracle.

python tests/cuda/run.py cpu    the same kernels on the CPU, under ASan and UBSan; needs g++
python tests/cuda/run.py gpu    on a card, then compute-sanitizer and the benchmark; needs
                                nvcc and PyTorch, and JAX to check the XLA handler too
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def sources(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


BACKEND = sources("cc/cuda/dtypes/*.cu", "cc/cuda/backward/*.cu", "cc/cuda/*.cu", "cc/core/*.cc")
TESTS = sources("tests/cuda/*.cc")


def run(*command: str | Path) -> None:
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit("failed: " + " ".join(map(str, command)))


def is_current(target: Path) -> bool:
    """Whether the object is newer than all that the compiler read for it."""
    if not target.exists():
        return False
    rule = target.with_suffix(".d").read_text().replace("\\\n", " ")
    inputs = [Path(name) for name in rule.partition(":")[2].split()] + [Path(__file__)]
    return all(path.exists() and path.stat().st_mtime < target.stat().st_mtime for path in inputs)


def compile_all(compiler: list[str], paths: list[Path], folder: Path) -> list[Path]:
    def compile_one(source: Path) -> Path:
        target = folder / source.relative_to(ROOT).with_suffix(".o")
        if not is_current(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            options = ["-std=c++17", f"-I{ROOT}", "-MMD", "-MF", str(target.with_suffix(".d"))]
            run(*compiler, *options, "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, paths))


def on_cpu(folder: Path, only: str) -> None:
    compiler = ["g++", "-x", "c++", "-Og", "-g1", "-fno-strict-aliasing", *SANITIZERS]
    compiler += ["-Wall", "-Werror", "-Wno-unknown-pragmas", f"-I{ROOT / 'tests/cuda/shim'}"]
    objects = compile_all(compiler, BACKEND + TESTS + sources("tests/cuda/shim/*.cc"), folder)
    run("g++", *SANITIZERS, *objects, "-o", folder / "check")
    run(folder / "check", only)


def find_tool(name: str) -> Path | None:
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = shutil.which(name) or shutil.which(name, path=home / "bin")
    return Path(found) if found else None


def build_for_gpu(folder: Path, architecture: str) -> tuple[Path, Path, Path | None]:
    """Returns the test program, the benchmark's library and, if there is JAX, the XLA handler."""
    nvcc = find_tool("nvcc") or sys.exit("found no nvcc on PATH or in CUDA_HOME")
    # The toolkit from PyPI has lib where nvcc looks for lib64.
    linker = [str(nvcc), f"-arch={architecture}", f"-L{nvcc.resolve().parents[1] / 'lib'}"]
    compiler = [
        *linker,
        "-O2",
        "-lineinfo",
        "--extended-lambda",
        "-diag-suppress=186",
        "-Xcompiler=-fPIC",
    ]
    folder /= architecture
    backend = compile_all(compiler, BACKEND, folder)
    run(*linker, *backend, *compile_all(compiler, TESTS, folder), "-o", folder / "check")
    bindings = compile_all(compiler, sources("benchmarks/gpu/*.cu"), folder)
    run(*linker, "-shared", *backend, *bindings, "-o", folder / "benchmark.so")
    handler = None
    if (jaxlib := importlib.util.find_spec("jaxlib")) and jaxlib.origin:
        handler = folder / "handler.so"
        host = ["g++", "-O2", "-fPIC", f"-isystem{Path(jaxlib.origin).with_name('include')}"]
        glue = compile_all(host, sources("cc/xla/call.cc", "cc/xla/gpu_handler.cc"), folder)
        run(*linker, "-shared", *backend, *glue, "-o", handler)
    return folder / "check", folder / "benchmark.so", handler


def on_gpu(folder: Path, only: str) -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    tests, library, handler = build_for_gpu(folder, architecture)
    run(tests, only)
    if handler:
        run(sys.executable, ROOT / "tests/cuda/through_jax.py", "gpu", handler)
    else:
        print("the XLA handler is not checked, because JAX is not installed")
    sanitizer = find_tool("compute-sanitizer")
    if sanitizer:
        # racecheck would have nothing to do: it watches shared memory, which only CUB uses.
        for tool in ["memcheck", "synccheck"]:
            run(sanitizer, f"--tool={tool}", "--error-exitcode=1", tests, only)
    run(sys.executable, ROOT / "benchmarks/gpu/compare.py", library)
    if not sanitizer:
        sys.exit("all else passed, but found no compute-sanitizer on PATH or in CUDA_HOME")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--only", default="", help="run the tests whose names contain this")
    parser.add_argument("--build", type=Path, default=ROOT / "build/cuda", help="for objects")
    arguments = parser.parse_args()
    check = on_cpu if arguments.device == "cpu" else on_gpu
    check(arguments.build.resolve() / arguments.device, arguments.only)


if __name__ == "__main__":
    main()
