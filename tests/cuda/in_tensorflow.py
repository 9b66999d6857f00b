"""Runs the GPU OpKernels under TensorFlow, on the emulated cards of the folder `tensorflow`."""

import os
import runpy
import shutil
import sys
from importlib import metadata
from pathlib import Path

from compiling import ROOT, SHIM, WITH_SHIM, compile_all, compile_backend, run, sources

EMULATION = ROOT / "tests/cuda/tensorflow"
SUITE = [
    *("layers_in_models", "derivatives", "gpu", "layers", "cases", "errors", "raw_ops"),
    *("sparse", "windows", "layer_misuse", "rows", "heads", "gpu_events", "missing"),
]
GLUE = sources(*(f"cc/tensorflow/{name}.cc" for name in ("gpu_*", "ops", "attributes")))


def fetch_tensorflow(folder: Path) -> Path:
    """The full wheel would put its own CUDA kernels on the emulated cards."""
    [version] = {
        found.version
        for name in ("tensorflow", "tensorflow-cpu")
        for found in metadata.distributions(name=name)
    }
    site = folder / f"tensorflow-cpu-{version}"
    if not site.exists():
        options = ["-q", "--no-deps", "--no-compile", "--target", site]
        run(sys.executable, "-m", "pip", "install", *options, f"tensorflow-cpu=={version}")
    return site


def build(folder: Path, site: Path) -> Path:
    """Puts the package in `folder`, and returns the library of the cards."""
    sys.path.insert(0, str(site))
    import tensorflow as tf

    install = runpy.run_path(str(ROOT / "tf_partial_sum/_install/build.py"))
    native = folder / "tf_partial_sum/native"
    shutil.rmtree(native.parent, ignore_errors=True)
    shutil.copytree(ROOT / "tf_partial_sum", native.parent)
    native.mkdir(exist_ok=True)
    (native / install["STAMP"]).write_text(install["tensorflow_version"]())

    compiler = [*WITH_SHIM, "-fPIC"]
    flags = [flag.replace("-I", "-isystem", 1) for flag in tf.sysconfig.get_compile_flags()]
    with_tensorflow = [*compiler, "-DNDEBUG", *flags]
    linked = [*tf.sysconfig.get_link_flags(), f"-Wl,-rpath,{tf.sysconfig.get_lib()}"]
    cards = folder / "libcards.so"
    objects = compile_all(with_tensorflow, GLUE + sources("tests/cuda/tensorflow/*.cc"), folder)
    glue, emulation = objects[: len(GLUE)], objects[len(GLUE) :]
    emulation += compile_all([*compiler, "-O2"], SHIM, folder)
    # The first definition counts, so the shim gives only the calls that the cards lack.
    run("g++", "-shared", "-Wl,-z,muldefs", *emulation, *linked, "-o", cards)
    objects = glue + compile_backend([*compiler, "-Og"], folder)
    run(
        "g++", "-shared", "-Wl,-z,defs", *objects, cards, *linked, "-o", native / install["LIBRARY"]
    )
    return cards


def check(folder: Path, only: str) -> None:
    site = fetch_tensorflow(folder)
    cards = str(build(folder, site))
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, [folder, site, EMULATION])),
        "FUZZ_ROUNDS": os.environ.get("FUZZ_ROUNDS", "300"),
        "LD_PRELOAD": cards,
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": cards,
    }
    tests = [*(ROOT / f"tests/test_{name}.py" for name in SUITE), EMULATION]
    # These two routes would not reach the OpKernels.
    chosen = "not xla and not portable" + (f" and ({only})" if only else "")
    pytest = [sys.executable, "-m", "pytest", "-q", "-n", "2", "-p", "emulated_gpus", "-k", chosen]
    run(*pytest, *tests, cwd=folder, env=os.environ | settings)
