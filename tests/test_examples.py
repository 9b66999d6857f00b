"""Each example runs on its real data, and does what it promises. test_export.py has serve.py."""

import subprocess
import sys
from pathlib import Path

from tf_partial_sum._routes.native import library

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def lines_of(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True).splitlines()


def figures(lines):
    return {label: float(number) for label, number in (line.split(":") for line in lines)}


def test_speakers():
    lines = lines_of("speakers.py")
    assert f"CPU target:  {library.cpu_target()}" in lines
    assert figures(lines[-1:])["test accuracy"] >= 0.95


def test_solubility():
    errors = figures(lines_of("solubility.py", "--quick")[-3:])
    ours, baseline = (
        errors[f"test RMSE of {name}"] for name in ("message passing", "a linear model")
    )
    assert ours < min(baseline, 0.8)


def test_word_tagging():
    scores = figures(lines_of("word_tagging.py", "--quick")[-4:])
    ours, baseline = (
        scores[f"{name}, accuracy on unseen words"]
        for name in ("pooled characters", "most frequent tag")
    )
    assert ours > baseline


def test_recommend():
    scores = figures(lines_of("recommend.py", "--quick")[-4:])
    assert scores["hit rate at 10 of bags"] > 1.5 * scores["hit rate at 10 of popularity"] > 0
    assert scores["ms for a step of bags and LazyAdam"] > 0
    assert scores["ms for a step of stock Keras"] > 0


def test_flight_windows():
    count, gap, ours, baseline = figures(lines_of("flight_windows.py", "--quick")[-4:]).values()
    assert count == 26_483
    assert gap < 1e-5
    assert ours < 0.97 * baseline
