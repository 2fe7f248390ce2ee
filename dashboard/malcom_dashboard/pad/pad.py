"""The pad's component, and the data that it draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.pairs import Pair
from malcom.support.storage import digest
from malcom_dashboard import engine, look, pixels, words
from malcom_dashboard.components import declare
from malcom_dashboard.pad import challenges
from malcom_dashboard.pad.paper import paper_of
from malcom_dashboard.shared import inspection, reasons, subjects, verdicts

NORMAL_SAMPLES, OOD_SAMPLES = 9, 4
SAMPLE_VALUES = 1_500_000
"""Large images give fewer samples, so that all of them hold at most about this many values."""
MOST_PICTURES = NORMAL_SAMPLES + OOD_SAMPLES + reasons.MAX_PICTURES

COMPONENT = declare(
    __file__,
    *("lzw.js", "engine.js", "reasons.js", "story_panels.js"),
    *("paper.js", "sheet.js", "links.js", "challenges.js", "readings.js"),
)


def view(
    pair: Pair,
    ood: str,
    rate: float | None,
    *,
    first: subjects.Subject | None = None,
    upload: tuple[str, np.ndarray] | None = None,
) -> dict[str, Any]:
    """Return the pad's data, but for its "place": the "engine", and what `served.place` adds.

    Args:
        pair: the network and its images. Its sets, and `ood`, must be prepared.
        ood: the OOD set from which some samples come.
        rate: the false-alarm rate; None if the pair has no threshold.
        first: an image to open on, in place of a normal sample.
        upload: the name and the pixels (h, w, 3) of a photograph to open on.
    """
    normal, odd = normal_rows(pair), inspection.clearest_rows(pair, ood)[: _sample_count(pair, OOD_SAMPLES)]
    samples = [_sample(first.name, first.pixels, first.set in pair.ood_sets)] if first else []
    guesses = pair.features("test").predictions[normal].tolist()
    classes = list(subjects.shown_classes(pair) or [])
    detectors, has_confidence = engine.detectors(pair), inspection.has_confidence(pair)
    named = {guess: classes[guess] for guess in guesses if 0 <= guess < len(classes)}
    offered = challenges.built_in(detectors if rate else (), len(samples), named, has_confidence)
    for name, rows in (("test", normal), (ood, odd)):
        table = pair.features(name).take(rows)
        shown = zip(table.indices.tolist(), pair.pixels(name, table.indices), strict=True)
        samples += [_sample(words.image_title(name, index), image, name == ood) for index, image in shown]
    photograph = upload and {"name": upload[0], "file": pixels.png_url(upload[1])}
    return _packed(pair, rate, samples=samples, challenges=offered, upload=photograph)


def in_slide(pair: Pair, rate: float | None, pictures: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the data of a lesson's pad. Its frames show the `pictures` (H, W, C), and then a blank sheet."""
    samples = [_sample(name, image, False) for name, image in pictures.items()]
    return _packed(pair, rate, samples=samples, challenges=[], isSlide=True)


def _packed(pair: Pair, rate: float | None, **more: object) -> dict[str, Any]:
    headings = verdicts.HEADINGS if rate else {"scored": verdicts.HEADINGS["scored"]}
    data = more | {
        "network": {"name": pair.name, "mark": pair.tables.keyed.weights.fingerprint[:8]},
        "frame": _frame(pair),
        "rate": rate,
        "words": {key: words.say(text) for key, text in (headings | {"usual": "normal"}).items()},
        "classes": list(subjects.shown_classes(pair) or []),
        "hasConfidence": inspection.has_confidence(pair),
        "detectors": [
            {"name": name, "title": look.line(name).title, "normal": inspection.normal_scores(pair, name)}
            for name in engine.detectors(pair)
        ],
        "layers": [_layer(pair, layer.name) for layer in pair.layers],
        "reasons": reasons.payload(pair),
        "colour": look.ACCENT,
        "mapColours": pixels.MAP_SHADES,
        "symbolColours": look.symbol_colours(pair.settings.levels),
    }
    plain: dict[str, Any] = engine.packed(data)
    return plain | {"key": digest(plain)}


def normal_rows(pair: Pair) -> np.ndarray:
    """Return the rows of a few plainly normal test images, with the classes in turn."""
    scores = [inspection.tail_shares(pair, it, pair.scores(it, "test")) for it in engine.detectors(pair)]
    # In their stored order, which rounding errors do not change: a link may name a sample.
    rows = np.argsort(np.min(scores, axis=0) < 0.3, kind="stable")[: 20 * NORMAL_SAMPLES]
    guesses = pair.features("test").predictions[rows]
    turns = [np.count_nonzero(guesses[:at] == guess) for at, guess in enumerate(guesses)]
    return rows[np.lexsort((guesses, turns))][: _sample_count(pair, NORMAL_SAMPLES)]


def _sample_count(pair: Pair, wanted: int) -> int:
    values = np.prod(pair.preprocessing.size) * pair.preprocessing.channels * (NORMAL_SAMPLES + OOD_SAMPLES)
    return max(1, int(wanted * min(1, SAMPLE_VALUES / values)))


def _sample(name: str, image: np.ndarray, is_ood: bool) -> dict[str, Any]:
    return {"id": digest(image)[:8], "name": name, "isOod": is_ood, "pixels": image.ravel()}


def _layer(pair: Pair, name: str) -> dict[str, Any]:
    usual = inspection.usual_range(pair, name)
    return {"name": name, "low": usual.low, "high": usual.high}


def _frame(pair: Pair) -> dict[str, Any]:
    """How a picture becomes the network's input."""
    settings, paper = pair.preprocessing, paper_of(pair)
    return {
        "height": settings.size[0],
        "width": settings.size[1],
        "channels": settings.channels,
        "framing": settings.framing,
        "zoom": (settings.resize or min(settings.size)) / min(settings.size),
        "fill": pixels.as_bytes(255 * np.resize(settings.mean, 3)).tolist(),
        "paper": paper
        and {
            "extent": paper.extent,
            "byMass": paper.by_mass,
            "centre": list(paper.centre),
            "brightness": paper.brightness,
        },
    }
