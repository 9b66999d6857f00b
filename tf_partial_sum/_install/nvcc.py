"""Decides whether and how to compile the CUDA kernels. Like build.py, setup.py runs it alone."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Machine code for one architecture also runs on the later ones of its generation, so 80 serves the
# A10 and the L4. Those that this nvcc does not know are left out.
ARCHITECTURES = [60, 70, 75, 80, 90, 100, 120]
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


def find_nvcc() -> list[str]:
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin"] if home else [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(places))
    if not nvcc:
        raise NoToolkit(f"there is no nvcc in {places[0] if home else 'PATH or ' + places[1]}")
    if not re.search(r"release 1[23]\.", output_of(nvcc, "--version")):
        raise NoToolkit(f"{nvcc} is not from CUDA 12 or 13")
    host = shlex.split(os.environ.get("CXX", ""))
    return [nvcc, f"-ccbin={host[0]}"] if len(host) == 1 else [nvcc]


def find_runtime(nvcc: list[str]) -> Path:
    """The static CUDA runtime. Finding it also shows that nvcc and the host compiler agree."""
    with tempfile.TemporaryDirectory() as folder:
        steps = output_of(*nvcc, *FLAGS, "-v", "-x", "cu", "-c", os.devnull, "-o", f"{folder}/0.o")
    # NVIDIA's and conda's toolkits name the folder, PyPI's has it at the top, Debian's is /usr/lib.
    folders = re.findall(r'-L([^"\s]+)', steps)
    folders += [f"{top}/lib" for top in re.findall(r"^#\$ TOP=(.*)", steps, re.MULTILINE)]
    for library in [*folders, *Path("/usr/lib").glob("*-linux-gnu")]:
        if (runtime := Path(library, "libcudart_static.a")).exists():
            return runtime
    raise NoToolkit(f"{nvcc[0]} comes without libcudart_static.a")


def choose_architectures(nvcc: list[str]) -> list[int]:
    names = re.findall(r"sm_(\d+)\b", output_of(*nvcc, "--list-gpu-code"))
    known = sorted({int(name) for name in names if int(name) >= ARCHITECTURES[0]})
    setting = os.environ.get("TPS_CUDA_ARCHITECTURES", "")
    wanted = re.findall(r"[^\s,;]+", setting.replace(".", "").replace("sm_", ""))
    if not set(wanted) <= set(map(str, known)):
        sys.exit(f"TPS_CUDA_ARCHITECTURES={setting!r} must list some of {known}")
    return sorted(set(map(int, wanted)) or set(ARCHITECTURES) & set(known))


def toolchain() -> tuple[list[str], Path]:
    """The command that compiles a kernel file, and the runtime to link. Bazel uses it too."""
    nvcc = find_nvcc()
    runtime = find_runtime(nvcc)
    architectures = choose_architectures(nvcc)
    # One PTX, of the oldest, spares the compiler's front end a run per architecture.
    ptx = f"compute_{architectures[0]}"
    code = ",".join([*(f"sm_{number}" for number in architectures), ptx])
    return [*nvcc, *FLAGS, f"-arch={ptx}", f"-code={code}"], runtime


def plan(root: Path) -> tuple[list[list[str]], Path | None]:
    """The commands that compile the kernels, and the runtime to link. Says what it has decided."""
    setting = os.environ.get("TPS_CUDA", "")
    if setting not in ("", "0", "1"):
        sys.exit(f"TPS_CUDA={setting!r} must be 0, 1 or unset")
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
    sources = [*sorted(root.glob("cc/cuda/*/*.cu")), *sorted(root.glob("cc/*/*.cu"))]
    return [[*command, f"-I{root}", str(source)] for source in sources], runtime
