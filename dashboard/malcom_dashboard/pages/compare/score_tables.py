"""Tables of metrics and the curves' legend, as HTML. All names given here are plain text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from malcom.analysis.comparison import Standing
from malcom.scorers.metrics import METRIC_TITLES
from malcom_dashboard import look
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import Content, Html, tag

# A line's dashes, as the lengths of ink and of the whole period.
DASHES = {"solid": (1, 1), "dash": (6, 9), "dot": (2, 5), "dashdot": (9, 12), "longdash": (13, 16)}
KIND_TITLES = {"near": "Near OOD", "far": "Far OOD"}


@dataclass(frozen=True)
class Row:
    """One row of a table that has a column for each OOD set."""

    title: str
    values: Mapping[str, float]
    """By OOD set, in 0..1; a set that has no value is left out."""
    style: LineStyle | None = None
    remark: str = ""
    is_chosen: bool = False


def legend(styles: Iterable[LineStyle]) -> Html:
    """Return the curves' legend: an entry for each of `styles`, and one for the 95% threshold."""
    point = tag("li", tag("i.point"), "threshold that accepts 95% of normal images")
    return tag(
        "ul.pens", (tag("li", swatch(style), style.title) for style in styles), point, aria_label="Legend"
    )


def metrics_table(standings: Sequence[Standing], styles: Mapping[str, LineStyle]) -> Html:
    """Return a table of the metrics in `standings`, with each detector titled as `styles` says."""
    first, *others = METRIC_TITLES.values()
    head = tag(
        "tr", (tag("th", title, scope="col") for title in ["Detector", first, "95% interval", *others])
    )
    rows = []
    for standing in standings:
        auroc, *cells = (
            tag("td", _number(value, [getattr(other.metrics, metric) for other in standings]))
            for metric, value in standing.metrics.to_dict().items()
        )
        interval = tag("td.soft", f"{100 * standing.auroc.low:.1f} to {100 * standing.auroc.high:.1f}")
        style = styles[standing.name]
        name = _row_head(style.title, style, "" if standing.contender.paired else "unpaired")
        rows.append(tag("tr", name, auroc, interval, cells))
    return scores_table("metrics", "The five metrics", [head], rows)


def sets_table(
    corner: str, rows: Sequence[Row], ood_sets: Mapping[str, str], current: str, floor: float
) -> Html:
    """A column for each OOD set, near and far apart, shaded from `floor` (none) to 1 (deepest)."""
    groups = {kind: [name for name in ood_sets if ood_sets[name] == kind] for kind in KIND_TITLES}
    groups = {kind: names for kind, names in groups.items() if names}

    def apart(parts: Iterable[Content]) -> list[Content]:
        return [piece for part in parts for piece in (tag("td.gap"), part)][1:]

    def cell(row: Row, name: str) -> Html:
        if name not in row.values:
            return tag("td.soft", "–", title="Not scored")
        rivals = [other.values[name] for other in rows if name in other.values]
        depth = max(0.0, (row.values[name] - floor) / (1 - floor)) ** 2
        shade = look.translucent(look.IN_COLOUR, round(0.5 * depth, 3))
        return tag("td", _number(row.values[name], rivals), style=f"background:{shade}")

    def line(row: Row) -> Html:
        cells = apart([cell(row, name) for name in names] for names in groups.values())
        return tag(
            "tr", _row_head(row.title, row.style, row.remark), cells, aria_current=_flag(row.is_chosen)
        )

    kinds = apart(
        tag("th", KIND_TITLES[kind], scope="colgroup", colspan=len(groups[kind])) for kind in groups
    )
    sets = apart(
        [tag("th", name, scope="col", aria_current=_flag(name == current)) for name in names]
        for names in groups.values()
    )
    head = [tag("tr", tag("th", corner, scope="col", rowspan=2), kinds), tag("tr", sets)]
    return scores_table("sets", f"{corner} by OOD set", head, [line(row) for row in rows])


def scores_table(kind: str, label: str, head: Sequence[Html], rows: Sequence[Html]) -> Html:
    """Return a table of the `head` and body `rows`, with the CSS class `kind` and the ARIA `label`."""
    table = tag("table", tag("thead", head), tag("tbody", rows))
    return tag(f"div.scores.{kind}", table, role="region", tabindex=0, aria_label=label)


def _row_head(title: str, style: LineStyle | None, remark: str) -> Html:
    aside = tag("small", f" {remark}") if remark else ""
    return tag("th", swatch(style) if style else "", tag("span", title), aside, scope="row", title=title)


def swatch(style: LineStyle) -> Html:
    """Return a short line in the colour and dashes of `style`."""
    ink, period = DASHES[style.dash]
    dashes = f"repeating-linear-gradient(90deg, {style.colour} 0 {ink}px, transparent {ink}px {period}px)"
    return tag("i.pen", style=f"background:{style.colour if ink == period else dashes}")


def _number(value: float, rivals: Sequence[float]) -> str:
    shown = f"{100 * value:.1f}"
    return tag("b", shown) if len(rivals) > 1 and shown == f"{100 * max(rivals):.1f}" else shown


def _flag(is_set: bool) -> str | None:
    return "true" if is_set else None
