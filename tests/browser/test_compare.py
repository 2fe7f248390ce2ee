"""Compare's ranking and ablation, as a visitor uses them."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

import malcom
from malcom.analysis.ablation import ablate
from malcom.analysis.bootstrap import resampled_aurocs
from malcom.scorers.pooling import Pooling
from tests.browser.results import (
    area,
    button,
    core_pair,
    download,
    menu,
    percent,
    small_pair_file,
    table,
    traces,
    upload,
)

OOD = "Sandals and bags"
OPENING = {
    "baseline": "Baseline",
    "mahalanobis": "Mahalanobis",
    "malcom": "MALCOM",
    "malcom-fused": "MALCOM fused",
}
PAPER_ROWS = {
    "Softmax only": "baseline",
    "GAP (last layer)": "mahalanobis",
    "GAP (all layers)": "mahalanobis-assemble",
    "GAP + tNCD (all layers)": "malcom",
}


def resampled(pair, detector):
    return resampled_aurocs([(pair.scores(detector, "test"), pair.scores(detector, OOD))])[0]


def test_the_networks_errors_and_its_decline_are_those_of_the_core(
    start_server, new_tab, tmp_path, monkeypatch
):
    with start_server([small_pair_file(tmp_path)]) as server:
        tab = new_tab(server).open("compare", view="mistakes", ranked=["knn", "malcom"])
        tab.click(button(tab, "Network errors"))
        monkeypatch.setenv("MALCOM_CACHE", str(server.cache))
        pair, titles = malcom.open_pair(tmp_path / "small.toml"), {"knn": "k-NN", "malcom": "MALCOM"}
        test = pair.features("test")
        is_wrong, rows = test.predictions != test.labels, table(tab, "errors")
        for name, title in (titles | {"baseline": "Baseline (softmax)"}).items():
            assert rows.pop(title)[0] == percent(roc_auc_score(is_wrong, pair.scores(name, "test")))
            assert traces(tab, "kept")[title][1][-1] == pytest.approx(1 - is_wrong.mean())
        assert not rows
        expect(tab.page.locator(".finding").first).to_contain_text("softmax")

        tab.choose("Corruption of the test images", "Noise")
        drawn, sets = traces(tab, "severity"), [f"generated:noise:{at}" for at in range(1, 6)]
        accuracy = [np.mean(pair.features(name).predictions == test.labels) for name in ("test", *sets)]
        assert drawn["The network's accuracy"][1] == pytest.approx(accuracy)
        for name, title in titles.items():
            assert drawn[title][1][1:] == pytest.approx([pair.metrics(name, each).auroc for each in sets])
        expect(tab.page.locator(".finding").last).to_contain_text("The network fails at severity")

        tab.choose("Out-of-distribution (OOD) set", "Blur 3")
        tab.click(tab.page.locator(".st-key-severity-picker").get_by_role("radio", name="5"))
        tab.click(button(tab, "Ranking"))
        assert tab.params["ood"] == "Blur 5"
        assert percent(pair.metrics("knn", "generated:blur:5").auroc) in table(tab, "sets")["k-NN"]


def read_csv(tab, label):
    return pd.read_csv(io.StringIO(download(tab, label)))


def test_the_finding_tables_charts_and_files_are_the_cores(tab, monkeypatch):
    tab.open("compare", all=1)
    pair = core_pair(tab.server, monkeypatch)
    aurocs = pd.DataFrame({it: {ood: pair.metrics(it, ood).auroc for ood in pair.ood_sets} for it in OPENING})
    best = aurocs.mean().idxmax()
    for part in OPENING[best], percent(aurocs[best].mean()), f"does worst on {aurocs[best].idxmin()}":
        expect(tab.page.locator(".finding")).to_contain_text(part)
    metrics, by_set = table(tab, "metrics"), table(tab, "sets")
    assert list(metrics) == list(OPENING.values())
    for name, title in OPENING.items():
        assert metrics[title] == list(map(percent, pair.metrics(name, OOD).to_dict().values()))
        assert by_set[title] == list(map(percent, aurocs[name]))
        interval = " to ".join(map(percent, np.quantile(resampled(pair, name), [0.025, 0.975])))
        expect(tab.page.locator(".st-key-metrics table")).to_contain_text(interval)

    expected = [pair.metrics(name, OOD) for name in OPENING]
    fpr, tpr = traces(tab, "detail")["95% of normal images accepted"]
    assert [*1 - fpr, *tpr] == pytest.approx([it.tnr_at_tpr95 for it in expected] + [0.95] * 4, abs=5e-4)
    for chart, metric in ("PR-in", "aupr_in"), ("PR-out", "aupr_out"), ("ROC", "auroc"):
        tab.click(button(tab, chart))
        areas = [area(*traces(tab, "detail")[title]) for title in OPENING.values()]
        assert areas == pytest.approx([getattr(it, metric) for it in expected], abs=5e-4)
    tab.click(button(tab, "Differences"))
    ends = 100 * np.quantile(resampled(pair, "malcom") - resampled(pair, "baseline"), [0.025, 0.975])
    expect(tab.page.locator(".st-key-detail")).to_contain_text("({:+.1f} to {:+.1f})".format(*ends))
    tab.click(button(tab, "Histograms"))
    assert traces(tab, "detail")["OOD images"][1].sum() == pytest.approx(1)

    with menu(tab, "Download"):
        saved = read_csv(tab, "Metrics (CSV)").pivot(index="ood", columns="detector", values="auroc")
        np.testing.assert_allclose(saved.loc[aurocs.index, aurocs.columns], aurocs)
        scores = read_csv(tab, "Every image's scores")
        np.testing.assert_allclose(scores.malcom[scores.set == "Digits"], pair.scores("malcom", "Digits"))
        assert len(read_csv(tab, "Differences (CSV)")) == 6 * len(pair.ood_sets)
        assert f"Baseline & {percent(aurocs.baseline[OOD])} &" in download(tab, "Metrics (LaTeX)")
        with tab.page.expect_download() as saving:
            svg = ElementTree.fromstring(download(tab, "Histograms (SVG)"))
        assert saving.value.suggested_filename == "histograms.svg"
    facts, text = json.loads(svg.find("{*}metadata").text), " ".join(svg.itertext())
    assert facts["sizes"][OOD] == len(pair.images(OOD))
    assert all(part in text for part in (f"Histograms · {OOD}", "MALCOM", "Seed 0", "torch "))


def test_the_keyboard_changes_the_view_and_a_link_reopens_it(tab, monkeypatch):
    tab.open("compare", detector="nonsense", metric="nonsense")
    expect(tab.page.get_by_text("“nonsense” in this link is not on offer")).to_be_visible()
    zoom = tab.page.get_by_role("switch", name="Zoom")
    for control in *(button(tab, name).first for name in ("k-NN", "Baseline", "AUPR-out")), zoom:
        with tab.rerun():
            control.press("Space")
    tab.choose("Out-of-distribution", "Digits")
    tab.page.reload()
    tab.settle()
    pair = core_pair(tab.server, monkeypatch)
    assert list(table(tab, "metrics")) == ["Mahalanobis", "MALCOM", "k-NN", "MALCOM fused"]
    assert area(*traces(tab, "detail")["k-NN"]) == pytest.approx(
        pair.metrics("knn", "Digits").auroc, abs=5e-4
    )
    assert table(tab, "sets")["k-NN"][0] == percent(pair.metrics("knn", OOD).aupr_out)
    assert tab.page.locator(".st-key-detail .js-plotly-plot").evaluate("p => p.layout.xaxis.range[1]") < 0.3

    tab.click(tab.page.locator(".st-key-board").get_by_role("button", name="k-NN"))
    tab.click(button(tab, "Threshold"))
    expect(tab.page.get_by_text("Verdicts of k-NN")).to_be_visible()
    tab.click(button(tab, "Ranking"))
    assert set(table(tab, "board")) == {"Mahalanobis", "MALCOM", "k-NN", "MALCOM fused"}

    tab.visit("compare", detector=["knn", "energy"])
    tab.click(button(tab, "Threshold"))
    expect(tab.page.get_by_text("Verdicts of Energy")).to_be_visible()
    for view in "Mistakes", "Ranking":
        tab.click(button(tab, view))
    assert set(table(tab, "board")) == {"k-NN", "Energy"}


def test_a_part_of_the_fusion_is_reached_only_by_its_name(tab):
    tab.open("compare", detector=[*OPENING, "class-energy"], chart="differences", against="all")
    (part,) = set(table(tab, "board")) - set(OPENING.values())
    expect(tab.page.locator(".st-key-detail .ytick").filter(has_text="−")).to_have_count(10)
    tab.visit("compare", detector="")
    expect(tab.page.get_by_text("Choose at least one detector")).to_be_visible()
    with menu(tab, "More"):
        expect(button(tab, "Energy")).to_be_visible()
        expect(button(tab, part)).to_have_count(0)


def test_a_filled_in_template_is_paired_and_can_be_reversed(tab, new_tab, monkeypatch):
    tab.open("compare", chart="differences", against="all")
    pair, title = core_pair(tab.server, monkeypatch), "<b>mine</b> (yours)"
    with menu(tab, "Add your own scores"):
        sheet = read_csv(tab, "Template").drop(columns="my_detector")
    sheet["<b>mine</b>"] = np.concatenate([-pair.scores("malcom", name) for name in sheet.set.unique()])
    upload(tab, sheet.sample(frac=1, random_state=0).to_csv(sep=";", decimal=","))
    expect(tab.page.get_by_text("matched to ours image by image")).to_be_visible()
    expect(tab.page.get_by_role("alert")).to_contain_text("<b>mine</b> is worse than chance")

    tab.click(tab.page.get_by_text("means normal"))
    expect(tab.page.get_by_role("alert")).to_have_count(0)
    expect(tab.page.locator(".st-key-detail")).to_contain_text("+0.0 (+0.0 to +0.0)")
    assert title not in table(new_tab().open("compare", detector="malcom"), "board")
    for view in "Threshold", "Ranking":
        tab.click(button(tab, view))
    for key in "board", "metrics", "sets":
        assert table(tab, key)[title][:5] == table(tab, key)["MALCOM"][:5]
    with menu(tab, "Add your own scores"):
        tab.click(tab.page.get_by_role("button", name="Remove"))
    assert len(table(tab, "metrics")) == 4


def test_flags_alone_are_unpaired_and_a_bad_file_spoils_nothing(tab):
    mine = "score (yours)"
    tab.open("compare", detector="malcom")
    upload(tab, "ood\tscore\n0\t7\n1\t1,234\n")
    expect(tab.page.get_by_role("alert")).to_contain_text("mine.csv, line 3")
    assert list(table(tab, "metrics")) == ["MALCOM"]

    upload(tab, "ood,score\n0,1\n0,3\n1,2\n1,4\n")
    expect(tab.page.get_by_text("compared unpaired")).to_be_visible()
    assert area(*traces(tab, "detail")[mine]) == 0.75
    expect(tab.page.get_by_text("Not ranked")).to_contain_text(f"{mine} has no scores for")
    tab.choose("Out-of-distribution", "Digits")
    expect(tab.page.get_by_text(f"for Digits, only for {OOD}")).to_be_visible()
    assert mine not in table(tab, "metrics") and table(tab, "sets")[mine][:2] == ["75.0", "–"]
    tab.choose("The OOD scores of", "Digits")
    assert (table(tab, "metrics")[mine][0], table(tab, "sets")[mine][0]) == ("75.0", "–")

    tab.click(tab.page.get_by_text("This OOD set only", exact=True))
    tab.click(tab.page.get_by_text("means normal"))
    for name, (auroc, interval, *_) in table(tab, "board").items():
        row = tab.page.locator(".st-key-metrics tbody tr").filter(has_text=name)
        expect(row).to_contain_text(auroc + interval)
    with menu(tab, "Download"):
        scores = read_csv(tab, "Every image's scores").dropna(subset=mine)
        assert "Digits (far)" in (latex := download(tab, "Leaderboard (LaTeX)")) and ", torch " in latex
    assert scores.groupby("set")[mine].agg(list).to_dict() == {"test": [-1, -3], "Digits": [-2, -4]}

    alike = [f"resnet50_finetuned_energy_T{heat}_without_augmentation_final" for heat in (1, 2)]
    upload(tab, f"ood;{';'.join(alike)}\n0;1,664;1\n0;3,125;2\n1;2,500;3\n1;5,664;4\n")
    assert [table(tab, "metrics")[f"{name} (yours)"][0] for name in alike] == ["75.0", "100.0"]
    for chart in "Differences", "Histograms":
        tab.click(button(tab, chart))
        for part in "_T1_", "_T2_":
            expect(tab.page.locator(".st-key-detail .js-plotly-plot")).to_contain_text(part)


def test_a_chart_is_drawn_once_a_failed_fetch_succeeds(tab):
    tab.page.route("**/plotly.min.js", lambda route: route.abort())
    tab.page.goto(f"{tab.server.url}/compare")
    tab.page.locator(".st-key-detail .chart.is-waiting").wait_for(timeout=120_000)
    tab.page.unroute("**/plotly.min.js")
    tab.problems.clear()
    assert "MALCOM" in traces(tab.settle(), "detail")
    expect(tab.page.locator(".chart.is-waiting")).to_have_count(0)


def test_table_2_and_any_choice_of_features_are_the_cores(tab, monkeypatch):
    tab.open("compare", view="ablation", layers="")
    expect(tab.page.get_by_text("Choose at least one layer")).to_be_visible()
    pair, rows = core_pair(tab.server, monkeypatch), table(tab, "sets")
    assert len(rows) == 7
    for title, detector in PAPER_ROWS.items():
        assert rows[title] == [percent(pair.metrics(detector, ood).auroc) for ood in pair.ood_sets]
    cached = set(tab.server.cache.rglob("*.safetensors"))

    first, second, *_ = (layer.name for layer in pair.layers)
    for name in "tNCD", first, second:
        tab.click(button(tab, name))
    expected = ablate(pair, Pooling(("tncd",), (first, second)), [OOD]).metrics[OOD].auroc
    title = f"tNCD ({first}, {second})"
    assert table(tab, "sets")[title][0] == percent(expected)
    expect(tab.page.locator(".finding")).to_contain_text(f"{title} has an AUROC of {percent(expected)}")
    assert area(*traces(tab, "roc")["Your choice"]) == pytest.approx(expected, abs=5e-4)
    tab.click(button(tab, "One layer at a time"))
    assert traces(tab, "layers")["GAP"][1][-1] == pytest.approx(100 * pair.metrics("mahalanobis", OOD).auroc)
    assert set(tab.server.cache.rglob("*.safetensors")) == cached
    with menu(tab, "Download"):
        saved = read_csv(tab, "The table (CSV)")
    assert saved.auroc[saved.ood == OOD].iloc[-1] == pytest.approx(expected)


def test_other_sets_and_settings_wait_for_a_click_and_a_classroom_gets_only_the_cached(
    start_server, new_tab, tmp_path, monkeypatch
):
    source, cache = small_pair_file(tmp_path), {"MALCOM_CACHE": str(tmp_path / "cache")}
    with start_server([source], env=cache) as own:
        tab = new_tab(own).open("compare", detector="malcom")
        expect(tab.page.get_by_role("heading", name="On <i>Unseen</i>")).to_be_visible()
        assert [cell == "–" for cell in table(tab, "sets")["MALCOM"]][:2] == [False, True]
        tab.click(tab.page.get_by_role("button", name="more OOD sets"))
        expect(tab.page.get_by_text("Broken could not be scored")).to_be_visible()
        expect(tab.page.locator(".st-key-sets").get_by_text("–")).to_have_count(1)

        plots = tab.page.locator(".js-plotly-plot")
        tab.visit("compare", view="ablation", study=["levels", "scan"], ran=1)
        expect(plots).to_have_count(0)
        tab.page.get_by_role("button", name="Run").click()
        expect(plots).to_have_count(2, timeout=180_000)
        levels, scans = (traces(tab, f"study_{study}")["With GAP"][1] for study in ("levels", "scan"))
        with menu(tab.settle(), "Download"):
            assert len(read_csv(tab, "Other settings (CSV)")) == 2 * (7 + 3)
            assert "Quantizer levels" in download(tab, "Quantizer levels (SVG)")

    monkeypatch.setenv("MALCOM_CACHE", cache["MALCOM_CACHE"])
    pair = malcom.open_pair(source)
    for shown, changes in (levels[0], {"levels": 2}), (levels[2], {}), (scans[2], {"scan": "column"}):
        assert shown == pytest.approx(100 * pair.variant(**changes).metrics("malcom", "<i>Unseen</i>").auroc)

    (tmp_path / "broken.npz").write_bytes((tmp_path / "unseen.npz").read_bytes())
    with start_server([source], env=cache, read_only=True) as classroom:
        tab = new_tab(classroom).open("compare", view="ablation", ran=1)
        expect(tab.page.locator(".js-plotly-plot")).to_have_count(3)
        expect(tab.page.get_by_text("they need a new pass: 5 reference images.")).to_be_visible()
        expect(tab.page.get_by_role("button", name="Run")).to_have_count(0)
        assert traces(tab, "study_levels")["With GAP"][1] == pytest.approx(levels)
