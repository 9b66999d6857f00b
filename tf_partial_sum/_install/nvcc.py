"""Decides whether and how to compile the CUDA kernels. Like build.py, setup.py runs it alone."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

# Importing the package would try to load the library.
DRIVER = runpy.run_path(str(Path(__file__).with_name("driver.py")))

# NVIDIA's wheels for CUDA 12 hold no compiler. Every driver for CUDA 13 reads the PTX of 13.0.
FROM_PYPI = "cuda-toolkit[nvcc,cccl,cudart]==13.0.*"
OLDEST_ARCHITECTURE = 60
# A build that sees no card adds this to the oldest that nvcc knows: the first with bfloat16. Each
# more would add a minute to the install, and spare only the driver's compiling on first use.
WITHOUT_A_CARD = 80
FLAGS = ["-std=c++17", "-O2", "--extended-lambda", "-Xcompiler=-fPIC,-fvisibility=hidden"]
# The warning is for `unsigned < 0` in templates that serve signed types too.
FLAGS += ["-Xfatbin=-compress-all", "-Wno-deprecated-gpu-targets", "-diag-suppress=186"]


class NoToolkit(Exception):
    """Says why the kernels cannot be compiled here."""


def output_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        complaints = [line for line in done.stderr.splitlines() if not line.startswith("#")]
        raise NoToolkit(f"{command[0]} does not work: " + "\n".join(complaints))
    return done.stdout + done.stderr


def own_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin"] if home else [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(places))
    if not nvcc:
        raise NoToolkit(f"there is no nvcc in {places[0] if home else 'PATH or ' + places[1]}")
    return nvcc


def why_not_from_pypi() -> str:
    """Why the nvcc on PyPI cannot serve this machine, with the remedy. Empty if it can."""
    release = DRIVER["cuda_release"]()
    if release and release < (12, 0):
        return "the NVIDIA driver supports only CUDA {}.{}. Update it to 580 or later".format(
            *release
        )
    if release and release < (13, 0):
        return (
            "the nvcc on PyPI is for CUDA 13, and the NVIDIA driver supports only CUDA "
            "{}.{}. Update the driver to 580 or later, or point CUDA_HOME at CUDA 12".format(
                *release
            )
        )
    newest = max((card.architecture for card in DRIVER["cards"]()), default=75)
    if newest < 75 and not os.environ.get("TPS_CUDA_ARCHITECTURES"):
        return (
            f"the nvcc on PyPI needs compute capability 7.5, and the GPU has {newest / 10}. "
            "Point CUDA_HOME at CUDA 12"
        )
    return ""


def nvcc_from_pypi() -> str:
    if reason := why_not_from_pypi():
        raise NoToolkit(reason)
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc"):
        return str(wheel.locate_file("nvidia/cu13/bin/nvcc"))
    raise NoToolkit(f"`{FROM_PYPI}` is not installed")


def find_runtime(nvcc: list[str]) -> Path:
    """The static CUDA runtime. Finding it also shows that nvcc has CUB and a host compiler."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "empty.cu")
        source.write_text("#include <cub/version.cuh>\n")
        steps = output_of(*nvcc, *FLAGS, "-v", "-c", str(source), "-o", f"{folder}/empty.o")
    # NVIDIA's and conda's toolkits name the folder, PyPI's has it at the top, Debian's is /usr/lib.
    folders = re.findall(r'-L([^"\s]+)', steps)
    folders += [f"{top}/lib" for top in re.findall(r"^#\$ TOP=(.*)", steps, re.MULTILINE)]
    for library in [*folders, *Path("/usr/lib").glob("*-linux-gnu")]:
        if (runtime := Path(library, "libcudart_static.a")).exists():
            return runtime
    raise NoToolkit(f"{nvcc[0]} comes without libcudart_static.a")


