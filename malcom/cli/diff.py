"""What `malcom diff` prints."""

from typing import Any

import numpy as np
import pandas as pd

from malcom.analysis.checkpoint_diff import Changes, change_text, flips_summary
from malcom.pairs import Pair
from malcom.support.tables import as_text

LISTED = 10


def diff_json(pair: Pair, changes: Changes, answers: pd.DataFrame | None) -> dict[str, Any]:
    """Return `changes` and `answers` on `pair` as plain values. An infinite change is None."""
    layers = {row["layer"]: row for row in _records(changes.layers.reset_index())}
    return {
        "pair": pair.name,
        "tensors": changes.tensors,
        "first": layers.get(changes.first_layer),
        "first_not_finite": layers.get(changes.first_broken_layer),
        "channels": _records(changes.changed_in(changes.first_layer or "")),
        "layers": list(layers.values()),
        "detector": pair.default_detector,
        "images": None if answers is None else len(answers),
        "flips": None if answers is None else _records(_flips(pair, answers)),
    }


def diff_text(pair: Pair, changes: Changes, answers: pd.DataFrame | None) -> str:
    """Return `changes` and `answers` on `pair` as text, with the start of each list."""
    layers = changes.layers.query("changed > 0").reset_index()
    layers["channels changed"] = [f"{it.changed} of {it.channels}" for it in layers.itertuples()]
    layers["most in"], layers["change"] = layers["channel"], layers["change"].map(change_text)
    title = f"Layers that differ on {changes.images} test images"
    parts = [
        changes.summary(),
        _listed("Tensors that differ", pd.DataFrame({"tensor": changes.tensors})),
        _listed(title, layers[["layer", "channels changed", "most in", "change"]]),
    ]
    if answers is not None:
        flips = _flips(pair, answers)
        steps = {
            "image": flips["image"],
            "prediction": map(_step, flips["prediction"], flips["other_prediction"]),
        }
        if "ood" in flips:
            steps["verdict"] = map(_step, *np.where(flips[["ood", "other_ood"]].T, "OOD", "normal"))
        parts += [
            flips_summary(answers, pair.default_detector),
            _listed("Test images that flip", pd.DataFrame(steps), 3),
        ]
    return "\n\n".join(filter(None, parts))


def _flips(pair: Pair, answers: pd.DataFrame) -> pd.DataFrame:
    """The rows of `answers` in which the networks differ, with the names of their images and classes."""
    differs = answers["prediction"] != answers["other_prediction"]
    rows = answers[differs | (answers.get("ood") != answers.get("other_ood"))]
    classes = np.array([*pair.classes, None])  # an image without a class has -1
    names = {key: classes[rows[key]] for key in ("label", "prediction", "other_prediction")}
    return rows.assign(image=rows["index"].map(pair.images("test").name), **names)


def _records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    return frame.astype(object).where(frame.notna() & (frame != np.inf), None).to_dict("records")


def _step(before: str, after: str) -> str:
    return "" if pd.isna(before) else " -> ".join(dict.fromkeys([before, after]))


def _listed(title: str, rows: pd.DataFrame, left: int = 1) -> str:
    more = f"\n  and {len(rows) - LISTED:,} more" if len(rows) > LISTED else ""
    return f"{title}:\n{as_text(rows[:LISTED], left)}{more}" if len(rows) else ""
