"""The LaTeX export, through pdflatex."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from malcom.analysis.comparison import Contender, judge
from malcom.analysis.latex import escape, leaderboard_latex, metrics_latex
from malcom.analysis.leaderboard import Leaderboard, rank
from malcom.analysis.pairs_table import PairResults, PairsTable
from malcom.analysis.tables import metrics

AWKWARD = [
    "pytorch-ood:ViM",
    "pytorch-ood:RelativeMahalanobisDistance",
    "ODIN λ=0.5, ε≤1 µm, Δ×2",
    "Größe Łódź señor e\u0301 ǖ",
    "猫の検出器 Кошка 🐈",
    "W" * 40,
    "[a]* !` \\input{x} $~^#&%_<|> \x07\u200b",
]
SETS = ["Blütenblätter λ", "a_long_folder_name_" * 6, "猫", *(f"Set {number}" for number in range(57))]


def document(detectors, sets):
    names = [*AWKWARD, *(f"pytorch-ood:Method{number}" for number in range(23))][:detectors]
    inside, outside = np.arange(8.0), np.arange(8.0) + 20
    group = judge([Contender(name, inside, outside, paired=name != AWKWARD[2]) for name in names])
    facts = {"pair": "Réseau λ · 猫", "seed": 0, "reference": 3, "levels": 4, "scan": "hilbert"}
    facts |= {"sizes": dict.fromkeys(SETS[:sets], 10_000), "versions": {"malcom": "1.0", "torch": "2.9+cpu"}}
    kinds = dict.fromkeys(SETS[:sets], "far") | {SETS[0]: "near"}
    placings = rank(
        [dict.fromkeys(SETS[:2], each.contender) for each in group], {SETS[0]: "near", SETS[1]: "far"}
    )
    board = leaderboard_latex(Leaderboard(kinds, placings, {}), facts)
    return "\\clearpage\n".join([metrics_latex(metrics(dict.fromkeys(SETS[:sets], group)), facts), board])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "detectors", "sets"),
    [("12pt,a4paper", 30, 12), ("twocolumn", 8, 6), ("10pt", 30, 40)],
)
def test_it_compiles_and_fits_the_page(tmp_path, options, detectors, sets):
    text = document(detectors, sets)
    assert text.isascii() and text.count("100.0--100.0") == detectors * (sets + 1)
    assert_compiles(tmp_path, options, text)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "detectors", "sets"), [("12pt,a4paper", 20, 9), ("twocolumn", 3, 14)])
def test_the_table_of_pairs_compiles_and_fits_the_page(tmp_path, options, detectors, sets):
    names = [*AWKWARD, *(f"pytorch-ood:Method{number}" for number in range(23))][:detectors]
    group = judge([Contender(name, np.arange(8.0), np.arange(8.0) + 20) for name in names])
    results = metrics(dict.fromkeys(SETS[:sets], group))
    text = PairsTable([PairResults(name, results, {"pair": name}) for name in AWKWARD[:6]]).to_latex()
    assert text.isascii() and text.count("100.0") == 6 * sets * detectors * 5
    assert_compiles(tmp_path, options, text)


def assert_compiles(tmp_path, options, text):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No pdflatex.")
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass[{options}]{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n"
        f"Results.\n{text}\\end{{document}}\n"
    )
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"],
        cwd=tmp_path,
        env=os.environ | {"TEXMFVAR": str(tmp_path)},
        capture_output=True,
        check=False,
    )
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert run.returncode == 0, log[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)


def test_a_few_rows_make_one_table_of_each_kind():
    assert document(3, 1).count(r"\begin{tabular}") == 2


def test_letters_become_commands_or_their_numbers():
    assert escape("λ µ é e\u0301 ß") == r"$\lambda$ $\mu$ \'{e} \'{e} {\ss}"
    assert escape("猫").startswith("{[}U+732B{]}")
