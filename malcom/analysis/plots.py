"""A report's figures as plain SVG, which takes no browser and no plotting library."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import ArrayLike

from malcom.analysis.comparison import best_first
from malcom.analysis.export import Facts, gather_facts
from malcom.analysis.leaderboard import Leaderboard
from malcom.analysis.outlines import BINS, Outline, outline
from malcom.analysis.report import Report

# Okabe and Ito's colours, which the colour-blind can tell apart, and one more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
INK, GREY, GRID, NORMAL, OOD = "#222222", "#B0B0B0", "#E6E6E6", "#1F97AB", "#E8643C"
LETTER_WIDTH, ROW_HEIGHT = 7, 20
CURVES = {
    "roc": "ROC: TPR against FPR",
    "pr_in": "PR-in: precision against recall",
    "pr_out": "PR-out: precision against recall",
}
PERCENTS = {share / 100: str(share) for share in range(0, 101, 25)}


def plot_names(ood_sets: Iterable[str]) -> list[str]:
    """Return the names of the files that `plots` makes for these sets, in its order."""
    names = ["leaderboard.svg"]
    for number, ood in enumerate(ood_sets, 1):  # the number keeps apart the names that differ only in signs
        stem = "-".join([str(number), *re.findall(r"\w+", ood.lower()[:40])])
        names += [f"{stem}-curves.svg", f"{stem}-scores.svg"]
    return names


def plots(report: Report) -> dict[str, str]:
    """Return SVG text by file name: the leaderboard, and each OOD set's curves and histograms."""
    facts = gather_facts(report.pair, list(report.pair.ood_sets), report.detectors)
    ranked = [placing.name for placing in report.leaderboard.placings]
    colours = dict(zip(ranked, COLOURS, strict=False))
    figures = [_leaderboard(report.leaderboard, facts)]
    for ood, standings in report.standings.items():
        outlines = {
            each.name: outline(each.contender.in_scores, each.contender.out_scores)
            for each in best_first(standings)
        }
        labels = {each.name: f"{100 * each.metrics.auroc:.1f} {each.name}" for each in standings}
        figures += [_curves(ood, outlines, colours, labels, facts), _histograms(ood, outlines, facts)]
    return dict(zip(plot_names(report.standings), figures, strict=True))


@dataclass(frozen=True)
class _Panel:
    """A rectangle of the figure, in pixels. Its own coordinates run from 0 to 1, rightwards and upwards."""

    left: float
    top: float
    width: float
    height: float

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.left + self.width * x, self.top + self.height * (1 - y)

    def line(self, xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 1.5, more: str = "") -> str:
        points = (self.at(x, y) for x, y in zip(*np.broadcast_arrays(xs, ys), strict=True))
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        return f'<polyline points="{path}" stroke="{colour}" stroke-width="{width}" {more or _UNFILLED}/>'

    def axes(self, title: str, across: Mapping[float, str], up: Mapping[float, str]) -> list[str]:
        parts = [_text(self.left, self.top - 10, title)]
        for x, label in across.items():
            left, top = self.at(x, 0)
            parts += [self.line(x, [0, 1], GRID, 1), _text(float(left), float(top) + 16, label, "middle")]
        for y, label in up.items():
            left, top = self.at(0, y)
            parts += [self.line([0, 1], y, GRID, 1), _text(float(left) - 6, float(top) + 4, label, "end")]
        return parts


_UNFILLED = 'fill="none"'


