"""Builds core_test.cc in several ways and runs it. The default is all of them.

It needs Debian's clang, libclang-rt-dev, g++-aarch64-linux-gnu and qemu-user on x86-64, and the
installed package for `old-x86`, which runs the very archive that users get.

`address` takes minutes for each instruction set, so it checks one: `TPS_CPU_TARGET`, or else the
widest that this CPU has.
"""

import argparse
import os
import runpy
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = runpy.run_path(str(ROOT / "tf_partial_sum/_install/build.py"))
CHECK = runpy.run_path(str(ROOT / "tests/check.py"))
TEST = ["-std=c++17", f"-I{ROOT}", str(ROOT / "tests/core/core_test.cc")]


def build(folder, compiler, flags, target="baseline", for_kernels=()):
    """With -O0 and no forced inlining, the kernels compile in a fifth of the time."""
    flags = [*flags, "-DTPS_PLAIN_INLINE"]
    commands = BUILD["core_commands"](ROOT, target)
    commands = [command[len(BUILD["compiler"]()) :] for command in commands]
    jobs = [
        [compiler, *rest, *flags, *(for_kernels if "/kernels/" in rest[-1] else ())]
        for rest in [*commands, TEST]
    ]
    objects = BUILD["compile_all"](jobs, folder)
    subprocess.check_call([compiler, *flags, "-pthread", *objects, "-o", folder / "test"])
    return folder / "test"


def address(folder):
    flags = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += ["-fsanitize-address-outline-instrumentation"]  # it compiles much faster
    flags += ["-Wall", "-Wextra", "-Werror"]
    # These keep every vector in memory, and take six times as long to compile. ASan still sees
    # each access that a bad pointer makes.
    lighter = ["-fno-sanitize=null,alignment,object-size,pointer-overflow"]
    target = os.environ.get("TPS_CPU_TARGET") or CHECK["best_target"]()
    return [[build(folder, "clang++", flags, target, lighter)]]


def thread(folder):
    # ThreadSanitizer cannot cope with the address randomisation of newer kernels.
    return [["setarch", "-R", build(folder, "clang++", ["-O0", "-fsanitize=thread"])]]


def aarch64(folder):
    return [["qemu-aarch64", build(folder, "aarch64-linux-gnu-g++", ["-O1", "-static"])]]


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
                # The checks of scratch are large, and hold on any CPU, so one way has them.
                seed = [] if way == "address" else ["0"]
                subprocess.check_call([*command, options.problems, *seed])
