"""Ablation, as a visitor uses it."""

import io

import pandas as pd
import pytest
from malcom.detectors.pooled import Pooling
from playwright.sync_api import expect

import malcom
from malcom.analysis.ablation import ablate
from tests.browser.results import area, button, core_pair, download, percent, small_pair_file, table, traces

OOD = "Sandals and bags"
PAPER_ROWS = {
    "Softmax only": "baseline",
    "GAP (last layer)": "mahalanobis",
    "GAP (all layers)": "mahalanobis-assemble",
    "GAP + tNCD (all layers)": "malcom",
}


def test_table_2_and_any_choice_of_features_are_the_cores(tab, monkeypatch):
    tab.open("ablation")
    pair, rows = core_pair(tab.server, monkeypatch), table(tab, "sets")
    assert len(rows) == 7
    for title, detector in PAPER_ROWS.items():
        assert rows[title] == [percent(pair.metrics(detector, ood).auroc) for ood in pair.ood_sets]
    cached = set(tab.server.cache.rglob("*.safetensors"))

    first, second, *rest = (layer.name for layer in pair.layers)
    for name in "tNCD", *rest:
        with tab.rerun():
            button(tab, name).press("Space")
    expected = ablate(pair, Pooling(("tncd",), (first, second)), [OOD]).metrics[OOD].auroc
    assert table(tab, "sets")[f"tNCD ({first}, {second})"][0] == percent(expected)
    assert area(*traces(tab, "ablation_roc")["Your choice"]) == pytest.approx(expected, abs=5e-4)
    assert traces(tab, "layers")["GAP"][1][-1] == pytest.approx(100 * pair.metrics("mahalanobis", OOD).auroc)
    assert set(tab.server.cache.rglob("*.safetensors")) == cached

    tab.page.reload()
    tab.settle()
    expect(tab.page.locator(".finding")).to_contain_text(
        f"({first}, {second}) has an AUROC of {percent(expected)}"
    )
    saved = pd.read_csv(io.StringIO(download(tab, "The table (CSV)")))
    assert saved.auroc[saved.ood == OOD].iloc[-1] == pytest.approx(expected)
    tab.open("ablation", layers="")
    expect(tab.page.get_by_text("Choose at least one layer")).to_be_visible()


def test_other_settings_wait_for_the_button_and_a_classroom_gets_only_the_cached(
    start_server, new_tab, tmp_path, monkeypatch
):
    source, cache = small_pair_file(tmp_path), {"MALCOM_CACHE": str(tmp_path / "cache")}
    with start_server([source], env=cache) as own:
        tab = new_tab(own).open("ablation", study=["levels", "scan"], ran=1)
        expect(tab.page.locator(".st-key-studies .js-plotly-plot")).to_have_count(0)
        tab.page.get_by_role("button", name="Run").click()
        expect(tab.page.get_by_test_id("stProgress")).to_contain_text("Varying the settings")
        expect(tab.page.locator(".st-key-studies .js-plotly-plot")).to_have_count(2, timeout=180_000)
        levels, scans = (traces(tab, f"study_{study}")["With GAP"][1] for study in ("levels", "scan"))
        assert len(pd.read_csv(io.StringIO(download(tab, "Other settings (CSV)")))) == 2 * (7 + 3)
        assert "Quantizer levels" in download(tab, "Quantizer levels (SVG)")

    monkeypatch.setenv("MALCOM_CACHE", cache["MALCOM_CACHE"])
    pair = malcom.open_pair(source)
    for shown, changes in (levels[0], {"levels": 2}), (levels[2], {}), (scans[2], {"scan": "column"}):
        assert shown == pytest.approx(100 * pair.variant(**changes).metrics("malcom", "<i>Unseen</i>").auroc)

    (tmp_path / "broken.npz").write_bytes((tmp_path / "unseen.npz").read_bytes())
    with start_server([source], env=cache, read_only=True) as classroom:
        tab = new_tab(classroom).open("ablation", ran=1)
        expect(tab.page.locator(".st-key-studies .js-plotly-plot")).to_have_count(3)
        expect(tab.page.get_by_text("they need a new pass: 5 reference images.")).to_be_visible()
        expect(tab.page.get_by_role("button", name="Run")).to_have_count(0)
        assert traces(tab, "study_levels")["With GAP"][1] == pytest.approx(levels)
