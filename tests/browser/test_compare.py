"""Compare, as a visitor uses it."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from malcom.analysis.bootstrap import resampled_aurocs
from malcom.detectors import DEFAULT_DETECTOR, DETECTORS, PAPER_DETECTORS
from malcom_dashboard import look
from tests.browser.results import (
    area,
    button,
    core_pair,
    download,
    percent,
    small_pair_file,
    table,
    traces,
    upload,
)

OOD = "Sandals and bags"


def resampled(pair, detector, ood=OOD):
    return resampled_aurocs([(pair.scores(detector, "test"), pair.scores(detector, ood))])[0]


def test_curves_tables_and_intervals_are_the_cores(tab, monkeypatch):
    tab.open("compare")
    pair = core_pair(tab.server, monkeypatch)
    curves = {kind: traces(tab, kind) for kind in ("roc", "pr_in", "pr_out")}
    metrics, overview = table(tab, "metrics"), table(tab, "sets")
    assert list(metrics) == ["Baseline", "Mahalanobis", "MALCOM", "MALCOM fused"]
    for number, detector in enumerate([*PAPER_DETECTORS, DEFAULT_DETECTOR]):
        title, expected = look.line(detector).title, pair.metrics(detector, OOD)
        areas = [area(*curve[title]) for curve in curves.values()]
        assert areas == pytest.approx([expected.auroc, expected.aupr_in, expected.aupr_out], abs=5e-4)
        fpr, tpr = curves["roc"]["95% of normal images accepted"]
        assert (1 - fpr[number], tpr[number]) == pytest.approx((expected.tnr_at_tpr95, 0.95), abs=5e-4)
        auroc, *others = map(percent, expected.to_dict().values())
        interval = " to ".join(map(percent, np.quantile(resampled(pair, detector), [0.025, 0.975])))
        assert metrics[title] == [auroc, interval, *others]
        assert overview[title] == [percent(pair.metrics(detector, ood).auroc) for ood in pair.ood_sets]

    ends = 100 * np.quantile(resampled(pair, "malcom") - resampled(pair, "baseline"), [0.025, 0.975])
    expect(tab.page.locator(".st-key-differences")).to_contain_text("({:+.1f} to {:+.1f})".format(*ends))
    assert traces(tab, "histograms")["OOD images"][1].sum() == pytest.approx(1)
    assert tab.page.locator(".sets th[scope=colgroup]").all_inner_texts() == ["Near OOD", "Far OOD"]


def test_the_keyboard_changes_the_view_and_a_link_reopens_it(new_tab, monkeypatch):
    tab = new_tab().open("compare", detector="nonsense", metric="nonsense")
    expect(tab.page.get_by_text("“nonsense” in this link is not on offer")).to_be_visible()
    for name in "k-NN", "Baseline", "AUPR-out":
        with tab.rerun():
            button(tab, name).press("Space")
    with tab.rerun():
        tab.page.get_by_role("switch", name="Zoom").press("Space")
    tab.choose("Out-of-distribution", "Digits")

    other = new_tab()
    other.page.goto(tab.page.evaluate("location.href"))
    other.settle()
    pair = core_pair(tab.server, monkeypatch)
    for each in tab, other:
        assert list(table(each, "metrics")) == ["Mahalanobis", "MALCOM", "k-NN", "MALCOM fused"]
        assert area(*traces(each, "roc")["k-NN"]) == pytest.approx(
            pair.metrics("knn", "Digits").auroc, abs=5e-4
        )
        assert table(each, "sets")["k-NN"][0] == percent(pair.metrics("knn", OOD).aupr_out)
        assert each.page.locator(".st-key-roc .js-plotly-plot").evaluate("p => p.layout.xaxis.range[1]") < 0.3

    tab.open("compare", detector=list(DETECTORS), against="all")
    assert sum(" − " in name for name in traces(tab, "differences")) == 28
    tab.open("compare", detector="")
    expect(tab.page.get_by_text("Choose at least one detector")).to_be_visible()


def test_downloads_hold_the_numbers_and_how_they_were_made(tab, monkeypatch):
    tab.open("compare", all=1)
    pair = core_pair(tab.server, monkeypatch)
    metrics = pd.read_csv(io.StringIO(download(tab, "Metrics (CSV)")))
    assert len(metrics) == 4 * len(pair.ood_sets)
    assert metrics.auroc.tolist() == pytest.approx(
        [pair.metrics(row.detector, row.ood).auroc for row in metrics.itertuples()]
    )
    scores = pd.read_csv(io.StringIO(download(tab, "Every image's scores")))
    np.testing.assert_allclose(scores.malcom[scores.set == "Digits"], pair.scores("malcom", "Digits"))
    assert len(pd.read_csv(io.StringIO(download(tab, "Differences (CSV)")))) == 6 * len(pair.ood_sets)
    assert f"Baseline & {percent(pair.metrics('baseline', OOD).auroc)} &" in download(tab, "Metrics (LaTeX)")

    for chart in "ROC", "PR-in", "PR-out", "Differences", "Histograms":
        svg = ElementTree.fromstring(download(tab, f"{chart} (SVG)"))
        facts, text = json.loads(svg.find("{*}metadata").text), " ".join(svg.itertext())
        assert facts["sizes"][OOD] == len(pair.images(OOD))
        assert all(part in text for part in (f"{chart} · {OOD}", "MALCOM", "Seed 0", "torch "))


def test_a_filled_in_template_is_paired_and_can_be_turned_round(tab, new_tab, monkeypatch):
    tab.open("compare")
    pair = core_pair(tab.server, monkeypatch)
    tab.page.get_by_text("Add your own detector's scores").click()
    sheet = pd.read_csv(io.StringIO(download(tab, "Template")))
    confidence = np.concatenate([-pair.scores("malcom", name) for name in sheet.set.unique()])
    sheet = (
        sheet.drop(columns="my_detector").assign(**{"<b>mine</b>": confidence}).sample(frac=1, random_state=0)
    )
    upload(tab, sheet.to_csv(sep=";", decimal=","))
    expect(tab.page.get_by_text("matched to ours image by image")).to_be_visible()
    expect(tab.page.get_by_test_id("stAlert")).to_contain_text("<b>mine</b> is worse than chance")

    tab.click(tab.page.get_by_text("means normal"))
    expect(tab.page.get_by_test_id("stAlert")).to_have_count(0)
    assert table(tab, "board")["<b>mine</b> (yours)"][:6] == table(tab, "board")["MALCOM"][:6]
    for kind in "metrics", "sets":
        assert table(tab, kind)["<b>mine</b> (yours)"] == table(tab, kind)["MALCOM"]
    expect(tab.page.locator(".st-key-differences")).to_contain_text("+0.0 (+0.0 to +0.0)")
    assert len(table(new_tab().open("compare"), "metrics")) == 4

    tab.go("Ablation")
    tab.go("Compare")
    assert table(tab, "metrics")["<b>mine</b> (yours)"] == table(tab, "metrics")["MALCOM"]
    tab.page.get_by_text("Add your own detector's scores").click()
    tab.click(tab.page.get_by_role("button", name="Remove"))
    assert len(table(tab, "metrics")) == 4


def test_flags_alone_are_unpaired_and_a_bad_file_spoils_nothing(tab):
    tab.open("compare")
    tab.page.get_by_text("Add your own detector's scores").click()
    upload(tab, "ood\tscore\n0\t7\n1\t1,234\n")
    expect(tab.page.get_by_test_id("stAlert")).to_contain_text("mine.csv, line 3")
    assert len(table(tab, "metrics")) == 4

    upload(tab, "ood,score\n0,1\n0,3\n1,2\n1,4\n")
    expect(tab.page.get_by_text("compared unpaired")).to_be_visible()
    assert table(tab, "metrics")["score (yours)"][0] == "75.0"
    assert area(*traces(tab, "roc")["score (yours)"]) == 0.75
    expect(tab.page.get_by_text("Not ranked")).to_contain_text("score (yours) has no scores for")
    assert table(tab, "sets")["score (yours)"][:2] == ["75.0", "–"]

    tab.choose("Out-of-distribution", "Digits")
    expect(tab.page.get_by_test_id("stAlert")).to_contain_text(f"for Digits, only for {OOD}")
    assert "score (yours)" not in table(tab, "metrics")
    assert table(tab, "sets")["score (yours)"][:2] == ["75.0", "–"]
    tab.choose("The OOD scores of", "Digits")
    assert table(tab, "metrics")["score (yours)"][0] == "75.0"
    assert table(tab, "sets")["score (yours)"][0] == "–"


def test_long_twin_names_are_told_apart(tab):
    twins = [f"resnet50_finetuned_energy_T{heat}_without_augmentation_final" for heat in (1, 2)]
    tab.open("compare", detector="")
    tab.page.get_by_text("Add your own detector's scores").click()
    upload(tab, f"ood;{';'.join(twins)}\n0;1,664;1\n0;3,125;2\n1;2,500;3\n1;5,664;4\n")
    assert [table(tab, "metrics")[f"{name} (yours)"][0] for name in twins] == ["75.0", "100.0"]
    assert tab.page.locator(".scores tbody th").evaluate_all(
        "c => c.every((e) => e.scrollWidth <= e.clientWidth)"
    )
    for key in "differences", "histograms":
        for part in "_T1_", "_T2_":
            expect(tab.page.locator(f".st-key-{key} .js-plotly-plot")).to_contain_text(part)


def test_sets_not_yet_scored_or_unreadable_hold_up_nothing(start_server, new_tab, tmp_path):
    with start_server([small_pair_file(tmp_path)], env={"MALCOM_CACHE": str(tmp_path / "cache")}) as own:
        tab = new_tab(own).open("compare")
        expect(tab.page.get_by_role("heading", name="On <i>Unseen</i>")).to_be_visible()
        assert [cell == "–" for cell in table(tab, "sets")["MALCOM"]][:2] == [False, True]
        tab.page.get_by_role("button", name="more OOD sets").click()
        expect(tab.page.locator(".sets td.soft")).to_have_count(3)
        expect(tab.page.get_by_text("Broken could not be scored")).to_be_visible()


def test_an_auroc_has_one_interval_and_the_scores_hold_an_upload(tab):
    tab.open("compare", alone=1)
    tab.page.get_by_text("Add your own detector's scores").click()
    upload(tab, "ood,score\n0,1\n0,3\n1,2\n1,4\n")
    tab.click(tab.page.get_by_text("means normal"))
    board, metrics = table(tab, "board"), table(tab, "metrics")
    assert len(metrics) == 5
    assert {name: [row[0], row[2]] for name, row in board.items()} == {
        name: row[:2] for name, row in metrics.items()
    }
    scores = pd.read_csv(io.StringIO(download(tab, "Every image's scores"))).dropna(subset="score (yours)")
    assert scores.groupby("set")["score (yours)"].agg(list).to_dict() == {"test": [-1, -3], OOD: [-2, -4]}
    assert f"{OOD} (near)" in (latex := download(tab, "Leaderboard (LaTeX)")) and ", torch " in latex


def test_charts_are_drawn_once_a_failed_fetch_succeeds(tab):
    tab.page.route("**/plotly.min.js", lambda route: route.abort())
    tab.page.goto(f"{tab.server.url}/compare")
    tab.page.locator(".st-key-roc .chart.is-waiting").wait_for(timeout=120_000)
    tab.page.unroute("**/plotly.min.js")
    tab.problems.clear()
    assert "MALCOM" in traces(tab.settle(), "roc")
    expect(tab.page.locator(".chart.is-waiting")).to_have_count(0)
