"""`pack` with several fields, row targets and weights, from memory and from a stream."""

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_partial_sum as tps

OFFSETS = {"edges": "atoms", "root": "atoms"}


def draw_graphs(random, count=11):
    sizes = random.integers(1, 6, count)
    return {
        "atoms": [random.standard_normal((size, 2), "f") for size in sizes],
        "edges": [random.integers(0, size, (random.integers(4), 2), np.uint8) for size in sizes],
        "number": list(range(count)),
        "root": [int(random.integers(size)) for size in sizes],
    }


def streamed(parts):
    """A dataset from a dict or tuple of lists, whose elements have any number of rows."""
    columns = flat_columns(parts)
    specs = [
        tf.TensorSpec([None, *first.shape[1:]][: first.ndim], first.dtype)
        for first in (np.asarray(column[0]) for column in columns)
    ]
    return tf.data.Dataset.from_generator(
        lambda: (shaped_like(parts, iter(entries)) for entries in zip(*columns, strict=True)),
        output_signature=shaped_like(parts, iter(specs)),
    )


def flat_columns(parts):
    if isinstance(parts, list):
        return [parts]
    children = parts.values() if isinstance(parts, dict) else parts
    return [column for part in children for column in flat_columns(part)]


def shaped_like(parts, entries):
    if isinstance(parts, dict):
        return {key: shaped_like(part, entries) for key, part in parts.items()}
    if isinstance(parts, tuple):
        return tuple(shaped_like(part, entries) for part in parts)
    return next(entries)


def end_to_end(arrays, multiple, padding=0):
    rows = np.concatenate(arrays)
    widths = [(0, -len(rows) % (multiple or 1))] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, widths, constant_values=padding)


@pytest.mark.parametrize("multiple", [None, 8])
@pytest.mark.parametrize("source", ["memory", "stream", "dataset beside targets"])
def test_batches_of_graphs(source, multiple, random):
    graphs = draw_graphs(random)
    labels = [random.integers(1, 9, len(atoms)) for atoms in graphs["atoms"]]
    sizes, weights = random.normal(size=11), random.uniform(1, 2, 11)
    keywords = {"batch_size": 4, "shuffle": True, "seed": 1, "pad_multiple": multiple}
    if source == "stream":
        sequences = streamed((graphs, {"size": list(sizes), "label": labels}, list(weights)))
    else:
        sequences = graphs if source == "memory" else streamed(graphs)
        keywords |= {"targets": {"size": sizes}, "row_targets": {"label": labels}}
        keywords |= {"sample_weights": weights}
    seen = []
    for inputs, targets, by_output in tps.pack(sequences, offsets=OFFSETS, **keywords):
        chosen = inputs["number"].numpy().tolist()
        atoms, edges, roots = ([graphs[key][at] for at in chosen] for key in ("atoms", *OFFSETS))
        lengths = list(map(len, atoms))
        starts = np.cumsum([0, *lengths[:-1]])
        shifted = [pairs.astype(int) + start for pairs, start in zip(edges, starts, strict=True)]
        expected = {
            "atoms": end_to_end(atoms, multiple),
            "atoms_lengths": lengths,
            "edges": end_to_end(shifted, multiple, -1),
            "edges_lengths": list(map(len, edges)),
            "number": chosen,
            "root": roots + starts,
        }
        for actual, wanted in [
            (inputs, expected),
            (targets, {"label": end_to_end([labels[at] for at in chosen], multiple)}),
            (by_output, {"label": end_to_end([weights[chosen].repeat(lengths)], multiple)}),
        ]:
            if actual is not inputs:
                wanted["size"] = (sizes if actual is targets else weights)[chosen]
            np.testing.assert_equal({key: each.numpy() for key, each in actual.items()}, wanted)
        seen += chosen
    assert seen != sorted(seen) == list(range(11))


@pytest.mark.parametrize("wrap", [dict, streamed], ids=["memory", "stream"])
def test_drop_remainder_gives_a_static_size(wrap, random):
    dataset = tps.pack(wrap(draw_graphs(random)), batch_size=4, drop_remainder=True)
    assert dataset.element_spec["atoms_lengths"].shape == dataset.element_spec["root"].shape == [4]
    assert [batch["number"].numpy().tolist() for batch in dataset] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_row_numbers_of_a_narrow_type_do_not_wrap():
    graphs = {"atoms": np.zeros((3, 200)), "edges": np.full((3, 1), 199, np.uint8)}
    [batch] = tps.pack(graphs, offsets={"edges": "atoms"})
    assert batch["edges"].numpy().tolist() == [199, 399, 599]


