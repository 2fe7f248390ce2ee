"""A report's figures as SVG files, drawn by matplotlib."""

import io
import json
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from xml.sax.saxutils import escape

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from malcom.analysis import tables
from malcom.analysis.comparison import best_first
from malcom.analysis.outlines import BINS, Outline, outline
from malcom.analysis.report import Report
from malcom.pairs import judging
from malcom.support.text import one_line

# Okabe and Ito's colours, which the colour-blind can tell apart, and one more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
GREY, NORMAL, OOD = "#B0B0B0", "#1F97AB", "#E8643C"
LETTER_INCHES, LINE_INCHES = 0.08, 0.15
CURVES = {
    "roc": ("ROC", "False positive rate", "True positive rate"),
    "pr_in": ("PR-in", "Recall", "Precision"),
    "pr_out": ("PR-out", "Recall", "Precision"),
}
SCALES = {"linear": "", "log": " (log axis)", "compressed": " (asinh axis)"}
STYLE = {
    "svg.fonttype": "none",  # text stays text, so the viewer finds a font for any name
    "svg.hashsalt": "malcom",
    "text.parse_math": False,
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E6E6E6",
    "figure.constrained_layout.use": True,
}


def plots(ood_sets: Iterable[str]) -> dict[str, Callable[[Report], str]]:
    """Return, by file name, what makes the SVG text of each figure of a report on these `ood_sets`."""
    figures: dict[str, Callable[[Report], Figure]] = {"leaderboard.svg": leaderboard_figure}
    for number, ood in enumerate(ood_sets, 1):  # the number keeps apart the names that differ only in signs
        stem = "-".join([str(number), *re.findall(r"\w+", ood.lower()[:40])])
        figures[f"{stem}-curves.svg"] = partial(curves_figure, ood=ood)
        figures[f"{stem}-scores.svg"] = partial(histograms_figure, ood=ood)
    return {name: partial(_svg, draw) for name, draw in figures.items()}


def leaderboard_figure(report: Report) -> Figure:
    """Draw the mean AUROCs of `report` with their intervals: on all sets, the near and the far ones."""
    rows = tables.ranking(report.leaderboard)
    kinds = [kind for kind in ("overall", "near", "far") if rows[kind].count()]
    names = list(map(one_line, rows["rank"].map(str) + ". " + rows["detector"]))
    colours = [OOD if each.ties_leader else COLOURS[0] for each in report.leaderboard.placings]
    caption = "Mean AUROC in percent, with 95% intervals. Orange: the leader, and all within its noise."
    caption += _attack_note(report, report.pair.ood_sets)
    width = 3 * len(kinds) + LETTER_INCHES * max(map(len, names))
    figure = _figure(report.pair.name, caption, width, 1.2 + 0.25 * len(rows))
    for kind, axes in zip(kinds, figure.subplots(1, len(kinds), sharey=True), strict=True):
        axes.hlines(names, 100 * rows[f"{kind}_low"], 100 * rows[f"{kind}_high"], colours)
        axes.scatter(100 * rows[kind], names, 20, colours, zorder=3, clip_on=False)
        axes.set(title=f"{kind.replace('overall', 'all').title()} sets", ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlim(right=min(axes.get_xlim()[1], 100.1))
    return figure


def curves_figure(report: Report, ood: str) -> Figure:
    """Draw the ROC and precision-recall curves of `report` on the set `ood`. The leaders get the colours."""
    colours = dict(zip((each.name for each in report.leaderboard.placings), COLOURS, strict=False))
    outlines, aurocs = _outlines(report, ood), {it.name: it.metrics.auroc for it in report.standings[ood]}
    caption = "In percent. In-distribution is the positive class, except in PR-out."
    caption += _attack_note(report, [ood])
    figure = _figure(ood, caption, 11 + LETTER_INCHES * max(map(len, outlines)), 4)
    for axes, (kind, (title, across, up)) in zip(figure.subplots(1, 3), CURVES.items(), strict=True):
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(-1, 101), ylim=(-1, 101))
        legend = {}
        for place, (name, each) in enumerate(outlines.items()):
            curve, is_named = getattr(each, kind), name in colours
            (line,) = axes.plot(100 * curve.x, 100 * curve.y, color=colours.get(name, GREY))
            line.set(linewidth=1.5 if is_named else 0.5, zorder=2 + is_named / (1 + place))  # the best on top
            label = f"{100 * aurocs[name]:.1f} {one_line(name)}" if is_named else "lower on the leaderboard"
            legend[label] = line
    figure.legend(legend.values(), legend, title="AUROC", loc="outside right center", frameon=False)
    return figure


def histograms_figure(report: Report, ood: str) -> Figure:
    """Draw the scores that each detector of `report` gives the test images and the set `ood`."""
    outlines = _outlines(report, ood)
    caption = "Scores of test images (blue) and OOD images (orange). 95% of the first lie left of the line."
    caption += _attack_note(report, [ood])
    columns, rows = min(len(outlines), 4), -(-len(outlines) // 4)
    figure = _figure(ood, caption, 3 * columns, 0.6 + 1.6 * rows)
    for number, (name, each) in enumerate(outlines.items(), 1):
        axes, bars = figure.add_subplot(rows, columns, number), each.histogram
        for shares, colour in ((bars.in_shares, NORMAL), (bars.out_shares, OOD)):
            axes.stairs(shares, np.arange(BINS + 1), fill=True, color=colour, alpha=0.55)
        axes.axvline(bars.threshold_position, color="black", linestyle="--", linewidth=1)
        axes.set_xticks(list(bars.ticks.values()), [f"{score:g}" for score in bars.ticks])
        axes.set_title(one_line(name) + SCALES[bars.scale], size=9)
        axes.set_yticks([])
    return figure


def _outlines(report: Report, ood: str) -> dict[str, Outline]:
    ranked = [each.contender for each in best_first(report.standings[ood])]
    return {each.name: outline(each.in_scores, each.out_scores) for each in ranked}


def _attack_note(report: Report, sets: Iterable[str]) -> str:
    """The lines to add to the caption of figures on `sets`, if a detector has learned from attacks."""
    note = judging.attack_note(report.pair, report.detectors.values(), sets)
    return f"\n{textwrap.fill(note, 100)}" if note else ""


def _figure(title: str, caption: str, width: float, height: float) -> Figure:
    height += LINE_INCHES * caption.count("\n")
    figure = Figure((max(width, 7, 1.3 * LETTER_INCHES * len(title)), height))
    figure.suptitle(one_line(title), size=12, weight="bold")
    figure.supxlabel(caption, size=9)
    return figure


def _svg(draw: Callable[[Report], Figure], report: Report) -> str:
    """The file begins with the facts as JSON, which also tells a later run that it may replace the file."""
    text = io.StringIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(report).savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    _, opening, rest = re.split(r"(<svg [^>]*>\n)", text.getvalue(), maxsplit=1)
    return f"{opening}<metadata>{escape(json.dumps(report.facts))}</metadata>\n{rest}"
