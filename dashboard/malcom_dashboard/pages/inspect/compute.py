"""The orders in which Inspect offers a set's images."""

import numpy as np

from malcom.pairs import Pair
from malcom_dashboard.attempts import failures
from malcom_dashboard.shared.inspection import clearest_rows, has_confidence, tail_shares

IMAGE_ORDERS = {
    "telling": "Flagged, though the network is sure",
    "confident": "Network's confidence, highest first",
    "unusual": "Score, highest first",
    "usual": "Score, lowest first",
    "typical": "Typical of each class",
    "stored": "As stored",
}


def orders(pair: Pair, name: str) -> tuple[dict[str, str], str]:
    """Return the `IMAGE_ORDERS` that suit `pair`'s set `name`, and the default."""
    is_sure, is_ood = has_confidence(pair), name in pair.ood_sets
    suits = {"telling": is_sure and pair.has_threshold, "confident": is_sure, "typical": not is_ood}
    suited = {order: title for order, title in IMAGE_ORDERS.items() if suits.get(order, True)}
    return suited, ("telling" if suits["telling"] else "unusual") if is_ood else "stored"


def rows_in_order(pair: Pair, name: str, order: str, detector: str) -> np.ndarray:
    """Return all rows of `pair`'s set `name` in one of `IMAGE_ORDERS`, by the scores of `detector`."""
    if order == "stored":
        return np.arange(len(pair.features(name)))
    if order in ("telling", "typical"):
        return (clearest_rows if order == "telling" else _typical_rows)(pair, name, detector)
    scores = pair.scores("baseline" if order == "confident" else detector, name)
    return np.argsort(-scores if order == "unusual" else scores, kind="stable")


def _typical_rows(pair: Pair, name: str, detector: str) -> np.ndarray:
    """First those that look most normal to `detector`, MALCOM and the softmax. The classes take turns."""
    names = list(dict.fromkeys([detector, "malcom", *["baseline"] * has_confidence(pair)]))
    failed = failures(pair, names, [name])
    p_values = [tail_shares(pair, each, pair.scores(each, name)) for each in names if each not in failed]
    order = np.argsort(-np.min(p_values, axis=0), kind="stable")
    guesses, turns = pair.features(name).predictions[order], np.zeros(len(order))
    for guess in np.unique(guesses):
        turns[guesses == guess] = np.arange(np.count_nonzero(guesses == guess))
    return order[np.argsort(turns, kind="stable")]
