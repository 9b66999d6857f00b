"""The examples in docstrings and docs run, and print what they show."""

import doctest
import os
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PUBLIC = {name: getattr(module, name) for module in (tps, tps.layers) for name in module.__all__}


def assert_examples_hold(text, name, namespace):
    examples = doctest.DocTestParser().get_doctest(text, namespace, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    outcome = runner.run(examples, clear_globs=False)
    assert outcome.attempted
    assert not outcome.failed
    namespace.update(examples.globs)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {"tps": tps, "tf": tf, "np": np, "keras": keras}


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_docstring(name, namespace):
    assert_examples_hold(PUBLIC[name].__doc__, name, namespace)


@pytest.mark.parametrize(
    "name", sorted(name for name in PAGES if BLOCK.search(PAGES[name].read_text()))
)
def test_page(name, namespace):
    for language, code in BLOCK.findall(PAGES[name].read_text()):
        if language == "pycon":
            assert_examples_hold(code, name, namespace)
        else:
            exec(code, namespace)


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert os.path.exists(page.parent / target), f"{page.name} links to {target}"


def test_the_reference_names_all_that_is_public():
    reference = PAGES["reference.md"].read_text()
    assert [name for name in PUBLIC if name not in reference] == []


def test_ci_runs_the_test_command_of_the_readme():
    [command] = re.findall(r"^python3 .*pytest.*", PAGES["README.md"].read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
