"""A user's scorers, working and broken, on every page that gives verdicts."""

import io
from statistics import fmean

import pandas as pd
import pytest
from playwright.sync_api import expect

import malcom
from tests.browser.results import download, menu, percent, small_pair_file, table, upload

TITLE = "<b>My</b> *own* :red[$x$]"
SCORERS = f"""
from pathlib import Path
import numpy as np
import malcom

class Faint(malcom.Scorer):
    title = {TITLE!r}
    def ood_score(self, table):
        return -table.gap.mean(axis=1)

class Raises(malcom.Scorer):
    def fit(self, table):
        with Path(__file__).with_name("attempts").open("a") as file:
            file.write("x")
        raise KeyError("<i>oops</i>")

class Nan(malcom.Scorer):
    def ood_score(self, table):
        return np.full(len(table), np.nan)

class Short(malcom.Scorer):
    def ood_score(self, table):
        return np.zeros(len(table) - 1)

class Unsuited(malcom.Scorer):
    def check_applies(self, table):
        raise malcom.support.errors.NotApplicableError("It needs logits.")
"""
CAUSES = ["Raises failed in fitting: KeyError: '<i>oops</i>'", "Nan gave NaN", "Short must give one score"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorers")
    file = small_pair_file(folder)
    file.write_text(file.read_text().partition("[data.far]")[0])  # the generated sets are the far ones
    (folder / "mine.py").write_text(SCORERS)
    (folder / "other.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    return folder


@pytest.fixture(scope="module")
def server(start_server, folder):
    named = ",".join(f"{folder}/mine.py:{name}" for name in ("Faint", "Raises", "Nan", "Short", "Unsuited"))
    prelude = f"from malcom.cli.detectors import register_named\nregister_named({named!r})"
    cache = {"MALCOM_CACHE": str(folder / "cache")}
    with start_server([folder / "small.toml"], prelude=prelude, env=cache, read_only=True) as running:
        assert all(cause in running.log.read_text() for cause in CAUSES)  # prepared before any visit
        yield running


def names_the_failures(tab, causes=CAUSES):
    for cause in causes:
        expect(tab.page.get_by_role("alert").filter(has_text=cause)).to_have_count(1)


def shown(tab, selector):
    """Without the word joiners that keep Streamlit from rewriting text."""
    return " ".join(tab.page.locator(selector).all_text_contents()).replace("\u2060", "")


def test_the_leaderboard_ranks_a_scorer_beside_all_others(tab, folder, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(folder / "cache"))
    pair = malcom.open_pair(folder / "small.toml")
    near, *others = (pair.metrics(f"{folder}/mine.py:Faint", ood).auroc for ood in pair.ood_sets)
    far = fmean(others)
    tab.open("compare")
    names_the_failures(tab)
    assert set(table(tab, "board")) == {"Baseline", "Mahalanobis", "MALCOM", "MALCOM fused", TITLE}
    mean, _, *kinds = table(tab, "board")[TITLE][:4]
    assert [mean, *kinds] == [percent(fmean([near, *others])), percent(near), percent(far)]
    assert TITLE in shown(tab, ".st-key-detectors")
    assert "Unsuited" not in shown(tab, ".st-key-detectors")
    expect(tab.page.get_by_text("Left out")).to_contain_text("Unsuited")

    with menu(tab, "More"):
        tab.click(tab.page.get_by_role("button", name="Add all"))
    rows = table(tab, "board")
    means = [float(cells[0]) for cells in rows.values()]
    assert len(rows) > 8 and means == sorted(means, reverse=True)
    assert {next(iter(rows)), TITLE} <= set(table(tab, "metrics"))
    assert len(table(tab, "metrics")) <= 8
    expect(tab.page.locator(".st-key-detail .trace")).to_have_count(len(table(tab, "metrics")) + 1)
    with menu(tab, "Download"):
        saved = pd.read_csv(io.StringIO(download(tab, "Leaderboard (CSV)")), index_col="detector")
        assert r"\textless{}b\textgreater{}My" in download(tab, "Leaderboard (LaTeX)")
    assert list(map(percent, saved.overall)) == [cells[0] for cells in rows.values()]
    assert saved.loc["Faint", ["near", "far"]].tolist() == pytest.approx([near, far])
    tab.page.set_viewport_size({"width": 390, "height": 844})
    assert tab.page.locator(".st-key-board .ledger").evaluate("(box) => box.scrollWidth <= box.clientWidth")
    assert (folder / "attempts").read_text() == "x"


def test_the_other_pages_use_a_scorer_and_name_the_broken_ones(tab, folder):
    tab.open("video")
    for params in {"menu": "detectors"}, {"view": "what-if"}:
        tab.visit("inspect", **params)
        expect(tab.page.locator("[data-detector=Faint]")).to_contain_text(TITLE)
        names_the_failures(tab)

    tab.visit("compare", detector="Raises", view="disagreements", against="Faint")
    names_the_failures(tab, CAUSES[:1])
    tab.choose("Detector", "Baseline")
    expect(tab.page.locator(".st-key-disagreement .g-ytitle")).to_contain_text(TITLE)
    assert f"Only {TITLE}" in shown(tab, ".st-key-url-group")
    tab.visit("compare", view="mistakes", detector="Faint")
    tab.click(tab.thumbnails("misses").first)
    expect(tab.page.locator(".hero")).to_contain_text(f"{TITLE} lets it pass")

    tab.visit("collection", view="new", detector="Nan")
    tab.click(tab.page.get_by_text("Try some examples"))
    names_the_failures(tab, CAUSES[1:2])
    tab.choose("Detector", "My")
    expect(tab.page.locator(".verdict-card")).to_contain_text(TITLE)
    assert (folder / "attempts").read_text() == "x"


def test_no_link_or_upload_gets_a_file_run(tab, folder):
    code = f"{folder}/other.py:Scorer"
    named = dict.fromkeys(["detector", "against", "drawn", "part"], code)
    tab.open("compare", view="disagreements", **named)
    tab.visit("inspect", view="why", image=0, **named)
    tab.visit("collection", view="new", **named).click(tab.page.get_by_text("Try some examples"))
    tab.visit("compare", **named | {"detector": ["malcom", code]}, alone=1)
    upload(tab, f"ood,{code}\n0,1\n0,3\n1,2\n1,4\n")
    assert table(tab, "board")[f"{code} (yours)"][0] == "75.0"
    with menu(tab, "Download"):
        for label in "Metrics (CSV)", "Every image's scores":
            download(tab, label)
    assert not (folder / "ran").exists()
