"""Programs and files of every release in stored/ still work."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import store_release
import tensorflow as tf
from stored import write

import tf_partial_sum as tps

# The module of each public name in 0.1.0, which its pickles and Keras configs hold.
RELEASED_MODULES = {
    "_export": ["export"],
    "_pack": ["pack"],
    "_pool": ["dynamic_partial_sum", "pool", "softmax"],
    "_routes": ["portable"],
    "_segments": [
        *(f"segment_{name}" for name in ("max", "mean", "min", "prod", "sum")),
        *(f"unsorted_segment_{name}" for name in ("max", "mean", "min", "prod", "sqrt_n", "sum")),
    ],
    "_sparse": ["CSR", "sparse_reduce"],
    "_windows": ["window_ranges"],
    "layers._attention_pooling": ["AttentionPooling"],
    "layers._embedding_bag": ["EmbeddingBag"],
    "layers._group_pooling": ["GroupPooling"],
    "layers._group_softmax": ["GroupSoftmax"],
}
RELEASED_CSR = (
    b"\x80\x04\x95?\x00\x00\x00\x00\x00\x00\x00\x8c\x16tf_partial_sum._sparse\x94"
    b"\x8c\x03CSR\x94\x93\x94(]\x94K\x02a]\x94K\x00a]\x94(K\x00K\x01eK\x01K\x01\x86\x94t\x94\x81"
    b"\x94."
)


def releases_with(name):
    files = sorted(Path(__file__).parent.glob(f"stored/*/{name}.json"))
    assert files
    return pytest.mark.parametrize(
        "release", [pytest.param(file.parent, id=file.parent.name) for file in files]
    )


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def assert_as_stored(results, stored):
    for name, result in results.items():
        np.testing.assert_allclose(result, stored[name], 1e-5, 1e-6, err_msg=name)


@releases_with("results")
def test_the_keras_file(release):
    results = keras.saving.load_model(release / "model.keras")(write.BATCH)
    assert len(results) == 4
    assert_as_stored(results, read(release, "results"))


@releases_with("results")
def test_the_saved_model(release):
    loaded = tf.saved_model.load(release / "saved_model")
    results = loaded.layers(write.BATCH) | loaded.ops(write.X)
    assert results.keys() == read(release, "results").keys()
    assert_as_stored(results, read(release, "results"))


@releases_with("functions")
def test_the_saved_functions(release):
    loaded, stored = tf.saved_model.load(release / "functions"), read(release, "functions")
    with tf.device("CPU"):
        with_shortcuts = loaded.on_the_cpu(tf.constant(store_release.X))
    for results in (loaded.anywhere(store_release.X), with_shortcuts):
        assert results.keys() == stored.keys()
        assert_as_stored(results, stored)


@releases_with("training")
@pytest.mark.parametrize("optimizer", ["LazyAdam", "LazyAdagrad"])
def test_training_goes_on_from_a_keras_file(release, optimizer):
    model = keras.saving.load_model(release / f"{optimizer}.keras")
    assert type(model.optimizer) is getattr(tps.optimizers, optimizer)
    predictions = store_release.predictions_around_a_step(model)
    np.testing.assert_allclose(predictions, read(release, "training")[optimizer], 1e-4, 1e-5)


@releases_with("lazy_step")
@pytest.mark.usefixtures("on_the_cpu")
def test_the_saved_lazy_step(release):
    loaded, stored = tf.saved_model.load(release / "lazy_step"), read(release, "lazy_step")
    np.testing.assert_allclose([loaded.step(), loaded.step()], stored.pop("tables"), 1e-5)
    assert {"PartialSum>LogSoftmax", "PartialSum>UpdateRows"} <= stored.keys()
    assert_ops_have_only_gained(stored)


@releases_with("ops")
def test_ops_have_only_gained_allowed_values_and_attributes_with_defaults(release):
    assert_ops_have_only_gained(read(release, "ops"))


def assert_ops_have_only_gained(definitions):
    for name, stored in definitions.items():
        current = store_release.op_definitions()[name]
        attributes = {attribute["name"]: attribute for attribute in current.pop("attr")}
        for old in stored.pop("attr"):
            new = attributes.pop(old["name"])
            allowed = new.pop("allowedValues", {}).get("list", {})
            for kind, values in old.pop("allowedValues", {}).get("list", {}).items():
                assert set(values) <= set(allowed[kind])
            assert int(new.pop("minimum", 0)) <= int(old.pop("minimum", 0))
            assert new == old
        assert all("defaultValue" in added for added in attributes.values())
        assert current == stored


@releases_with("signatures")
def test_signatures_have_only_gained_arguments_with_defaults(release):
    for name, stored in read(release, "signatures").items():
        current = store_release.signatures()[name]
        by_position = [each for each in stored if each.startswith("POSITIONAL")]
        assert current[: len(by_position)] == by_position
        assert set(stored) <= set(current)
        assert all("=" in added or "*" in added for added in set(current) - set(stored))


@pytest.mark.parametrize("module", RELEASED_MODULES)
def test_pickled_functions_and_classes(module):
    for name in RELEASED_MODULES[module]:
        public = getattr(tps.layers if module.startswith("layers") else tps, name)
        assert pickle.loads(f"ctf_partial_sum.{module}\n{name}\n.".encode()) is public
        assert pickle.loads(pickle.dumps(public)) is public


def test_a_pickled_matrix_in_a_process_that_has_not_imported_the_package():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    printed = subprocess.check_output([sys.executable, "-c", program], input=RELEASED_CSR)
    assert printed.decode().strip() == repr(tps.CSR([2], [0], [0, 1], (1, 1)))


def test_the_config_of_a_lambda():
    config = keras.layers.Lambda(tps.segment_sum, arguments={"segment_ids": [0, 0]}).get_config()
    config["function"]["module"] = "tf_partial_sum._segments"
    # Later versions of Keras import no module that a config names.
    with keras.saving.custom_object_scope({"segment_sum": tps.segment_sum}):
        layer = keras.layers.Lambda.from_config(config)
    assert layer(tf.constant([1.0, 2.0])).numpy().tolist() == [3]
