"""The pad on Inspect."""

import io
from functools import partial

import numpy as np
from PIL import Image

from malcom_dashboard import engine, pixels, uploads, url
from malcom_dashboard.pad import pad, paper, served
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import reasons, subjects, verdicts
from malcom_dashboard.shared.inspection import rate_or_usual

PHOTOGRAPH_SIDE = 896


def draw(picked: Selection) -> None:
    """Draw the pad. It opens on the image that the URL names, if any."""
    pair = picked.pair
    picked.prepare(picked.ood)
    picked.check_threshold()
    picked.require(engine.detectors(pair), "test", picked.ood)
    reasons.prepare(picked)
    rate, first = rate_or_usual(pair, verdicts.asked_rate(picked), "malcom"), subjects.asked_subject(picked)
    upload: tuple[str, np.ndarray] | None = None
    key = ("pad", picked.ood, rate, *(first.params.values() if first else ()))
    if first and first.upload and paper.paper_of(pair):
        upload = first.name, subjects.picture(picked, first, PHOTOGRAPH_SIDE).original
        first = None
    build = partial(pad.view, pair, picked.ood, rate, first=first, upload=upload)
    data = picked.computed(key, "Preparing the pad", lambda _: build(), keep=len(key) == 3)
    # A preprocessing that cuts off a margin would cut the drawing again.
    can_explain = pair.preprocessing.kept_share(*pair.preprocessing.size) == 1
    pad.COMPONENT(
        "pad",
        data | {"place": served.place(pair, picked.id) | {"canExplain": can_explain}},
        leave=lambda _: url.update(**dict.fromkeys(served.LINK)),
        explain=partial(_explain, picked),
    )


def _explain(picked: Selection, values: list[int]) -> None:
    """Put the pad's picture among the visitor's own, for the other parts of the page."""
    picture = pixels.as_bytes(served.as_picture(picked.pair, np.array(values, np.float32)))
    Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(file := io.BytesIO(), "PNG")
    uploads.tray().add([("drawing.png", file.getvalue())])
    shown = {"set": uploads.SET, "image": uploads.tray().drops[0].id(0), "detector": "malcom"}
    url.update(view="why", **shown, **dict.fromkeys(served.LINK))
