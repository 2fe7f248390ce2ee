"""Every public definition in `malcom` has a docstring, and every example in one runs."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch

import malcom
from malcom.scorers import registry

PACKAGE = Path(malcom.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
WITH_EXAMPLES = [name for name, path in SOURCES.items() if ">>> " in path.read_text("utf-8")]
SELF_EXPLANATORY = {"self", "cls", "progress"}


def definitions_without_docstrings(node, path=()):
    """Read from the source, so that modules which need an extra, such as Triton, are checked too."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and child.name[0] != "_":
            if not ast.get_docstring(child):
                yield (*path, child.name)
            if isinstance(child, ast.ClassDef):
                yield from definitions_without_docstrings(child, (*path, child.name))


def inherits_docstring(module, path):
    if len(path) != 2:
        return False
    owner, method = getattr(importlib.import_module(module), path[0]), path[1]
    return any(method in vars(base) and getattr(base, method).__doc__ for base in owner.__mro__)


def exported_callables():
    """Yield (name, function, docstring). A class's docstring covers its constructor."""
    for name in malcom.__all__:
        value = getattr(malcom, name)
        if inspect.isfunction(value):
            yield name, value, inspect.getdoc(value)
        elif inspect.isclass(value):
            for member in vars(value):
                method = getattr(value, member, None)
                if not (inspect.isfunction(method) or inspect.ismethod(method)):
                    continue
                # A dataclass's constructor is generated, and its fields have docstrings of their own.
                if member == "__init__" and "__dataclass_fields__" not in vars(value):
                    yield name, method, f"{value.__doc__} {method.__doc__}"
                elif not member.startswith("_"):
                    yield f"{name}.{member}", method, inspect.getdoc(method)


def test_every_public_definition_has_a_docstring():
    lacking = [
        ".".join((module, *path))
        for module, source in SOURCES.items()
        for path in definitions_without_docstrings(ast.parse(source.read_text("utf-8")))
        if not inherits_docstring(module, path)
    ]
    assert not lacking, "\n".join(lacking)


def test_what_users_call_names_each_of_its_arguments():
    callables = list(exported_callables())
    assert {"open_pair", "Detector", "Pair.features"} <= {name for name, _, _ in callables}
    unnamed = [
        f"{name}: {argument}"
        for name, function, docstring in callables
        for argument in inspect.signature(function).parameters.keys() - SELF_EXPLANATORY
        if not re.search(rf"\b{argument}\b", (docstring or "").partition("Example:")[0])
    ]
    assert not unnamed, "\n".join(unnamed)


@pytest.mark.parametrize(
    "name",
    [
        *("Detector", "FeatureTable", "Pair", "Scorer", "evaluate", "hilbert_order"),
        *("load", "lzw_length", "open_pair", "register", "tncd"),
    ],
)
def test_the_main_names_have_an_example(name):
    value = getattr(malcom, name)
    assert ">>> " in value.__doc__
    assert value.__module__ in WITH_EXAMPLES


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One for all the examples, so that the network runs once on the pair that they share."""
    return tmp_path_factory.mktemp("cache")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")  # the examples fit on very few images
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(cache))
    monkeypatch.setattr(registry, "registered", {})
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        result = doctest.testmod(importlib.import_module(module), verbose=False)
    assert result.attempted and not result.failed
