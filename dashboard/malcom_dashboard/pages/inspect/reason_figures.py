"""The pieces of an explanation."""

from collections.abc import Mapping, Sequence

import numpy as np

from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import KIND_COLOURS, KIND_TITLES, Cell, Column, Measure, Row, Table
from malcom_dashboard.pages.inspect.reasons import Reasons, Suspect

LABEL = Column(width="42%")


def part_title(reasons: Reasons) -> str:
    """Return the title of the scorer behind `reasons`, or else its name."""
    return reasons.scorer.title or reasons.scorer.name


def part_colour(name: str) -> str:
    """Return the colour of the detector or part `name`."""
    return look.line("malcom" if name == "malcom-scaled" else name).colour


def summary(reasons: Reasons) -> str:
    """Return a sentence on what stands out most in `reasons`, if anything does."""
    shares = {f"the {part_title(part)} part": reasons.parts[name] for name, part in reasons.inside.items()}
    shares |= {f"the {cells.KIND_TITLES[kind]} of {layer}": m for (layer, kind), m in reasons.blocks.items()}
    if len(shares) < 2:
        return ""
    name, most = max(shares.items(), key=lambda item: item[1].value - item[1].high)
    if most.value <= most.high:
        return "No share of its score is above the usual range."
    value, typical = cells.number(most.value), cells.number(most.median)
    return f"What stands out most is {name}: it adds {value} to the score, where {typical} is typical."


def about_blocks(reasons: Reasons, classes: Sequence[str] | None) -> str:
    """Return the caption of `blocks_table`, with the nearest class named from `classes`, if any."""
    kinds = {kind for _, kind in reasons.blocks}
    meanings = {"gap": "GAP is a map's mean", "tncd": "tNCD compares its texture with the reference's"}
    meant = "; ".join(text for kind, text in meanings.items() if kind in kinds)
    total = f"These add up to {cells.number(reasons.score.value)}"
    if reasons.nearest_class is not None and classes is not None:
        nearest = words.class_name(classes, reasons.nearest_class)
        total += f", the score against the nearest class, “{nearest}”"
    return f"{total}. {meant}." if meant else f"{total}."


def _bars(label: str, names: Sequence[Cell], measures: Sequence[Measure], colour: str) -> Table:
    bars = cells.measured_bars(measures, [colour] * len(measures))
    return Table(label, [LABEL, Column()], [Row(pair) for pair in zip(names, bars, strict=True)])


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


def blocks_table(reasons: Reasons) -> Table:
    """Return a table of the contributions in `reasons`, by layer (rows) and kind (columns)."""
    blocks = reasons.blocks
    layers, kinds = (list(dict.fromkeys(names)) for names in zip(*blocks, strict=True))
    bars = cells.measured_bars(list(blocks.values()), [KIND_COLOURS[kind] for _, kind in blocks])
    by_block = dict(zip(blocks, bars, strict=True))
    rows = [Row([cells.text(layer), *(by_block[layer, kind] for kind in kinds)]) for layer in layers]
    columns = [Column("Layer", "20%")]
    for kind in kinds:
        total = sum(blocks[layer, kind].value for layer in layers)
        columns.append(Column(f"{KIND_TITLES[kind]}: {cells.number(total)} in all"))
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
        rows.append(Row(row, str(place), "Open this channel in Inspect"))
    columns = [Column("Channel", "8.4rem"), Column("Its value", "9.6rem"), Column("Contribution")]
    return Table("The score, by channel", columns, rows)


def logits_table(reasons: Reasons, classes: Sequence[str] | None, detector: str) -> Table:
    """Return a table of the highest logits in `reasons`, named from any `classes`, in `detector`'s colour."""
    names = [
        cells.text(f"Number {rank}" if classes is None else words.class_name(classes, label))
        for rank, label in enumerate(reasons.logits, 1)
    ]
    return _bars("The highest logits", names, list(reasons.logits.values()), part_colour(detector))


def terms_table(reasons: Reasons, detector: str) -> Table:
    """Return a table of the terms of a score that are no detectors themselves, in `detector`'s colour."""
    names = [cells.text(name) for name in reasons.parts]
    return _bars("The score, by term", names, list(reasons.parts.values()), part_colour(detector))


def distances_table(reasons: Reasons) -> Table:
    """Return a table of the distances in `reasons` to the nearest fitting images."""
    names = [cells.text("Nearest" if rank == 1 else f"Number {rank}") for rank in reasons.distances]
    return _bars("Distances to fitting images", names, list(reasons.distances.values()), part_colour("knn"))
