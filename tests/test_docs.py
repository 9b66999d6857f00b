"""The examples in docstrings and docs run, and print what they show."""

import doctest
import itertools
import os
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_partial_sum as tps
from tf_partial_sum._operands.reductions import ANY, COMPLEX, NEVER, REAL, REDUCTIONS

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
QUOTED = re.compile(r"`(?:tps\.)?(\w+)`")
MODULES = tps, tps.layers, tps.optimizers
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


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
    signatures = re.findall(r"^```text\n(.*?)^```", reference, re.MULTILINE | re.DOTALL)
    named = {*re.findall(r"\w+", " ".join(signatures)), *QUOTED.findall(reference)}
    assert [name for name in PUBLIC if name not in named] == []


def test_the_reference_has_the_table_of_reductions():
    reference = PAGES["reference.md"].read_text()
    [table] = re.findall(r"^\| `reduce` \| Data .*\n.*\n((?:\|.*\n)+)", reference, re.MULTILINE)
    kinds_of = {"numbers": (*REAL, COMPLEX), "real": REAL, "any": ANY}
    documented = []
    for line in table.splitlines():
        names, data, empties = (cell.strip().split(", ") for cell in line.split("|")[1:4])
        kinds = {kind for word in data for kind in kinds_of.get(word, [word])}
        empties = [float({"False": 0, "True": 1}.get(empty, empty)) for empty in empties]
        for name, empty in zip(names, itertools.cycle(empties)):
            documented.append((name.strip("`"), kinds, empty))
    names = [*REDUCTIONS, "median", "p0", "p99.9", "p100", "nunique"]
    expected = [(name, set(REDUCTIONS[name].kinds), REDUCTIONS[name].empty) for name in names]
    assert sorted(documented) == sorted(expected)
    [weighted] = re.findall(r"`weights` go with ([^.]*)", reference)
    assert set(QUOTED.findall(weighted)) == {
        name for name, row in REDUCTIONS.items() if row.weights != NEVER
    }


def test_ci_runs_the_test_command_of_the_readme():
    [command] = re.findall(r"^python3 .*pytest.*", PAGES["README.md"].read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
