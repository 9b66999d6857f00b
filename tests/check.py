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
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build/check"
# For each prefix of a path, the tests that a change there is most likely to break.
RELEVANT = {
    "cc/cpu/": ["kernels", "strategies"],
    "cc/core/": ["kernels", "reductions", "errors", "windows"],
    "cc/tensorflow/": ["raw_ops", "errors", "xla"],
    "cc/xla/": ["xla", "xla_in_jax"],
    "tf_partial_sum/": ["cases", "layout"],
    "tf_partial_sum/_export/": ["export", "export_folder"],
    "tf_partial_sum/_functions/": ["segments", "sparse", "windows", "pack", "export"],
    "tf_partial_sum/_internals": ["internals"],
    "tf_partial_sum/_moved": ["compatibility"],
    "tf_partial_sum/_operands/": ["inputs", "errors", "ragged", "reductions"],
    "tf_partial_sum/_routes/native/": ["derivatives", "vectorize"],
    "tf_partial_sum/_routes/portable/": ["portable"],
    "tf_partial_sum/layers/": ["layers"],
    "docs/": ["docs"],
    "README.md": ["docs"],
}


def best_target():
    flags = Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else []
    return "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "baseline"


def rebuild(target):
    os.environ.setdefault("CXX", "ccache c++")
    package = FOLDER / "tf_partial_sum"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "tf_partial_sum", package)
    build = runpy.run_path(str(package / "_install/build.py"))
    build["build_all"](ROOT, package / "native", only_target=target)


def relevant_tests():
    listings = ["diff", "--name-only", "HEAD"], ["ls-files", "--others", "--exclude-standard"]
    changed = b" ".join(subprocess.check_output(["git", *each], cwd=ROOT) for each in listings)
    tests = set()
    for path in changed.decode().split():
        if path.startswith("tests/test_") and (ROOT / path).exists():
            tests.add(path)
        for prefix, names in RELEVANT.items():
            tests |= {f"tests/test_{name}.py" for name in names if path.startswith(prefix)}
    return sorted(tests) or sys.exit("no change has tests here; name some")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--target", default=best_target(), help="the instruction set")
    parser.add_argument("--build-only", action="store_true")
    options, for_pytest = parser.parse_known_args()
    rebuild(options.target)
    if not options.build_only:
        pytest = [sys.executable, "-m", "pytest", "-q", "-x"]
        tests = [
            str(ROOT / test) if (ROOT / test.split("::")[0]).exists() else test
            for test in for_pytest or relevant_tests()
        ]
        settings = os.environ | {"PYTHONPATH": str(FOLDER)}
        sys.exit(subprocess.call([*pytest, "-n", "2", *tests], cwd=FOLDER, env=settings))
