"""Compiles the op library. setup.py runs this file alone, so it imports nothing of the package.

The core knows no framework, and is compiled once into an archive. The glue fits one minor version
of TensorFlow, so its sources are installed too, to be compiled again for another.
"""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LIBRARY = "libtf_partial_sum.so"
CORE = "libcore.a"
# It lies beside the core if, and only if, that has the CUDA kernels.
CUDA_RUNTIME = "libcudart_static.a"
STAMP = "tensorflow_version.txt"

FLAGS = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi"]
# A switch that misses a reduction or a family must not compile.
FLAGS += ["-Werror=switch"]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
# NEON is the baseline of aarch64.
TARGETS: dict[str, list[str]] = {"baseline": []} | (
    {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]}
    if platform.machine() == "x86_64"
    else {}
)
# TensorFlow's XLA headers need these too.
XLA_INCLUDES = ["highwayhash", "farmhash_archive/src"]

Command = list[str]


def compiler() -> Command:
    return shlex.split(os.environ.get("CXX", "c++"))


def tensorflow_version() -> str:
    """The major and minor version, which decide whether glue loads."""
    import tensorflow as tf

    return ".".join(tf.__version__.split(".")[:2])


def has_xla() -> bool:
    """Whether this TensorFlow lets a library add kernels to XLA."""
    return tuple(map(int, tensorflow_version().split("."))) >= (2, 21)


def core_commands(root: Path, only_target: str | None = None) -> list[Command]:
    base = [*compiler(), *FLAGS, f"-I{root}"]
    kernels = [
        [*base, *flags, f"-DTPS_TARGET={target}", str(source)]
        for source in sorted(root.glob("cc/cpu/kernels/*.cc"))
        for target, flags in TARGETS.items()
        if only_target in (None, target)
    ]
    base += [f"-DTPS_ONLY_TARGET={only_target}"] if only_target else []
    drivers = [*sorted(root.glob("cc/cpu/*.cc")), *sorted(root.glob("cc/core/*.cc"))]
    return kernels + [[*base, str(source)] for source in drivers]


def glue_commands(root: Path, cuda: bool = False) -> list[Command]:
    import tensorflow as tf

    defines = [flag for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
    base = [*compiler(), *FLAGS, "-DNDEBUG", *defines, f"-I{root}"]
    include = tf.sysconfig.get_include()
    base += ["-isystem", include]
    units = [sorted(set(root.glob("cc/tensorflow/*.cc")) - set(root.glob("cc/*/xla_*")))]
    if has_xla():
        base += [f"-isystem{include}/external/{name}" for name in XLA_INCLUDES]
        units += [sorted(root.glob(files)) for files in ("cc/*/xla_*.cc", "cc/xla/*.cc")]
    base += ["-DTPS_WITH_CUDA"] if cuda else []
    commands = []
    # Several files are compiled as one, as most of the time goes to TensorFlow's headers.
    for unit in units:
        *others, last = (str(path) for path in unit if cuda or not path.name.startswith("gpu_"))
        commands.append([*base, *(f"-include{source}" for source in others), last])
    return commands


def compile_all(commands: Sequence[Command], folder: Path) -> list[str]:
    objects = [str(folder / f"{at}.o") for at in range(len(commands))]
    jobs = [[*command, "-c", "-o", out] for command, out in zip(commands, objects, strict=True)]
    # A compiler takes up to 2 GB.
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as threads:
        list(threads.map(subprocess.check_call, jobs))
    return objects


def link(glue: Sequence[str], core: Path, library: Path) -> None:
    import tensorflow as tf

    inputs = [*glue, str(core)]
    if (runtime := core.with_name(CUDA_RUNTIME)).exists():
        # Before TensorFlow, or CUDA calls would bind to its stubs for another version of CUDA.
        inputs += [str(runtime), f"-Wl,--exclude-libs,{CUDA_RUNTIME}", "-ldl", "-lrt", "-lpthread"]
    folder, framework = tf.sysconfig.get_link_flags()
    inputs += [folder, framework]
    if has_xla():
        # The name is all that we need of this library, and GNU ld takes long over its symbols.
        name = framework.removeprefix("-l:").replace("tensorflow_framework", "tensorflow_cc")
        empty = ["-xc++", os.devnull, f"-Wl,-soname,{name}", "-o", str(library.with_name(name))]
        subprocess.check_call([*compiler(), "-shared", *empty])
        inputs += ["-Wl,--no-as-needed", empty[-1]]
    subprocess.check_call([*compiler(), "-shared", *inputs, "-o", str(library)])


def build_glue(native: Path, library: Path) -> None:
    """Builds `library` for the TensorFlow in use, from an installed `native` folder."""
    with tempfile.TemporaryDirectory(dir=library.parent) as name:
        folder = Path(name)
        glue = glue_commands(native, cuda=(native / CUDA_RUNTIME).exists())
        link(compile_all(glue, folder), native / CORE, folder / LIBRARY)
        (folder / LIBRARY).replace(library)


def build_all(
    root: Path,
    native: Path,
    cuda: Sequence[Command] = (),
    cuda_runtime: Path | None = None,
    only_target: str | None = None,
) -> None:
    """Fills `native` with the library, and with what `build_glue` needs. See nvcc.py for CUDA."""
    native.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=native) as name:
        folder = Path(name)
        glue = glue_commands(root, bool(cuda))
        objects = compile_all([*glue, *cuda, *core_commands(root, only_target)], folder)
        if cuda_runtime:
            shutil.copyfile(cuda_runtime, folder / CUDA_RUNTIME)
        subprocess.check_call(["ar", "rcs", str(folder / CORE), *objects[len(glue) :]])
        link(objects[: len(glue)], folder / CORE, folder / LIBRARY)
        (native / CUDA_RUNTIME).unlink(missing_ok=True)
        for built in (CORE, LIBRARY, CUDA_RUNTIME) if cuda_runtime else (CORE, LIBRARY):
            (folder / built).replace(native / built)
    shutil.rmtree(native / "cc", ignore_errors=True)
    shutil.copytree(root / "cc", native / "cc", ignore=shutil.ignore_patterns("kernels"))
    (native / STAMP).write_text(tensorflow_version())
