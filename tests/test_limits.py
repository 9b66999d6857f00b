"""Great sizes, many calls and many threads."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._routes.native import ops

# The sizes and messages are those of the host's memory.
pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_more_than_2_to_the_31_elements():
    rows = 2**31 + 70
    x = tf.ones([rows], tf.uint8)
    results = tps.pool(x, ["sum", "mean", "count"], lengths=[rows - 3, 3])
    assert [result.numpy().tolist() for result in results] == [[67, 3], [1, 1], [rows - 3, 3]]
    assert tps.pool(x, "argmax", ranges=[[rows - 9, rows]]).numpy().tolist() == [rows - 9]
    del x
    groups, shape = Grouping("lengths", tf.constant([2**25, 1])), [2**25 + 2, 64]
    upstream = tf.constant([[2] * 64, [3] * 64], tf.float16)
    gradient = ops.spread(["sum"], [upstream], tf.constant(shape, tf.int64), groups)[0]
    assert gradient[-3:][:, 63].numpy().tolist() == [2, 3, 0]


def test_the_highest_rank():
    x = tf.reshape(tf.range(3.0), [1] * 250 + [3, 1])
    assert tf.reshape(tps.pool(x, "sum", lengths=[3], axis=250), []) == 3


@pytest.mark.parametrize("name", ["sum", "max", "var", "logsumexp"])
def test_long_windows_do_not_cost_their_total_length(name):
    # The ranges hold 5 × 10¹¹ rows in all: gathering them, or just reading them, would never end.
    rows = 1_000_000
    x, ranges = tf.ones([rows], tf.float64), tps.window_ranges(np.arange(rows), rows)
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = tps.pool(x, name, ranges=ranges)
    sizes = np.arange(1.0, rows + 1)
    expected = {"sum": sizes, "max": 1, "var": 0, "logsumexp": 1 + np.log(sizes)}[name]
    shares = {"sum": np.ones(rows), "var": np.zeros(rows)}.get(name, 1 / sizes)
    np.testing.assert_allclose(result, expected, 1e-12)
    np.testing.assert_allclose(tape.gradient(result, x), np.cumsum(shares[::-1])[::-1], 1e-10)


def test_a_stray_id_is_refused_under_a_cap_on_memory():
    program = """
import resource, tensorflow as tf, tf_partial_sum as tps
tf.config.set_visible_devices([], "GPU")
tps.pool(tf.ones([1 << 20]), "max")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
for stray in (10**8, 10**9, 2 * 10**9, 2**62):
    try:
        tps.pool(tf.ones([2, 2]), "max", ids=[0, stray])
    except tf.errors.ResourceExhaustedError:
        print("refused")
try:
    with tps.portable():
        tps.pool(tf.ones([2]), "std", ids=[0, 1], num_groups=20_000_000)
except tf.errors.ResourceExhaustedError:
    print("refused")
print(tps.pool([1, 2], "max").numpy())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["refused"] * 5 + ["2"], run.stderr


@pytest.mark.parametrize("route", [contextlib.nullcontext, tps.portable])
@pytest.mark.parametrize("count", [2**30, 2**40])
def test_xla_names_a_number_of_groups_that_no_memory_holds(route, count):
    function = tf.function(lambda x: tps.pool(x, ids=[0, 1], num_groups=count), jit_compile=True)
    with route(), pytest.raises(tf.errors.ResourceExhaustedError, match=f"{count} groups"):
        function(tf.ones([2, 4096]))


def test_xla_names_a_number_of_groups_that_comes_as_a_tensor():
    function = tf.function(lambda x, n: tps.pool(x, ids=[0, 1], num_groups=n), jit_compile=True)
    with pytest.raises(tf.errors.ResourceExhaustedError, match=f"{2**34} groups"):
        function(tf.ones([2, 4096]), tf.constant(2**34))


@pytest.mark.parametrize("function", [tps.pool, tps.softmax])
@pytest.mark.parametrize("count", [2**29, 2**30, 2**62])
def test_the_portable_route_names_a_number_of_groups_that_no_memory_holds(function, count):
    for keywords in ({"ids": [0, 1], "num_groups": count}, {"ids": [0, count - 1]}):
        with tps.portable(), pytest.raises(tf.errors.ResourceExhaustedError, match=f"{count} gr"):
            function(tf.ones([2, 4096]), **keywords)


def test_a_portable_graph_names_a_number_of_groups_that_only_the_run_reveals():
    function = tf.function(lambda count: tps.pool([1.0, 2.0], ids=[0, 1], num_groups=count))
    with tps.portable(), pytest.raises(tf.errors.InvalidArgumentError, match=str(2**62)):
        function(tf.constant(2**62))


@pytest.mark.parametrize("count", [2**32 + 2, 2**40, -(2**40)])
def test_a_compiled_portable_graph_refuses_such_a_number(count):
    function = tf.function(lambda x, n: tps.pool(x, ids=[0, 1], num_groups=n), jit_compile=True)
    with tps.portable():
        assert function(tf.ones([2]), tf.constant(3, tf.int64)).numpy().tolist() == [1, 1, 0]
        with pytest.raises(tf.errors.InvalidArgumentError, match="negative_or_too_large"):
            function(tf.ones([2]), tf.constant(count))


def test_the_portable_route_names_the_remedy_for_hashed_ids():
    def pool(ids):
        return tps.pool(tf.ones([4, 4096]), ids=ids)

    with tps.portable():
        for stray in (2**29, 2**61):
            with pytest.raises(tf.errors.ResourceExhaustedError, match=r"tf\.unique"):
                pool([stray, stray, 5, 2])
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"tf\.unique.*{2**61 + 1}"):
            tf.function(pool)(tf.constant([2**61, 2**61, 5, 2]))


@pytest.mark.parametrize("count", [2**40, tf.constant(2**40)], ids=["number", "tensor"])
def test_a_complex_product_refuses_a_number_of_groups_that_no_memory_holds(count, run):
    with pytest.raises(tf.errors.OpError, match="stray huge id or num_groups"):
        run(lambda x: tps.unsorted_segment_prod(x, [0, 1], count), np.complex64([1, 2]))


def test_threads_and_a_parallel_map_give_the_same_bits(random):
    x = tf.constant(random.normal(size=(30_000, 16)), tf.float32)
    ids = tf.constant(random.integers(0, 50, 30_000) ** 2 // 50)

    def pool(_):
        with tf.device("CPU"):  # as in tf.data; a new thread would take a GPU
            return tf.stack(tps.pool(x, ["sum", "std"], ids=ids))

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(pool, range(40)))
    results += list(tf.data.Dataset.range(40).map(pool, num_parallel_calls=8))
    assert {result.numpy().tobytes() for result in results} == {pool(0).numpy().tobytes()}
