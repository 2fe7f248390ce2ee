"""What `malcom diff` prints."""

import math
from typing import TYPE_CHECKING, Any

from malcom.analysis.checkpoint_diff import Changes, change_text, flipped, flips_summary
from malcom.pairs import Pair
from malcom.support.text import aligned

if TYPE_CHECKING:
    import pandas as pd

LISTED = 10
FLIP_HEADINGS = {"prediction": "prediction", "ood": "verdict"}


def diff_json(pair: Pair, changes: Changes, answers: "pd.DataFrame | None") -> dict[str, Any]:
    """Return `changes` and `answers` on `pair` as plain values. An infinite change is None."""

    def plain(frame: "pd.DataFrame") -> list[dict[Any, Any]]:
        return [
            row | {"change": None} if math.isinf(row["change"]) else row for row in frame.to_dict("records")
        ]

    layers = {row["layer"]: row for row in plain(changes.layers.reset_index())}
    return {
        "pair": pair.name,
        "tensors": changes.tensors,
        "first": layers.get(changes.first_layer),
        "first_not_finite": layers.get(changes.first_broken_layer),
        "channels": plain(changes.changed_in(changes.first_layer or "")),
        "layers": list(layers.values()),
        "detector": pair.default_detector,
        "images": None if answers is None else len(answers),
        "flips": None if answers is None else _flips(pair, answers),
    }


def diff_text(pair: Pair, changes: Changes, answers: "pd.DataFrame | None") -> str:
    """Return `changes` and `answers` on `pair` as text, with the start of each list."""
    lines = [changes.summary()]
    lines += _listed("Tensors that differ", [], [[name] for name in changes.tensors])
    layers = changes.layers[changes.layers["changed"] > 0].reset_index().to_dict("records")
    lines += _listed(
        f"Layers that differ on {changes.images} test images",
        ["layer", "channels changed", "most in", "change"],
        [
            [
                it["layer"],
                f"{it['changed']} of {it['channels']}",
                str(it["channel"]),
                change_text(it["change"]),
            ]
            for it in layers
        ],
    )
    if answers is not None:
        headings = {key: heading for key, heading in FLIP_HEADINGS.items() if key in answers}
        rows = [
            [it["image"], *(_step(it[key], it[f"other_{key}"]) for key in headings)]
            for it in _flips(pair, answers)
        ]
        lines += ["", flips_summary(answers, pair.default_detector)]
        lines += _listed("Test images that flip", ["image", *headings.values()], rows, left=3)
    return "\n".join(lines)


def _flips(pair: Pair, answers: "pd.DataFrame") -> list[dict[Any, Any]]:
    indices = {index for key in FLIP_HEADINGS if key in answers for index in flipped(answers, key).index}
    rows = answers.loc[sorted(indices)]
    return [
        row
        | {"image": pair.images("test").name(row["index"])}
        | {
            key: pair.classes[row[key]] if row[key] >= 0 else None
            for key in ("label", "prediction", "other_prediction")
        }
        for row in rows.to_dict("records")
    ]


def _step(*values: str | bool | None) -> str:
    words = [("normal", "OOD")[value] if isinstance(value, bool) else value or "" for value in values]
    return " -> ".join(dict.fromkeys(words))


def _listed(title: str, header: list[str], rows: list[list[str]], left: int = 1) -> list[str]:
    if not rows:
        return []
    more = [f"  and {len(rows) - LISTED:,} more"] if len(rows) > LISTED else []
    return ["", f"{title}:", *aligned([*filter(None, [header]), *rows[:LISTED]], left), *more]