def test_forms_of_fields():
    fields = {
        "arrow": pa.array([[1, 0], []]),
        "edges": [[], []],
        "generated": (size for size in [2, 3]),
        "name": ["a", "bc"],
        "ragged": tf.ragged.constant([[], [5]]),
        "series": pd.Series([None, 1.5], [7, 3]),
        "tensor": tf.constant([True, False]),
    }
    [batch] = tps.pack(fields, offsets={"edges": "arrow"}).as_numpy_iterator()
    expected = {"arrow": [1, 0], "edges": [], "generated": [2, 3], "name": [b"a", b"bc"]}
    expected |= {"ragged": [5], "series": [np.nan, 1.5], "tensor": [True, False]}
    expected |= {"arrow_lengths": [2, 0], "edges_lengths": [0, 0], "ragged_lengths": [0, 1]}
    np.testing.assert_equal({key: each.tolist() for key, each in batch.items()}, expected)
    assert batch["edges"].dtype == np.int64


ROWS = [[1.0, 2.0], [3.0]]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"row_targets": ROWS}, [[1, 2, 3]]),
        ({"row_targets": tuple(ROWS)}, [[1, 2, 3]]),
        ({"row_targets": (ROWS, [[4, 5], [6]])}, [([1, 2, 3], [4, 5, 6])]),
        ({"row_targets": ROWS, "pad_multiple": 4}, [[1, 2, 3, 0], [1, 1, 1, 0]]),
        ({"row_targets": ROWS, "sample_weights": [[4, 5], [6]]}, [[1, 2, 3], [4, 5, 6]]),
        ({"targets": [7, 8], "sample_weights": [4, 5], "pad_multiple": 4}, [[7, 8], [4, 5]]),
        (
            {"targets": {"a": [7, 8], "b": [0, 1]}, "sample_weights": {"b": [4, 5]}},
            [{"a": [7, 8], "b": [0, 1]}, {"a": [1, 1], "b": [4, 5]}],
        ),
        (
            {"targets": [7, 8], "row_targets": ROWS, "pad_multiple": 4},
            [([7, 8], [1, 2, 3, 0]), ([1, 1], [1, 1, 1, 0])],
        ),
        (
            {"targets": [7, 8], "row_targets": ROWS, "sample_weights": ([4, 5], [[6, 0], [9]])},
            [([7, 8], [1, 2, 3]), ([4, 5], [6, 0, 9])],
        ),
        (
            {"targets": [7, 8], "row_targets": ROWS, "sample_weights": (None, [[6, 0], [9]])},
            [([7, 8], [1, 2, 3]), ([1, 1], [6, 0, 9])],
        ),
    ],
)
def test_targets_and_weights(keywords, expected):
    [(_, *rest)] = tps.pack(ROWS, **keywords)
    assert tf.nest.map_structure(lambda each: each.numpy().tolist(), rest) == expected


def test_a_dataset_of_a_fixed_shape_with_targets_of_a_fixed_shape():
    pairs = tf.data.Dataset.from_tensor_slices((np.ones((3, 2, 4)), np.eye(3)))
    [(inputs, targets)] = tps.pack(pairs)
    assert (inputs["values"].shape, inputs["lengths"].numpy().tolist()) == ((6, 4), [2, 2, 2])
    np.testing.assert_array_equal(targets, np.eye(3))


def test_undeclared_shapes_are_read_ahead():
    pairs = tf.data.Dataset.from_generator(
        lambda: [([], [0, 1, 0]), ([[1, 2]], [1, 0, 0])],
        output_signature=(tf.TensorSpec(None),) * 2,
    )
    batches = tps.pack(pairs.apply(tf.data.experimental.assert_cardinality(2)))
    assert len(batches) == 1
    for _ in range(2):
        [(inputs, targets)] = batches
        assert inputs["values"].numpy().tolist() == [[1, 2]]
        assert targets.numpy().tolist() == [[0, 1, 0], [1, 0, 0]]


