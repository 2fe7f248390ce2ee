"""A scorer that runs the network: started only when asked, stoppable, and not run again after a restart."""

import pytest
from playwright.sync_api import expect

import malcom
from tests.browser.results import menu, percent, small_pair_file, table
from tests.core.test_network_scorers import WOBBLE

PAUSES = """
    while Path(__file__).with_name("pause").exists() and Path(__file__).with_suffix(".log").exists():
        __import__("time").sleep(0.05)
    with Path"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    file = small_pair_file(tmp_path)
    file.write_text(file.read_text().partition("[data.far]")[0] + '[data.far]\nFGSM = "generated:fgsm"\n')
    (tmp_path / "mine.py").write_text(WOBBLE.replace("\n    with Path", PAUSES))
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    malcom.open_pair(file).prepare()
    return tmp_path


def test_wobble_runs_when_it_is_chosen_and_once(start_server, new_tab, folder):
    log, name = folder / "mine.log", f"{folder}/mine.py:Wobble"
    prelude = f"import malcom\nmalcom.register({name!r})"
    options = {"prelude": prelude, "env": {"MALCOM_CACHE": str(folder / "cache")}}
    with start_server([folder / "small.toml"], **options) as server:
        page = (tab := new_tab(server)).page
        tab.open("inspect", menu="detectors").visit("compare", detector="all")
        expect(page.get_by_text("Not started, since it runs the network again: Wobble")).to_be_visible()
        assert not {"Wobble", "ODIN"} & set(table(tab, "board")) and not log.exists()

        (folder / "pause").touch()
        tab.visit("compare").page.get_by_role("button", name="Wobble").click()
        expect(page.get_by_text("with Wobble").first).to_be_visible()
        page.locator(".st-key-job-corner").get_by_role("button", name="Stop").click()
        expect(again := page.get_by_role("button", name="Start again")).to_be_visible()
        (folder / "pause").unlink()
        tab.click(again)
        row = table(tab, "board")["Wobble"]
        assert (row[-1], table(tab, "board")["MALCOM"][-1]) == ("2.0", "0.0")

        with menu(tab, "More"):
            tab.click(page.get_by_role("button", name="Mahalanobis ensemble"))
        note = page.get_by_text("mahalanobis-ensemble learned from FGSM").filter(visible=True)
        expect(note.first).to_be_visible()
        for view in ("threshold", "mistakes"):
            tab.visit("compare", view=view, detector="mahalanobis-ensemble", ood="FGSM")
            expect(note).to_have_count(1)
        for view in ("why", "what-if"):
            tab.visit("inspect", view=view, detector="Wobble")
            expect(page.locator(".hero")).to_contain_text("Wobble")

    log.unlink()
    pair = malcom.open_pair(folder / "small.toml")
    mean = sum(pair.metrics(name, ood).auroc for ood in pair.ood_sets) / len(pair.ood_sets)
    assert not log.exists()
    pair.scores(name, "calibration")  # A read-only server prepares this set too.
    log.unlink()
    with start_server([folder / "small.toml"], read_only=True, **options) as server:
        tab = new_tab(server).open("compare")
        assert table(tab, "board")["Wobble"] == row and row[0] == percent(mean)
        tab.visit("compare", detector=["Wobble", "odin"])
        assert set(table(tab, "board")) == {"Wobble"}
        tab.visit("inspect", detector="Wobble", set="train")
        expect(tab.page.get_by_text("Wobble has not scored these images")).to_be_visible()
    assert not log.exists()
