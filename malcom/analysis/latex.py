"""The metrics as LaTeX tables, which pdflatex compiles with no package but booktabs."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from malcom.analysis import report
from malcom.analysis.bootstrap import RESAMPLES, Interval
from malcom.analysis.comparison import Standing
from malcom.analysis.export import Facts, Standings, fact_lines
from malcom.analysis.leaderboard import Leaderboard

# What a page of `article` holds, at 10 to 12 points.
LINES_IN_A_TABLE = 38
NAME_LETTERS = 20
CAPTION_LETTERS = 45
UNBROKEN_LETTERS = 12
# LaTeX can keep only so many floats waiting for a page.
TABLES_IN_A_QUEUE = 16

# Each heading takes two lines, to keep the table within a column of a paper.
METRIC_HEADINGS = {
    "auroc": ("", "AUROC"),
    "interval": (r"95\%", "interval"),
    "tnr_at_tpr95": ("", "TNR95"),
    "detection_accuracy": ("Det.", "acc."),
    "aupr_in": ("AUPR", "in"),
    "aupr_out": ("AUPR", "out"),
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


def metrics_latex(standings: Standings, facts: Facts, titles: Mapping[str, str] | None = None) -> str:
    """Booktabs tables in percent, the best of each column in bold: one, or as many as fill a page each.

    Args:
        standings: The detectors' results, by OOD set.
        facts: How they were made, from `export.gather_facts`.
        titles: What to call the detectors, by name.
    """
    caption = (
        f"OOD detection in percent; higher is better. {report.POSITIVE_CLASS} TNR95 is the TNR at TPR 95%. "
        f"Intervals from {RESAMPLES:,} bootstrap resamples. {' '.join(fact_lines(facts))}"
    )
    bodies = _bodies(standings, titles or {}, _lines(caption, CAPTION_LETTERS))
    head = [_line(words) for words in zip(("", "Detector"), *METRIC_HEADINGS.values(), strict=True)]
    return _tables("OOD detection in percent", caption, r"p{0.36\linewidth}rcrrrr", head, bodies, facts)


def leaderboard_latex(board: Leaderboard, facts: Facts, titles: Mapping[str, str] | None = None) -> str:
    """The leaderboard as booktabs tables, as many as fill a page each. The arguments are as above."""
    sizes = {
        f"{name} ({board.sets[name]})" if name in board.sets else name: size
        for name, size in facts["sizes"].items()
    }
    caption = (
        "Mean AUROC in percent over the near, the far and all OOD sets. Bold: the leader, and those too "
        "close to it to tell apart. Ranks: those that a detector shares with such neighbours. "
        f"From {RESAMPLES:,} paired bootstrap resamples. {' '.join(fact_lines({**facts, 'sizes': sizes}))}"
    )
    bodies: list[list[str]] = [[]]
    room = LINES_IN_A_TABLE - _lines(caption, CAPTION_LETTERS)
    for each in board.placings:
        title = (titles or {}).get(each.name, each.name)
        cells = {
            "Rank": str(each.rank),
            "Detector": _name(title, each.paired),
            "Near": _percent(each.near.value) if each.near else "--",
            "Far": _percent(each.far.value) if each.far else "--",
            "All": _percent(each.overall.value, is_bold=each.ties_leader),
            r"95\% interval": _span(each.overall),
            "Ranks": each.ranks_in_words,
        }
        if bodies[-1] and room < _lines(title, NAME_LETTERS):
            bodies.append([])
            room = LINES_IN_A_TABLE
        bodies[-1].append(_line(cells.values()))
        room -= _lines(title, NAME_LETTERS)
    head = [_line(cells), r"\midrule"]
    return _tables("Leaderboard", caption, r"rp{0.36\linewidth}rrrcc", head, bodies, facts)


def _tables(
    title: str, caption: str, columns: str, head: Sequence[str], bodies: Sequence[list[str]], facts: Facts
) -> str:
    lines = [r"% Needs \usepackage{booktabs}.", f"% {json.dumps(facts)}"]
    for number, body in enumerate(bodies):
        text = f"{title}, continued." if number else escape(caption)
        if any(r"$^\dagger$" in row for row in body):
            text += r" $\dagger$: on images of its own."
        if number and number % TABLES_IN_A_QUEUE == 0:
            lines.append(r"\clearpage")
        lines += [
            r"\begin{table*}[tp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption[{title}]{{{text}}}",
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            r"\toprule",
            *head,
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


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


def _bodies(standings: Standings, titles: Mapping[str, str], caption_lines: int) -> list[list[str]]:
    """The rows of each table. An OOD set is split between tables only if it is longer than one."""
    bodies: list[list[str]] = [[]]
    room = LINES_IN_A_TABLE - caption_lines
    for ood, group in standings.items():
        heading = [r"\midrule", rf"\multicolumn{{7}}{{@{{}}p{{0.7\linewidth}}}}{{\emph{{{escape(ood)}}}}} \\"]
        heading_lines = 1 + _lines(ood, 2 * NAME_LETTERS)
        names = [titles.get(standing.name, standing.name) for standing in group]
        heights = [_lines(name, NAME_LETTERS) for name in names]
        for place, (standing, name, height) in enumerate(zip(group, names, heights, strict=True)):
            if bodies[-1] and room < (height if place else heading_lines + sum(heights)):
                bodies.append([])
                room = LINES_IN_A_TABLE
            if not place or not bodies[-1]:
                bodies[-1] += heading
                room -= heading_lines
            bodies[-1].append(_row(standing, group, name))
            room -= height
    return bodies


def _row(standing: Standing, group: Sequence[Standing], title: str) -> str:
    cells = {"interval": _span(standing.auroc)}
    for metric, value in standing.metrics.to_dict().items():
        best = max(getattr(other.metrics, metric) for other in group)
        cells[metric] = _percent(value, is_bold=len(group) > 1 and _percent(value) == _percent(best))
    return _line([_name(title, standing.contender.paired), *(cells[key] for key in METRIC_HEADINGS)])


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _name(title: str, is_paired: bool) -> str:
    return r"\raggedright " + escape(title) + ("" if is_paired else r"$^\dagger$")


def _percent(share: float, is_bold: bool = False) -> str:
    return rf"\textbf{{{100 * share:.1f}}}" if is_bold else f"{100 * share:.1f}"


def _span(interval: Interval) -> str:
    return f"{_percent(interval.low)}--{_percent(interval.high)}"
