"""Serves the scripts that engine.js runs in a worker, so that a rerun need only send an address."""

import secrets
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

# The stated encoding keeps the server from compressing weights, which hardly shrink.
HEADERS = {"Cache-Control": "private, max-age=86400", "Content-Encoding": "identity"}

_scripts: "WeakValueDictionary[str, ServedScript]" = WeakValueDictionary()


class ServedScript:
    """A script's `text`, which lies at an unguessable `url` for as long as this object lives."""

    def __init__(self, text: str) -> None:
        token = secrets.token_hex(16)
        self.text, self.url = text, f"./engine/{token}"
        _scripts[token] = self


def _serve(request: Request) -> Response:
    if (script := _scripts.get(request.path_params["token"])) is None:
        return Response(status_code=404)
    return Response(script.text, media_type="text/javascript", headers=HEADERS)


ROUTES = [Route("/engine/{token}", _serve)]
