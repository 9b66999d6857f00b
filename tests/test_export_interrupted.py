"""What tps.export leaves when it fails, is killed, or is not alone."""

import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf
from exports import RECORD, exit_code, exporting, files_of, in_child, model, names, served, write
from tensorflow.core.protobuf import saved_model_pb2

import tf_partial_sum as tps

pytest_plugins = ["exports"]
pytestmark = [
    pytest.mark.usefixtures("small_library"),
    # The children run no TensorFlow, so its threads do not matter.
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def disturbed(export, folder, step, disturb, events=("os.rename", "os.mkdir", "os.rmdir")):
    """Calls `disturb` just before the export's change number `step` to the file system."""
    steps = itertools.count()
    sys.addaudithook(lambda event, _: event in events and next(steps) == step and disturb())
    export(folder)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_is_whole_or_fails_to_load(folder, *wholes):
    found = {name: data for name, data in files_of(folder).items() if ".tf_partial" not in name}
    if "saved_model.pbtxt" in found:  # it stands in for a missing graph
        found.setdefault("saved_model.pb", wholes[0]["saved_model.pb"])
    if found not in wholes:
        with pytest.raises(OSError, match=r"does not exist|Cannot parse"):
            tf.saved_model.load(folder)


@pytest.fixture(
    params=["nothing", "a model", "a model and its graph as text", "links and an unrecorded asset"]
)
def start(request, tmp_path, vocabulary):
    """What the folder holds at first."""
    path = tmp_path / "start"
    path.mkdir()
    if request.param != "nothing":
        tps.export(model(1, vocabulary(1)), path, portable=True)
        write(path / "variables/backup.index", "mine")
    if request.param.startswith("links"):
        (path / RECORD).unlink()
        for name in ("saved_model.pb", "fingerprint.pb"):
            (path / name).rename(tmp_path / name)
            (path / name).symlink_to(f"../{name}")
    if request.param.endswith("text"):
        graph = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
        write(path / "saved_model.pbtxt", graph)
    return path


def reset(folder, start):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(start, folder, symlinks=True)


def fail(folder):
    def refuse(*_):
        raise LookupError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(LookupError):
        patch.setattr(exporting, "_write", refuse)
        tps.export(None, folder)


@pytest.mark.filterwarnings("ignore:.*make way")
def test_a_kill_at_each_step(start, folder, replay):
    reset(folder, start)
    replay(folder)
    assert served(folder) == 2
    wholes, tidy = (files_of(start), files_of(folder)), names(folder)
    for step in itertools.count():
        reset(folder, start)
        code = exit_code(in_child(disturbed, replay, folder, step, kill))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        assert_is_whole_or_fails_to_load(folder, *wholes)
        if step % 2:
            # Even an export that fails brings a whole model back.
            fail(folder)
            assert files_of(folder) in wholes
        replay(folder)
        assert (files_of(folder), names(folder)) == (wholes[1], tidy)
    assert step > 20


def test_a_kill_at_each_step_of_clearing_up_after_a_kill(folder, replay, vocabulary, tmp_path):
    tps.export(model(1, vocabulary(1)), folder, portable=True)
    whole, tidy = files_of(folder), names(folder)

    def killed_before_the_graph_arrives():
        def hook(event, arguments):
            if event == "os.rename" and Path(arguments[1]) == folder / "saved_model.pb":
                kill()

        sys.addaudithook(hook)
        replay(folder)

    assert exit_code(in_child(killed_before_the_graph_arrives)) == -signal.SIGKILL
    killed = folder.rename(tmp_path / "killed")
    for step in itertools.count():
        reset(folder, killed)
        code = exit_code(in_child(disturbed, fail, folder, step, kill))
        assert_is_whole_or_fails_to_load(folder, whole)
        fail(folder)
        assert (files_of(folder), names(folder)) == (whole, tidy)
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert step > 10


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_at_each_rename_leaves_the_earlier_model(error, start, folder, replay):
    rename, before = Path.rename, (files_of(start), names(start))
    for step in itertools.count():
        reset(folder, start)
        steps, arrived = itertools.count(), []

        def failing(source, target, step=step, steps=steps, arrived=arrived):
            if next(steps) == step:
                raise error
            arrived.append(source.match("new/saved_model.pb"))
            return rename(source, target)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
            patch.setattr(Path, "rename", failing)
            replay(folder)
        if any(arrived):
            break
        assert (files_of(folder), names(folder)) == before
    assert step > 5
    assert served(folder) == 2


def test_a_model_that_was_saved_after_a_kill_is_not_rolled_back(folder, replay):
    tps.export(model(1), folder)
    exit_code(in_child(disturbed, replay, folder, 14, kill, ["os.rename"]))
    assert not (folder / "saved_model.pb").exists()
    tf.saved_model.save(model(3), folder)
    fail(folder)
    assert served(folder) == 3


@pytest.mark.parametrize("other_fails", [False, True])
def test_an_export_waits_for_another_process(other_fails, folder, replay):
    def stop():
        os.kill(os.getpid(), signal.SIGSTOP)

    other = in_child(disturbed, fail if other_fails else replay, folder, 1, stop)
    os.waitpid(other, os.WUNTRACED)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(replay, folder)
        time.sleep(0.3)
        has_waited = not waiting.done() and names(folder) == set()
        os.kill(other, signal.SIGCONT)
        waiting.result()
    assert exit_code(other) == 0
    assert has_waited
    assert served(folder) == 2


RIVAL = """
import sys, tf_partial_sum as tps
sys.path.insert(0, sys.argv[1])
from exports import model
rival = model(1)
while True:
    tps.export(rival, sys.argv[2], portable=True)
    print(flush=True)
"""


def test_two_processes_export_while_a_reader_shares_the_lock(folder):
    command = [sys.executable, "-c", RIVAL, Path(__file__).parent, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as rival:
        try:
            for _ in range(5):
                assert rival.stdout.readline()
                tps.export(model(2), folder)
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_SH)
                    assert not list(folder.rglob(".*"))
                    assert served(folder) in (1, 2)
                finally:
                    os.close(descriptor)
            while rival.poll() is None and not list(folder.glob(".*/staged/variables")):
                time.sleep(0.001)
        finally:
            rival.kill()  # while TensorFlow writes
    assert rival.returncode == -signal.SIGKILL
    tps.export(model(3), folder)
    assert served(folder) == 3
    assert not list(folder.rglob(".*"))
