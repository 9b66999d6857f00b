"""What each module may import and touch, and how Bazel compiles, read from syntax trees."""

import ast
import platform
import runpy
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "tf_partial_sum"
# A part imports from itself and from later levels.
LEVELS = [
    ("__init__", "__main__"),
    ("layers", "optimizers", "_functions", "_reductions"),
    ("_routes", "_export"),
    ("_operands",),
    ("_internals", "_install", "_moved"),
]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts}
PRIVATE_MODULES = ("tensorflow.python", "tensorflow.core", "tensorflow.compiler", "keras.src")
# Python's own, which have underscores without being private.
STANDARD_NAMES = {
    "__array__",
    "__arrow_array__",
    "_replace",
    "_asdict",
    "_fields",
    "__version__",
    *dir(type),
    *dir(int),
}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


TREES = {name_of(path): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imports_of(module):
    """Full dotted names, from anywhere in the module."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*module.split(".")[: -node.level], *filter(None, [node.module])]
            yield from (".".join([*base, alias.name]) for alias in node.names)


def attributes_of(module):
    """The source of an object, and the name of an attribute that is read or written on it."""
    for node in ast.walk(TREES[module]):
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr"),
                [owner, ast.Constant(str(name)), *_],
            ):
                yield ast.unparse(owner), name


def own_attributes():
    """What the package's classes define."""
    for tree in TREES.values():
        for node in ast.walk(tree):
            match node:
                case ast.ClassDef(body=body):
                    yield from (each.name for each in body if isinstance(each, ast.FunctionDef))
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    yield name


def test_only_one_module_uses_private_names():
    allowed = STANDARD_NAMES | set(own_attributes())

    def private_names(module):
        for name in imports_of(module):
            is_hidden = is_within(name, "tensorflow", "keras") and "._" in name
            if is_hidden or is_within(name, *PRIVATE_MODULES):
                yield name
        for owner, name in attributes_of(module):
            full = f"{'tensorflow' if owner == 'tf' else owner}.{name}"
            if (name.startswith("_") and name not in allowed) or full in PRIVATE_MODULES:
                yield full

    users = {module: names for module in TREES if (names := list(private_names(module)))}
    assert users.pop("tf_partial_sum._internals")
    assert users == {}


def test_imports_only_go_down():
    def part_of(name):
        """A name that is no module comes from the package's `__init__`."""
        part = [*name.split("."), "__init__"][1]
        return (
            part if any(is_within(each, f"tf_partial_sum.{part}") for each in TREES) else "__init__"
        )

    assert {part_of(module) for module in TREES} == set(LEVEL_OF)
    upward = [
        f"{module} imports {name}"
        for module in TREES
        for name in imports_of(module)
        if is_within(name, "tf_partial_sum")
        and part_of(name) != part_of(module)
        and LEVEL_OF[part_of(name)] <= LEVEL_OF[part_of(module)]
    ]
    assert upward == []


@pytest.mark.parametrize(("route", "other"), [("native", "portable"), ("portable", "native")])
def test_a_route_does_not_import_the_other(route, other):
    modules = [module for module in TREES if is_within(module, f"tf_partial_sum._routes.{route}")]
    assert modules
    # The choice and the dispatch lead to both routes.
    barred = [f"tf_partial_sum._routes.{name}" for name in (other, "choice", "dispatch")]
    assert [name for each in modules for name in imports_of(each) if is_within(name, *barred)] == []


@pytest.mark.parametrize("name", ["geometry", "reductions"])
def test_a_module_that_knows_no_framework(name):
    free = "tf_partial_sum._operands.geometry", "tf_partial_sum._operands.reductions"
    imported = imports_of(f"tf_partial_sum._operands.{name}")
    assert [each for each in imported if not is_within(each, *sys.stdlib_module_names, *free)] == []


def test_bazel_compiles_with_the_flags_of_the_package(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    package, bazel = runpy.run_path(str(PACKAGE / "_install/build.py")), {}
    statements = ast.parse((PACKAGE.parent / "BUILD").read_text()).body
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("FLAGS" | "AVX2" | "TARGETS")]):
                exec(ast.unparse(statement), bazel)
    assert bazel["TARGETS"] == package["TARGETS"]
    # .bazelrc gives those two.
    assert {*bazel["FLAGS"], "-O2", "-fPIC"} == set(package["FLAGS"])
