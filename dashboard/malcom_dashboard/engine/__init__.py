"""A pair's network and detectors in the browser: the script for a worker, and the same from PyTorch."""

from malcom.compression.compressors import require_lzw
from malcom.pairs import Pair
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom.support.paths import assets_folder
from malcom_dashboard import server
from malcom_dashboard.components.engine import ServedScript
from malcom_dashboard.engine.graph import Graph, trace
from malcom_dashboard.engine.plain import detectors, run
from malcom_dashboard.engine.script import packed, worker_script

__all__ = [
    "detectors",
    "embedded",
    "graph_of",
    "is_offline_pair",
    "may_send_weights",
    "packed",
    "run",
    "served",
]

MAX_NUMBERS = 20_000_000
"""In the weights and MALCOM's Gaussian model together. Each takes about four bytes in a file."""
MAX_MULTIPLICATIONS = 5_000_000_000
"""For one picture: a few seconds in a browser."""
QUICK_MULTIPLICATIONS = 500_000_000
"""With more, the dashboard's server answers sooner than the browser would."""


def is_offline_pair(pair: Pair) -> bool:
    """Return whether both the weights and the images of `pair` come with this program."""
    file = pair.definition.file
    return _has_built_in_weights(pair) and file.folder.resolve() == assets_folder() and ":" not in file.train


def may_send_weights(pair: Pair) -> bool:
    """Return whether this visitor may have the weights of `pair`: a user's stay on this machine."""
    return not server.settings.exposed or _has_built_in_weights(pair)


def _has_built_in_weights(pair: Pair) -> bool:
    origin = pair.definition.origin
    return bool(origin and origin.weights and origin.weights.resolve().is_relative_to(assets_folder()))


def graph_of(pair: Pair) -> Graph:
    """Return the steps of `pair`'s network, or raise a MalcomError that says why a browser cannot run it.

    It needs none of the pair's features, so a refusal is quick.
    """
    if isinstance(graph := _graph_or_refusal(pair), str):
        raise MalcomError(graph)
    return graph


@memoized
def _graph_or_refusal(pair: Pair) -> Graph | str:
    features = 2 * sum(layer.channels for layer in pair.layers)
    numbers = pair.network.weight_count + features * min(features, pair.planned_counts()["train"])
    if numbers > MAX_NUMBERS:
        return (
            f"This network is too large for the browser: with MALCOM it has {numbers / 1e6:,.1f} million "
            f"numbers, and the limit is {MAX_NUMBERS / 1e6:g} million."
        )
    try:
        require_lzw(pair.settings.compressor, "The pad")
        graph = trace(pair.network)
    except MalcomError as error:
        return str(error)
    if graph.multiplications > MAX_MULTIPLICATIONS:
        return (
            f"This network is too slow for the browser: a picture takes {graph.multiplications / 1e9:,.1f} "
            f"billion multiplications, and the limit is {MAX_MULTIPLICATIONS / 1e9:g} billion."
        )
    return graph


@memoized
def _script(pair: Pair) -> ServedScript:
    return ServedScript(worker_script(pair, graph_of(pair)))


def embedded(pair: Pair) -> dict[str, str]:
    """Return what `startEngine` needs in an exported file. It holds the weights of `pair`."""
    return {"script": _script(pair).text}


def served(pair: Pair) -> dict[str, str]:
    """Return the "url" that `startEngine` needs for `pair` in the dashboard, or why that is "missing"."""
    if not may_send_weights(pair):
        return {"missing": "The network's weights stay on the server."}
    if isinstance(graph := _graph_or_refusal(pair), str):
        return {"missing": graph}
    if graph.multiplications > QUICK_MULTIPLICATIONS:
        return {"missing": "This network would be slow in the browser."}
    return {"url": _script(pair).url}
