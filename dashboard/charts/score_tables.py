"""Tables of metrics and the curves' legend, as HTML. All names given here are plain text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

from dashboard import look
from dashboard.charts.comparison import Pen
from malcom.analysis.comparison import Standing
from malcom.metrics import METRIC_TITLES

# A line's dashes, as the lengths of ink and of the whole period.
DASHES = {"solid": (1, 1), "dash": (6, 9), "dot": (2, 5), "dashdot": (9, 12), "longdash": (13, 16)}
KIND_TITLES = {"near": "Near OOD", "far": "Far OOD"}


@dataclass(frozen=True)
class Row:
    title: str
    values: Mapping[str, float]
    """By OOD set, in 0..1; a set that has no value is left out."""
    pen: Pen | None = None
    remark: str = ""
    is_chosen: bool = False


def legend(pens: Iterable[Pen]) -> str:
    items = "".join(f"<li>{_swatch(pen)}{escape(pen.title)}</li>" for pen in pens)
    point = '<li><i class="point"></i>threshold that accepts 95% of normal images</li>'
    return f'<ul class="pens" aria-label="Legend">{items}{point}</ul>'


def metrics_table(standings: Sequence[Standing], pens: Mapping[str, Pen]) -> str:
    first, *others = METRIC_TITLES
    titles = ["AUROC", "95% interval", *(METRIC_TITLES[metric] for metric in others)]
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)
    rows = []
    for standing in standings:
        cells = {
            metric: f"<td>{_number(value, [getattr(other.metrics, metric) for other in standings])}</td>"
            for metric, value in standing.metrics.to_dict().items()
        }
        interval = f'<td class="soft">{100 * standing.auroc.low:.1f} to {100 * standing.auroc.high:.1f}</td>'
        pen = pens[standing.name]
        name = _row_head(pen.title, pen, "" if standing.contender.paired else "unpaired")
        rows.append(f"<tr>{name}{cells.pop(first)}{interval}{''.join(cells.values())}</tr>")
    return _table("The five metrics", f'<tr><th scope="col">Detector</th>{head}</tr>', rows, "metrics")


def sets_table(
    corner: str, rows: Sequence[Row], ood_sets: Mapping[str, str], current: str, floor: float
) -> str:
    """A column for each OOD set, near and far apart, shaded from `floor` (none) to 1 (darkest)."""
    names = sorted(ood_sets, key=lambda name: ood_sets[name] != "near")
    groups = {kind: list(members) for kind, members in groupby(names, key=ood_sets.__getitem__)}
    gap = '<td class="gap"></td>'
    kinds = gap.join(
        f'<th scope="colgroup" colspan="{len(members)}">{KIND_TITLES[kind]}</th>'
        for kind, members in groups.items()
    )

    def across(cells: Mapping[str, str]) -> str:
        return gap.join("".join(cells[name] for name in members) for members in groups.values())

    def cell(row: Row, name: str) -> str:
        if name not in row.values:
            return '<td class="soft" title="Not scored">–</td>'
        rivals = [other.values[name] for other in rows if name in other.values]
        depth = max(0.0, (row.values[name] - floor) / (1 - floor)) ** 2
        shade = look.translucent(look.IN_COLOUR, round(0.5 * depth, 3))
        return f'<td style="background:{shade}">{_number(row.values[name], rivals)}</td>'

    heads = {name: f'<th scope="col"{_chosen(name == current)}>{escape(name)}</th>' for name in names}
    head = f'<tr><th scope="col" rowspan="2">{escape(corner)}</th>{kinds}</tr><tr>{across(heads)}</tr>'
    body = [
        f"<tr{_chosen(row.is_chosen)}>{_row_head(row.title, row.pen, row.remark)}"
        f"{across({name: cell(row, name) for name in names})}</tr>"
        for row in rows
    ]
    return _table(f"{corner} by OOD set", head, body, "sets")


def _table(label: str, head: str, rows: Sequence[str], kind: str) -> str:
    return (
        f'<div class="scores {kind}" role="region" tabindex="0" aria-label="{escape(label)}">'
        f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _row_head(title: str, pen: Pen | None, remark: str) -> str:
    aside = f" <small>{escape(remark)}</small>" if remark else ""
    return f'<th scope="row">{_swatch(pen) if pen else ""}<span>{escape(title)}</span>{aside}</th>'


def _swatch(pen: Pen) -> str:
    ink, period = DASHES[pen.dash]
    dashes = f"repeating-linear-gradient(90deg, {pen.colour} 0 {ink}px, transparent {ink}px {period}px)"
    return f'<i class="pen" style="background:{pen.colour if ink == period else dashes}"></i>'


def _number(value: float, rivals: Sequence[float]) -> str:
    shown = f"{100 * value:.1f}"
    return f"<b>{shown}</b>" if len(rivals) > 1 and shown == f"{100 * max(rivals):.1f}" else shown


def _chosen(is_chosen: bool) -> str:
    return ' aria-current="true"' if is_chosen else ""
