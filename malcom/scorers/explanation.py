"""Why one image got its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from malcom.support.display import table_html

SHOWN_CONTRIBUTIONS = 8
KIND_NAMES = {"gap": "GAP", "tncd": "tNCD"}


@dataclass(frozen=True)
class Explanation:
    """One image's score, and the contributions that add up to it."""

    score: float
    contributions: pd.DataFrame
    """Columns layer, channel, kind and value; the values add up to the score.

    In a Gaussian detector the kind is "gap" or "tncd". In any other it is "part": `layer` then holds
    the part's name, and `channel` is empty.
    """
    parts: Mapping[str, "Explanation"] = field(default_factory=dict)
    """The explanation of each part that has one of its own, by the part's name."""
    nearest_class: int | None = None
    """In a Gaussian detector, the class from whose mean the distance was taken."""
    woken_channels: Sequence[tuple[str, int]] = ()
    """Channels that were constant on all fitting images but not on this one."""

    def _repr_html_(self) -> str:
        values = self.contributions["value"]
        largest = self.contributions.loc[values.abs().nlargest(SHOWN_CONTRIBUTIONS).index]
        rows = [
            (
                layer if kind == "part" else f"{layer}, channel {channel}, {KIND_NAMES.get(kind, kind)}",
                f"{value:.4g}",
            )
            for layer, channel, kind, value in zip(
                *(largest[name] for name in ("layer", "channel", "kind", "value")), strict=True
            )
        ]
        if others := len(values) - len(largest):
            rows.append((f"The other {others:,}", f"{values.drop(largest.index).sum():.4g}"))
        note = "These add up to the score. Higher means more OOD."
        if self.woken_channels:
            note += f" Channels that were constant in fitting and fire here: {len(self.woken_channels):,}."
        return table_html(f"Score {self.score:.4g}", rows, note)


def explain_parts(values: Mapping[str, float], parts: Mapping[str, Explanation] | None = None) -> Explanation:
    """Return the explanation of a score that is the sum of named `values`, with the `parts`' own."""
    frame = pd.DataFrame(
        {
            "layer": list(values),
            "channel": pd.array([None] * len(values), dtype="Int64"),
            "kind": "part",
            "value": list(values.values()),
        }
    )
    return Explanation(float(sum(values.values())), frame, parts or {})
