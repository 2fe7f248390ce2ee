"""Tables of results as LaTeX, which pdflatex compiles with no package but booktabs."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

import pandas as pd

from malcom.analysis import tables
from malcom.analysis.bootstrap import RESAMPLES
from malcom.analysis.leaderboard import PASSES_NOTE, Leaderboard
from malcom.analysis.network_errors import KEPT, SOFTMAX, NetworkErrors
from malcom.analysis.report import Report
from malcom.analysis.tables import Facts
from malcom.scorers.metrics import METRIC_TITLES

# What a page of `article` holds, at 10 to 12 points.
LINES_IN_A_TABLE = 38
NAME_LETTERS = 20
CAPTION_LETTERS = 45
UNBROKEN_LETTERS = 12
# LaTeX can keep only so many floats waiting for a page.
TABLES_IN_A_QUEUE = 16

# Narrower than elsewhere, to fit the page. A space breaks the line.
SHORT_HEADINGS = {
    "TNR at TPR 95%": "TNR95",
    "Detection accuracy": "Det. acc.",
    "AUPR-in": "AUPR in",
    "AUPR-out": "AUPR out",
    "Overall": "All",
    "Within the noise": "Ranks",
    "AUROC for errors": "AUROC",
}
_SYMBOL_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega "
    "cdot times pm le ge approx ne infty to ell"
)
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ·×±≤≥≈≠∞→ℓ", _SYMBOL_NAMES.split(), strict=True))
_LETTERS = dict(zip("ßæÆœŒøØłŁı", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"], strict=True))
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # arguments of \\, or half a ligature
    | {character: f"$\\{name}$" for character, name in _SYMBOLS.items()}
    | {character: f"{{\\{name}}}" for character, name in _LETTERS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "{--}",
        "—": "{---}",
        "−": "$-$",
        "’": "'",
        "“": "``",
        "”": "''",
    }
)


def report_latex(report: Report) -> str:
    """Return the metrics and the leaderboard of `report` and, if it has them, the network's errors."""
    parts = [
        metrics_latex(tables.metrics(report.standings), report.facts),
        leaderboard_latex(report.leaderboard, report.facts),
    ]
    if isinstance(report.errors, NetworkErrors):
        parts.append(document(errors_floats({report.pair.name: report.errors})))
    return "\\clearpage\n".join(parts)


def metrics_latex(metrics: pd.DataFrame, facts: Facts, titles: Mapping[str, str] | None = None) -> str:
    """Return booktabs tables in percent, with the best of each column in bold. Each fits a page.

    Args:
        metrics: from `tables.metrics`.
        facts: from `tables.provenance`.
        titles: what to call the detectors, by name.
    """
    caption = (
        f"OOD detection in percent; higher is better. {tables.POSITIVE_CLASS} TNR95 is the TNR at TPR 95%. "
        f"Intervals from {RESAMPLES:,} bootstrap resamples. {' '.join(tables.fact_lines(facts))}"
    )
    columns = ["detector", "auroc", "auroc_interval", *list(METRIC_TITLES)[1:]]
    bold = {column: tables.is_best(metrics, column) for column in METRIC_TITLES}
    rows = metrics.replace({"detector": titles or {}})
    return document(_floats("OOD detection in percent", caption, rows, _cells(rows, columns, bold)), facts)


def leaderboard_latex(board: Leaderboard, facts: Facts, titles: Mapping[str, str] | None = None) -> str:
    """Return the leaderboard `board` as booktabs tables. `facts` and `titles` are as for `metrics_latex`."""
    kinds = {name: f"{name} ({kind})" for name, kind in board.sets.items()}
    sizes = {kinds.get(name, name): size for name, size in facts["sizes"].items()}
    caption = (
        "Mean AUROC in percent over the near, the far and all OOD sets. Bold: the leader, and those too "
        "close to it to tell apart. Ranks: those that a detector shares with such neighbours. From "
        f"{RESAMPLES:,} paired bootstrap resamples. {' '.join(tables.fact_lines({**facts, 'sizes': sizes}))}"
    )
    columns = ["rank", "detector", "near", "far", "overall", "overall_interval", "ranks"]
    if any(each.extra_passes for each in board.placings):
        columns, caption = [*columns, "extra_passes"], f"{caption} {PASSES_NOTE}"
    bold = {"overall": pd.Series(each.ties_leader for each in board.placings)}
    rows = tables.ranking(board).replace({"detector": titles or {}}).assign(ood="")
    return document(_floats("Leaderboard", caption, rows, _cells(rows, columns, bold)), facts)


def errors_floats(errors: Mapping[str, NetworkErrors]) -> list[str]:
    """Return floats that rank the detectors on `errors`, under a subheading for each pair's name."""
    caption = (
        f"AUROC in percent for the network's wrong predictions, with intervals from {RESAMPLES:,} bootstrap "
        "resamples. Kept: the accuracy on that share of the images, those that the detector scores lowest. "
        f"The softmax is the detector {SOFTMAX}."
    )
    frames = [
        each.table().assign(ood="{}: {:,} of {:,} wrong".format(name, *each.counts), paired=True)
        for name, each in errors.items()
    ]
    rows = pd.concat(frames, ignore_index=True)
    bold = {column: tables.is_best(rows, column) for column in ("error_auroc", *KEPT)}
    cells = _cells(rows, ["detector", "error_auroc", "error_auroc_interval", *KEPT], bold)
    return _floats("The network's errors", caption, rows, cells)


