"""The limits that the server itself holds, on an app that only reads what it is sent."""

import asyncio
from types import SimpleNamespace

import pytest
import streamlit as st
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from streamlit import net_util
from streamlit.web.server.server_util import is_url_from_allowed_origins

from malcom_dashboard import server, shell, visitor

MEGABYTE = b"\0" * (1 << 20)


@pytest.fixture
def options(monkeypatch):
    values = {"server.address": "127.0.0.1", "server.allowedHosts": [], "server.maxUploadSize": 4}
    monkeypatch.setattr(st, "get_option", values.get)
    monkeypatch.setattr(server, "VISITOR_MEGABYTES", 1)
    monkeypatch.setattr(server, "settings", server.Settings())
    monkeypatch.setenv("MALCOM_TOKEN", "secret")
    return values


def ask(headers, path="/", megabytes=0, kind="http", query="token=secret"):
    """The first message of the answer."""

    async def read(request):
        return PlainTextResponse(str(len(await request.body())))

    async def receive():
        return {"type": "http.request", "body": body.pop(), "more_body": bool(body)}

    async def send(message):
        sent.append(message)

    app = Starlette(routes=[Route("/{rest:path}", read, methods=["PUT"])], middleware=shell.MIDDLEWARE)
    body, sent = [b"", *[MEGABYTE] * megabytes], []
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": kind, "method": "PUT", "path": path, "headers": raw, "query_string": query.encode()}
    asyncio.run(app(scope, receive, send))
    return sent[0]


@pytest.mark.parametrize(
    ("change", "host", "status"),
    [
        ({}, "localhost:8501", 200),
        ({}, "[::1]:8501", 200),
        ({}, "lab.test:8501", 403),
        ({}, "[", 403),
        ({}, "", 403),
        ({}, "lab.test@localhost", 403),
        ({}, "localhost.lab.test", 403),
        ({"server.allowedHosts": ["*.Lab.test"]}, "a.lab.test.:80", 200),
        ({"server.allowedHosts": ["*.lab.test"]}, "otherlab.test", 403),
        ({"server.allowedHosts": ["*.lab.test"]}, "other.test/.lab.test", 403),
        ({"server.allowedHosts": ["lab.test"]}, "lab.test", 200),
        ({"server.address": "0.0.0.0"}, "lab.test", 200),
        ({"server.address": "0.0.0.0", "server.allowedHosts": ["lab.test"]}, "other.test", 403),
    ],
)
def test_only_known_host_names_are_answered(options, change, host, status):
    options.update(change)
    assert ask({"Host": host})["status"] == status
    if status == 403:
        assert ask({"Host": host}, kind="websocket") == {"type": "websocket.close", "code": 1008}


def test_host_names_can_be_listed_in_the_environment(options, monkeypatch):
    monkeypatch.setenv("STREAMLIT_SERVER_ALLOWED_HOSTS", "localhost lab.test")
    assert [ask({"Host": host})["status"] for host in ("localhost", "lab.test", "x.test")] == [200, 200, 403]


@pytest.mark.parametrize("stated", [False, True])
def test_a_remote_upload_is_limited_unless_its_page_takes_large_ones(options, monkeypatch, stated):
    def status(megabytes, cookie="other"):
        headers = {"Host": "localhost", "Cookie": f"{visitor.COOKIE}={cookie}"}
        length = {"Content-Length": str(megabytes << 20)} if stated else {}
        return ask(headers | length, "/_stcore/upload_file/session/file", megabytes)["status"]

    assert status(2) == 200
    options["server.address"] = "0.0.0.0"
    monkeypatch.setattr(st, "context", SimpleNamespace(headers={}, cookies={visitor.COOKIE: "mine"}))
    monkeypatch.setattr(st, "session_state", {})
    visitor.allow_large_uploads(True)
    assert [status(1), status(2), status(2, "mine"), status(5, "mine")] == [200, 413, 200, 413]
    visitor.allow_large_uploads(False)
    assert status(2, "mine") == 413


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
def test_a_visitor_who_comes_through_a_proxy_is_remote(options, monkeypatch, headers, exposed):
    monkeypatch.setattr(st, "context", SimpleNamespace(headers=headers))
    server.settings.serving = True
    assert server.settings.exposed is exposed


def test_another_origin_causes_no_address_lookup(options, monkeypatch):
    lookups = []
    for name in ("get_internal_ip", "get_external_ip"):
        monkeypatch.setattr(net_util, name, lambda: lookups.append(1))
    is_url_from_allowed_origins("http://other.test")
    assert lookups
    lookups.clear()
    ask({"Host": "localhost"})  # starts the guard
    assert not is_url_from_allowed_origins("http://other.test") and not lookups


def test_a_browser_gets_its_cookie_once(options):
    headers = {"Host": "localhost", "Accept": "text/html"}
    cookie = dict(ask(headers)["headers"])[b"set-cookie"].decode()
    assert "HttpOnly" in cookie
    assert b"set-cookie" not in dict(ask(headers | {"Cookie": cookie.split(";")[0]})["headers"])


@pytest.mark.parametrize(
    "path", ["/", "/media/a.png", "/_stcore/upload_file/a/b", "/_stcore/stream", "/jobs/a"]
)
def test_beyond_loopback_every_request_needs_the_token_or_its_cookie(options, path):
    options["server.address"] = "0.0.0.0"
    host = {"Host": "localhost"}
    cookie = dict(ask(host)["headers"])[b"set-cookie"].decode().split(";")[0]
    assert ask(host | {"Cookie": cookie}, path, query="")["status"] == 200
    for headers, query in [
        ({}, ""),
        ({}, "token="),
        ({}, "token=%C3%A9"),
        ({"Cookie": cookie[:-1] + "é"}, ""),
    ]:
        assert ask(host | headers, path, query=query)["status"] == 403
        assert ask(host | headers, path, kind="websocket", query=query)["type"] == "websocket.close"


def test_the_printed_link_leads_to_the_same_view_without_the_token(options):
    options["server.address"] = "0.0.0.0"
    answer = ask({"Host": "lab.test", "Accept": "text/html"}, "/debug", query="pair=mnist&token=secret")
    assert (answer["status"], dict(answer["headers"])[b"location"]) == (303, b"./debug?pair=mnist")
