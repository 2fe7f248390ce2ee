"""The wheel, as a user gets it: built from the source archive, installed, and run outside the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from malcom.support.version import __version__

ROOT = Path(__file__).parents[1]
SHIPPED = {
    "malcom": "malcom",
    "dashboard/malcom_dashboard": "malcom_dashboard",
    "dashboard/.streamlit": "malcom_dashboard/script/.streamlit",
    "assets": "malcom/_bundle/assets",
}

DASHBOARD = """
import sys
import dashboard, malcom, streamlit
from malcom.cli.launcher import serve
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

pair = malcom.open_pair("mnist", fit_size=60, limit=20)
pair.features("test")
running = serve([pair], port=0, open_browser=False, block=False)
kinds = set()
with connect(running.root.replace("http", "ws") + "/_stcore/stream", max_size=None, proxy=None) as socket:
    socket.send(BackMsg(rerun_script={"query_string": ""}).SerializeToString())
    while not (message := ForwardMsg.FromString(socket.recv(300))).HasField("script_finished"):
        kinds.add(message.delta.new_element.WhichOneof("type"))
running.stop()
assert "exception" not in kinds and len(kinds) > 2, kinds
assert not streamlit.get_option("browser.gatherUsageStats"), "the settings were not read"
print(malcom.__file__, sys.modules["malcom_dashboard"].__file__, sep="\\n")
"""


def run(*words, cwd, **environment):
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=outside | environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The site-packages of a new environment. It borrows this one's libraries, but not its `malcom`."""
    folder = tmp_path_factory.mktemp("wheel")
    uv = sys.executable, "-m", "uv", "--offline", "--no-cache"
    run(*uv, "build", "--no-build-isolation", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    run(*uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*uv, "pip", "install", "--python", "venv", "--no-deps", *folder.glob("*.whl"), cwd=folder)
    (site_packages,) = folder.glob("venv/lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return site_packages


@pytest.fixture
def command(installed, tmp_path):
    folders = {"MALCOM_CACHE": str(tmp_path / "cache"), "MALCOM_DATA": str(tmp_path / "data")}
    return lambda name, *words: run(installed.parents[2] / "bin" / name, *words, cwd=tmp_path, **folders)


@pytest.mark.slow
def test_the_wheel_holds_every_file_under_two_names(installed):
    assert {path.name for path in installed.iterdir() if path.is_dir()} - {"__pycache__"} == {
        "malcom",
        "malcom_dashboard",
        f"malcom-{__version__}.dist-info",
    }
    for source, target in SHIPPED.items():
        for path in (ROOT / source).rglob("*.*"):
            if not {"__pycache__", ".DS_Store"} & set(path.parts):
                assert (installed / target / path.relative_to(ROOT / source)).exists(), path


@pytest.mark.slow
def test_the_installed_command_evaluates_a_built_in_pair(command):
    printed = command("malcom", "evaluate", "mnist", "--fit-size", 300, "--limit", 50, "--json")
    results = json.loads(printed)["results"]
    (noise,) = (row for row in results if (row["detector"], row["ood"]) == ("malcom", "Gaussian noise"))
    assert noise["auroc"] > 0.99


@pytest.mark.slow
def test_the_installed_dashboard_draws_its_first_page(command, installed, tmp_path):
    (tmp_path / "dashboard.py").write_text("# the user's own")
    *_, core, dashboard = command("python", "-c", DASHBOARD).splitlines()
    assert Path(core).is_relative_to(installed) and Path(dashboard).is_relative_to(installed)


def names(requirements):
    return {re.split(r"[^\w-]", line)[0].lower().replace("_", "-") for line in requirements} - {"", "malcom"}


def test_what_is_imported_is_declared_with_a_lower_bound_and_nothing_else_is_required():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    required = (ROOT / "requirements.txt").read_text().splitlines()
    optional = [line for extra in extras.keys() - {"test", "dev", "bench"} for line in extras[extra]]
    assert [line for line in required + optional + extras["test"] if names([line]) and ">=" not in line] == []

    modules = set()
    for path in [*(ROOT / "malcom").rglob("*.py"), *(ROOT / "dashboard").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    # Triton comes with the CUDA build of torch, which chooses its version.
    modules -= {*sys.stdlib_module_names, "malcom", "malcom_dashboard", "triton"}
    distributions = packages_distributions()
    imported = names(distributions[module][0] for module in modules)
    assert imported - names(required + optional) == set()
    assert names(required) - imported <= {"jinja2"}  # pandas needs it for LaTeX, but does not ask for it
