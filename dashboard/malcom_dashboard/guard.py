"""What the server checks on every request, whatever the browser was told."""

import hashlib
import secrets
from urllib.parse import quote

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from malcom_dashboard import internals, server, visitor

FORM_BYTES = 1 << 16  # an upload's file name and boundaries
WRONG_HOST = (
    "This dashboard does not answer under that host name. To reach it through a proxy, start it with the "
    "name in STREAMLIT_SERVER_ALLOWED_HOSTS."
)
NO_TOKEN = "This dashboard needs a token. Open the whole link that it printed when it started."


class Guard:
    """ASGI middleware: checks the host name, the token and the size of uploads, and sets the cookies."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        server.settings.serving = True
        internals.forbid_address_lookups()
        if not server.settings.token:  # under `streamlit run`, whose own link has none
            server.choose_token(st.get_option("server.address"))
            if server.settings.token:
                print(f"Add this to the dashboard's URL: {server.link('')}", flush=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if not server.allows_host(request.headers):
            return await _refuse(WRONG_HOST, scope, receive, send)
        opens_page = scope["type"] == "http" and "text/html" in request.headers.get("Accept", "")
        if token := server.settings.token:
            # Browsers share a host's cookies among its ports, and two dashboards have two tokens.
            name, proof = f"malcom-token-{st.get_option('server.port')}", _hashed(token)
            if secrets.compare_digest(_hashed(request.query_params.get("token", "")), proof):
                send = _with_cookie(send, name, proof)
                if opens_page:  # so that the token stays out of the links that visitors copy
                    rest = request.url.remove_query_params("token").query
                    place = f"./{quote(scope['path'].rpartition('/')[2])}?{rest}".removesuffix("?")
                    return await RedirectResponse(place, 303)(scope, receive, send)
            elif not secrets.compare_digest(request.cookies.get(name, "").encode(), proof.encode()):
                return await _refuse(NO_TOKEN, scope, receive, send)

        # Any request with a body counts as an upload, whatever path Streamlit gives those.
        if scope["type"] == "http" and server.is_remote(request.headers):
            megabytes = visitor.upload_megabytes(request.cookies.get(visitor.COOKIE, ""))
            limit, refusal = (megabytes << 20) + FORM_BYTES, f"An upload may have up to {megabytes:,} MB."
            if int(request.headers.get("Content-Length", 0)) > limit:
                return await PlainTextResponse(refusal, 413)(scope, receive, send)
            receive = _limited(receive, limit, refusal)
        elif scope["type"] == "http":  # within one machine, compressing scripts only delays the first page
            del MutableHeaders(scope=scope)["Accept-Encoding"]
        if visitor.COOKIE not in request.cookies and opens_page:
            send = _with_cookie(send, visitor.COOKIE, secrets.token_hex())
        return await self._app(scope, receive, send)


async def _refuse(reason: str, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close", "code": 1008})
    return await PlainTextResponse(reason, 403)(scope, receive, send)


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _limited(receive: Receive, limit: int, refusal: str) -> Receive:
    """Count the bytes as they arrive: a request need not state its length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, refusal)
        return message

    return counting


def _with_cookie(send: Send, name: str, value: str) -> Send:
    async def adding(message: Message) -> None:
        if message["type"] == "http.response.start":
            cookie = f"{name}={value}; Path=/; HttpOnly; SameSite=Lax"
            MutableHeaders(scope=message).append("Set-Cookie", cookie)
        await send(message)

    return adding
