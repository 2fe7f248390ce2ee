"""Starting and stopping the server in the calling process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from malcom import MalcomError
from malcom_dashboard import server
from malcom_dashboard.launch import serve

ROOT = Path(__file__).parents[2]


def test_a_busy_port_is_a_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(MalcomError, match=f"Port {port} is in use"):
            serve(port=port, open_browser=False)


def test_a_missing_pair_file_is_refused_before_anything_starts(tmp_path):
    with pytest.raises(MalcomError, match=r"absent\.toml is neither"):
        serve([str(tmp_path / "absent.toml")], port=0, open_browser=False)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("127.0.0.1", True),
        ("::1", True),
        ("localhost", True),
        ("0.0.0.0", False),
        ("lab", False),
        (None, False),
    ],
)
def test_only_loopback_counts_as_private(address, expected):
    assert server.is_loopback(address) is expected


NOTEBOOK = """
import sys
import streamlit as st
from benchmarks.visitors import Client, Server
from malcom_dashboard import server
from malcom_dashboard.launch import serve

assert "torch" not in sys.modules, "the server should be up before torch is"
import dashboard, malcom
from malcom_dashboard import registry
main = sys.modules["__main__"]

def visit(running, **params):
    client = Client(Server(running.root.removeprefix("http://"), 0, 0))
    answer = client.ask("inspect", params)
    client.close()
    assert not answer.errors, answer.errors
    return answer.content

small = lambda size: malcom.open_pair("mnist", fit_size=size, limit=20)
first = serve([small(60)], port=0, open_browser=False, block=False)
assert not server.settings.token and not st.get_option("browser.gatherUsageStats")
assert st.get_option("server.fileWatcherType") == "none"
seen = visit(first)
assert not {"sklearn", "scipy.stats", "torchvision"} & sys.modules.keys(), "these delay the first page"

again = serve([small(70)], open_browser=False, block=False)
assert again is first and again.url.endswith("-2") and visit(again) != seen
first.stop()
assert not first.running and "fashion" == registry.default_id()

second = serve([small(60)], port=0, open_browser=False, block=False)
assert visit(second) == seen and sys.modules["__main__"] is main
second.stop()
assert sys.modules["dashboard"].OWNER == "the user"
"""


@pytest.mark.slow
def test_a_notebook_can_add_a_pair_stop_and_start_again_beside_its_own_dashboard_module(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    folders = [ROOT, ROOT / "dashboard", *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
    (tmp_path / "dashboard.py").write_text("OWNER = 'the user'")
    result = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
