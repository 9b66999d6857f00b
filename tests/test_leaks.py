"""Memory stays flat over eager calls whose arguments change, and over caught errors."""

import contextlib
import ctypes
import gc
import math

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import empties

# On a GPU the stock gather does not raise, and the driver keeps memory of its own.
pytestmark = pytest.mark.usefixtures("on_the_cpu")

X, LENGTHS, IDS = np.ones((8, 2), np.float32), np.array([3, 0, 5]), np.zeros(8, np.int32)


class Heap(ctypes.Structure):
    """glibc's mallinfo2. The resident size would hide a leak that fills memory freed earlier."""

    _fields_ = [
        ("_", ctypes.c_size_t * 7),
        ("in_use", ctypes.c_size_t),
        ("__", ctypes.c_size_t * 2),
    ]


def bytes_kept_per_call(call, calls, warm_up=40):
    read = ctypes.CDLL(None).mallinfo2
    read.restype = Heap

    def in_use_after(numbers):
        for number in numbers:
            call(number)
        gc.collect()
        return read().in_use

    # A leak shows in both halves. A hash table of the process that happens to grow shows in one.
    half = calls // 2
    parts = range(warm_up), range(warm_up, warm_up + half), range(warm_up + half, warm_up + calls)
    return min(np.diff([in_use_after(numbers) for numbers in parts])) / half


CHANGES = {
    "empty": lambda n: tps.pool(X, "sum", lengths=LENGTHS, empty=n + 0.5),
    "complex empty": lambda n: tps.pool(X * 1j, "sum", lengths=LENGTHS, empty=complex(n, n)),
    "num_groups": lambda n: tps.pool(X, "sum", ids=IDS, num_groups=n + 1),
    "name": lambda n: tps.softmax(X, lengths=LENGTHS, name=f"call_{n}"),
    "window": lambda n: tps.window_ranges(IDS, n + 0.5),
    "rows": lambda n: tps.pool(np.ones(n + 8), "sum", lengths=LENGTHS),
}


@pytest.mark.parametrize("argument", CHANGES)
def test_an_argument_that_keeps_changing(argument):
    assert bytes_kept_per_call(CHANGES[argument], 1000) < 300


@pytest.mark.parametrize("argument", ["empty", "num_groups", "rows"])
def test_an_argument_that_keeps_changing_on_the_portable_route(argument):
    with tps.portable():
        assert bytes_kept_per_call(CHANGES[argument], 300) < 1000


def test_100_000_calls_do_not_grow_memory():
    x, sound, bad = tf.ones([40, 8]), tf.constant([[0, 30], [5, 40]]), tf.constant([[0, 41]])

    def hundred_calls(_):
        for _ in range(99):
            tps.pool(x, "max", ranges=sound)
        with pytest.raises(tf.errors.InvalidArgumentError):
            tps.pool(x, "max", ranges=bad)

    assert bytes_kept_per_call(hundred_calls, 1000) < 2000


def test_a_caught_error_keeps_no_more_than_one_from_a_stock_op():
    x, bad = tf.constant(X), tf.constant([[0, 9]])

    def kept_by(function):
        def call(_):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                function()
                pytest.fail("it did not raise")

        return bytes_kept_per_call(call, 2000)

    assert kept_by(lambda: tps.pool(x, ranges=bad)) < kept_by(lambda: tf.gather(x, bad)) + 150


@pytest.mark.parametrize(
    ("x", "names", "keywords"),
    [
        (np.float16([0, 1, math.nan, 2]), ["sum", "std", "logsumexp", "argmax", "count"], {}),
        (np.uint64([0, 1, 2**63, 2]), ["min", "prod"], {"mask": [True, False, True, True]}),
        (np.float32([0, 1, 3, 2]), ["sum", "mean"], {"weights": [1, 0, 1, -1]}),
        (np.float64([0, 1, 3, 2]), ["attention"], {"weights": [0, -math.inf, 1, 2]}),
        (np.complex64([0, 1j, 3, 2]), ["mean"], {}),
        (np.array([False, True, False, True]), ["any", "all"], {}),
    ],
)
def test_an_empty_without_a_kernel_of_its_own_gives_the_same(x, names, keywords, monkeypatch):
    def compute(has_kernel):
        monkeypatch.setattr(empties, "may_have_kernel", lambda plan: has_kernel)
        data = tf.constant(x)
        with tf.GradientTape() as tape:
            tape.watch(data if data.dtype.is_floating else [])
            empty = True if x.dtype == bool else 7
            results = tps.pool(data, names, lengths=[1, 0, 1, 2], empty=empty, **keywords)
        if not data.dtype.is_floating:
            return results
        return *results, tape.gradient([each for each in results if each.dtype.is_floating], data)

    for result, expected in zip(compute(False), compute(True), strict=True):
        np.testing.assert_array_equal(result.numpy(), expected.numpy(), strict=True)
