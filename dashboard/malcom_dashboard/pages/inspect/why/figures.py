"""The sentences and tables of an explanation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from malcom_dashboard import pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import KIND_COLOURS, KIND_TITLES, Column, Measure, Row, Table
from malcom_dashboard.pages.inspect.why.compute import Reasons, Suspect
from malcom_dashboard.shared.verdicts import part_colour

LABEL = Column(width="42%")
PARTS = {
    "malcom-scaled": "the {} of the network's feature maps, and less so their {}",
    "knn": "its distance from the nearest normal image, as the network sees them",
    "kernel-probe": "how poorly it fits every class of normal images",
    "energy": "how weak the network's evidence is for every class",
    "mahalanobis": "the strength of the network's last features",
}
"""What each part of the fused detector measures."""
KINDS = {"gap": "the average strength of the feature maps", "tncd": "the texture of the feature maps"}
FEATURES = (
    "Each channel gives its GAP (global average pooling: the mean of its map) and, for MALCOM, its tNCD "
    "(translated normalized compression distance: how unlike its texture is to a reference image's)."
)
LOGITS = {
    "baseline": ", and scores high when the first is not far ahead of the rest",
    "energy": ", and scores high when even the highest are low",
}


def part_title(reasons: Reasons) -> str:
    """Return the title of the scorer behind `reasons`, or else its name."""
    return reasons.scorer.title or reasons.scorer.name


def summary(reasons: Reasons) -> str:
    """Return a sentence on which share of the score in `reasons` lies farthest above its usual range."""
    shares = {_measured_by(name, part): reasons.parts[name] for name, part in reasons.inside.items()}
    shares |= {
        f"{KINDS[kind]} in layer {layer}": it for (layer, kind), it in reasons.blocks.items() if kind in KINDS
    }
    if len(shares) < 2:
        own, typical = cells.number(reasons.score.value), cells.number(reasons.score.median)
        basis = f" ({reasons.scorer.summary})" if reasons.scorer.summary else ""
        usual = words.say(f"a typical normal one {typical}")
        return f"{part_title(reasons)}{basis} scores this image {own}, and {usual}."
    what, most = max(shares.items(), key=lambda item: item[1].value - item[1].high)
    if most.value <= most.high:
        return "No part of this image's score is above the usual range."
    value, whole, typical = map(cells.number, (most.value, reasons.score.value, most.median))
    return (
        f"To the detector, most unusual is {what}. That makes {value} of its score of {whole}, against "
        f"{typical} for a typical {words.say('normal')} image."
    )


def _measured_by(name: str, part: Reasons) -> str:
    """What the part `name` measures. Of GAP and tNCD, the one that contributes more is named first."""
    if name not in PARTS:
        return f"what {part_title(part)} measures"
    totals = {"relative strength": part.total("gap"), "texture": part.total("tncd")}
    return PARTS[name].format(*sorted(totals, key=totals.__getitem__, reverse=True))


def split(reasons: Reasons, detector: str, classes: Sequence[str] | None) -> tuple[str, Table, str] | None:
    """Return the title, table and caption that split a score without parts; None if it is one piece."""

    def bars(
        title: str, names: Iterable[str], measures: Mapping[Any, Measure], caption: str
    ) -> tuple[str, Table, str]:
        drawn = cells.measured_bars(list(measures.values()), [part_colour(detector)] * len(measures))
        rows = [Row([cells.text(name), bar]) for name, bar in zip(names, drawn, strict=True)]
        return title, Table(title, [LABEL, Column()], rows), caption

    if reasons.blocks:
        return "by layer", _blocks_table(reasons), _about_blocks(reasons, classes)
    if logits := reasons.logits:
        names = (
            words.class_name(classes, it) if classes else f"Number {at}" for at, it in enumerate(logits, 1)
        )
        return bars(
            "the highest logits", names, logits, f"It reads only the logits{LOGITS.get(detector, '')}."
        )
    if distances := reasons.distances:
        names = ("Nearest" if rank == 1 else f"Number {rank}" for rank in distances)
        caption = f"Its score is the distance to number {max(distances)}."
        return bars("distances to fitting images", names, distances, caption)
    caption = "These add up to its score. A term below zero lowers it."
    return bars("by term", reasons.parts, reasons.parts, caption) if reasons.parts else None


def _about_blocks(reasons: Reasons, classes: Sequence[str] | None) -> str:
    total = f"These add up to {cells.number(reasons.score.value)}"
    if reasons.nearest_class is not None and classes is not None:
        nearest = words.class_name(classes, reasons.nearest_class)
        total += f", the score against the nearest class, “{nearest}”"
    if reasons.share is None:
        return f"{total}."
    return f"{total}. That raw score, once scaled, adds {cells.number(reasons.share)} to the whole."


def score_table(reasons: Reasons, detector: str) -> Table:
    """Return a table of one row: the score in `reasons` against its usual range, in `detector`'s colour."""
    name = cells.text("Score", cells.usual_range(reasons.score))
    dot = cells.measured_dot(reasons.score, part_colour(detector))
    return Table("The score", [LABEL, Column()], [Row([name, dot])])


def parts_table(reasons: Reasons, with_summaries: bool = True) -> Table:
    """Return a table with a bar for each part of the fused score in `reasons`, and what each measures."""
    bars = cells.measured_bars(list(reasons.parts.values()), [part_colour(name) for name in reasons.parts])
    rows = [
        Row(
            [cells.text(part_title(part), part.scorer.summary if with_summaries else None), bar],
            name,
            "Look inside this part",
        )
        for (name, part), bar in zip(reasons.inside.items(), bars, strict=True)
    ]
    return Table("The score, by part", [Column(width="50%"), Column()], rows)


def _blocks_table(reasons: Reasons) -> Table:
    """Return a table of the contributions in `reasons`, by layer (rows) and kind (columns)."""
    blocks = reasons.blocks
    layers, kinds = (list(dict.fromkeys(names)) for names in zip(*blocks, strict=True))
    bars = cells.measured_bars(list(blocks.values()), [KIND_COLOURS[kind] for _, kind in blocks])
    by_block = dict(zip(blocks, bars, strict=True))
    rows = [Row([cells.text(layer), *(by_block[layer, kind] for kind in kinds)]) for layer in layers]
    columns = [Column("Layer", "20%")]
    for kind in kinds:
        columns.append(Column(f"{KIND_TITLES[kind]}: {cells.number(reasons.total(kind))} in all"))
    return Table("The score, by layer and kind", columns, rows)


def suspects_table(suspects: Sequence[Suspect], maps: Mapping[str, np.ndarray]) -> Table:
    """Return a table of `suspects`, with pictures from `maps`. A row's id is its place in the list."""
    bars = cells.measured_bars([s.contribution for s in suspects], [KIND_COLOURS[s.kind] for s in suspects])
    rows = []
    for place, (suspect, bar) in enumerate(zip(suspects, bars, strict=True)):
        picture = pixels.png_url(pixels.colour_maps(maps[suspect.layer][suspect.channel]))
        kind = "Scaled GAP" if suspect.is_scaled else KIND_TITLES[suspect.kind]
        feature = f"{kind} {cells.number(suspect.feature.value)}"
        row = [
            cells.text(f"Channel {suspect.channel}", suspect.layer, picture),
            cells.text(feature, cells.usual_range(suspect.feature)),
            bar,
        ]
        rows.append(Row(row, str(place), "Follow this channel"))
    columns = [Column("Channel", "8.4rem"), Column("Its value", "9.6rem"), Column("Contribution")]
    return Table("The score, by channel", columns, rows)
