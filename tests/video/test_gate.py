"""The sites' port, in front of an echo server on 127.0.0.1."""

import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from malcom import MalcomError
from malcom.video import gate
from malcom.video.deployment import _free_port


@contextmanager
def gate_for(keys):
    """Yields the gate's address, and the paths that have reached the echo server."""
    reached = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            reached.append(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Echo) as flower:
        threading.Thread(target=flower.serve_forever, args=(0.01,), daemon=True).start()
        port = _free_port()
        try:
            with gate.serving("127.0.0.1", port, f"127.0.0.1:{flower.server_port}", keys, None, None):
                yield f"127.0.0.1:{port}", reached
        finally:
            flower.shutdown()


def post(address, path, key=None, body=b"weights"):
    with closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request("POST", path, body, {gate.KEY_HEADER: gate._as_header(key)} if key else {})
        response = connection.getresponse()
        return response.status, response.read()


def test_only_the_calls_of_sites_are_passed_on(monkeypatch):
    others = ["/v1/control/start-run", "/v1/runtime/pull-pending-tasks", "/", "/v1/fleet/"]
    others += [f"/v1/fleet/{up}control/start-run" for up in ("../", "%2e%2e/", "..%2f", "get-run/../../")]
    with gate_for([]) as (address, reached):
        assert post(address, "/v1/fleet/push-object") == (200, b"weights")
        assert {post(address, path)[0] for path in others} == {403}
        monkeypatch.setattr(gate, "MAX_CALL_BYTES", 3)
        assert post(address, "/v1/fleet/push-object")[0] == 413
    assert reached == ["/v1/fleet/push-object"]


def test_with_keys_only_their_sites_are_let_in_and_the_others_learn_why(site_key):
    known, unknown = (gate.public_half(site_key(name)) for name in "ab")
    with gate_for([known]) as (address, reached):
        assert [post(address, "/v1/fleet/get-fab", key)[0] for key in (known, unknown, None)] == [
            200,
            401,
            401,
        ]
        assert gate.why_refused(address, None, known) is None
        assert "does not know this site's key" in gate.why_refused(address, None, unknown)
        assert "Name this site's private key with --key" in gate.why_refused(address, None, None)
    assert len(reached) == 1


@pytest.mark.parametrize(
    ("offset", "words"), [(8, "s ahead of the server's"), (-400, "s behind the server's")]
)
def test_a_wrong_clock_is_named(monkeypatch, offset, words):
    def now():
        return time.time() + offset * (threading.current_thread() is site)

    site = threading.current_thread()
    monkeypatch.setattr(gate, "time", SimpleNamespace(time=now))
    with gate_for([]) as (address, _):
        assert words in gate.why_refused(address, None, None)


def test_key_files_as_people_keep_them(site_key, tmp_path):
    private = [site_key(name) for name in "ab"]
    lines = [f"{path.with_suffix('.pub').read_text()} gate@yard" for path in private]
    (both := tmp_path / "sites.pub").write_text(
        "\r\n".join(["# cameras", lines[0], "", lines[1]]), "utf-8-sig"
    )
    assert gate.read_public_keys(both) == [gate.public_half(path) for path in private]
    with pytest.raises(MalcomError, match=r"line 1, is not a public ECDSA key"):
        gate.read_public_keys(private[0])
    with pytest.raises(MalcomError, match=r"sites\.pub is not a private ECDSA key"):
        gate.public_half(both)
