"""Weights for heads and features, and weighted moments. test_routes.py has the random problems."""

import itertools

import numpy as np
import oracle
import pytest
import tensorflow as tf
from test_rows import UNKNOWN
from test_vectorize import assert_vectorizes

import tf_partial_sum as tps

INF, NAN = np.inf, np.nan


def unknown_under_xla(function, *arguments):
    tensors = tf.nest.map_structure(tf.constant, arguments)
    specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None] * a.shape.rank, a.dtype), tensors)
    results = tf.function(function, specs, autograph=False, jit_compile=True)(*tensors)
    return [result.numpy() for result in results]


def with_gradients(x, weights, *arguments, **keywords):
    with tf.GradientTape() as tape:
        tape.watch([x, weights])
        result = tps.pool(x, *arguments, weights=weights, **keywords)
    return [result, *tape.gradient(result, [x, weights])]


SHAPES = [(1, 6), (2, 6, 1), (1, 6, 3), (2, 6, 3, 1), (1, 6, 1, 4)]


@pytest.mark.parametrize(
    ("shape", "route"),
    [
        *itertools.product(SHAPES, ["sizes", "ranks", "xla"]),
        (SHAPES[2], "portable_sizes"),
        (SHAPES[4], "portable_ranks"),
    ],
    ids=str,
)
def test_a_1_that_only_the_run_reveals(shape, route, random):
    run = (UNKNOWN | {"xla": unknown_under_xla})[route]
    x, logits = np.float32(random.normal(size=(2, 6, 3, 4))), random.normal(size=shape)
    keywords = {"lengths": np.array([[2, 4], [3, 2]]), "mask": np.arange(6)[None] != 1}
    result, *gradients = run(
        lambda x, logits, given: with_gradients(x, logits, "attention", **given),
        x,
        logits + 1.7e9,  # which float32 would round to one value
        keywords,
    )
    keywords["weights"] = logits
    np.testing.assert_allclose(result, oracle.pool(x, "attention", 1, **keywords), 1e-5, 1e-6)
    expected = oracle.gradients(x, "attention", 1, np.ones(result.shape), **keywords)
    for gradient, wanted in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("keywords", [{"ranges": [[0, 2]]}, {"ids": [0, 0], "gather": [0, 1]}])
def test_float64_logits_in_a_list(keywords, run):
    def compute(x, logits):
        return tps.pool(x, ["attention", "count", "last"], weights=logits, **keywords)

    found = run(compute, np.float32([[0, 0], [1, 1]]), 1.7e9 + np.array([[0, 5], [5, 0]]))
    share = 1 / (1 + np.exp(-5))
    np.testing.assert_allclose(found, [[[share, 1 - share]], [[2, 2]], [[1, 1]]], 1e-5)


def test_each_head_is_empty_by_itself(run):
    def compute(x):
        return [
            tps.pool(x, name, lengths=[2], weights=[[idle, 1.0]] * 2, empty=-1)[0]
            for name, idle in [("mean", 0), ("std", 0), ("attention", -INF)]
        ]

    found = run(compute, [[[1.0], [2.0]], [[3.0], [8.0]]])
    assert np.squeeze(found).tolist() == [[-1, 5], [-1, 3], [-1, 5]]


@pytest.mark.parametrize("keywords", [{"lengths": [40]}, {"ranges": [[0, 40], [3, 37]]}])
@pytest.mark.parametrize("name", ["var", "std"])
def test_weighted_moments_under_a_large_mean_and_with_zero_weights(name, keywords, random, run):
    x, weights = np.float32(1e6 + random.normal(size=40)), np.float32(random.random(40))
    x[0], weights[:1], weights[16:32] = -1e9, 0, 0
    found = run(lambda x, weights: with_gradients(x, weights, name, **keywords), x, weights)
    keywords = {key: np.array(index) for key, index in keywords.items()} | {"weights": weights}
    expected = oracle.pool(x, name, 0, **keywords)
    expected = [expected, *oracle.gradients(x, name, 0, np.ones(len(expected)), **keywords)]
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 2e-5, 1e-6)


def test_a_negative_weight_or_an_unweighted_nan_spoils_the_variance_of_its_group(run):
    def compute(x):
        return tps.pool(x, "var", lengths=[2, 2, 2], weights=[3, -1, 1, 0, 3, 1])

    np.testing.assert_allclose(run(compute, [1, 2, 1, NAN, 0, 4]), [NAN, NAN, 3], 1e-6)


def test_the_gradient_of_a_result_that_ignores_the_weights(run):
    def compute(x, weights):
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            _, last = tps.pool(x, ["sum", "last"], weights=weights)
        return tape.gradient(last, [x, weights], unconnected_gradients="zero")

    assert np.array(run(compute, [1.0, 2.0], [3.0, 4.0])).tolist() == [[0, 1], [0, 0]]


