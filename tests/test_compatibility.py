"""Programs and files of every release in stored/ still work."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from stored import write


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("stored/*/results.json")),
    ids=lambda path: path.parent.name,
)
def release(request):
    return request.param.parent


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def assert_as_stored(results, release):
    stored = read(release, "results")
    for name, result in results.items():
        np.testing.assert_allclose(result, stored[name], 1e-5, 1e-6, err_msg=name)


def test_the_keras_file(release):
    results = keras.saving.load_model(release / "model.keras")(write.BATCH)
    assert len(results) == 4
    assert_as_stored(results, release)


def test_the_saved_model(release):
    loaded = tf.saved_model.load(release / "saved_model")
    results = loaded.layers(write.BATCH) | loaded.ops(write.X)
    assert results.keys() == read(release, "results").keys()
    assert_as_stored(results, release)


def test_ops_have_only_gained_allowed_values_and_attributes_with_defaults(release):
    for name, stored in read(release, "ops").items():
        current = write.op_definitions()[name]
        attributes = {attribute["name"]: attribute for attribute in current.pop("attr")}
        for old in stored.pop("attr"):
            new = attributes.pop(old["name"])
            allowed = new.pop("allowedValues", {}).get("list", {})
            for kind, values in old.pop("allowedValues", {}).get("list", {}).items():
                assert set(values) <= set(allowed[kind])
            assert new == old
        assert all("defaultValue" in added for added in attributes.values())
        assert current == stored


def test_signatures_have_only_gained_arguments_with_defaults(release):
    for name, stored in read(release, "signatures").items():
        current = write.signatures()[name]
        by_position = [each for each in stored if each.startswith("POSITIONAL")]
        assert current[: len(by_position)] == by_position
        assert set(stored) <= set(current)
        assert all("=" in added or "*" in added for added in set(current) - set(stored))
