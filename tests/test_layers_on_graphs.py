"""gather, like, heads, queries and GroupBroadcast, against the oracle and in their mistakes."""

import keras
import numpy as np
import oracle
import problems
import pytest
import tensorflow as tf
from test_layers import BATCHES, PADDED, Draw, close, mask_of, masked

from tf_partial_sum.layers import (
    AttentionPooling,
    EmbeddingBag,
    GroupBroadcast,
    GroupPooling,
    GroupSoftmax,
)

DISJOINT = ["splits", "lengths", "ids", "whole"]


def draw_table(random, draw):
    """The last row is masked and the one before it is never used. Both hold NaN."""
    table = np.concatenate([random.normal(size=(5, 4)), np.full((2, 4), np.nan)]).astype("f")
    gather = np.where(
        draw.unused, random.choice([-1, 5, 99], draw.front), random.integers(0, 5, draw.front)
    )
    return masked(table, np.arange(7) < 6), np.where(draw.carried, gather, 6)


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_group_pooling_with_gather(grouping, random):
    for batch in BATCHES:
        draw = Draw(random, grouping, batch)
        table, gather = draw_table(random, draw)
        result = GroupPooling(["mean", "max"])(table, gather=gather, **draw.keywords)
        draw.assert_pooled(result, table.numpy(), ["mean", "max"], gather=gather)
        assert mask_of(result) == draw.output_mask
        kept = GroupPooling(mask_empty=False)(table, gather=gather, **draw.keywords)
        assert mask_of(kept) is None


def attention_in_stock_ops(layer, draw, rows, query):
    """One group and one head at a time. Returns the flat results, and the scores."""
    results, scores, heads = [], np.zeros((*draw.front, 2)), (slice(0, 2), slice(2, 4))
    for where, group, places in oracle.each_group(draw.front, draw.axis, **draw.for_oracle):
        x = tf.gather(rows[where], np.int64(places))
        keys = tf.tanh(x @ layer.kernel + layer.bias) if layer.units else x
        if query is None:
            logits = keys @ layer.query
        else:
            own = tf.reshape(query[where], [-1, query.shape[-1]])[group]
            products = keys * (own[None] @ layer.query_kernel)
            width = keys.shape[-1] // 2
            logits = tf.reduce_sum(tf.reshape(products, [-1, 2, width]), -1) / np.sqrt(width)
        shares = tf.nn.softmax(logits, 0) if len(places) else logits
        scores[where][places] = shares
        results += [
            tf.reduce_sum(x[:, part] * shares[:, at, None], 0) for at, part in enumerate(heads)
        ]
    return tf.concat(results, 0), scores


@pytest.mark.parametrize(
    ("grouping", "asks"),
    [*((each, False) for each in problems.GROUPINGS), *((each, True) for each in DISJOINT)],
)
@pytest.mark.parametrize("gathers", [False, True])
def test_attention_with_heads(grouping, asks, gathers, random):
    for batch, units in zip(BATCHES, random.permutation([None, 6]), strict=True):
        draws = (Draw(random, grouping, batch) for _ in range(100))
        draw = next(each for each in draws if not each.unused.all())
        layer = AttentionPooling(units, num_heads=2)
        table, gather = draw_table(random, draw)
        if gathers:
            inputs, keywords = table, draw.keywords | {"gather": gather}
        else:
            inputs = masked(table.numpy()[np.where(draw.unused, 5, gather)], draw.carried)
            keywords = dict(draw.keywords)
        has_rows, query = draw.pool(np.ones(draw.front), "count")[..., None] > 0, None
        if asks:
            query = np.where(has_rows, random.normal(size=(*has_rows.shape[:-1], 3)), np.nan)
            keywords["query"] = query = tf.constant(query, tf.float32)
        upstream = random.normal(size=(*has_rows.shape[:-1], 4)).astype("f")
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(sources := [inputs, *[query] * asks])
            result = layer(inputs, **keywords)
            rows = tf.gather(table, gather.clip(0, 6)) if gathers else inputs
            clean = tf.where(has_rows, query, 0) if asks else None
            expected, scores = attention_in_stock_ops(layer, draw, rows, clean)
            expected = tf.reshape(expected, result.shape)
        close(result, expected, scale=1)
        assert mask_of(result) == draw.output_mask
        for ours, theirs in zip(
            *(
                tape.gradient(each, sources + layer.weights, upstream, "zero")
                for each in (result, expected)
            ),
            strict=True,
        ):
            theirs = tf.convert_to_tensor(theirs)
            assert np.isfinite(theirs).all()
            close(tf.convert_to_tensor(ours), theirs, scale=1)
        if "ranges" not in keywords:
            _, shares = layer(inputs, return_attention_scores=True, **keywords)
            close(shares, scores, scale=1)
            assert mask_of(shares) == draw.for_oracle["mask"].tolist()


