"""patch-knn on whole pictures: from a folder of good images to outlined defects."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom.cli import main
from malcom.data.originals import Original
from malcom.data.picture_set import PictureSet
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files
from malcom.detectors.regions import Finding
from malcom.features.tiles import Tiling, halved
from malcom.pairs import judging
from malcom.pairs.bare import defects_pair_file
from malcom.pairs.good_images import good_images
from malcom.support.errors import CannotLocateError
from tests.collection.backbone import use_small_backbone
from tests.core.parts import SIZE, part, use_small_banks, with_speck, write

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    use_small_backbone(monkeypatch)
    use_small_banks(monkeypatch)


@pytest.fixture
def good(tmp_path):
    return write(tmp_path / "good", map(part, range(10)))


@pytest.fixture
def detector(good):
    return malcom.open_pair(good).detector()


@pytest.mark.parametrize("tiling", [Tiling(8, 16, 1024, 96), Tiling(2, 4, 64, 16), Tiling(14, 224, 224, 28)])
def test_the_tiles_keep_every_cell_once_and_away_from_their_edges(tiling):
    for length in [*range(1, 300), *range(1000, 2100, 7)]:
        cuts = tiling.cuts(length)
        cells = np.concatenate([np.arange(place.start, place.stop) for *_, place in cuts])
        assert cells.tolist() == list(range(tiling.cell_count(length)))
        for number, (pixels, kept, place) in enumerate(cuts):
            assert len(pixels) <= tiling.side
            assert (pixels[:: tiling.cell][kept] == tiling.cell * np.arange(place.start, place.stop)).all()
            assert number == 0 or kept.start * tiling.cell >= tiling.margin
            assert number == len(cuts) - 1 or len(pixels) - kept.stop * tiling.cell >= tiling.margin


def test_halving_averages_and_counts_an_odd_edge_twice():
    picture = np.uint8([[0, 10, 255], [20, 31, 255], [7, 9, 1]])[..., None]
    assert halved(picture)[..., 0].tolist() == [[15, 255], [8, 1]]


def test_tiles_give_the_distances_of_one_pass_over_the_whole_picture(detector):
    extractor, picture = detector.extractor_, Original.of_pixels(with_speck(part(50, (131, 203)), 45, 78))
    tiled = extractor.bank
    assert len(tiled.banks) > 1
    assert len(tiled.tiling.cuts(131)) > 2
    whole = replace(tiled, tiling=tiled.tiling._replace(side=256))
    found = [each.measure(extractor.network, picture).distances for each in (tiled, whole)]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_region_holds_a_speck_anywhere(detector):
    random, height, width = np.random.default_rng(0), *SIZE
    seams = [(row, column) for row in (0, 29, 45, 61, height - 6) for column in (0, 45, 77, width - 6)]
    places = seams + random.integers(0, (height - 6, width - 6), (20, 2)).tolist()
    found = detector.regions([with_speck(part(100 + at), *place) for at, place in enumerate(places)])
    assert list(found.columns) == ["image", "top", "left", "bottom", "right", "area", "heat"]
    hottest = found.drop_duplicates("image")
    assert hottest["image"].tolist() == list(range(len(places)))
    for (row, column), region in zip(places, hottest.itertuples(), strict=True):
        assert 0 <= region.top <= row <= region.bottom - 6 <= height - 6
        assert 0 <= region.left <= column <= region.right - 6 <= width - 6
        assert 36 <= region.area < height * width / 20


def test_just_the_flagged_images_have_regions_and_the_hottest_gives_the_score(detector):
    pictures = [*map(part, range(20, 50)), with_speck(with_speck(part(60), 10, 10), 80, 130)]
    verdicts, found = detector.assess(pictures), detector.regions(iter(pictures))
    flagged = verdicts[verdicts["ood"]]
    assert len(flagged) < 10
    assert found["image"].unique().tolist() == flagged.index.tolist()
    np.testing.assert_allclose(found.groupby("image")["heat"].max(), flagged["score"], rtol=1e-6)
    assert (found["image"] == 30).sum() == 2


def test_a_faint_crack_keeps_its_outline_beside_a_strong_spot():
    rows, columns = np.mgrid[:20, :60]
    spot = 40 * np.exp(-((rows - 10) ** 2 + (columns - 8) ** 2) / 18)
    crack = (10 + np.cos(columns)) * np.exp(-((rows - 10) ** 2) / 8) * ((columns > 8) & (columns < 55))

    def outlined(heat):
        finding, drawn = Finding(0, heat.shape, heat.max(), 0.1, True, heat, (0, 0, 1, 1), 4, 2), heat < 0
        for region in finding.regions:
            drawn[region.top : region.bottom, region.left : region.right] |= region.mask
        return drawn

    both = outlined(np.maximum(spot, crack))
    assert both[10, 18:55].all()
    np.testing.assert_array_equal(both[:, 18:], outlined(crack)[:, 18:])
    np.testing.assert_array_equal(both[:, :12], spot[:, :12] >= 20)


def test_regions_lie_in_the_upright_original_of_any_size(detector, tmp_path):
    upright, exif = with_speck(part(70, (201, 77)), 180, 10), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    found = detector.regions([Image.open(tmp_path / "turned.png"), upright]).drop_duplicates("image")
    turned, plain = found.drop(columns="image").to_numpy()
    np.testing.assert_allclose(turned, plain, rtol=1e-5)
    assert 130 < plain[0] <= 180 < 186 <= plain[2] <= 201


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_keeps_its_size_though_it_is_first_decoded_smaller(tmp_path, orientation):
    exif, preprocessing = Image.Exif(), Preprocessing(48, 0.5, 0.25)
    exif[0x0112] = orientation
    Image.new("L", (2100, 2050)).save(path := tmp_path / "large.jpg", exif=exif)
    for images in (PictureSet([Image.open(path)]), open_files([path])):
        images.read([0], preprocessing)
        original = Original.of(images, 0, preprocessing)
        assert (
            original.size == original.read().shape[:2] == ((2050, 2100) if orientation == 1 else (2100, 2050))
        )


def test_with_a_size_regions_are_still_in_the_originals_pixels(tmp_path):
    file = defects_pair_file(write(tmp_path / "many", map(part, range(45))))
    detector = malcom.open_pair(replace(file, preprocessing={"size": 48})).detector()
    assert not detector.extractor_.judges_whole
    region = detector.regions(with_speck(part(80), 70, 110, side=16)).iloc[0]
    assert 40 < region.top <= 72 < 84 <= region.bottom
    assert 60 < region.left <= 112 < 124 <= region.right


def test_other_detectors_have_no_regions(good):
    with pytest.raises(CannotLocateError, match="Use patch-knn"):
        malcom.open_pair(good).detector("knn", false_alarm_rate=0.3).regions(part(0))


def test_a_good_image_is_measured_without_its_own_cells(good):
    pair = malcom.open_pair(good)
    detector, images = pair.detector(), good_images(pair.sets).images
    assert len(images) == len(detector.calibrated_.held_out) == 10
    new, again = detector.score([*map(part, range(20, 60))]), detector.score([*map(part, range(10))])
    assert np.median(again) < np.quantile(new, 0.25) < np.median(detector.calibrated_.held_out)
    assert np.median(detector.calibrated_.held_out) < np.quantile(new, 0.9) + 10**-0.5
    assert judging.false_alarms(pair, "patch-knn", 0.2) is None  # they helped to set the threshold


def test_copies_are_left_out_together_and_count_once(tmp_path):
    once, twice = (write(tmp_path / str(n), [*map(part, range(10))] * n) for n in (1, 2))
    plain, copied = (malcom.open_pair(folder).detector() for folder in (once, twice))
    assert copied.false_alarm_rate_ == plain.false_alarm_rate_ == 1 / 11
    usual = [each.calibrated_.scorer.usual_ for each in (plain, copied)]
    np.testing.assert_allclose(*usual, rtol=0.1)


def test_five_good_images_give_a_saved_detector_at_the_lowest_rate(tmp_path, capsys):
    folder, out = write(tmp_path / "five", map(part, range(5))), tmp_path / "five.safetensors"
    assert main(["fit", str(folder), "--out", str(out), "--false-alarm-rate", "0.01"]) == 0
    printed = capsys.readouterr()
    assert "Fitted on 5 good images" in printed.out
    assert "16.7%, the lowest that 5 good images can promise. A rate of 1% needs at least 99." in printed.err
    saved, pictures = malcom.load(out), [part(9), with_speck(part(9), 50, 50)]
    assert saved.false_alarm_rate_ == 1 / 6
    fresh = malcom.open_pair(folder).detector()
    np.testing.assert_allclose(saved.score(pictures), fresh.score(pictures), atol=1e-4)
    assert saved.predict(pictures)[1]


def test_four_different_images_are_too_few(tmp_path, capsys):
    folder = write(tmp_path / "four", map(part, [0, 1, 2, 3, 3, 3]))
    assert main(["fit", str(folder), "--out", str(tmp_path / "four.safetensors")]) == 2
    assert "at least 5 different good images" in capsys.readouterr().err


@pytest.mark.parametrize("letters", ["a", "abcde"])
def test_broken_files_among_the_good_images_are_skipped_and_named_once(good, tmp_path, capsys, letters):
    for letter in letters:
        (good / f"004{letter}.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert main(["fit", str(good), "--out", str(tmp_path / "parts.safetensors")]) == 1
    printed = capsys.readouterr()
    assert "Fitted on 10 good images" in printed.out
    assert sorted(re.findall(r"004(\w)\.png", printed.err)) == list(letters)
    assert "quantizer" not in printed.err


def test_a_thumbnail_is_skipped_or_refused_and_never_passes(detector, tmp_path, capsys):
    pictures, saved = [part(20), part(21, (8, 20)), part(22, (25, 38))], tmp_path / "parts.safetensors"
    new, cause = write(tmp_path / "new", pictures), "is too small to judge: it is 20×8 pixels, .* is 150×100"
    detector.save(saved)
    assert main(["score", str(saved), str(new)]) == 1
    printed = capsys.readouterr()
    assert re.findall(r"\d+\.png", printed.out) == ["000.png", "002.png"]
    assert re.search(f"001.png {cause}", printed.err)
    verdicts = detector.score_files(new)
    assert re.search(f"001.png {cause}", *verdicts.attrs["skipped"])
    np.testing.assert_allclose(verdicts["score"], detector.score(pictures[::2]), atol=1e-4)
    assert main(["score", str(saved), str(new / "001.png")]) == 2
    for given in (pictures, iter(pictures)):
        with pytest.raises(malcom.MalcomError, match=f"Image 1 {cause}"):
            detector.predict(given)


def test_a_picture_as_small_as_one_of_the_good_ones_is_judged(good, tmp_path):
    Image.fromarray(part(10, (20, 30))).save(good / "small.png")
    malcom.open_pair(good).detector().save(saved := tmp_path / "parts.safetensors")
    assert np.isfinite(malcom.load(saved).score(part(11, (20, 30)))).all()


def test_mvtecs_layout_is_evaluated_on_all_its_test_images_and_fitted_on_none(tmp_path, capsys):
    folder = tmp_path / "parts"
    write(folder / "train" / "good", map(part, range(24)))
    write(folder / "test" / "good", map(part, range(30, 38)))
    write(folder / "test" / "speck", [with_speck(part(40 + at), 9 * at, 140) for at in range(6)])
    masks = [with_speck(np.zeros((*SIZE, 3), np.uint8), 9 * at, 140)[..., 0] for at in range(6)]
    write(folder / "ground_truth" / "speck", masks)
    assert main(["evaluate", str(folder), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (row,) = (row for row in report["results"] if row["ood"] == "all defects")
    assert (row["detector"], row["auroc"], report["sizes"]["test"]) == ("patch-knn", 1, 8)
    assert row["pixel_auroc"] > 0.95
    pair = malcom.open_pair(folder, fit_size=10)
    images = good_images(pair.sets).images
    assert len(images) == judging.calibration_count(pair) == 10
    assert all("train" in images.name(index) for index in range(10))


def test_a_pair_that_crops_still_has_its_edges_judged(good):
    pair = malcom.open_pair(replace(defects_pair_file(good), detector=None))
    assert pair.preprocessing.crops
    verdict = pair.detector("patch-knn").assess(with_speck(part(90), 40, 0))
    assert (verdict["ood"].item(), verdict.attrs["not_seen"]) == (True, None)


def test_an_input_tensor_is_refused_because_it_has_lost_the_pictures_size(detector):
    with pytest.raises(malcom.MalcomError, match="Pass Pillow images"):
        detector.score(torch.zeros(1, 3, 48, 48))


def test_an_ignored_image_is_not_learned_as_good(good):
    Image.fromarray(with_speck(part(10), 50, 70)).save(good / "faulty.png")
    (good.parent / "marks.csv").write_text("path,mark\ngood/faulty.png,ignored\n")
    plain, marked = (
        malcom.open_pair(replace(defects_pair_file(good), marks=marks)).detector()
        for marks in (None, "marks.csv")
    )
    assert (len(plain.calibrated_.held_out), len(marked.calibrated_.held_out)) == (11, 10)
    assert [each.predict(with_speck(part(11), 50, 70)).item() for each in (plain, marked)] == [False, True]
