"""The pages on a pair of ten good pictures, which patch-knn judges at their own size."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import malcom
from malcom.analysis.heat_maps import Picture
from malcom.cli import sharing
from malcom.pairs import judging
from malcom.pairs.good_images import good_images
from malcom_dashboard import registry, words
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.pages.inspect.what_if.compute import corrupted_series, heat_maps, outlined
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects
from malcom_dashboard.shared.heat import similar_place
from malcom_dashboard.shared.inspection import inspect_image
from tests.collection.backbone import use_small_backbone
from tests.core.parts import part, use_small_banks, write
from tests.dashboard.exported import unpacked
from tests.dashboard.test_headless_pages import visit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]

IMAGE = {"set": "Spot", "image": "1"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        use_small_backbone(patch)
        use_small_banks(patch)
        pair = malcom.open_pair(write(tmp_path_factory.mktemp("good"), map(part, range(10))))
        registry.put_first([registry.entry_for(pair)])
        yield pair
        registry.clear()


@pytest.mark.parametrize(
    ("page", "params"),
    [
        *(("inspect", IMAGE | {"view": view}) for view in ("why", "what-if")),
        ("inspect", IMAGE | {"view": "why", "detector": "knn"}),
        *(("compare", {"view": view}) for view in ("ranking", "disagreements")),
        ("compare", {"view": "threshold", "detector": "knn"}),
        ("collection", {"view": "new", "detector": "knn"}),
        *(("learn", {"lesson": lesson}) for lesson in ("chain", "roc", "fusion", "draw")),
    ],
)
def test_a_page_opens(pair, page, params):
    app = visit(page, params)
    assert [each.value for each in (*app.exception, *app.error)] == []


@pytest.mark.parametrize(
    ("page", "params", "said"),
    [
        ("inspect", IMAGE | {"menu": "detectors"}, "Those with fewer calibration images flag at"),
        ("inspect", IMAGE, "outlined."),
        ("inspect", IMAGE, "at 9.09% false alarms"),
        ("inspect", IMAGE | {"view": "what-if"}, "Nine good images in ten"),
        ("inspect", IMAGE | {"layer": "0", "channel": "1"}, "a fixed good image"),
        ("compare", {"view": "mistakes"}, "defect images pass"),
    ],
)
def test_the_words_are_good_and_defect(pair, page, params, said):
    text = " ".join(str(getattr(element, "proto", "")) for element in visit(page, params).main)
    assert said in text
    assert not [
        term for term in ("OOD ", '"OOD', "normal image", "ut of distribution", "class 0") if term in text
    ]


def test_the_form_has_words_for_defects_too(pair):
    text = " ".join(str(getattr(element, "proto", "")) for element in visit("your_data", {}).main)
    assert "Good or normal images" in text and "Faulty or OOD images" in text
    assert "Normal images" not in text


def test_the_exported_file_says_good_and_defect(pair, tmp_path):
    assert sharing.export(pair, tmp_path / "parts.html", ood=None, images=4, live=False) > 0
    views = unpacked((tmp_path / "parts.html").read_text())["views"]
    text = str([view for view in views if view["name"] != "slide"])
    assert "2 good test images from the 2 defect images" in text
    assert not re.findall(r".{30}(?:\bnormal images|\bOOD\b|ut of distribution|Looks normal)", text)
    assert not words.about_defects.get()


def test_the_pad_says_good_and_defect(pair):
    text = " ".join(str(getattr(each, "proto", "")) for each in visit("inspect", {"view": "draw"}).main)
    assert "Looks good" in text and "Nearest good images" in text
    assert "too few good images" in text and "Looks normal" not in text


def test_an_image_has_one_score_on_every_page(pair):
    picture, score = (
        Picture.read(pair.images("test"), 0, pair.preprocessing),
        pair.scores("patch-knn", "test")[0],
    )
    row = inspect_image(pair, picture.pixels, full=picture.full).row
    series = corrupted_series(pair, picture.pixels, "blur", {}, "patch-knn", picture.full)
    found = judging.calibrated(pair, "patch-knn").score(row)[0], series.scores["patch-knn"][0]
    np.testing.assert_allclose(found, score, atol=1e-4)


def test_a_generated_defect_is_shown_in_the_pictures_proportions_and_outlined_in_what_if(pair):
    picked = Selection(pair.name, pair, "Spot", None)
    picture = subjects.picture(picked, subjects.from_set(picked, "Spot", 1), 384)
    assert picture.original.shape[:2] == picture.mask.shape == (200, 300)
    series = corrupted_series(pair, picture.pixels, "blur", {}, "patch-knn", picture.full)
    maps = outlined(heat_maps(series, picture, "blur"), series, judging.calibrated(pair, "patch-knn"), 0.1)
    assert [bool(each.defects) for each in maps] == (series.p_values["patch-knn"] <= 0.1).tolist()
    assert maps[0].found()[picture.mask].mean() > 0.8 > 0.2 > maps[0].found().mean()


def test_inspects_picture_and_the_thumbnails_keep_their_proportions(pair):
    tiles = subjects.thumbnails(Selection(pair.name, pair, "Spot", None), "Spot", [0, 1])
    assert tiles.shape == (2, 32, 48, 3)
    text = " ".join(str(getattr(element, "proto", "")) for element in visit("inspect", IMAGE).main)
    top = re.search(r"hero.*?base64,([\w+/=]+)", text)[1]
    assert Image.open(io.BytesIO(base64.b64decode(top))).size == (48, 32)


def test_the_most_similar_place_is_the_banks_own_cell_but_not_in_the_same_good_image(pair):
    images, bank = good_images(pair.sets).images, pair.tables.bank()
    index, cell = bank.banks[0].origins[5].tolist()
    picture = Picture.read(images, index, pair.preprocessing)
    place = (np.array(divmod(cell, bank.tiling.cell_count(150))) + 0.25) * bank.tiling.cell / (100, 150)
    assert similar_place(pair, picture, *place).index != index
    new = Picture.of_pixels(picture.full.read())
    match = similar_place(pair, new, *place)
    assert (match.index, match.normal_box) == (index, match.box)
    assert max(abs(each.deviations) for each in match.differences) < 1e-3


def test_a_dropped_thumbnail_is_left_out_with_its_cause(pair, tmp_path):
    files = sorted(write(tmp_path, [part(20, (8, 20)), part(21)]).glob("*.png"))
    drop = Drop([(file.name, file.read_bytes()) for file in files], limit=2)
    scored = drop.score(pair.tables.extractor(), "key")
    assert scored.table.indices.tolist() == [1]
    assert scored.left_out[0].startswith("000.png is too small to judge: it is 20×8 pixels")
