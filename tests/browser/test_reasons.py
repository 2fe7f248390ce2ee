"""reasons.js says what Python says, and the pages show it."""

import json
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import malcom
from benchmarks.reasons import CHANGES
from malcom.analysis.appearance import negatives
from malcom.analysis.appearance.measures import measure
from malcom.analysis.appearance.usual import Usual, survey
from malcom.data.corruptions import blur
from malcom_dashboard import components
from malcom_dashboard.shared import inspection, reasons


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    for name in ("dom.js", "reasons.js"):
        page.add_script_tag(path=Path(components.__file__).with_name(name))
    yield page
    page.close()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield malcom.open_pair("fashion", fit_size=300, limit=100)


def call(page, body, **values):
    """As one string, which Playwright passes far faster than long lists."""
    script = f"(text) => {{ const {{{', '.join(values)}}} = JSON.parse(text); return {body}; }}"
    return page.evaluate(script, json.dumps(values, allow_nan=False))


def changed(images):
    made = [change(image, seed) for seed, image in enumerate(images) for _, change in CHANGES.values()]
    return np.stack([*images, *made, 0 * images[0]])


@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 3), (45, 83, 3), (4, 6, 1)])
def test_the_browser_measures_and_words_any_image_as_python_does(page, shape):
    clouds = blur(np.random.default_rng(0).normal(0, 1, (62, *shape)), 3)
    clouds = np.clip(90 + 50 * clouds / clouds.std(), 0, 255).astype(np.uint8)
    usual, images = Usual.fit(survey([clouds[2:]])), changed(clouds[:2])
    found = call(
        page,
        "images.map((pixels) => [Looks.measure(payload, pixels), plainReason(payload, pixels).sentence])",
        payload={"shape": shape, "usual": usual.to_dict()},
        images=images.reshape(len(images), -1).tolist(),
    )
    expected = measure(images) | {"upright": negatives.cues(images) @ usual.weights}
    for row, (measures, _) in enumerate(found):
        known = {name: values[row] for name, values in expected.items() if not np.isnan(values[row])}
        assert measures == pytest.approx(known, rel=1e-3, abs=1e-3)
    said = [each.sentence for each in usual.describe(images)]
    assert [sentence for _, sentence in found] == said and len(set(said)) > 2


@pytest.mark.slow
def test_the_browser_gives_a_pairs_reason_and_opens_on_the_same_channel(page, pair):
    payload, images = reasons.payload(pair), changed(pair.pixels("test", [0, 1]))
    assert len(json.dumps(payload)) <= reasons.MAX_PAYLOAD_BYTES and len(payload["pictures"]) > 50
    table = pair.detector().features(pair.preprocessing.normalize(images))
    rows = [table.take([row]) for row in range(len(table))]
    for place, layer in enumerate(pair.layers):
        tncd, lengths = (
            table.values(kind, table.columns(layer.name)).tolist() for kind in ("tncd", "length")
        )
        script = f"tncd.map((each, row) => tellingChannel(payload, {place}, each, lengths[row]))"
        opened = call(page, script, payload=payload, tncd=tncd, lengths=lengths)
        assert opened == [inspection.telling_channel(pair, row, layer.name) for row in rows]
        assert all(
            each[at] > inspection.blank_length(layer) for each, at in zip(lengths[:-1], opened, strict=False)
        )

    # A fitting image whose picture is in the payload is its own nearest.
    train = pair.features("train").take([0])
    image, gap = pair.pixels("train", train.indices)[0], train.gap[0, train.columns(pair.layers[-1].name)]
    script = "drawReason(document.body, payload, pixels, gap)"
    call(page, script, payload=payload, pixels=image.ravel().tolist(), gap=gap.tolist())
    reason = reasons.of(pair, image, train)
    expect(page.locator("[data-role=reason]")).to_have_text(reason.sentence)
    expect(page.locator(".nearest img")).to_have_count(reasons.NEAREST)
    expect(page.locator(".nearest img").first).to_have_attribute("src", reason.nearest[0])


def test_inspect_names_the_blur_in_every_view_and_follows_the_slider(tab):
    tab.open("inspect", ood="Blurred")
    for view in ("chain", "why"):
        tab.visit("inspect", ood="Blurred", view=view)
        expect(tab.page.locator(".hero [data-role=reason]")).to_contain_text("blurred")
        expect(tab.page.locator(".hero .nearest img")).to_have_count(reasons.NEAREST)
    tab.visit("inspect", view="what-if", set="test", order="typical", corruption="noise")
    expect(tab.page.locator(".looks")).to_contain_text("Nothing stands out")
    tab.page.get_by_role("slider").press("End")
    expect(tab.page.locator(".looks")).to_contain_text("much noisier")