@pytest.mark.parametrize("units", [None, 8])
@pytest.mark.parametrize("asks", [False, True])
def test_attention_builds_nothing_of_edges_times_features(asks, units):
    layer, edges = AttentionPooling(units, num_heads=2), tf.TensorSpec([101], tf.int32)

    @tf.function
    def gradients(nodes, senders, receivers):
        with tf.GradientTape() as tape:
            tape.watch(nodes)
            more = {"query" if asks else "like": nodes}
            result = layer(nodes, gather=senders, ids=receivers, **more)
        return tape.gradient(result, [nodes, *layer.weights])

    graph = gradients.get_concrete_function(tf.TensorSpec([7, 8]), edges, edges).graph
    shapes = [out.shape for op in graph.get_operations() for out in op.outputs]
    on_edges = [shape.num_elements() for shape in shapes if shape.rank and shape[0] == 101]
    assert max(on_edges) == 101 * 2
    spreads = [op for op in graph.get_operations() if op.type == "PartialSum>Spread"]
    assert {op.get_attr("sparse") for op in spreads} == {False}


def test_only_a_variable_gets_a_sparse_gradient_from_a_traced_layer():
    table, layer = tf.Variable([[1.0], [2.0], [4.0]]), GroupPooling("sum")

    @tf.function
    def gradient(is_computed):
        with tf.GradientTape() as tape:
            x = table * 2 if is_computed else table
            result = layer(x, gather=[2, 0, 2], lengths=[3])
        return tape.gradient(result, x)

    assert gradient(True).numpy().tolist() == [[1], [0], [2]]
    assert sorted(gradient(False).indices.numpy()) == [0, 2]


def test_the_mask_of_a_query_is_passed_on():
    nodes = masked(np.float32([[[1], [1], [np.nan]]]), [[True, True, False]])
    result = AttentionPooling(mask_empty=False)(nodes, query=nodes, ids=[[1, 2, -1]])
    assert mask_of(result) == [[True, True, False]]
    assert result.numpy().tolist() == [[[0], [1], [1]]]


def test_one_query_for_two_groups_is_refused_when_only_a_run_can_tell():
    layer, spec = AttentionPooling(), tf.TensorSpec([None, 3])
    traced = tf.function(lambda query: layer(ROWS, query=query, lengths=[2, 3]), [spec])
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(ROWS[:1])


def test_ragged_attention_gives_what_lengths_give(random):
    values, query = random.normal(size=(5, 4)).astype("f"), random.normal(size=(3, 2))
    layer, keywords = (
        AttentionPooling(num_heads=2),
        {"query": query, "return_attention_scores": True},
    )
    expected, shares = layer(values, lengths=[3, 0, 2], **keywords)
    places = tf.ragged.constant([[0, 1, 2], [], [3, 4]])
    for result, scores in (
        layer(tf.gather(values, places), **keywords),
        layer(values, gather=places, **keywords),
    ):
        close(result, expected)
        close(scores.values, shares)
        assert scores.row_lengths().numpy().tolist() == [3, 0, 2]


@pytest.mark.parametrize("grouping", problems.GROUPINGS)
def test_group_broadcast(grouping, random):
    for batch in BATCHES * 2:
        draw = Draw(random, grouping, batch)
        groups = draw.pool(np.ones(draw.front), "count").shape
        x, is_real = random.normal(size=(*groups, 3)).astype("f"), random.random(groups) < 0.7
        keywords = {key: value for key, value in draw.keywords.items() if key != "num_groups"}
        like = masked(np.zeros((*draw.front, 5)), draw.carried)

        def transposed(upstream, draw=draw):
            rows = np.zeros((*draw.front, upstream.shape[-1]))
            return oracle.gradients(rows, "sum", draw.axis, upstream, **draw.for_oracle)[0]

        result = GroupBroadcast()(x, like=like, **keywords)
        close(result, transposed(x), scale=1)
        assert mask_of(result) == draw.for_oracle["mask"].tolist()
        result = GroupBroadcast()(
            masked(np.where(is_real[..., None], x, np.nan), is_real), like=like, **keywords
        )
        close(result, transposed(x * is_real[..., None]), scale=1)
        assert mask_of(result) == (transposed(is_real[..., None] * 1.0)[..., 0] > 0).tolist()