def _cells(rows: pd.DataFrame, columns: list[str], bold: Mapping[str, pd.Series]) -> pd.DataFrame:
    cells = tables.readable(rows, columns).replace("", "--")
    cells["Detector"] = r"\raggedright " + rows["detector"].map(escape)
    cells.loc[~rows["paired"], "Detector"] += r"$^\dagger$"
    cells["95% interval"] = cells["95% interval"].str.replace(" to ", "--")
    for column, is_bold in bold.items():
        heading = tables.HEADINGS[column]
        cells[heading] = cells[heading].mask(is_bold, r"\textbf{" + cells[heading] + "}")
    return cells.rename(columns=SHORT_HEADINGS)


def _floats(title: str, caption: str, rows: pd.DataFrame, cells: pd.DataFrame) -> list[str]:
    """The `cells` of `rows`, with each OOD set under a subheading."""
    layout = "".join(r"p{0.36\linewidth}" if heading == "Detector" else "r" for heading in cells)
    cells = cells.rename(columns=lambda words: r"\shortstack[r]{" + escape(words).replace(" ", r"\\") + "}")
    floats = []
    for number, page in enumerate(_pages(rows["ood"], rows["detector"], caption)):
        text = f"{title}, continued." if number else escape(caption)
        text += "" if rows["paired"][page].all() else r" $\dagger$: on images of its own."
        floats.append(_float(title, text, _tabular(cells.loc[page], rows["ood"], layout), r"\footnotesize"))
    return floats


def wide_floats(caption: str, groups: pd.Series, sets: pd.Series, cells: pd.DataFrame) -> list[str]:
    """Return floats in small type, with a row of `cells` for each of `sets`, under subheadings `groups`.

    A cell's values lie between slashes, and are aligned with those of other rows. Each float has the whole
    `caption`. A table that is wider than the text reaches into both margins.
    """
    span = 1 + str(cells.iat[0, 0]).count("/")
    layout = r"p{0.22\linewidth}" + r"@{\quad}".join(["@{/}".join("r" * span)] * cells.shape[1])
    cells = cells.replace({"/": " & ", "–": "--"}, regex=True)
    cells = cells.rename(columns=lambda heading: rf"\multicolumn{{{span}}}{{c}}{{{escape(heading)}}}")
    cells.insert(0, "OOD set", r"\raggedright " + sets.map(escape))
    bodies = (_tabular(cells.loc[page], groups, layout) for page in _pages(groups, sets, caption, True))
    centred = (f"\\makebox[\\linewidth]{{{body}}}\n" for body in bodies)
    return [_float("OOD detection in percent", escape(caption), body, r"\scriptsize") for body in centred]


def document(floats: Sequence[str], *facts: Facts) -> str:
    """Return `floats` after comments that hold each of `facts` as JSON."""
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {json.dumps(each)}" for each in facts)]
    for number, each in enumerate(floats):
        lines += [r"\clearpage", each] if number and number % TABLES_IN_A_QUEUE == 0 else [each]
    return "\n".join(lines) + "\n"


def _float(title: str, caption: str, body: str, size: str) -> str:
    start = rf"\centering{size}\setlength{{\tabcolsep}}{{3pt}}\setlength{{\belowcaptionskip}}{{4pt}}"
    return "\n".join(
        [r"\begin{table*}[tp]", start, rf"\caption[{title}]{{{caption}}}", body + r"\end{table*}"]
    )


def _tabular(cells: pd.DataFrame, groups: pd.Series, layout: str) -> str:
    """pandas has no subheadings, so that of each of `groups` goes in front of its first cell."""
    cells, first = cells.copy(), cells.columns[0]
    width = 1 + layout.count("r")  # a column of names, and those of numbers
    for row, group in groups[cells.index].drop_duplicates().items():
        if group:
            rule = "" if row == cells.index[0] else "\\midrule\n"
            name = rf"\multicolumn{{{width}}}{{@{{}}p{{0.7\linewidth}}}}{{\emph{{{escape(group)}}}}}"
            cells.at[row, first] = f"{rule}{name} \\\\\n{cells.at[row, first]!s}"
    return cells.style.hide().to_latex(column_format=f"@{{}}{layout}@{{}}", hrules=True)


def _pages(groups: pd.Series, names: pd.Series, caption: str, on_each: bool = False) -> list[list[int]]:
    """The rows of each float. The first has `caption`, or each has. A group is split only if it fills one."""
    room = first_room = LINES_IN_A_TABLE - _lines(caption, CAPTION_LETTERS)
    pages: list[list[int]] = [[]]
    for group, own in names.groupby(groups, sort=False):
        heading = 1 + _lines(str(group), 2 * NAME_LETTERS)
        heights = [_lines(name, NAME_LETTERS) for name in own]
        for place, (row, height) in enumerate(zip(own.index, heights, strict=True)):
            if pages[-1] and room < (height if place else heading + sum(heights)):
                pages.append([])
                room = first_room if on_each else LINES_IN_A_TABLE
            room -= height + (0 if place and pages[-1] else heading)
            pages[-1].append(row)
    return pages


def escape(text: str) -> str:
    """Any text as ASCII LaTeX. A character that TeX's own fonts lack is written by number, as [U+732B]."""
    words = unicodedata.normalize("NFC", text).replace("\u00b5", "μ").split()
    pieces = (re.findall(f".{{1,{UNBROKEN_LETTERS}}}", word) for word in words)
    escaped = (r"\allowbreak{}".join("".join(map(_character, each)) for each in word) for word in pieces)
    return " ".join(escaped)


def _character(character: str) -> str:
    if character in _ESCAPES or " " <= character <= "~":
        return _ESCAPES.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak{{}}"


def _lines(text: str, letters_in_a_line: int) -> int:
    """About how many lines the text takes."""
    letters = sum(8 if "U+" in _character(character) else 1 for character in text)
    return max(1, math.ceil(letters / letters_in_a_line))
