"""Debug, as an engineer with a misbehaving network uses it."""

from pathlib import Path

import torch
from playwright.sync_api import expect

from malcom_dashboard.components.cells import number
from tests.analysis import planted
from tests.browser.results import core_pair
from tests.read_back import csv_file


def test_from_a_cell_of_the_confusion_matrix_to_an_image_its_top_channel_and_its_patches(tab, monkeypatch):
    page = tab.open("debug", view="classes").page
    pair = core_pair(tab.server, monkeypatch)
    test = pair.features("test")
    cell = page.locator(".st-key-confusion button.wrong[aria-pressed=false]").first
    truth, guess = cell.get_attribute("title").rsplit(":", 1)[0].split(" taken for ")
    is_inside = (test.labels == pair.classes.index(truth)) & (test.predictions == pair.classes.index(guess))
    expect(cell).to_have_text(str(is_inside.sum()))
    tab.click(cell)
    expect(page.get_by_text(f"{truth}, taken for {guess}", exact=True)).to_be_visible()

    image = int(tab.thumbnails("cell").last.get_attribute("data-id"))
    assert image in test.indices[is_inside]
    tab.click(tab.thumbnails("cell").last)
    evidence = pair.evidence("test", image)
    expect(page.locator(".headline")).to_have_text(
        f"Test image #{image} ({truth}). The network says {guess}, "
        f"with a lead of {number(evidence.attrs['lead'])} over the true class, {truth}."
    )

    layer, channel, value, _ = evidence[evidence.exact].nlargest(1, "value").iloc[0]
    top = page.locator(".st-key-evidence-bars tbody tr").first
    expect(top.locator("b")).to_have_text(number(value))
    tab.click(top.get_by_role("button"))
    expect(page.get_by_role("heading", name=f"What channel {channel} sees")).to_be_visible()
    patches = pair.top_patches(layer, channel)["index"].astype(str).tolist()
    tiles = tab.thumbnails("patches")
    expect(tiles).to_have_count(11)
    assert [each.get_attribute("data-id") for each in tiles.all()] == ["image", "own", *patches]

    tab.click(tiles.nth(2))
    expect(page.locator(".story h2")).to_contain_text(f"Layer {layer}, channel {channel}:")
    assert (tab.params["set"], tab.params["image"]) == ("train", patches[0])


def test_a_second_checkpoint_leads_to_its_fault_and_any_layer_opens(tab, monkeypatch, tmp_path):
    page = tab.open("debug", view="changes").page
    weights = core_pair(tab.server, monkeypatch).network.model.state_dict()
    layer, name = "layer2.0.conv1", "layer2.0.conv1.weight"

    def upload(file, tensor):
        torch.save(weights | {name: tensor}, tmp_path / file)
        with tab.rerun():
            page.locator("input[type=file]").set_input_files(tmp_path / file)

    upload("narrow.pt", weights[name][:3])
    expect(page.get_by_role("alert")).to_contain_text(f"first: {name} is (3,")

    upload("negated.pt", -weights[name])
    expect(page.locator(".headline")).to_contain_text(f"first differ at layer {layer}, in 32 of 32 channels")
    flip = tab.thumbnails("flips-prediction").last
    image = flip.get_attribute("data-id")
    tab.click(flip)
    expect(page.locator("figcaption").first).to_contain_text(f"Test image #{image} ")
    tab.click(page.get_by_role("button", name="Choose another"))

    upload("broken.pt", weights[name].index_fill(0, torch.tensor(5), torch.nan))
    expect(page.locator(".headline")).to_contain_text(f"first differ at layer {layer}, in channel 5 alone")
    tab.click(page.get_by_role("button", name="The whole second network"))
    expect(page.locator(".headline")).to_contain_text(f"fault is {layer}. It holds NaN, in channel 5.")

    tab.click(page.get_by_text("The pair's weights"))
    tab.click(page.get_by_text("Show the signal by layer"))
    expect(page.locator(".st-key-signal .point").first).to_be_visible()
    expect(page.locator(".headline")).to_contain_text("none holds NaN")
    tab.click(page.locator(f".st-key-layers [data-id='{layer}']"))
    expect(page.get_by_text("This layer is not tapped")).to_be_visible()
    expect(page.get_by_role("heading", name=f"Layer {layer}, channel")).to_be_visible()
    expect(tab.thumbnails("patches")).to_have_count(11)

    tab.visit("debug", view="input")
    expect(page.locator(".headline")).to_contain_text("No fault found")
    expect(page.locator(".st-key-trials tbody tr").last).to_contain_text("Values from 0 to 255")


def test_layer_health_names_the_planted_faults_and_leads_to_their_maps(new_tab, start_server, tmp_path):
    with start_server([planted.write_pair(tmp_path, fitting=100)]) as server:
        names = ["sort", "layer-sort", "only", "layer", "channel", "page"]
        tab = new_tab(server).open("debug", view="health", **dict.fromkeys(names, "-1"))
        page, table = tab.page, tab.page.locator(".st-key-channels")
        expect(page.locator(".headline")).to_contain_text("1 dead, 1 constant, 1 nearly dead, 1 duplicate")
        expect(page.locator(".st-key-layers tbody tr").first).to_contain_text("5 of 8 faulty")
        tab.click(table.get_by_role("button", name="Channel"))
        findings = ["Dead", "Constant", "Copy of 2", "Active on OOD only", "Nearly dead"]
        expect(table.locator(".badge")).to_have_text(findings)
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        records = csv_file(Path(download.value.path()))
        assert len(records) == 14 and records[planted.WAKING]["woken_ood"] == "20"

        tab.click(page.get_by_role("radio", name="Active on OOD only"))
        tab.click(table.locator("tbody button"))
        tab.open("debug", **tab.params)
        expect(page.get_by_text("but does on 20 OOD images")).to_be_visible()
        tab.click(tab.thumbnails("maps-ood").first)
        expect(page.get_by_role("heading", name="Inspect")).to_be_visible()
        assert (tab.params["layer"], tab.params["channel"], int(tab.params["image"]) % 4) == ("first", "4", 0)
