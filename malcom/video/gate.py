"""The only port that sites reach. It passes on their calls to Flower, and nothing else.

Flower takes new jobs, which are code, on the same port as its sites. So it listens on a private port of
127.0.0.1. Every call of a site names its public key, and Flower checks the call's signature against that.

Only this file and node.py use Flower's internals, for which the `video` extra takes one minor version.
"""

import base64
import re
import socket
import ssl
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER as KEY_HEADER
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from malcom.support.errors import MalcomError
from malcom.support.text import read_text

SITE_CALL = re.compile(r"/v1/fleet/[a-z-]+")
STATUS_PATH = "/malcom/status"
MAX_CALL_BYTES = 64 << 20
MAX_KEY_BYTES = 1 << 20
NOT_PASSED_ON = {"host", "connection", "content-length", "transfer-encoding", "content-encoding", "upgrade"}
MAKE_KEY = 'Make a pair with: ssh-keygen -t ecdsa -b 384 -N "" -f NAME'

PublicKey = ec.EllipticCurvePublicKey


def read_public_keys(path: Path) -> list[PublicKey]:
    """Return the keys in the file `path`, which has one a line, as ssh-keygen writes them."""
    lines = [line.strip() for line in read_text(path, MAX_KEY_BYTES).splitlines()]
    keys = []
    for number, line in enumerate(lines, start=1):
        if line and not line.startswith("#"):
            key = None
            with suppress(ValueError, UnsupportedAlgorithm):
                key = serialization.load_ssh_public_key(line.encode())
            if not isinstance(key, PublicKey):
                raise MalcomError(f"{path}, line {number}, is not a public ECDSA key (NAME.pub). {MAKE_KEY}")
            keys.append(key)
    if not keys:
        raise MalcomError(f"{path} holds no key. {MAKE_KEY}")
    return keys


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Return the private key in the file `path`, as ssh-keygen writes it."""
    text, key = read_text(path, MAX_KEY_BYTES), None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_ssh_private_key(text.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise MalcomError(f"{path} is not a private ECDSA key without a password. {MAKE_KEY}")
    return key


def public_half(path: Path) -> PublicKey:
    """Return the public key that belongs to the private one in the file `path`."""
    return read_private_key(path).public_key()


def ssh_line(key: PublicKey) -> bytes:
    """Return `key` as a .pub file has it."""
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)


@contextmanager
def serving(
    host: str,
    port: int,
    upstream: str,
    keys: Collection[PublicKey],
    certificate: Path | None,
    key: Path | None,
) -> Iterator[None]:
    """Within the block, pass on the sites' calls.

    Args:
        host: the address to listen on.
        port: the port to listen on.
        upstream: Flower's own HOST:PORT.
        keys: those of the sites that may join. With none, any may.
        certificate: the server's, for TLS.
        key: its private key.
    """
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise MalcomError(f"The server cannot listen on {host}, port {port}: {error.strerror}.") from error
    gate = _Gate(upstream, {_as_header(each) for each in keys})
    config = uvicorn.Config(
        gate, ssl_certfile=certificate, ssl_keyfile=key, ws="none", lifespan="off", log_config=None
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(5)


def why_refused(server: str, ca: Path | None, key: PublicKey | None) -> str | None:
    """Return why the `server` (HOST:PORT), trusted by `ca`, turns away a site with `key`; None if unknown."""
    url = f"http{'s' * bool(ca)}://{server}{STATUS_PATH}"
    headers = {KEY_HEADER: _as_header(key)} if key else {}
    try:
        trust = ssl.create_default_context(cafile=ca)
        status = httpx.get(url, headers=headers, verify=trust, trust_env=False).json()
        ahead, is_admitted = time.time() - status["time"], status["admitted"]
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return None
    if not is_admitted and key:
        return "The server does not know this site's key. Give it the .pub file, for its --admit."
    if not is_admitted:
        return "The server admits only sites whose keys it knows. Name this site's private key with --key."
    if not -TIMESTAMP_TOLERANCE < ahead < SYSTEM_TIME_TOLERANCE - 1:
        return (
            f"This machine's clock is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the "
            "server's, so Flower refuses its calls. Set both clocks, as by NTP."
        )
    return None


class _Gate:
    def __init__(self, upstream: str, admitted: set[str]) -> None:
        self._admitted = admitted
        self._flower = httpx.AsyncClient(base_url=f"http://{upstream}", trust_env=False, timeout=None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path, headers = request.scope["path"], dict(request.headers)  # one value a name, so Flower sees ours
        is_admitted = not self._admitted or headers.get(KEY_HEADER) in self._admitted
        if path == STATUS_PATH:
            return JSONResponse({"time": time.time(), "admitted": is_admitted})
        if request.method != "POST" or not SITE_CALL.fullmatch(path):
            return PlainTextResponse("This port serves only sites.", 403)
        if not is_admitted:
            return PlainTextResponse("This site's key is unknown.", 401)
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_CALL_BYTES:
                return PlainTextResponse("This call is too large.", 413)
        try:
            answer = await self._flower.post(path, content=bytes(body), headers=_passed_on(headers))
        except httpx.HTTPError:
            return PlainTextResponse("Flower does not answer.", 503)
        return Response(answer.content, answer.status_code, _passed_on(dict(answer.headers)))


def _passed_on(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in NOT_PASSED_ON and value.isascii()}


def _as_header(key: PublicKey) -> str:
    return base64.b64encode(public_key_to_bytes(key)).decode()
