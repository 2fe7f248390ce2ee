"""What changed: a pair's network against a second checkpoint of it, and what `malcom diff` prints."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from malcom.features.differences import channel_changes
from malcom.features.inputs import SetSource
from malcom.networks.capture import Network
from malcom.networks.checkpoints import changed_tensors, with_checkpoint
from malcom.pairs import Pair, judging
from malcom.support.progress import Progress, silent
from malcom.support.tables import as_text
from malcom.table import draw_order

LAYER_IMAGES = 32
LISTED = 10


@dataclass(frozen=True)
class Changes:
    """How the two networks' weights and maps differ."""

    tensors: list[str]
    """The names of the weights and buffers that differ."""
    channels: pd.DataFrame
    """The table of `compare_networks`."""
    images: int

    @property
    def layers(self) -> pd.DataFrame:
        """A row a layer: its `channels`, how many `changed`, the largest `change` and its `channel`."""
        groups = self.channels.assign(changed=self.channels["change"] > 0).groupby("layer", sort=False)
        worst = self.channels.loc[groups["change"].idxmax()].set_index("layer")
        return worst.assign(channels=groups.size(), changed=groups["changed"].sum())

    @property
    def first_layer(self) -> str | None:
        """The first layer that differs."""
        return next(iter(self.channels["layer"][self.channels["change"] > 0]), None)

    @property
    def first_broken_layer(self) -> str | None:
        """The first layer that differs by NaN or infinity."""
        return next(iter(self.channels["layer"][np.isinf(self.channels["change"])]), None)

    def changed_in(self, layer: str) -> pd.DataFrame:
        """Return the rows of `layer`'s channels that differ, the largest change first."""
        rows = self.channels[(self.channels["layer"] == layer) & (self.channels["change"] > 0)]
        return rows.sort_values("change", ascending=False, kind="stable")

    def summary(self) -> str:
        """Return a sentence or two that say where the networks first differ."""
        if (layer := self.first_layer) is None:
            if self.tensors:
                return f"The weights differ, but every layer gives the same on these {self.images} images."
            return "The two checkpoints hold the same weights, and every layer gives the same."
        rows, width = self.changed_in(layer), (self.channels["layer"] == layer).sum()
        channel, change = rows["channel"].iloc[0], rows["change"].iloc[0]
        which = (
            f"channel {channel} alone"
            if len(rows) == 1
            else f"{len(rows):,} of {width:,} channels, most in channel {channel}"
        )
        text = f"The networks first differ at layer {layer}, in {which} (change {change_text(change)})."
        if broken := self.first_broken_layer:
            channel = self.changed_in(broken)["channel"].iloc[0]
            text += f" NaN or infinity first appears at layer {broken}, channel {channel}."
        return text


def change_text(change: float) -> str:
    """Return a channel's `change` with three digits, or in words if it is infinite."""
    return "not finite" if np.isinf(change) else f"{change:.3g}"


def second_network(pair: Pair, path: Path) -> Network:
    """Return `pair`'s network with the weights in `path`. A checkpoint that does not fit is refused."""
    network, origin = pair.network, pair.definition.origin
    model = with_checkpoint(network.model, path, origin.architecture if origin else pair.name)
    example, taps = torch.zeros(1, *network.image_shape), [layer.name for layer in network.layers]
    return Network(
        model, taps, example, network.device, head=not network.headless, batch_size=network.batch_size
    )


def changes(pair: Pair, second: Network, progress: Progress = silent) -> Changes:
    """Compare `pair`'s network with `second`, layer by layer, on a sample of the test images."""
    source = SetSource(pair.images("test"), pair.preprocessing).draw(LAYER_IMAGES, pair.settings.seed)
    channels = channel_changes(pair.network, second, source, progress)
    return Changes(changed_tensors(pair.network.model, second.model), channels, source.count)


def answers(
    pair: Pair,
    second: Network,
    name: str,
    at_most: int,
    progress: Progress = silent,
    *,
    rate: float | None = None,
) -> pd.DataFrame:
    """Give both networks' answers on up to `at_most` images of `pair`'s set `name`.

    The verdicts are those of the pair's default detector, as it was fitted on the first network, at the
    false-alarm `rate`: by default the usual one. If `second` gives NaN or infinity, this raises as
    scoring does.

    Returns:
        A row an image: `index`, `label`, `prediction`, `ood`, and `other_prediction` and `other_ood`.
        A pair without a threshold has no `ood` and `other_ood`.
    """
    calibrated, before = judging.calibrated(pair, pair.default_detector), pair.features(name)
    before = before.take(np.sort(draw_order(len(before), pair.settings.seed)[:at_most]))
    source = SetSource(pair.images(name), pair.preprocessing, before.indices)
    extractor = replace(pair.tables.extractor(), network=second)
    after = extractor.table(source, progress, "Running the second network")
    before = before.take(np.isin(before.indices, after.indices))
    frame = pd.DataFrame({"index": before.indices, "label": before.labels})
    for prefix, table in (("", before), ("other_", after)):
        frame[f"{prefix}prediction"] = table.predictions
        if pair.has_threshold:
            frame[f"{prefix}ood"] = calibrated.judge(table)["p_value"] <= (rate or judging.usual_rate(pair))
    return frame


def flipped(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the rows of `frame`, from `answers`, whose `column` differs: "prediction" or "ood"."""
    return frame[frame[column] != frame[f"other_{column}"]]


def flips_summary(frame: pd.DataFrame, detector: str) -> str:
    """Return what `frame`, from `answers`, shows in a sentence or two. `detector` gave the verdicts."""
    text = f"Of {len(frame):,} images, {len(flipped(frame, 'prediction')):,} get another prediction"
    text += (
        f", and {len(flipped(frame, 'ood')):,} another verdict from {detector}." if "ood" in frame else "."
    )
    if len(known := frame[frame["label"] >= 0]):
        before, after = (
            (known[column] == known["label"]).mean() for column in ("prediction", "other_prediction")
        )
        text += f" The accuracy is {before:.1%} with the first checkpoint and {after:.1%} with the second."
    return text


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
