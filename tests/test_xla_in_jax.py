"""The CPU handler needs no TensorFlow. This also runs the script that checks the GPU's."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from tf_partial_sum._install import build
from tf_partial_sum._install.loader import NATIVE


def test_the_handler_runs_in_jax(tmp_path):
    jaxlib = importlib.util.find_spec("jaxlib")
    assert jaxlib, "this test needs jax, which the `test` extra has"
    library = tmp_path / "handler.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,--no-undefined", f"-I{NATIVE}"]
    flags += ["-isystem", Path(jaxlib.origin).with_name("include")]
    inputs = [NATIVE / name for name in ("cc/xla/call.cc", "cc/xla/cpu_handler.cc", build.CORE)]
    subprocess.run([*build.compiler(), *flags, *inputs, "-pthread", "-o", library], check=True)
    command = [sys.executable, Path(__file__).parent / "cuda/through_jax.py", "cpu", library]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "agrees with the oracle" in done.stdout, done.stderr
