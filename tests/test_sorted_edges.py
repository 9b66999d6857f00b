"""The calls over one graph share one sort of its edges, which changes no result and no error."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import runner
from tensorflow.python.eager import context

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

NODES, EDGES = 30, 211

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture(autouse=True)
def small_graphs_share_too(tune):
    tune(most_edges_sorted_by_each=0)


def sort_edges(ids, gather, masks, by_rows):
    return library.ops.partial_sum_sort_edges(ids, gather, masks, by_rows).numpy()


def draw_edges(random, dtype=np.int32):
    """Those that are not used have bad indices."""
    ids, gather = random.integers(-1, NODES, EDGES, dtype), random.integers(0, NODES, EDGES, dtype)
    mask = random.random(EDGES) < 0.8
    return {"ids": ids, "gather": np.where(mask & (ids >= 0), gather, -7), "mask": mask}


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("bound", [1, 3, 20_000, 2**31 - 1])
@pytest.mark.parametrize("looked_up", [0, 2**20])
@pytest.mark.parametrize("edges", ["all used", "some unused", "a hub"])
def test_the_op_is_a_stable_sort(edges, looked_up, bound, by_rows, random, tune):
    tune(most_values_looked_up=looked_up)
    ids, gather = random.integers(0, bound, 100_000), random.integers(0, bound, 100_000, np.int32)
    mask = np.ones(len(ids), bool)
    if edges == "some unused":
        ids[random.random(len(ids)) < 0.1], mask = -1, random.random(len(ids)) < 0.9
    if edges == "a hub":
        ids[::2], gather[::2] = bound // 2, bound // 3
    if bound == 1:
        ids[0] = 1  # sorted ids would be left as they are
    keys, values = (gather, ids) if by_rows else (ids, gather)
    used = np.flatnonzero(mask & (ids >= 0))
    order = used[np.argsort(keys[used], kind="stable")]
    expected = np.full((3, len(ids)), -1)
    expected[:, : len(order)] = keys[order], values[order], order
    masks = [] if mask.all() else [mask]
    np.testing.assert_array_equal(sort_edges(ids, gather, masks, by_rows), expected)


def two_layers(jit_compile, random):
    """A training step, whose sizes only a run reveals, and its arguments."""
    inputs = [keras.Input((8,)), keras.Input((), dtype="int32"), keras.Input((), dtype="int32")]
    nodes, edges = keras.layers.Dense(8)(inputs[0]), {"gather": inputs[1], "ids": inputs[2]}
    nodes = keras.layers.Dense(8)(tps.layers.GroupPooling("mean")(nodes, like=nodes, **edges))
    model = keras.Model(inputs, tps.layers.AttentionPooling(None, 2)(nodes, query=nodes, **edges))

    def step(*inputs):
        with tf.GradientTape() as tape:
            outputs = model(list(inputs))
        return tape.gradient(outputs, model.trainable_weights)

    specs = [tf.TensorSpec(each.shape, each.dtype) for each in inputs]
    arrays = np.ones((NODES, 8), np.float32), *random.integers(0, NODES, (2, EDGES), np.int32)
    return tf.function(step, specs, jit_compile=jit_compile), list(map(tf.constant, arrays))


def test_two_layers_sort_once_each_way(random):
    step, arguments = two_layers(False, random)
    with context.collect_graphs() as graphs:
        step(*arguments)
    sorts = [node for node in graphs[-1].node if node.op == "PartialSum>SortEdges"]
    assert sorted(node.attr["by_rows"].b for node in sorts) == [False, True]


@pytest.mark.parametrize(("most", "sorts"), [(EDGES - 1, [b"groups", b"rows"]), (EDGES, [])])
def test_two_layers_sort_once_each_way_under_xla_unless_edges_are_few(most, sorts, random, tune):
    tune(most_edges_sorted_by_each=most)
    step, arguments = two_layers(True, random)
    program = step.experimental_get_compiler_ir(*arguments)("optimized_hlo")
    keys = [bytes.fromhex(key.replace("\\", "")) for key in re.findall(r'by = "(.*?)"', program)]
    assert sorted(keys) == sorts


def with_gradients(name):
    def compute(x, weights, edges):
        weights = weights if name in ("attention", "sum", "std") else None
        sources = [x] if weights is None else [x, weights]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = tps.pool(x, name, weights=weights, num_groups=NODES, **edges)
            loss = result**2
        return [result, *map(tf.convert_to_tensor, tape.gradient(loss, sources))]

    return compute


@pytest.mark.parametrize("route", ["graph", "xla"])
@pytest.mark.parametrize("name", ["mean", "max", "last", "sum", "attention", "std"])
def test_the_bits_are_those_of_a_call_that_sorts_for_itself(name, route, random):
    x, weights = (
        np.float32(random.normal(size=(NODES, 2, 9))),
        np.float32(random.random((EDGES, 2))),
    )
    arguments = with_gradients(name), x, weights, draw_edges(random, np.int64)
    library.strategies_taken()
    expected = runner("eager")(*arguments)
    assert "presorted" not in library.strategies_taken()
    found = runner(route)(*arguments)
    assert "presorted" in library.strategies_taken()
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("route", ["graph", "xla"])
def test_a_gradient_takes_the_edges_by_row(route, random):
    def gradient(x, edges):
        with tf.GradientTape() as tape:
            tape.watch(x)
            sums = tps.pool(x, "sum", num_groups=NODES, **edges)
        return tf.convert_to_tensor(tape.gradient(sums, x))

    edges = draw_edges(random)
    edges["ids"] = np.sort(edges["ids"].clip(0))  # so no call takes them by group
    edges["gather"] = edges["gather"].clip(0)
    library.strategies_taken()
    found = runner(route)(gradient, np.ones(NODES), edges)
    assert "presorted" in library.strategies_taken()
    assert found.tolist() == np.bincount(edges["gather"], edges["mask"], NODES).tolist()


@pytest.mark.parametrize("most", [0, 4096], ids=["shared", "own"])
@pytest.mark.parametrize("rows", [NODES + 2, 2 * EDGES])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_dense_gradient_has_zeros_in_the_rows_that_no_edge_reads(
    is_weighted, rows, most, random, tune
):
    def gradient(x, weights, upstream, edges):
        with tf.GradientTape() as tape:
            tape.watch(x)
            given = weights if is_weighted else None
            sums = tps.pool(x, "sum", weights=given, num_groups=NODES, **edges)
        return tape.gradient(sums, x, upstream)

    tune(most_edges_sorted_by_each=most)
    edges, expected = draw_edges(random), np.zeros((rows, 19), "f")
    edges["gather"] += 1  # which leaves out the first row and the last
    weights = random.integers(1, 2 + 3 * is_weighted, EDGES).astype("f")
    upstream = random.integers(1, 9, (NODES, 19)).astype("f")
    found = runner("xla")(gradient, np.ones_like(expected), weights, upstream, edges)
    used = edges["gather"] > 0
    np.add.at(expected, edges["gather"][used], upstream[edges["ids"][used]] * weights[used, None])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("route", ["graph", "xla"])
def test_a_bad_index_is_named_where_the_caller_has_it(route):
    def pool(edges):
        return tps.pool(np.ones((4, 2)), "mean", num_groups=3, **edges)

    def gradient(edges):
        x = tf.ones((4, 2))
        with tf.GradientTape() as tape:
            tape.watch(x)
            sums = tps.pool(x, "sum", num_groups=3, **edges)
        return tf.convert_to_tensor(tape.gradient(sums, x, tf.ones((3, 2))))

    sound = {"ids": [2, 0, 1, 0], "gather": [3, 2, 1, 0], "mask": [True, True, False, True]}
    for function in map(tf.function(jit_compile=route == "xla"), (pool, gradient)):
        for name, at, value in [
            *(("gather", 1, value) for value in (4, -1, 2**40)),
            *(("ids", at, value) for at, value in [(0, 3), (2, 3), (1, 2**31 - 1), (3, 2**40)]),
        ]:
            edges = {key: np.array(index) for key, index in sound.items()}
            edges[name][at] = value
            message = re.escape(f"{name}[{at}] = {value} is not")
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                function(edges)


def test_sizes_that_differ_are_left_for_the_call_to_report():
    spec = tf.TensorSpec([None], tf.int32)

    @tf.function(input_signature=[spec, spec])
    def pool(ids, gather):
        return tps.pool(np.ones((4, 2)), "sum", ids=ids, gather=gather, num_groups=3)

    with pytest.raises(tf.errors.InvalidArgumentError, match="ids has 3 entries for the 2 rows"):
        pool([2, 0, 1], [0, 1])


def test_a_dynamic_number_of_edges_under_xla():
    @tf.function(jit_compile=True)
    def pool(ids, gather):
        ids, gather = tf.boolean_mask(ids, gather != 2), tf.boolean_mask(gather, gather != 2)
        return tps.pool([1.0, 2, 4, 8], "sum", ids=ids, gather=gather, num_groups=3)

    assert pool(tf.constant([2, 0, 1, 0]), tf.constant([3, 2, 1, 0])).numpy().tolist() == [1, 2, 8]
