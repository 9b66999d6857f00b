"""Builds core_test.cc in several ways and runs it. The default is all of them.

It needs Debian's clang, libclang-rt-dev, g++-aarch64-linux-gnu and qemu-user on x86-64, and the
installed package for `old-x86`, which runs the very archive that users get.
"""

import argparse
import runpy
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = runpy.run_path(str(ROOT / "tf_partial_sum/_install/build.py"))
TEST = ["-std=c++17", f"-I{ROOT}", str(ROOT / "tests/core/core_test.cc")]


def runs_here(command):
    """Whether this CPU has the instructions that the command's -m flags ask for."""
    wanted = {flag.removeprefix("-m") for flag in command if flag.startswith("-m")}
    return wanted <= set(Path("/proc/cpuinfo").read_text().split())


def build(folder, compiler, flags, only_baseline=False, for_kernels=()):
    commands = BUILD["core_commands"](ROOT, "baseline" if only_baseline else None)
    commands = [command[len(BUILD["compiler"]()) :] for command in commands]
    jobs = [
        [compiler, *rest, *flags, *(for_kernels if "/kernels/" in rest[-1] else ())]
        for rest in [*commands, TEST]
    ]
    # Kernels that cannot run need only compile, which is nine times as fast like this. They go
    # last, because the linker keeps the first copy of an inline function.
    plain = ["-O0", "-fno-sanitize=all", "-Wno-unused-command-line-argument"]
    idle = [[*job, *plain] for job in jobs if not runs_here(job)]
    objects = BUILD["compile_all"]([*filter(runs_here, jobs), *idle], folder)
    subprocess.check_call([compiler, *flags, "-pthread", *objects, "-o", folder / "test"])
    return folder / "test"


def address(folder):
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += ["-fsanitize-address-outline-instrumentation"]  # it compiles much faster
    flags += ["-Wall", "-Wextra", "-Werror"]
    # These keep every vector in memory, and take six times as long to compile. ASan still sees
    # each access that a bad pointer makes.
    lighter = ["-fno-sanitize=null,alignment,object-size,pointer-overflow"]
    return [[build(folder, "clang++", flags, for_kernels=lighter)]]


def thread(folder):
    # ThreadSanitizer cannot cope with the address randomisation of newer kernels.
    return [["setarch", "-R", build(folder, "clang++", ["-O1", "-fsanitize=thread"], True)]]


def aarch64(folder):
    return [["qemu-aarch64", build(folder, "aarch64-linux-gnu-g++", ["-O2", "-static"], True)]]


def old_x86(folder):
    core = Path(find_spec("tf_partial_sum").origin).with_name("native") / BUILD["CORE"]
    subprocess.check_call(["c++", "-O1", *TEST, core, "-pthread", "-o", folder / "test"])
    # Without check=off, qemu warns for every thread of features that only a kernel would use.
    cpus = ["Nehalem", "Haswell,check=off"]
    return [["qemu-x86_64", "-cpu", cpu, folder / "test"] for cpu in cpus]


WAYS = {"address": address, "thread": thread, "aarch64": aarch64, "old-x86": old_x86}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--problems", default="2000", help="for each target")
    options = parser.parse_args()
    for way in options.ways:
        print(way, flush=True)
        with tempfile.TemporaryDirectory() as name:
            for command in WAYS[way](Path(name)):
                subprocess.check_call([*command, options.problems])
