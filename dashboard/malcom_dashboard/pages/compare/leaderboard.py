"""The leaderboard, as HTML. On a narrow page a row's lesser columns become a line under its name."""

from collections.abc import Mapping

from malcom.analysis.bootstrap import Interval
from malcom.analysis.leaderboard import Leaderboard, Placing
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.compare.score_tables import scores_table, swatch


def leaderboard_table(board: Leaderboard, styles: Mapping[str, LineStyle]) -> Html:
    """Return a row for each placing, best first. `styles` are by detector's name."""
    kinds = [kind for kind in ("near", "far") if kind in board.sets.values()]
    kinds = kinds if len(board.sets) > 1 else []
    low = min(each.overall.low for each in board.placings)
    span = max(each.overall.high for each in board.placings) - low or 1

    def plot(mean: Interval, colour: str) -> Html:
        start, middle, end = (100 * (value - low) / span for value in (mean.low, mean.value, mean.high))
        line = tag("i.range", style=f"left:{start:.1f}%;width:{end - start:.1f}%")
        return tag("div", line, tag("i.dot", style=f"left:{middle:.1f}%"), style=f"color:{colour}")

    def row(each: Placing) -> Html:
        style, mean = styles[each.name], each.overall
        fit, score = _seconds(each.fit_seconds), _seconds(each.score_seconds)
        brief = [f"rank {each.ranks_in_words}"] * bool(each.ties)
        brief += [f"fit {fit}", f"score {score}"] * (each.fit_seconds is not None)
        name = tag(
            "div",
            tag("b.rank", str(each.rank)),
            swatch(style),
            tag(
                "div",
                tag("span", style.title),
                "" if each.paired else tag("small", "unpaired"),
                tag("small.brief", " · ".join(part.replace(" ", "\xa0") for part in brief)),
            ),
        )
        ties = ", ".join(styles[other].title for other in each.ties)
        return tag(
            "tr.leads" if each.ties_leader and len(board.placings) > 1 else "tr",
            tag("th", name, scope="row"),
            tag("td.mean", _percent(mean.value)),
            tag("td.wide.plot", plot(mean, style.colour)),
            tag("td.widest.soft", f"{_percent(mean.low)} to {_percent(mean.high)}"),
            (tag("td", _percent(getattr(each, kind).value)) for kind in kinds),
            tag("td.wide", each.ranks_in_words, title=f"Too close to tell from {ties}" if ties else None),
            tag("td.wide.soft", fit),
            tag("td.wide.soft", score),
        )

    columns = [
        ("th", "Detector"),
        ("th", "Mean" if kinds else "AUROC"),
        ("th.wide.plot", ""),
        ("th.widest", "95% interval"),
        *(("th", kind.title()) for kind in kinds),
        *(("th.wide", title) for title in ("Rank within noise", "Fit", "Score")),
    ]
    head = tag("tr", (tag(selector, title, scope="col") for selector, title in columns))
    return scores_table("board", "Leaderboard", [head], [row(each) for each in board.placings])


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:,.0f} s"
