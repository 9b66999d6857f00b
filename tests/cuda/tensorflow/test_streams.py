"""What a call asks of the card and of the host, which only the emulation can count."""

import gc
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from emulated_gpus import allocation_refused, counter, streams_held

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

ROWS, GROUPS = 600, 100
# More than TensorFlow has threads for, should each call keep one.
CALLS = 64
IDS = np.arange(ROWS) % GROUPS
SPLITS = np.arange(0, ROWS + 1, ROWS // GROUPS)
GROUPINGS = {
    "lengths": {"lengths": np.diff(SPLITS)},
    "splits": {"splits": SPLITS},
    "ranges": {"ranges": np.stack([SPLITS[:-1] // 2, SPLITS[1:]], 1)},
    "ids": {"ids": IDS, "num_groups": GROUPS},
    "ids to count": {"ids": IDS},
    "gather": {"gather": IDS},
    "gather and lengths": {"gather": IDS, "lengths": np.diff(SPLITS)},
    "gather and ids": {"gather": IDS, "ids": IDS, "num_groups": GROUPS},
    "gather and ids to count": {"gather": IDS, "ids": IDS},
    "mask": {"mask": IDS > 3, "splits": SPLITS},
}


def on_the_card(keywords, dtype):
    def moved(value, dtype):
        # An int32 constant starts on the host, where an op's result would not.
        tensor = tf.constant(value, dtype)._copy(device_name=tf.constant(0.0).device)
        assert "GPU" in tensor.backing_device
        return tensor

    return {
        name: value if name == "num_groups" else moved(value, tf.bool if name == "mask" else dtype)
        for name, value in keywords.items()
    }


def every_op(keywords, dtype):
    """A function that runs each op that takes this grouping, on operands that are on the card."""
    keywords = on_the_card(keywords, dtype)
    x = tf.constant(np.ones(ROWS))
    times = tf.constant(np.arange(ROWS))

    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tps.pool(x, "max", axis=0, **keywords)
        tape.gradient(result, x, result)
        if not keywords.keys() & {"gather", "ranges"}:
            tps.softmax(x, **keywords)
        if "lengths" in keywords:
            tps.window_ranges(times, 3, lengths=keywords["lengths"])

    return run


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64], ids=["int32", "int64"])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_eager_calls_leave_indices_on_the_card_and_do_not_drain_it(grouping, dtype, card):
    run = every_op(GROUPINGS[grouping], dtype)
    counted = counter(card)
    run()
    counts = counted()
    assert counts.launches > 0
    assert counts.waits == 0
    assert (counts.downloaded_bytes, counts.uploaded_bytes) == (0, 0)


def test_a_graph_copies_nothing_for_the_numbers_that_the_host_reads(card):
    @tf.function(autograph=False)
    def step(x, ids, times):
        with tf.GradientTape() as tape:
            tape.watch(x)
            top = tps.pool(x, "max", ids=ids, num_groups=GROUPS)
        shares = tps.softmax(x, ids=ids, num_groups=GROUPS)
        return tape.gradient(top, x, top), shares, tps.window_ranges(times, 3)

    operands = list(map(tf.constant, [np.ones(ROWS), IDS, np.arange(ROWS)]))
    step(*operands)
    counted = counter(card)
    step(*operands)
    counts = counted()
    assert counts.launches > 0
    assert (counts.downloaded_bytes, counts.uploaded_bytes, counts.waits) == (0, 0, 0)


@pytest.mark.parametrize("grouping", ["lengths", "ranges", "ids", "gather"])
def test_order_statistics_and_rolling_copy_nothing_and_do_not_drain_it(grouping, card):
    @tf.function(autograph=False)
    def step(x, keywords, times):
        median = tps.pool(x, "median", axis=0, **keywords)
        mean = tps.pool(x, "mean", axis=0, skipna=True, min_count=2, **keywords)
        # The rest of rolling has stock gathers, for which these cards have no kernels.
        operands = [times], [times], [], [], [], [], np.int64(3)
        return median, mean, library.ops.partial_sum_rolling_ranges(*operands, "right")

    keywords = on_the_card(GROUPINGS[grouping], tf.int64)
    operands = tf.constant(np.ones(ROWS)), keywords, tf.constant(np.arange(ROWS)[None])
    step(*operands)
    counted = counter(card)
    step(*operands)
    counts = counted()
    assert counts.launches > 0
    assert (counts.downloaded_bytes, counts.uploaded_bytes, counts.waits) == (0, 0, 0)


def run_at_once(function, card):
    """Gives the counts when each call in the function has recorded an event, and its future.

    The streams stand still until then, so a call that kept its thread would stop the others.
    """
    counted = counter(card)

    def run():
        with tf.device(f"GPU:{card}"):
            return function()

    with ThreadPoolExecutor(1) as thread, streams_held():
        future, deadline = thread.submit(run), time.monotonic() + 30
        while counted().events < CALLS and time.monotonic() < deadline and not future.done():
            time.sleep(0.01)
        counts, was_done = counted(), future.done()
    assert (counts.events, counts.waits, was_done) == (CALLS, 0, False)
    return counts, future


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_a_call_frees_its_thread_while_the_card_works(grouping, card):
    keywords = on_the_card(GROUPINGS[grouping], tf.int64)
    xs = [tf.constant(np.full(ROWS, float(number))) for number in range(CALLS)]
    function = tf.function(
        lambda xs, keywords: [tps.pool(x, "max", axis=0, **keywords) for x in xs]
    )
    function(xs, keywords)
    counted = counter(card)
    early, future = run_at_once(lambda: function(xs, keywords), card)
    results, counts = future.result(), counted()
    assert [np.max(result) for result in results] == list(range(CALLS))
    # Only the size of a result can make work wait for a report.
    assert (early.launches < counts.launches) == ("to count" in grouping)
    assert counts.waits == 0


@pytest.mark.parametrize("bad", [0, CALLS - 1])
def test_each_of_many_pending_calls_reads_its_own_report(bad, card):
    x = tf.constant(np.ones(CALLS))
    function = tf.function(lambda each: [tps.pool(x, "sum", ids=ids) for ids in each])
    each = [tf.constant(np.full(CALLS, number)) for number in range(CALLS)]
    function(each)
    results = run_at_once(lambda: function(each), card)[1].result()
    assert [result.shape[0] for result in results] == list(range(1, CALLS + 1))

    function = tf.function(lambda each: [tps.pool(x, "sum", lengths=lengths) for lengths in each])
    each = [tf.constant(np.array([number])) for number in range(CALLS)]
    function(each)
    each[bad] = tf.constant(np.array([-7]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"lengths\[0\] = -7 is negative"):
        run_at_once(lambda: function(each), card)[1].result()


@pytest.mark.parametrize(
    ("name", "sound", "bad", "others"),
    [
        ("lengths", [2, 1], [2, 9], {}),
        ("ranges", [[0, 2], [1, 3]], [[0, 2], [1, 9]], {}),
        ("ids", [1, 0, 1], [1, 9, 0], {"num_groups": 2}),
    ],
)
def test_running_out_of_memory_at_any_point_leaves_nothing_behind(name, sound, bad, others, card):
    x, sound, bad = (tf.constant(np.array(each)) for each in ([1.0, 1.0, 1.0], sound, bad))
    with tf.device("CPU"):
        others = {key: tf.constant(np.int64(value)) for key, value in others.items()}
    gc.collect()  # the tensors of earlier tests
    for number in itertools.count():
        counted = counter(card)
        with pytest.raises(tf.errors.OpError) as caught, allocation_refused(number):
            tps.pool(x, "max", **{name: bad}, **others)
        if caught.type is not tf.errors.ResourceExhaustedError:
            break
        # Had this call got the other's flag, it would wait to look for a bad index.
        result = tps.pool(x, "max", **{name: sound}, **others)
        assert counted().waits == 0
        assert result.numpy().tolist() == [1, 1]
        del result
        assert counted().blocks == 0
    assert number > 0
    assert f"{name}[1] = " in caught.value.message
    assert counted().blocks == 0
