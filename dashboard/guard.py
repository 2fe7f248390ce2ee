"""What the server checks on every request, whatever the browser was told."""

import secrets

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from dashboard import server, visitor

FORM_BYTES = 1 << 16  # an upload's file name and boundaries
WRONG_HOST = (
    "This dashboard does not answer under that host name. To reach it through a proxy, start it with the "
    "name in STREAMLIT_SERVER_ALLOWED_HOSTS."
)


class Guard:
    """ASGI middleware: refuses foreign host names and strangers' large uploads, and sets the cookie."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        server.settings.serving = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if not _answers_to(request.headers.get("Host")):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await PlainTextResponse(WRONG_HOST, 403)(scope, receive, send)

        _, is_upload, place = scope["path"].partition("/_stcore/upload_file/")
        if is_upload and server.is_stranger(request.headers):
            megabytes = server.upload_megabytes(session=place.partition("/")[0])
            limit, refusal = (megabytes << 20) + FORM_BYTES, f"An upload may have up to {megabytes:,} MB."
            if int(request.headers.get("Content-Length", 0)) > limit:
                return await PlainTextResponse(refusal, 413)(scope, receive, send)
            receive = _limited(receive, limit, refusal)
        if visitor.COOKIE not in request.cookies and "text/html" in request.headers.get("Accept", ""):
            send = _with_cookie(send)
        return await self._app(scope, receive, send)


MIDDLEWARE = [Middleware(Guard)]


def _answers_to(host: str | None) -> bool:
    """A web page can point a name of its own at 127.0.0.1, and would then be able to use the dashboard."""
    if server.is_loopback(st.get_option("server.address")) and not st.get_option("server.allowedHosts"):
        return server.names_loopback(host)
    return is_host_allowed(host)


def _limited(receive: Receive, limit: int, refusal: str) -> Receive:
    """A request need not state its length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, refusal)
        return message

    return counting


def _with_cookie(send: Send) -> Send:
    async def adding(message: Message) -> None:
        if message["type"] == "http.response.start":
            cookie = f"{visitor.COOKIE}={secrets.token_hex()}; Path=/; HttpOnly; SameSite=Lax"
            MutableHeaders(scope=message).append("Set-Cookie", cookie)
        await send(message)

    return adding
