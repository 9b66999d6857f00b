"""Models, folders and child processes for the tests of what tps.export does to its folder."""

import os
import subprocess
import traceback
from importlib import import_module

import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._routes.native import library

exporting = import_module("tf_partial_sum._functions.export")
RECORD = "tf_partial_sum_files.json"


def model(number, vocabulary=None):
    """Its graph, its weights and its asset each give the number, so that a mix shows."""
    made = tf.Module()
    made.weight = tf.Variable([float(number)])
    made.asset = vocabulary and tf.saved_model.Asset(vocabulary)

    def serve():
        text = tf.io.read_file(made.asset) if vocabulary else str(number)
        return tf.stack([number, made.weight[0], tf.strings.to_number(text)])

    made.serve = tf.function(serve, [], autograph=False)
    return made


def served(folder):
    loaded = tf.saved_model.load(folder)
    [number] = set(loaded.serve().numpy().tolist())
    return number


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(text))
    return path


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def vocabulary(tmp_path):
    return lambda number: write(tmp_path / f"source{number}/vocab.txt", number)


@pytest.fixture
def small_library(tmp_path_factory, monkeypatch):
    """These tests copy it hundreds of times, and never load the copies."""
    monkeypatch.setattr(library, "path", write(tmp_path_factory.mktemp("lib") / "lib.so", "code"))


class Replay:
    """Exports model 2 with a copy in place of TensorFlow's writer, so that a fork can do it."""

    def __init__(self, source):
        self.source = source

    def __call__(self, folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(exporting, "_write", lambda _, staged, *__: self.copy_to(staged))
            tps.export(None, folder)

    def copy_to(self, staged):
        subprocess.run(["cp", "-r", self.source, staged], check=True)


@pytest.fixture
def replay(tmp_path, vocabulary):
    exporting._write(model(2, vocabulary(2)), tmp_path / "written", False, {})
    return Replay(tmp_path / "written")


def in_child(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