def test_group_broadcast_along_an_axis_and_to_ragged_rows():
    x = np.float32([[1, 2], [3, 4]])
    result = GroupBroadcast(-1)(x, lengths=[2, 1], like=np.zeros((2, 4)))
    assert result.numpy().tolist() == [[1, 1, 2, 0], [3, 3, 4, 0]]
    like = tf.ragged.constant([[7, 7], [7]])
    assert GroupBroadcast()(x, like=like).to_list() == [[[1, 2], [1, 2]], [[3, 4]]]
    assert GroupBroadcast().compute_output_shape((5, 2)) == (5, None, 2)


LAYERS = {
    "GroupPooling": lambda: (GroupPooling(), np.ones((1, 3, 2), "f")),
    "AttentionPooling": lambda: (AttentionPooling(), np.ones((1, 3, 2), "f")),
    "EmbeddingBag": lambda: (EmbeddingBag(2, 2), np.ones((1, 3), int)),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_like_gives_the_number_of_groups_and_its_mask(make):
    layer, x = make()
    like = masked(np.zeros((1, 4, 7)), [[True, False, True, True]])
    result = layer(x, ids=[[0, 1, 0]], like=like)
    assert result.shape == (1, 4, 2)
    assert mask_of(result) == [[True, False, False, False]]
    symbols = keras.Input(x.shape[1:], dtype=x.dtype.name), keras.Input((3,), dtype="int32")
    assert layer(symbols[0], ids=symbols[1], like=keras.Input((9, 1))).shape == (None, 9, 2)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_count_that_a_functional_model_loses_names_like():
    x, ids = keras.Input((2,)), keras.Input((), dtype="int32")
    lost = keras.ops.shape(x)[0]
    for layer, inputs in ((GroupPooling(), x), (AttentionPooling(), x), (EmbeddingBag(2, 2), ids)):
        with pytest.warns(UserWarning, match="num_groups is None.*like=") as caught:
            layer(inputs, ids=ids, num_groups=lost)
        assert caught[0].filename == __file__
        layer(inputs, ids=ids)
        layer(inputs, ids=ids, num_groups=None, like=x)
    with pytest.warns(UserWarning, match="num_rows is None.*like="):
        GroupBroadcast()(x, lengths=ids, num_rows=lost)
    GroupSoftmax()(x, ids=ids, num_groups=lost)
    GroupPooling()(np.ones((1, 2)), ids=[0], num_groups=None)


ROWS, IDS = PADDED[0], [0, 1, 0, 1, 1]


def asked_twice():
    layer = AttentionPooling()
    layer(ROWS, ids=IDS)
    layer(ROWS, ids=IDS, query=ROWS)


MISTAKES = {
    "not both": lambda: GroupPooling()(ROWS, ids=IDS, like=ROWS, num_groups=5),
    "like or num_rows": lambda: GroupBroadcast()(ROWS, ids=IDS, like=ROWS, num_rows=5),
    "like goes with ids": lambda: GroupPooling()(ROWS, lengths=[5], like=ROWS),
    "on axis 1": lambda: GroupPooling()(PADDED, ids=[IDS, IDS], like=np.ones(2)),
    "Reshape a padded batch": lambda: GroupPooling()(keras.layers.Masking()(PADDED), gather=[0]),
    "must divide the 3 features": lambda: AttentionPooling(num_heads=2)(PADDED),
    "must divide the 4 units": lambda: AttentionPooling(4, 3)(PADDED, query=np.ones((2, 1))),
    "num_heads must be 1 or more": lambda: AttentionPooling(num_heads=0),
    "built without a query": asked_twice,
    "take no query": lambda: AttentionPooling()(ROWS, ranges=[[0, 2]], query=ROWS[:1]),
    "give no scores": lambda: AttentionPooling()(
        ROWS, ranges=[[0, 2]], return_attention_scores=True
    ),
    "one vector for each group": lambda: AttentionPooling()(ROWS, lengths=[2, 3], query=ROWS),
    "needs num_rows or a mask": lambda: GroupBroadcast()(ROWS),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_its_remedy(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize("make", [GroupPooling, AttentionPooling])
@pytest.mark.parametrize("index", [-1, 5])
def test_a_bad_gather_is_reported_beside_a_keras_mask(make, index):
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"gather\[1\] = {index}"):
        make()(masked(ROWS, [False] * 5), gather=[0, index], lengths=[2])
