"""The ops on a GPU, where TensorFlow sees one. The rest of the suite then runs there by default.

These tests fail if the GPU kernels are missing, where others would pass on the CPU.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

GPUS = [f"GPU:{number}" for number in range(len(tf.config.get_visible_devices("GPU")))]

pytestmark = pytest.mark.skipif(not GPUS, reason="TensorFlow sees no GPU")


@pytest.fixture(autouse=True, params=GPUS[:2])
def gpu(request):
    """Stock ops without a GPU kernel still go to the CPU. Ours have one for every dtype."""
    assert "GPU" in library.kernel_devices()
    with tf.device(request.param):
        yield request.param


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_against_the_oracle(grouping, random, run):
    for dtype in problems.FLOATS:
        names = random.choice(problems.FOR_FLOATS, 4).tolist()
        problems.check(problems.draw(random, grouping, names, dtype), run)
        problems.check(problems.draw(random, grouping, problems.WEIGHTED, dtype, True), run)
        names = [*problems.WEIGHTED, *problems.BESIDE_WEIGHTS]
        problems.check(problems.draw(random, grouping, names, dtype, True, heads=True), run)
    for dtype in (np.int32, np.uint8, np.int64):
        problems.check(problems.draw(random, grouping, problems.FOR_INTEGERS, dtype), run)


def test_results_stay_on_the_device(gpu):
    ids = tf.constant([0, 1, 0], tf.int32)
    results = [
        tps.pool([1.0, 2.0, 4.0], "sum", ids=ids),
        tps.softmax([3.0, 2.0, 3.0], ids=ids),
        tps.window_ranges([1, 2, 4], 2),
    ]
    assert [result.numpy().tolist() for result in results] == [
        [5, 2],
        [0.5, 1, 0.5],
        [[0, 1], [0, 2], [2, 3]],
    ]
    assert all(result.backing_device.endswith(gpu) for result in results)


def test_bad_indices_raise_and_the_next_op_works():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"ranges\[1\] = \[1, 4\) ends past"):
        tps.pool([1.0, 2.0, 4.0], "sum", ranges=tf.constant([[0, 1], [1, 4]]))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tps.pool(tf.ones([2, 64]), "sum", ids=tf.constant([0, 2_000_000_000]))
    assert tps.pool([1.0, 2.0, 4.0], "sum") == 7


def test_one_graph_uses_every_gpu(random):
    x, ids = random.normal(size=40), random.integers(0, 5, 40)

    @tf.function
    def relay(x, ids):
        for device in GPUS * 2:
            with tf.device(device):
                x = tps.pool(x, "sum", gather=ids, ids=tf.reverse(ids, [0]))
        return x

    expected = x
    for _ in GPUS * 2:
        expected = np.bincount(ids[::-1], expected[ids])
    np.testing.assert_allclose(relay(x, ids), expected, 1e-12)


def test_every_run_and_thread_gives_the_same_bits(random, gpu):
    table = tf.constant(random.normal(size=(50, 8)), tf.float32)
    ids, gather = random.integers(0, 9, 20_000), random.integers(0, 50, 20_000)

    def outcome(_):
        with tf.device(gpu):
            with tf.GradientTape() as tape:
                tape.watch(table)
                result = tps.pool(table, "std", ids=ids, gather=gather)
            gradient = tape.gradient(result, table).values
        return result.numpy().tobytes() + gradient.numpy().tobytes()

    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(outcome, range(5)))) == 1