def test_ragged_weights():
    x = tf.ragged.constant([[[1.0, 2], [3, 4]], [[5, 6]]], ragged_rank=1)
    lists = [[[1, 0], [1, 2]], [[2, 1]]]
    uniform = x.with_values(tf.RaggedTensor.from_uniform_row_length([1, 0, 1, 2, 2, 1], 2))
    for weights in (lists, tf.ragged.constant(lists, ragged_rank=1), uniform):
        assert tps.pool(x, "sum", weights=weights).numpy().tolist() == [[4, 8], [10, 6]]
    with pytest.raises(ValueError, match=r"weights of shape .* with ragged_rank=1"):
        tps.pool(x, "sum", weights=tf.ragged.constant(lists))


def test_a_masked_array_of_weights_for_a_whole_batch():
    weights = np.ma.array([[[1, 2], [9, 9]]], mask=[[[0, 0], [0, 1]]])
    sums = tps.pool(np.ones((2, 2, 2)), "sum", weights=weights, mask=[[True, False]])
    assert sums.numpy().tolist() == [[1, 2], [1, 2]]
    with pytest.raises(ValueError, match="weights is a NumPy masked array"):
        tps.pool(np.ones((2, 2, 2)), "sum", weights=weights, mask=[[True, False], [True, True]])


def test_a_vectorized_map(random):
    x = tf.constant(random.normal(size=(2, 5, 3, 2)))
    assert_vectorizes(
        lambda weights: with_gradients(x, weights, "std", axis=1),
        tf.constant(random.random((3, 1, 5, 3, 1))),
    )


def test_the_last_1s_of_weights_are_not_repeated():
    def pool(table, weights):
        return tps.pool(table, "sum", weights=weights, gather=np.zeros(100, int))

    specs = tf.TensorSpec([5, 4, 16]), tf.TensorSpec([100, 4, 1])
    ops = tf.function(pool).get_concrete_function(*specs).graph.get_operations()
    assert max(output.shape.num_elements() for op in ops for output in op.outputs) == 400


@pytest.mark.usefixtures("cpu_target")
@pytest.mark.parametrize("width", [257, 771, 2**18 + 3])
def test_a_dot_of_long_heads_is_as_accurate_as_a_sum(width):
    x = np.full((2, 2, width), 0.1, np.float32)
    products = tps.dot(np.ones_like(x[:1]), x, lengths=[2])
    np.testing.assert_allclose(products, x.sum(-1, np.float64), rtol=1e-5)


@pytest.mark.usefixtures("cpu_target")
def test_the_gradient_of_the_weights_of_long_rows_far_from_0(random):
    x = random.normal(100, 1, (32, 4099)).astype(np.float32)
    weights = tf.ones([32])
    with tf.GradientTape() as tape:
        tape.watch(weights)
        mean = tps.pool(x, "mean", lengths=[32], weights=weights)
    expected = (x - x.mean(0, np.float64)).sum(1) / 32
    np.testing.assert_allclose(tape.gradient(mean, weights), expected, atol=1e-3)


@pytest.mark.parametrize("keywords", [{"ids": [1, 0, -1, 1, 1]}, {"ranges": [[0, 2], [3, 5]]}])
@pytest.mark.parametrize("name", ["sqrt_n", "std"])
def test_heads_that_take_turns_over_a_few_rows_of_a_table(name, keywords, random):
    table = np.float32(random.normal(size=(200, 2, 3)))
    weights, gather = np.float32(random.random((5, 2))), np.array([199, 7, -1, 7, 50])
    keywords = {key: np.array(index) for key, index in keywords.items()} | {"gather": gather}
    operands = tf.constant(table), tf.constant(weights)
    result, of_table, of_weights = with_gradients(*operands, name, **keywords)
    assert of_table.indices.numpy().tolist() == [7, 50, 199]
    keywords["weights"] = weights
    expected = oracle.pool(table, name, 0, **keywords)
    expected = [expected, *oracle.gradients(table, name, 0, np.ones(expected.shape), **keywords)]
    found = result, tf.convert_to_tensor(of_table), of_weights
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5)


@pytest.mark.usefixtures("cpu_target")
@pytest.mark.parametrize(("heads", "width"), [(1, 100), (3, 20), (6, 12), (9, 3), (17, 32)])
def test_attention_over_a_table_in_groups_of_any_length(heads, width, random):
    lengths = np.array([0, 1, 3, 70, 700, 4])
    table = np.float32(random.normal(size=(50, heads, width)))
    logits = np.float32(random.normal(size=(lengths.sum(), heads)))
    upstream = np.float32(random.normal(size=(len(lengths), heads, width)))
    logits[1:4, -1], upstream[0], upstream[2, -1] = -INF, NAN, NAN  # these are empty
    keywords = {"lengths": lengths, "gather": random.integers(0, 50, lengths.sum())}
    sources = [tf.constant(table), tf.constant(logits)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = tps.pool(sources[0], "attention", weights=sources[1], **keywords)
    found = [result, *map(tf.convert_to_tensor, tape.gradient(result, sources, upstream))]
    keywords["weights"] = logits
    expected = [oracle.pool(table, "attention", 0, **keywords)]
    expected += oracle.gradients(table, "attention", 0, np.nan_to_num(upstream), **keywords)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5)