def test_reading_ahead_loses_nothing_of_a_source_that_cannot_start_again():
    once = ([[number]] * number for number in range(4))
    source = tf.data.Dataset.from_generator(lambda: once, output_signature=tf.TensorSpec(None))
    [batch] = tps.pack(source.prefetch(2))
    assert batch["lengths"].numpy().tolist() == [0, 1, 2, 3]
    assert batch["values"].numpy().tolist() == [[1], [2], [2], [3], [3], [3]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_endless_dataset_streams(shuffle):
    endless = tf.data.Dataset.counter().map(lambda number: tf.fill([number % 3 + 1], number))
    [batch] = tps.pack(endless, batch_size=8, shuffle=shuffle, seed=0).take(1)
    numbers = tps.pool(batch["values"], "first", lengths=batch["lengths"]).numpy()
    assert (numbers % 3 + 1 == batch["lengths"].numpy()).all()
    assert (numbers.tolist() != list(range(8))) == shuffle


@pytest.mark.parametrize("stray", [2, -1])
def test_a_row_number_outside_its_example_names_the_example(stray):
    graphs = {
        "atoms": [[0.0] * size for size in (9, 3, 1, 2, 9)],
        "edges": [[[0, 8]], [[1, 2]], [[0, 0]], [[0, 1], [1, stray]], [[0, 0]]],
    }
    keywords = {"offsets": {"edges": "atoms"}, "batch_size": 2, "shuffle": True}
    message = f"example 3 has the row number {stray} in edges, and 2 rows in atoms"
    with pytest.raises(ValueError, match=message):
        tps.pack(graphs, **keywords)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(tps.pack(streamed(graphs), **keywords))


def test_row_targets_of_other_lengths_name_the_example():
    fields, labels = {"a": [[1], [2], [3]], "b": [[1, 2], [3, 4], [5]]}, [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(ValueError, match="example 2 has 2 row targets for 1 rows"):
        tps.pack(fields, row_targets=labels)
    with pytest.raises(tf.errors.InvalidArgumentError, match="example 2 has 2 row targets"):
        list(tps.pack(streamed((fields, labels))))


@pytest.mark.parametrize(
    ("sequences", "keywords", "error", "message"),
    [
        ({}, {}, ValueError, "one entry for each example"),
        ({"a": ROWS, "b": [1]}, {}, ValueError, "'a': 2, 'b': 1"),
        ({"a": 3}, {}, ValueError, r"sequences\['a'\] must have one entry for each"),
        ({"a": [[1], 2]}, {}, ValueError, r"sequences\['a'\]\[1\] must have at least one"),
        ({0: ROWS}, {}, TypeError, "must be a string"),
        ({"a": ROWS, "a_lengths": [2, 1]}, {}, ValueError, "rename"),
        ({"a": ROWS}, {"offsets": {"b": "a"}}, ValueError, "offsets names 'b'"),
        ({"a": ROWS}, {"offsets": "a"}, TypeError, "offsets must be a dict"),
        ({"a": ROWS}, {"offsets": {"a": "a"}}, TypeError, "integer row numbers"),
        ({"a": [[0], [0]], "b": [1, 2]}, {"offsets": {"a": "b"}}, ValueError, "no rows"),
        ({"a": [1, 2]}, {"row_targets": ROWS}, ValueError, "nothing that they go with has rows"),
        (ROWS, {"row_targets": ROWS[:1]}, ValueError, "1 entries for 2 sequences"),
        (ROWS, {"row_targets": [1, 2]}, ValueError, r"row_targets\[0\] must have at least"),
        (ROWS, {"row_targets": ROWS, "targets": {"a": [1, 2]}}, ValueError, "both must be"),
        (ROWS, {"targets": ROWS}, ValueError, "pass row_targets"),
        (ROWS, {"sample_weights": [1, 2]}, ValueError, "need targets"),
        (ROWS, {"targets": [1, 2], "sample_weights": [1]}, ValueError, "1 entries for 2"),
        (ROWS, {"targets": [1, 2], "sample_weights": {"a": [1, 2]}}, ValueError, "the keys"),
        (ROWS, {"targets": [1, 2], "sample_weights": ["a", "b"]}, TypeError, "must be numbers"),
        (
            ROWS,
            {"row_targets": ROWS, "sample_weights": [[1], [2, 3]]},
            ValueError,
            "example 0 has 1 sample weights for 2 rows",
        ),
        (tf.data.Dataset.range(2), {}, ValueError, "at least one dimension"),
        (tf.data.Dataset.from_tensors(([1], 2, 3, 4)), {}, ValueError, "must hold examples"),
        (tf.data.Dataset.from_tensors(([1], 2)), {"targets": [3]}, ValueError, "its own targets"),
    ],
)
def test_bad_input(sequences, keywords, error, message):
    with pytest.raises(error, match=message):
        tps.pack(sequences, **keywords)


def test_the_logged_loss_is_weighted_by_examples(tmp_path):
    atoms = keras.Input((1,), name="atoms")
    lengths = keras.Input((), dtype="int64", name="atoms_lengths")
    means = tps.layers.GroupPooling()(atoms, lengths=lengths)
    model = keras.Model({"atoms": atoms, "atoms_lengths": lengths}, means)
    model.compile("sgd", "mae")
    fields = {"atoms": [np.full((size, 1), size, "f") for size in (9, 7, 1, 1, 2)]}
    assert model.evaluate(tps.pack(fields, np.zeros(5), batch_size=2), verbose=0) == 4

    [batch] = tps.pack(fields)
    tps.export(model, tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    for run in (model, model.predict_on_batch, loaded.serve):
        np.testing.assert_array_equal(run(batch), [[9], [7], [1], [1], [2]])


def test_padding_rows_do_not_reach_the_loss():
    inputs = {name: keras.Input((), name=name) for name in ("lengths", "values")}
    model = keras.Model(inputs, inputs["values"][:, None] + 1)
    model.compile("sgd", keras.losses.MeanAbsoluteError("mean_with_sample_weight"))
    dataset = tps.pack(ROWS, row_targets=[[0.0, 0.0], [0.0]], pad_multiple=8)
    assert model.evaluate(dataset, verbose=0) == 3
