"""Any detector on the command line: naming it, its failures, intervals, LaTeX and plots."""

import json
from xml.etree import ElementTree

import pandas as pd
import pytest

import malcom
from malcom import cli
from malcom.analysis.comparison import Contender, judge
from malcom.scorers import registry
from malcom.scorers.registry import USUAL, detector_names

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
MINE = """
from dataclasses import replace
import malcom

class Faint(malcom.Scorer):
    name = "Faint <1> & 5%"
    def ood_score(self, table):
        print("scoring")
        return -table.gap.mean(axis=1)

class Twin(Faint):
    name = "faint <1> & 5%"

class Knn(Faint):
    pass

class Raises(Faint):
    def fit(self, table):
        raise KeyError("lost")

class Nan(Faint):
    def ood_score(self, table):
        return table.gap[:, 0] * float("nan")

class Short(Faint):
    def ood_score(self, table):
        return table.gap[1:, 0]

class Patchy(Faint):
    def check_applies(self, table):
        super().check_applies(replace(table, head=None))
    needs = ("head",)
"""
FAINT = "Faint <1> & 5%"


@pytest.fixture
def run(capsys, pair_file, monkeypatch):
    monkeypatch.chdir(pair_file.parent)
    monkeypatch.setattr(registry, "registered", {})
    (pair_file.parent / "mine.py").write_text(MINE)
    (pair_file.parent / "broken.py").write_text("import no_such_module")
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


def test_the_list_has_every_name_with_its_needs(run):
    status, out, _ = run("detectors")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines() if line}
    assert (status, set(registry.names()) - set(rows)) == (0, set())
    assert rows["pytorch-ood:ViM"].startswith("embedding, head ")
    assert "dropout" in rows["pytorch-ood:MCD"]


@pytest.mark.slow
def test_failures_are_named_and_the_others_run(run):
    named = "mine.py:Raises,KNN,broken.py:X,mine.py:Nan,mine.py:Short,mine.py:Patchy,mine.py:Faint,knn"
    status, out, err = run(f"evaluate toy.toml --json --repeats 2 --scores s.csv --detectors {named}")
    report = json.loads(out)
    causes = {"broken.py:X": "no_such_module", "Raises": "KeyError", "Nan": "NaN", "Short": "one score for"}
    assert (status, list(report["failures"]), list(report["left_out"])) == (1, list(causes), ["Patchy"])
    for name, cause in causes.items():
        assert cause in report["failures"][name]
        assert report["failures"][name] in err
    assert list(pd.read_csv("s.csv"))[5:] == list(report["false_alarm_rates"]) == ["knn", FAINT]
    assert {row["detector"] for row in report["results"] + report["leaderboard"]} == {"knn", FAINT}
    assert run("evaluate toy.toml --detectors knn,mine.py:Patchy")[0] == 0
    status, out, _ = run("evaluate toy.toml --detectors mine.py:Nan --intervals --plots p --latex t.tex")
    assert (status, "Nan gave NaN" in out) == (1, True)


@pytest.mark.slow
def test_all_adds_the_other_detectors_to_the_usual_ones(run, monkeypatch):
    monkeypatch.setattr(registry, "ADAPTED", {"pytorch-ood:ViM": "ViM"})  # the rest would only take time
    status, out, _ = run("evaluate toy.toml --json --limit 30 --detectors all,mine.py:Faint")
    report = json.loads(out)
    ran = [*report["false_alarm_rates"], *report["left_out"]]
    assert (status, ran[: len(USUAL)], {*ran}) == (0, list(USUAL), {*detector_names(True), FAINT})
    parts, rivals = (
        {"malcom-scaled", "kernel-probe", "class-energy"},
        {"odin", "gram", "mahalanobis-ensemble"},
    )
    assert set(registry.names()) - set(ran) == {"patch-knn", *parts, *rivals}
    assert "pytorch-ood" in report["versions"]


@pytest.mark.slow
def test_intervals_latex_and_plots_hold_the_pairs_figures(run, pair_file):
    line = "evaluate toy.toml --intervals --detectors baseline,mine.py:Faint"
    report = json.loads(run(f"{line} --json --latex out/t.tex --plots out/plots")[1])
    pair, folder = malcom.open_pair(pair_file), pair_file.parent / "out"
    (standing,) = judge([Contender("", pair.scores("baseline", "test"), pair.scores("baseline", "Static"))])
    row = next(row for row in report["results"] if (row["detector"], row["ood"]) == ("baseline", "Static"))
    assert (row["auroc_low"], row["auroc_high"]) == (standing.auroc.low, standing.auroc.high)
    assert len(report["differences"]) == len(pair.ood_sets)

    text, latex = run(line)[1], (folder / "t.tex").read_text()
    for each in (vars(standing.auroc), report["leaderboard"][0]["overall"]):
        low, high = (f"{100 * each[end]:.1f}" for end in ("low", "high"))
        assert f"{low} to {high}" in text
        assert f"{low}--{high}" in latex
    assert r"\& 5\%" in latex
    figures = [ElementTree.parse(path).getroot() for path in (folder / "plots").iterdir()]
    assert len(figures) == 1 + 2 * len(pair.ood_sets)
    assert all(FAINT in "".join(figure.itertext()) for figure in figures)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate toy.toml --detectors mine.py:Faint,mine.py:Twin", "Two detectors are named"),
        ("evaluate toy.toml --detectors mine.py:Knn", "built-in"),
        ("evaluate toy.toml --detectors absent.py:X,knn", "absent.py does not exist"),
        ("evaluate toy.toml --detectors mine.py:Patchy", "does not apply"),
        ("evaluate toy.toml --detectors pytorch-ood:Vimm", "pytorch-ood:ViM"),
        ("evaluate toy.toml --latex toy.toml", "left as it is"),
        ("evaluate toy.toml --latex mine.py --detectors mine.py:Faint", "left as it is"),
        ("evaluate toy.toml --plots net.py", "no folder"),
        ("evaluate toy.toml --latex out --scores ./out", "another result"),
        ("evaluate toy.toml --latex out --plots out", "another result"),
        ("fit toy.toml --out saved --detector mine.py:Knn", "built-in"),
        ("fit toy.toml --out saved --detector mine.py:Patchy", "does not apply"),
        ("dashboard --detectors broken.py:X", "no_such_module"),
    ],
)
def test_bad_input_is_refused_before_the_long_work(run, line, message):
    status, out, err = run(line)
    assert (status, out, message in err.splitlines()[-1]) == (2, "", True)
    assert "Running the network" not in err


def test_a_saved_scorer_runs_only_when_its_file_is_named(run):
    assert f"Saved {FAINT} to" in run("fit toy.toml --out saved --detector mine.py:Faint")[1]
    status, _, err = run("score saved noise --allow-code")
    assert (status, "--detectors" in err) == (2, True)
    status, out, _ = run("score saved noise --allow-code --csv --detectors mine.py:Faint")
    assert (status, len(out.splitlines())) == (0, 51)


def test_the_dashboard_offers_what_is_named(run, monkeypatch):
    offered = []
    monkeypatch.setattr(cli, "serve", lambda *_, **__: offered.extend(detector_names()))
    run("dashboard --detectors knn,mine.py:Faint,malcom-scaled,pytorch-ood:vim")
    assert offered == [*USUAL, FAINT, "malcom-scaled", "pytorch-ood:ViM"]
