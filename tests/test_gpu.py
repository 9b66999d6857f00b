"""The ops on a GPU, where TensorFlow sees one. The rest of the suite then runs there by default.

These tests fail if the GPU kernels are missing, where others would pass on the CPU.
"""

import numpy as np
import problems
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

DEVICE = "GPU"

pytestmark = pytest.mark.skipif(
    not tf.config.list_physical_devices(DEVICE), reason="TensorFlow sees no GPU"
)


@pytest.fixture(autouse=True)
def on_the_gpu(monkeypatch):
    """Only our ops are pinned: stock ones lack GPU kernels for some dtypes."""
    assert DEVICE in library.kernel_devices()

    def pinned(op):
        def call(*arguments):
            with tf.device(f"{DEVICE}:0"):
                return op(*arguments)

        return call

    for name in ("pool", "spread", "softmax", "window_ranges"):
        name = f"partial_sum_{name}"
        monkeypatch.setattr(library.ops, name, pinned(getattr(library.ops, name)))


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_against_the_oracle(grouping, random, run):
    for dtype in problems.FLOATS:
        names = random.choice(problems.FOR_FLOATS, 4).tolist()
        problems.check(problems.draw(random, grouping, names, dtype), run)
        problems.check(problems.draw(random, grouping, problems.WEIGHTED, dtype, True), run)
    for dtype in (np.int32, np.uint8, np.int64):
        problems.check(problems.draw(random, grouping, problems.FOR_INTEGERS, dtype), run)


def test_results_stay_on_the_device():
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
    assert all(result.backing_device.endswith(f"{DEVICE}:0") for result in results)


def test_bad_indices_raise_and_the_next_op_works():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"ranges\[1\] = \[1, 4\) ends past"):
        tps.pool([1.0, 2.0, 4.0], "sum", ranges=tf.constant([[0, 1], [1, 4]]))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tps.pool(tf.ones([2, 64]), "sum", ids=tf.constant([0, 2_000_000_000]))
    assert tps.pool([1.0, 2.0, 4.0], "sum") == 7


def test_every_run_gives_the_same_bits(random):
    table = tf.constant(random.normal(size=(50, 8)), tf.float32)
    ids, gather = random.integers(0, 9, 20_000), random.integers(0, 50, 20_000)
    outcomes = set()
    for _ in range(5):
        with tf.GradientTape() as tape:
            tape.watch(table)
            result = tps.pool(table, "std", ids=ids, gather=gather)
        gradient = tape.gradient(result, table).values
        outcomes.add(result.numpy().tobytes() + gradient.numpy().tobytes())
    assert len(outcomes) == 1
