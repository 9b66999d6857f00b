"""Real installs outside the checkout. They download TensorFlow, so run them by name.

One wheel, built from the sdist for this TensorFlow, meets that version and the oldest.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OLDEST = ["tensorflow-cpu==2.19.*", "keras==3.5.*"]
# What runs there: the tests that lean most on TensorFlow and Keras, and are quick.
ON_THE_OLDEST = ["cases", "vectorize", "internals", "export", "layers"]
TOO_NEW_FOR_THE_OLDEST = [
    # Kernels for XLA, which need TensorFlow 2.21.
    "internals.py::test_a_saved_gather_can_be_compiled",
    "internals.py::test_the_kernels_for_xla_are_found",
    # model.export with input_signature, or with a dict of inputs.
    "export.py::test_keywords_reach_the_writer",
    "export.py::test_the_serving_example",
    # A Sequential whose first layer is an unbuilt Sequential.
    "internals.py::test_floats_fed_to_integer_models[once]",
    "internals.py::test_floats_fed_to_integer_models[twice]",
    "internals.py::test_a_nested_sequential_with_integer_input_or_few_tokens_keeps_them",
    # keras.Input(ragged=True).
    "export.py::test_a_ragged_input_warns_and_a_module_keeps_it_ragged",
    "layers.py::test_ragged_input_in_a_functional_model",
    "layers.py::test_a_mistake_gets_its_remedy[ragged features]",
]
MAIN_JOB = """
import keras, tensorflow as tf, tf_partial_sum as tps
from tf_partial_sum._routes.native import library
layer = tps.layers.GroupPooling("sum")
for pool in (layer, tf.function(layer, jit_compile=True)):
    sums = pool(tf.constant([[1.0], [2], [4]]), lengths=tf.constant([2, 1]))
    assert sums.numpy().tolist() == [[3], [4]]
print(library.path)
"""


def pip(python, *arguments, **settings):
    command = [python, "-m", "pip", "-q", *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | settings)


def start(python, folder, program=MAIN_JOB, **settings):
    return subprocess.Popen(
        [python, "-c", program],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")} | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out.strip(), errors


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    pip(sys.executable, "install", "setuptools>=70.1")
    program = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)
    [built] = folder.glob("*.tar.gz")
    return built


def build_wheel(sdist, folder, **settings):
    options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--wheel-dir", folder]
    pip(sys.executable, "wheel", *options, sdist, TPS_CUDA="0", **settings)


@pytest.fixture(scope="module")
def wheel(sdist):
    build_wheel(sdist, sdist.parent)
    [built] = sdist.parent.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    """The Python of a clean environment with the oldest TensorFlow and Keras."""
    folder = tmp_path_factory.mktemp("oldest")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip(folder / "bin/python", "install", "--no-compile", *OLDEST, "filelock", "pytest")
    # With its bytecode, so that an import has nothing to add to it.
    pip(folder / "bin/python", "install", "--no-deps", "--compile", wheel)
    yield folder / "bin/python"
    shutil.rmtree(folder)


def test_a_failed_compile_fails_the_install(sdist, tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        build_wheel(sdist, tmp_path, CXX="false")


def test_a_wheel_needs_no_compiler_for_its_own_tensorflow(wheel, tmp_path):
    assert "tf_partial_sum/py.typed" in zipfile.ZipFile(wheel).namelist()
    pip(sys.executable, "install", "--no-deps", "--target", tmp_path, wheel)
    library, _ = finish(start(sys.executable, tmp_path, CXX="no-compiler"))
    assert Path(library) == tmp_path.resolve() / "tf_partial_sum/native/libtf_partial_sum.so"


def test_another_tensorflow_and_no_compiler(oldest, tmp_path):
    library, errors = finish(start(oldest, tmp_path, CXX="no-compiler"))
    assert library == "None"
    assert errors.count("It now runs on slower stock ops") == 1


def test_another_tensorflow_rebuilds_once(oldest, tmp_path):
    [package] = oldest.parents[1].glob("lib/*/site-packages/tf_partial_sum")

    def installed_files():
        return {path: path.stat().st_mtime_ns for path in package.rglob("*")}

    subprocess.run(["chmod", "-R", "a-w", package], check=True)
    before = installed_files()

    killed = start(oldest, tmp_path)
    while killed.poll() is None and not list(tmp_path.glob("cache/*/*/tmp*/*.o")):
        time.sleep(0.01)
    os.killpg(killed.pid, signal.SIGKILL)
    assert killed.wait() == -signal.SIGKILL
    assert not list(tmp_path.glob("cache/*/*/*.so"))

    log = tmp_path / "compiles"
    counting = f"""sh -c 'echo "$@" >> {log}; exec {os.environ.get("CXX", "c++")} "$@"' sh"""
    together = [start(oldest, tmp_path, CXX=counting) for _ in range(2)]
    outcomes = list(map(finish, together))
    [library] = tmp_path.glob("cache/*/*/*.so")
    assert [Path(path) for path, _ in outcomes] == [library] * 2
    assert any("but this is 2.19" in errors for _, errors in outcomes)
    assert log.read_text().count("-shared") == 1
    assert not list(library.parent.glob("tmp*"))

    path, errors = finish(start(oldest, tmp_path, CXX="no-compiler"))
    assert Path(path) == library
    assert "Rebuilding" not in errors
    assert installed_files() == before
    subprocess.run(["chmod", "-R", "u+w", package], check=True)

    arguments = ["-p", "no:cacheprovider"]
    arguments += [str(ROOT / f"tests/test_{name}.py") for name in ON_THE_OLDEST]
    arguments += [f"--deselect=tests/test_{name}" for name in TOO_NEW_FOR_THE_OLDEST]
    brief = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in finish(start(oldest, tmp_path, brief))[0]