def choose_architectures(nvcc: str) -> list[int]:
    names = re.findall(r"sm_(\d+)\b", output_of(nvcc, "--list-gpu-code"))
    known = sorted({int(name) for name in names if int(name) >= OLDEST_ARCHITECTURE})
    setting = os.environ.get("TPS_CUDA_ARCHITECTURES", "")
    if wanted := re.findall(r"[^\s,;]+", setting.replace(".", "").replace("sm_", "")):
        if not set(wanted) <= set(map(str, known)):
            sys.exit(f"TPS_CUDA_ARCHITECTURES={setting!r} must list some of {known}")
        return sorted(set(map(int, wanted)))
    seen = [card.architecture for card in DRIVER["cards"]()]
    if seen and max(seen) < known[0]:
        raise NoToolkit(
            f"{nvcc} needs compute capability {known[0] / 10}, and the GPU has {max(seen) / 10}"
        )
    # A card that is newer than nvcc gets the last architecture before it.
    usable = [card for card in seen or [known[0], WITHOUT_A_CARD] if card >= known[0]]
    return sorted({max(number for number in known if number <= card) for card in usable})


def toolchain_of(nvcc: str) -> tuple[list[str], Path]:
    if not re.search(r"release 1[23]\.", output_of(nvcc, "--version")):
        raise NoToolkit(f"{nvcc} is not from CUDA 12 or 13")
    # Left to itself nvcc takes g++, and a distribution's takes a version that it supports.
    default = [] if shutil.which("g++") else ["-ccbin=c++"]
    host = shlex.split(os.environ.get("CXX", ""))
    command = [nvcc, *([f"-ccbin={host[0]}"] if len(host) == 1 else default)]
    runtime = find_runtime(command)
    # Each has its own PTX, since CUB's tunings and bfloat16's rounding are chosen there. Keeping
    # all of those lets every card after the oldest run the nearest.
    targets = [
        f"-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]"
        for number in choose_architectures(nvcc)
    ]
    return [*command, *FLAGS, *targets], runtime


def toolchain() -> tuple[list[str], Path]:
    """The command that compiles a kernel file, and the runtime to link. Every build uses it."""
    reasons = []
    for find in (own_nvcc, nvcc_from_pypi):
        try:
            return toolchain_of(find())
        except NoToolkit as reason:
            reasons.append(str(reason))
    raise NoToolkit("; ".join(reasons))


def cuda_setting() -> str:
    setting = os.environ.get("TPS_CUDA", "")
    if setting not in ("", "0", "1"):
        sys.exit(f"TPS_CUDA={setting!r} must be 0, 1 or unset")
    return setting


def build_requirements() -> list[str]:
    """What an isolated build must fetch. It cannot see extras, so the machine decides."""
    is_wanted = {"0": False, "1": True, "": bool(DRIVER["cuda_release"]())}[cuda_setting()]
    if not is_wanted or why_not_from_pypi():
        return []
    try:
        toolchain_of(own_nvcc())
    except NoToolkit:
        return [FROM_PYPI]
    return []


def commands(nvcc: list[str], root: Path) -> list[list[str]]:
    """What every build runs, each with its source last.

    A folder's files are compiled as one, as nvcc parses the headers for each architecture.
    """
    found = []
    for folder in sorted({source.parent for source in root.glob("cc/**/*.cu")}, reverse=True):
        *others, last = map(str, sorted(folder.glob("*.cu")))
        included = [word for source in others for word in ("-include", source)]
        found.append([*nvcc, f"-I{root}", *included, last])
    return found


def plan(root: Path) -> tuple[list[list[str]], Path | None]:
    """The commands that compile the kernels, and the runtime to link. Says what it has decided."""
    setting = cuda_setting()
    try:
        if setting == "0":
            raise NoToolkit("TPS_CUDA=0")
        command, runtime = toolchain()
    except NoToolkit as reason:
        if setting == "1":
            sys.exit(f"TPS_CUDA=1, but {reason}")
        print(f"tf_partial_sum: building for the CPU only, because {reason}", file=sys.stderr)
        return [], None
    print(f"tf_partial_sum: building the GPU kernels with {shlex.join(command)}", file=sys.stderr)
    return commands(command, root), runtime
