"""tps.export, and its SavedModels in a process that cannot import the package."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

BATCH = {"lengths": np.int32([2, 0, 1]), "values": np.float32([[1], [2], [4]])}
MAXIMA = [[2], [0], [4]]

WITHOUT_THE_PACKAGE = """
import json, os, sys
sys.modules["tf_partial_sum"] = None
import tensorflow as tf

def serve(name):
    model = tf.saved_model.load(os.path.join(sys.argv[1], name))
    batch = {"lengths": tf.constant([2, 0, 1]), "values": tf.constant([[1.0], [2.0], [4.0]])}
    # Keras 3.5 exports a dict of inputs as a list.
    batch = tf.nest.pack_sequence_as(model.serve.input_signature[0], tf.nest.flatten(batch))
    return model.serve(batch).numpy().tolist()

results = {name: serve(name) for name in ("portable_keras", "portable_module")}
try:
    serve("keras")
except RuntimeError as error:
    results["without the library"] = str(error)
tf.load_op_library(os.path.join(sys.argv[1], "keras/assets.extra/libtf_partial_sum.so"))
print(json.dumps(results | {name: serve(name) for name in ("keras", "module")}))
"""


def keras_model():
    inputs = {
        "lengths": keras.Input((), dtype="int32", name="lengths"),
        "values": keras.Input((1,), name="values"),
    }
    pooled = tps.layers.GroupPooling("max")(inputs["values"], lengths=inputs["lengths"])
    return keras.Model(inputs, pooled)


def module(reduce="max"):
    specs = {"lengths": tf.TensorSpec([None], tf.int32), "values": tf.TensorSpec([None, 1])}
    made = tf.Module()
    made.serve = tf.function(
        lambda batch: tps.pool(batch["values"], reduce, lengths=batch["lengths"]), [specs]
    )
    return made


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_exports_load_after_a_move_in_a_process_without_the_package(tmp_path):
    written = tmp_path / "written"
    trained = keras_model()
    trained.predict_on_batch(BATCH)  # Keras's own traces must not get into a portable export
    for prefix in ("", "portable_"):
        for name, model in (("keras", trained), ("module", module())):
            tps.export(model, written / f"{prefix}{name}", portable=bool(prefix))
    moved = written.rename(tmp_path / "moved")
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_PACKAGE, moved])
    results = json.loads(output)
    assert "Op type not registered 'PartialSum>Pool'" in results.pop("without the library")
    assert results == {path.name: MAXIMA for path in moved.iterdir()}
    version = (moved / "module/assets.extra/tensorflow_version.txt").read_text()
    assert version.split(".") == tf.__version__.split(".")[:2]
    assert not (moved / "portable_keras/assets.extra").exists()


def test_a_reloaded_portable_model_has_gradients_and_checks_its_input(tmp_path):
    tps.export(module(), tmp_path, portable=True)
    loaded, values = tf.saved_model.load(tmp_path), tf.constant([[2.0], [2.0], [4.0]])
    with tf.GradientTape() as tape:
        tape.watch(values)
        top = loaded.serve(BATCH | {"values": values})
    assert tape.gradient(top, values).numpy().tolist() == [[0.5], [0.5], [1]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="ends past"):
        loaded.signatures["serving_default"](batch=tf.constant([4]), batch_1=values)


def test_keywords_reach_the_writer(tmp_path):
    specs = {"lengths": tf.TensorSpec([3], tf.int32), "values": tf.TensorSpec([3, 1])}
    tps.export(keras_model(), tmp_path / "keras", input_signature=[specs])
    signature = tf.saved_model.load(tmp_path / "keras").signatures["serving_default"]
    assert signature.outputs[0].shape == [3, 1]
    model = module()
    tps.export(model, str(tmp_path / "module"), portable=True, signatures={"pool": model.serve})
    assert list(tf.saved_model.load(tmp_path / "module").signatures) == ["pool"]


@pytest.mark.parametrize("keywords", [{}, {"verbose": False, "format": "tf_saved_model"}])
def test_keras_reports_only_when_asked(keywords, tmp_path, capsys):
    tps.export(keras_model(), tmp_path, **keywords)
    assert capsys.readouterr().out == ""
    tps.export(keras_model(), tmp_path, verbose=True)
    assert "Endpoint 'serve'" in capsys.readouterr().out


def test_a_ragged_input_warns_and_a_module_keeps_it_ragged(tmp_path):
    tokens = keras.Input((None, 1), ragged=True, name="tokens")
    wrapper = tf.Module()
    wrapper.model = keras.Model({"tokens": tokens}, tps.layers.GroupPooling("mean")(tokens))
    with pytest.warns(UserWarning, match="ragged input tokens with a dense signature") as caught:
        tps.export(wrapper.model, tmp_path)
    assert __file__ in [warning.filename for warning in caught]
    x = tf.ragged.constant([[[1.0], [2.0]], [[4.0]]], ragged_rank=1)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.serve({"tokens": x.to_tensor()}).numpy().tolist() == [[1.5], [2]]

    spec = tf.RaggedTensorSpec([None, None, 1], ragged_rank=1)
    wrapper.serve = tf.function(lambda x: wrapper.model({"tokens": x}), [spec])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*ragged input")
        tps.export(wrapper, tmp_path)
        tps.export(keras_model(), tmp_path / "dense")
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.serve(x).numpy().tolist() == [[1.5], [4]]


class TestAFailedExportLeavesTheEarlierOne:
    @pytest.fixture
    def path(self, tmp_path):
        tps.export(module("sum"), tmp_path / "model")
        before = contents(tmp_path)
        yield tmp_path / "model"
        assert contents(tmp_path) == before

    def test_when_tracing_fails(self, path):
        with pytest.raises(ValueError, match="unknown reduction"):
            tps.export(module("avg"), path)

    def test_when_a_custom_op_remains(self, path):
        model = module()
        model.traced = model.serve.get_concrete_function()
        with pytest.raises(ValueError, match="not portable: it holds PartialSum>Pool"):
            tps.export(model, path, portable=True)

    def test_when_the_library_cannot_be_copied(self, path, monkeypatch):
        monkeypatch.setattr(library, "path", path / "missing")
        with pytest.raises(FileNotFoundError):
            tps.export(module(), path)

    def test_when_there_is_none(self, tmp_path):
        with pytest.raises(ValueError, match="unknown reduction"):
            tps.export(module("avg"), tmp_path / "model")
        assert contents(tmp_path) == {}


def test_refusals_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match="neither empty nor a SavedModel"):
        tps.export(module(), tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        tps.export(module(), "thesis.txt")
    with pytest.raises(ValueError, match="must be a local folder"):
        tps.export(module(), "ram://model")
    with pytest.raises(ValueError, match="writes SavedModels"):
        tps.export(keras_model(), "model.onnx", format="onnx")
    assert list(contents(tmp_path).values()) == [b"years of work"]


def test_the_serving_example():
    script = Path(__file__).resolve().parents[1] / "examples/serve.py"
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()
    spreads = dict(line.split(":") for line in lines)
    for kind in ("native", "portable"):
        np.testing.assert_allclose(
            np.array(spreads[kind].strip(" []").split(), float), [2, 1], 0.05
        )
