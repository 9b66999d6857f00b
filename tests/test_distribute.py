"""Training on two replicas gives the weights that one device gives."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import distributed_training
import numpy as np
import pytest
import tensorflow as tf

LOOPS = ["stacked_loop", "function_loop"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def expected():
    weights = distributed_training.on_one_device()
    before = distributed_training.flat_weights(distributed_training.build_model())
    assert np.abs(weights - before).max() > 0.01
    return weights


def train(mode, folder, environments):
    """Starts a process for each environment. Devices and strategies must be set up at start."""
    with contextlib.ExitStack() as stack:
        processes = []
        for number, environment in enumerate(environments):
            command = [
                sys.executable,
                distributed_training.__file__,
                mode,
                folder / f"{number}.npz",
            ]
            log = stack.enter_context((folder / f"{number}.log").open("w"))
            process = subprocess.Popen(
                command, env=os.environ | environment | NO_GPU, stdout=log, stderr=log
            )
            stack.callback(process.kill)
            processes.append(process)
        for number, process in enumerate(processes):
            assert process.wait(300) == 0, (folder / f"{number}.log").read_text()
    return [np.load(folder / f"{number}.npz") for number in range(len(environments))]


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def check(results, expected, recipes):
    assert results["replicas"] == 2
    alone = distributed_training.lazy_and_plain_steps(tf.distribute.get_strategy())
    np.testing.assert_allclose(results["steps"], alone, atol=1e-5)
    for recipe in recipes:
        np.testing.assert_allclose(results[recipe], expected, atol=1e-5, err_msg=recipe)
        # Only a leading axis of packs is known to be safe from being cut.
        assert results[f"{recipe}_warned"] == recipe.startswith("function")


def test_two_logical_devices(tmp_path, expected):
    [results] = train("mirrored", tmp_path, [{}])
    check(results, expected, [*LOOPS, "stacked_fit", "function_fit"])
    alone = distributed_training.lazy_fit(tf.distribute.get_strategy())
    np.testing.assert_allclose(results["lazy_fit"], alone, atol=1e-5)


def test_two_processes(tmp_path, expected):
    cluster = {"worker": free_addresses(2)}
    environments = [
        {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": at}}),
            "no_grpc_proxy": "127.0.0.1",
        }
        for at in range(2)
    ]
    for results in train("workers", tmp_path, environments):
        check(results, expected, LOOPS)
