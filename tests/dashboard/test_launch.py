"""Starting and stopping the server in the calling process."""

import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from malcom import MalcomError
from malcom_dashboard import server
from malcom_dashboard.launch import serve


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


@pytest.mark.parametrize(
    ("headers", "exposed"),
    [
        ({"Host": "localhost:8501"}, False),
        ({"Host": "[::1]:1"}, False),
        ({"Host": "lab.test"}, True),
        ({"Host": "127.0.0.1:8501", "X-Forwarded-For": "192.0.2.7"}, True),
        ({}, True),  # a tab that has closed
    ],
)
def test_a_visitor_who_comes_through_a_proxy_is_a_stranger(monkeypatch, headers, exposed):
    streamlit = SimpleNamespace(context=SimpleNamespace(headers=headers), get_option=lambda _: "127.0.0.1")
    monkeypatch.setattr(server.settings, "serving", True)
    monkeypatch.setattr(server, "st", streamlit)
    monkeypatch.setattr(server, "get_script_run_ctx", lambda suppress_warning: True)
    assert server.settings.exposed is exposed


NOTEBOOK = """
import sys
import streamlit as st
from benchmarks.visitors import Client, Server
from malcom_dashboard import registry, server
from malcom_dashboard.launch import serve
from streamlit import net_util

assert "torch" not in sys.modules, "the server should be up before torch is"
import malcom
main, usual_lookup = sys.modules["__main__"], net_util.get_external_ip

def visit(dashboard, **params):
    client = Client(Server(dashboard.root.removeprefix("http://"), 0, 0))
    answer = client.ask("inspect", params)
    client.close()
    assert not answer.errors, answer.errors
    return answer.content

small = lambda size: malcom.open_pair("mnist", fit_size=size, limit=20)
first = serve([small(60)], port=0, open_browser=False, block=False)
assert net_util.get_external_ip is not usual_lookup
assert not server.settings.exposed and not st.get_option("browser.gatherUsageStats")
assert st.get_option("server.fileWatcherType") == "none"
seen = visit(first)

again = serve([small(70)], open_browser=False, block=False)
assert again is first and again.url.endswith("-2") and visit(again) != seen
first.stop()
assert not first.running and "fashion" == registry.default_id()

second = serve([small(60)], port=0, open_browser=False, block=False)
assert visit(second) == seen and sys.modules["__main__"] is main
second.stop()
"""


@pytest.mark.slow
def test_a_notebook_can_add_a_pair_stop_and_start_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    result = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
