"""The pad on a page of the dashboard, whose server judges the pictures that a browser cannot.

That goes by a route and not by a rerun, so a stroke redraws nothing else. The shell imports this module
before torch.
"""

import math
import secrets
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom_dashboard import navigation, url

if TYPE_CHECKING:
    from malcom.pairs import Pair

LINK = ("challenge", "result")
"""The URL parameters that hold a challenge and a result."""

_pairs: "WeakValueDictionary[str, Pair]" = WeakValueDictionary()


def place(pair: "Pair", pair_id: str) -> dict[str, Any]:
    """Return where the pad of `pair`, which the URL calls `pair_id`, gets its verdicts and its links."""
    from malcom_dashboard import engine

    network = engine.served(pair)
    carried = {name: url.get(name) for name in (*navigation.CARRIED, "set", "image") if url.get(name)}
    if carried.get("set") == "uploads":  # nobody else has those
        carried = {name: value for name, value in carried.items() if name in navigation.CARRIED}
    return {
        "engine": network,
        "server": f"./pad/{_token(pair)}" if "missing" in network else None,
        "query": carried | {"pair": pair_id},
        "link": {name: url.get(name) for name in LINK if url.get(name)},
    }


@memoized
def _token(pair: "Pair") -> str:
    _pairs[token := secrets.token_hex(16)] = pair
    return token


def as_picture(pair: "Pair", values: np.ndarray) -> np.ndarray:
    """Return the flat `values` that a pad sent as the pixels (H, W, C) of `pair`."""
    shape = (*pair.preprocessing.size, pair.preprocessing.channels)
    if values.shape != (math.prod(shape),) or not np.isfinite(values).all():
        raise MalcomError("The picture must hold {}×{}×{} finite values.".format(*shape))
    return values.reshape(shape)


def _judge(pair: "Pair", body: bytes, query: Any) -> Response:
    from malcom_dashboard import engine

    try:
        picture = as_picture(pair, np.frombuffer(body, "<f4"))
        rate = float(query["rate"]) if "rate" in query else None
        wanted = (int(query["layer"]), int(query["channel"])) if "layer" in query else None
        return JSONResponse(engine.packed(engine.run(pair, picture, rate, wanted)))
    except (MalcomError, ValueError, LookupError) as error:
        raise HTTPException(422, str(error)) from error


async def _verdict(request: Request) -> Response:
    if (pair := _pairs.get(request.path_params["token"])) is None:
        raise HTTPException(404)
    return await run_in_threadpool(_judge, pair, await request.body(), request.query_params)


ROUTES = [Route("/pad/{token}", _verdict, methods=["POST"])]
