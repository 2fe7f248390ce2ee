"""Debug, as an engineer with a misbehaving network uses it."""

import torch
from playwright.sync_api import expect

from malcom_dashboard.shared.cells import number
from tests.browser.results import core_pair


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
    expect(page.get_by_test_id("stAlert")).to_contain_text(f"first: {name} is (3,")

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
    expect(page.locator(".headline")).to_contain_text("none holds NaN")
    tab.click(page.locator(f".st-key-layers [data-id='{layer}']"))
    expect(page.get_by_text("This layer is not tapped")).to_be_visible()
    expect(page.get_by_role("heading", name=f"Layer {layer}, channel")).to_be_visible()
    expect(tab.thumbnails("patches")).to_have_count(11)


def test_the_right_preprocessing_raises_no_alarm(tab):
    page = tab.open("debug", view="input").page
    expect(page.locator(".headline")).to_contain_text("No fault found")
    expect(page.locator(".st-key-trials tbody tr").last).to_contain_text("Values from 0 to 255")
