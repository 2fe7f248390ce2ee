"""What the manual refers to exists: links, public names, flags, source files, make targets and extras."""

import re
import tomllib
from contextlib import suppress
from dataclasses import fields
from pkgutil import resolve_name

import pytest

import malcom
from malcom.cli import main
from tests.docs.pages import MANUAL, ROOT, anchors, local_links, prose

OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "assets/README.md", ROOT / "examples/paper/README.md"]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
COMMANDS = [
    *("dashboard", "audit", "evaluate", "fit", "score", "diff", "export", "detectors", "federate evaluate"),
    *(f"video {each}" for each in ("evaluate", "train", "score", "demo", "server", "site")),
]
OTHER_PROGRAMS_FLAGS = {"--index-url", "--nworkers", "--nthreads"}


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def public_names():
    listing = prose(ROOT / "docs/python.md").split("## Public names")[1]
    rows = [quoted(line) for line in listing.splitlines() if line.startswith("| `")]
    return {f"{module}.{name}" for module, *names in rows for name in names}


@pytest.mark.parametrize("page", [*MANUAL, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for link in local_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in local_links(ROOT / "README.md")}
    assert set(MANUAL[1:]) <= linked


def test_the_public_names_resolve_and_cover_the_package_and_the_examples():
    listed = public_names()
    for name in listed:
        resolve_name(name)
    imports = re.findall(r"^from (malcom\S*) import (.+)$", TEXT, re.MULTILINE)
    assert {f"{module}.{name}" for module, names in imports for name in names.split(", ")} <= listed
    assert {f"malcom.{name}" for name in malcom.__all__} <= listed


def test_a_feature_table_has_the_columns_listed():
    section = prose(ROOT / "docs/detectors.md").split("## The feature table")[1].split("\n## ")[0]
    listed = {name.partition("(")[0] for name in quoted(section) if not name.startswith('"')} - {"needs"}
    assert "tncd" in listed
    assert listed <= {*dir(malcom.FeatureTable), *(field.name for field in fields(malcom.FeatureTable))}


def test_the_manual_and_the_commands_have_the_same_flags(capsys):
    for command in COMMANDS:
        with suppress(SystemExit):
            main([*command.split(), "--help"])
    accepted = set(FLAG.findall(capsys.readouterr().out))
    benchmarks = " ".join(path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    documented = set(FLAG.findall(TEXT))
    assert accepted <= documented
    assert documented <= accepted | set(FLAG.findall(benchmarks)) | OTHER_PROGRAMS_FLAGS


def test_the_source_files_in_the_developers_page_exist():
    named = [name for name in quoted(prose(ROOT / "docs/development.md")) if re.search(r"(/|\.py)$", name)]
    assert named
    for name in named:
        found = (ROOT / name).exists() or any(
            any((ROOT / top).rglob(name)) for top in ("malcom", "dashboard")
        )
        assert found, name


def test_make_targets_extras_and_benchmarks_exist():
    phony = re.search(r"^\.PHONY:(.+)$", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", TEXT, re.MULTILINE)) == set(phony[1].split())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(re.findall(r'"\.\[([\w-]+)\]"', TEXT)) <= set(project["optional-dependencies"])
    benchmarks = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    assert set(re.findall(r"benchmarks\.([a-z_]+)", TEXT)) <= benchmarks
