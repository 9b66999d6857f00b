"""Rebuilds what has changed, and runs the tests that go with the files changed since HEAD.

It needs ccache. The build goes to build/check and has one instruction set and no CUDA, so the
installed package stays as it is. Arguments that are not listed here choose the tests for pytest.
"""

import argparse
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build/check"
# The core's own test covers these, and needs no TensorFlow.
CORE = ("cc/cpu/", "cc/core/", "tests/core/")
# For each prefix of a path, the tests that a change there is most likely to break.
RELEVANT = {
    "cc/core/": ["kernels", "reductions", "errors", "windows"],
    "cc/tensorflow/": ["raw_ops", "errors", "xla"],
    "cc/xla/": ["xla", "xla_in_jax"],
    "tf_partial_sum/": ["cases", "layout"],
    "tf_partial_sum/_export/": ["export", "export_folder", "export_interrupted"],
    "tf_partial_sum/_functions/": ["segments", "sparse", "windows", "rolling", "pack", "export"],
    "tf_partial_sum/_functions/pack": ["pack_fields"],
    "tf_partial_sum/_internals": ["internals"],
    "tf_partial_sum/_moved": ["compatibility"],
    "tf_partial_sum/_operands/": ["inputs", "errors", "ragged", "reductions"],
    "tf_partial_sum/_routes/native/": ["derivatives", "vectorize"],
    "tf_partial_sum/_routes/portable/": ["portable"],
    "tf_partial_sum/layers/": ["layers", "layers_on_graphs"],
    "tf_partial_sum/layers/_embedding_bag": ["embedding_bag"],
    "tf_partial_sum/layers/_rolling_pooling": ["rolling_layer"],
    "tf_partial_sum/optimizers": ["optimizers"],
    "docs/": ["docs"],
    "README.md": ["docs"],
}


def best_target():
    flags = Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else []
    return "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "baseline"


def rebuild(target):
    package = FOLDER / "tf_partial_sum"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "tf_partial_sum", package)
    build = runpy.run_path(str(package / "_install/build.py"))
    build["build_all"](ROOT, package / "native", only_target=target)


def check_core(target):
    build = runpy.run_path(str(ROOT / "tf_partial_sum/_install/build.py"))
    test = [
        *build["compiler"](),
        "-std=c++17",
        "-O1",
        f"-I{ROOT}",
        ROOT / "tests/core/core_test.cc",
    ]
    with tempfile.TemporaryDirectory() as name:
        objects = build["compile_all"]([*build["core_commands"](ROOT, target), test], Path(name))
        subprocess.check_call([*build["compiler"](), *objects, "-pthread", "-o", f"{name}/test"])
        subprocess.check_call([f"{name}/test", "10000"])


def changed_paths():
    listings = ["diff", "--name-only", "HEAD"], ["ls-files", "--others", "--exclude-standard"]
    changed = b" ".join(subprocess.check_output(["git", *each], cwd=ROOT) for each in listings)
    return changed.decode().split()


def relevant_tests(changed):
    tests = set()
    for path in changed:
        if path.startswith("tests/test_") and (ROOT / path).exists():
            tests.add(path)
        for prefix, names in RELEVANT.items():
            tests |= {f"tests/test_{name}.py" for name in names if path.startswith(prefix)}
    return sorted(tests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--target", default=best_target(), help="the instruction set")
    parser.add_argument("--build-only", action="store_true")
    options, for_pytest = parser.parse_known_args()
    os.environ.setdefault("CXX", "ccache c++")
    changed = [] if for_pytest or options.build_only else changed_paths()
    tests = for_pytest or relevant_tests(changed)
    if any(path.startswith(CORE) for path in changed):
        check_core(options.target)
    elif not tests and not options.build_only:
        sys.exit("no change has tests here; name some")
    if tests or options.build_only:
        rebuild(options.target)
    if tests:
        tests = [
            str(ROOT / test) if (ROOT / test.split("::")[0]).exists() else test for test in tests
        ]
        pytest = [sys.executable, "-m", "pytest", "-q", "-x", "-n", "2", *tests]
        sys.exit(subprocess.call(pytest, cwd=FOLDER, env=os.environ | {"PYTHONPATH": str(FOLDER)}))
