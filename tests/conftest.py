import gc
import os
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library, shortcuts

# More threads than most test machines have cores, so that work is shared out on all of them.
tf.config.threading.set_intra_op_parallelism_threads(3)

# Several processes share a card. TensorFloat-32 would round the stock layers to three digits.
os.environ |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "NVIDIA_TF32_OVERRIDE": "0"}
tf.config.experimental.enable_tensor_float_32_execution(False)

assert library.path, "the tests need the op library, and must not pass on stock ops instead"

# Code that AutoGraph cannot convert would only warn.
os.environ["AUTOGRAPH_STRICT_CONVERSION"] = "1"

# Tracing makes many objects, and the collector would take a tenth of the time.
gc.freeze()
gc.set_threshold(50_000)

# tests/cuda/run.py starts these.
collect_ignore = ["cuda"]

pytest.register_assert_rewrite("exports", "problems")

ROUTES = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": tf.function(jit_compile=True),
    "portable": lambda function: tps.portable()(function),
}


@pytest.fixture
def random(request):
    """A generator that the test's name seeds."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def as_tensors(argument):
    if isinstance(argument, dict):
        return {name: tf.convert_to_tensor(value) for name, value in argument.items()}
    return tf.convert_to_tensor(argument)


def ops_of(function, *arguments):
    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    return {op.type for op in graph.get_operations()}


def runner(route):
    def run(function, *arguments):
        tensors = [as_tensors(argument) for argument in arguments]
        return tf.nest.map_structure(
            lambda result: result.numpy(), ROUTES[route](function)(*tensors)
        )

    run.route = route
    return run


@pytest.fixture(params=ROUTES)
def run(request):
    """run(function, *arrays) passes tensors on each route in turn, and returns arrays."""
    return runner(request.param)


@pytest.fixture
def run_eagerly():
    return runner("eager")


@pytest.fixture
def on_the_cpu():
    with tf.device("CPU"):
        yield


@pytest.fixture(params=["shortcut", "composed"])
def way(request, monkeypatch):
    monkeypatch.setattr(shortcuts, "are_usable", lambda: request.param == "shortcut")
    if request.param == "shortcut":
        request.getfixturevalue("on_the_cpu")
    return request.param


@pytest.fixture
def run_to_raise(run, request):
    """`run` for a bad index, for which XLA raises only on the CPU."""
    if run.route == "xla":
        request.getfixturevalue("on_the_cpu")
    return run


@pytest.fixture(params=library.cpu_targets())
def cpu_target(request, on_the_cpu):
    before = library.cpu_target()
    library.set_cpu_target(request.param)
    yield request.param
    library.set_cpu_target(before)


@pytest.fixture
def tune():
    """tune(**thresholds) changes cc/cpu/tuning.h for this test."""
    before = {}

    def change(**thresholds):
        for name, value in thresholds.items():
            before.setdefault(name, library.tuning(name).value)
            library.tuning(name).value = value

    yield change
    change(**before)