def _leaderboard(board: Leaderboard, facts: Facts) -> str:
    placings, parts = board.placings, []
    margin, height = 50 + LETTER_WIDTH * max(len(each.name) for each in placings), ROW_HEIGHT * len(placings)
    rows = (np.arange(len(placings))[::-1] + 0.5) / len(placings)
    kinds = [kind for kind in ("overall", "near", "far") if getattr(placings[0], kind)]
    for column, kind in enumerate(kinds):
        panel, intervals = (
            _Panel(margin + 280 * column, 80, 240, height),
            [getattr(p, kind) for p in placings],
        )
        step = next(step for step in (1, 2, 5, 10, 25) if min(i.low for i in intervals) >= 1 - step * 0.04)
        floor = 1 - step * 0.04
        across = {number / 4: str(100 - step * (4 - number)) for number in range(5)}
        labels = {row: "" if column else f"{p.rank}. {p.name}" for row, p in zip(rows, placings, strict=True)}
        parts += panel.axes("All sets" if kind == "overall" else f"{kind.title()} sets", across, labels)
        for row, placing, interval in zip(rows, placings, intervals, strict=True):
            low, value, high = (np.array([interval.low, interval.value, interval.high]) - floor) / (1 - floor)
            colour, (x, y) = OOD if placing.ties_leader else COLOURS[0], panel.at(value, row)
            parts += [panel.line([low, high], row, colour, 2)]
            parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>']
    caption = "Mean AUROC in percent, with 95% intervals. Orange: the leader, and all within its noise."
    return _figure(str(facts["pair"]), caption, margin + 280 * len(kinds), height + 115, parts, facts)


def _curves(
    ood: str,
    outlines: Mapping[str, Outline],
    colours: Mapping[str, str],
    labels: Mapping[str, str],
    facts: Facts,
) -> str:
    parts: list[str] = []
    worst_first = list(outlines)[::-1]
    for column, (kind, title) in enumerate(CURVES.items()):
        panel = _Panel(45 + 310 * column, 80, 260, 260)
        parts += panel.axes(title, PERCENTS, PERCENTS)
        for name in sorted(worst_first, key=colours.__contains__):  # the best on top, the grey beneath
            line = getattr(outlines[name], kind)
            parts.append(panel.line(line.x, line.y, colours.get(name, GREY), 1.5 if name in colours else 0.5))
    legend = [(labels[name], colours[name]) for name in outlines if name in colours]
    if others := len(outlines) - len(legend):
        legend.append((f"{others} lower on the leaderboard", GREY))
    parts.append(_text(955, 70, "AUROC"))
    for row, (label, colour) in enumerate(legend):
        top = 90 + ROW_HEIGHT * row
        parts += [_Panel(955, top, 18, 0).line([0, 1], 0, colour, 3), _text(980, top + 4, label)]
    caption = "In percent. In-distribution is the positive class, except in PR-out."
    width = 995 + LETTER_WIDTH * max(len(label) for label, _ in legend)
    return _figure(ood, caption, width, 375, parts, facts)


def _histograms(ood: str, outlines: Mapping[str, Outline], facts: Facts) -> str:
    parts: list[str] = []
    for number, (name, each) in enumerate(outlines.items()):
        panel, bars = _Panel(30 + 290 * (number % 4), 80 + 150 * (number // 4), 250, 90), each.histogram
        ticks = {place / BINS: f"{score:g}" for score, place in bars.ticks.items()}
        parts += panel.axes(name + ("" if bars.scale == "linear" else f" ({bars.scale})"), ticks, {})
        tallest, edges = max(*bars.in_shares, *bars.out_shares), np.repeat(np.arange(BINS + 1), 2) / BINS
        for shares, colour in ((bars.in_shares, NORMAL), (bars.out_shares, OOD)):
            heights = np.pad(np.repeat(shares / tallest, 2), 1)
            parts.append(panel.line(edges, heights, colour, 1, f'fill="{colour}" fill-opacity="0.4"'))
        parts.append(panel.line(bars.threshold_position / BINS, [0, 1], INK, 1, 'stroke-dasharray="4 3"'))
    caption = "Scores of test images (blue) and OOD ones (orange). 95% of the first lie left of the line."
    width, height = 20 + 290 * min(len(outlines), 4), 60 + 150 * -(-len(outlines) // 4)
    return _figure(ood, caption, width, height, parts, facts)


def _figure(title: str, caption: str, width: int, height: int, parts: Sequence[str], facts: Facts) -> str:
    width = max(width, 30 + LETTER_WIDTH * len(caption))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Arial, sans-serif" font-size="12" fill="{INK}">',
        f"<metadata>{escape(json.dumps(facts))}</metadata>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<g font-size="15" font-weight="bold">{_text(15, 24, title)}</g>',
        _text(15, 43, caption),
    ]
    return "\n".join([*lines, *parts, "</svg>", ""])


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    shown = escape("".join(letter if letter.isprintable() else " " for letter in text))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{shown}</text>' if text else ""
