"""From a folder of good images to heat maps on the original pictures, and their pixel AUROC."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

import malcom
from malcom import cli
from malcom.analysis.heat_maps import OUTLINE, HeatMap, Picture, heat_map
from malcom.analysis.pixel_metrics import PixelCounts, needs_a_pass, pixel_metrics
from malcom.data.defects import DEFECTS
from malcom.data.generated import generate
from malcom.data.preprocessing import FRAMINGS, Preprocessing
from malcom.data.sets import ArraySet
from malcom.data.sources import open_files
from malcom.features import bank
from malcom.pairs import judging
from malcom.support.notes import Detail
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.pages.collection.new.compute import examples
from malcom_dashboard.pages.inspect.what_if import compute as what_if
from malcom_dashboard.pages.your_data.compute import drafts
from malcom_dashboard.pages.your_data.compute.answers import Answers
from malcom_dashboard.shared.heat import similar_place
from tests.core.toys import NETWORK_SOURCE, make_model

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
SIDE = 32
RED = (255, 0, 30)


@pytest.fixture(autouse=True)
def small_bank_and_own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(bank, "BANK_CELLS", 300)
    monkeypatch.setattr(bank, "SAMPLE_CELLS", 8000)
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))


def cloth(rng, height=SIDE, width=SIDE):
    return rng.normal((90, 130, 150), 6, (height, width, 3)).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_pair(folder, train="parts", top="", model=""):
    (folder / "net.py").write_text(NETWORK_SOURCE)
    save_file(make_model().state_dict(), folder / "net.safetensors")
    (folder / "pair.toml").write_text(
        f'{top}\n[model]\narchitecture = "net.py:Toy"\nweights = "net.safetensors"\nsize = {SIDE}\n'
        f'mean = 0.4\nstd = 0.8\n{model}\n[data]\ntrain = "{train}"\n'
    )
    return folder / "pair.toml"


@pytest.fixture
def parts(tmp_path):
    """MVTec's layout: 45 and 6 good images, and 4 of each of two defects."""
    rng, root = np.random.default_rng(0), tmp_path / "parts"
    for split, count in (("train", 45), ("test", 6)):
        for number in range(count):
            save(root / split / "good" / f"{number}.png", cloth(rng))
    for kind, colour, white in (("stain", RED, 255), ("hole", (0, 0, 0), 1)):
        for number in range(4):
            pixels, mask = cloth(rng), np.zeros((SIDE, SIDE), np.uint8)
            place = np.s_[4 + 5 * number : 9 + 5 * number, 20:26]
            pixels[place], mask[place] = colour, white
            save(root / "test" / kind / f"{number}.png", pixels)
            save(root / "ground_truth" / kind / f"{number}_mask.png", mask)
    return root


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("resize", ["", pytest.param("resize = 38", marks=pytest.mark.slow)])
def test_the_hottest_place_lies_on_a_spot_pasted_anywhere_that_the_framing_keeps(framing, resize, tmp_path):
    rng = np.random.default_rng(1)

    def shape():
        short = int(rng.integers(40, 90))
        return rng.permutation([short, int(short * rng.uniform(1, 3))])

    for number in range(60):
        save(tmp_path / "good" / f"{number}.bmp", cloth(rng, *shape()))
    file = write_pair(tmp_path, "good", 'detector = "patch-knn"', f'framing = "{framing}"\n{resize}')
    detector = malcom.open_pair(file).detector()
    # What turns the upright picture into the stored one, for each EXIF orientation.
    stored = [
        lambda a: a, np.fliplr, lambda a: np.rot90(a, 2), np.flipud, lambda a: a.swapaxes(0, 1), np.rot90,
        lambda a: np.rot90(a, 2).swapaxes(0, 1), lambda a: np.rot90(a, -1),
    ]  # fmt: skip
    for trial in range(16):
        size = shape()
        # The kept part, found without the code under test: by framing a picture of coordinates.
        places = np.float32(np.indices(size) + 0.5) / size[:, None, None]
        marks = np.stack([*(255 * places), np.zeros(size)], axis=2)
        seen = detector.extractor_.preprocessing.fit_image(marks)
        seen = seen[seen[..., 2] == 0][:, :2] / 255
        low, high = seen.min(axis=0), seen.max(axis=0)
        reach = 3.5 / SIDE * ((high - low) if framing != "pad" else max(size) / size * (high - low).min())
        centre = rng.uniform(low + reach / 2, high - reach / 2)
        pixels = cloth(rng, *size)
        pixels[(np.abs(places - centre[:, None, None]) <= reach[:, None, None]).all(axis=0)] = RED
        exif = Image.Exif()
        exif[0x0112] = trial % 8 + 1
        path = save(tmp_path / "new.png", np.ascontiguousarray(stored[trial % 8](pixels)), exif=exif)

        found = heat_map(detector, Picture.read(open_files(path), 0, detector.extractor_.preprocessing))
        assert (np.abs(found.hottest - centre) <= reach + 1 / size).all(), (trial, size)
        assert found.unjudged_share == pytest.approx(
            1 - detector.extractor_.preprocessing.kept_share(*size), abs=0.02
        )
        factor = len(found.picture.original) // size[0]
        np.testing.assert_array_equal(found.picture.original[::factor, ::factor], pixels)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("size", [(24, 32), (50, 131), (97, 40), (7, 9)])
def test_the_frame_is_where_the_pixels_come_from(framing, size):
    preprocessing = Preprocessing((24, 32), (0, 0, 1), (1,), resize=29, framing=framing)
    places = (np.indices(size) + 0.5) / np.reshape(size, (2, 1, 1))
    seen = preprocessing.fit_image(np.stack([*(255 * places), np.zeros(size)], axis=2))
    top, left, bottom, right = preprocessing.frame(*size)
    for row, column in ((12, 16), (8, 13), (15, 19)):
        expected = top + (row + 0.5) / 24 * (bottom - top), left + (column + 0.5) / 32 * (right - left)
        np.testing.assert_allclose(seen[row, column, :2] / 255, expected, atol=0.004)


@pytest.mark.parametrize("source", ["parts", "parts.zip"])
def test_the_layout_brings_its_detector_and_its_masks(source, parts):
    shutil.make_archive(parts, "zip", parts.parent, "parts")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pair = malcom.open_pair(write_pair(parts.parent, source))
        found = pixel_metrics(pair, ["baseline", pair.default_detector, "malcom"])
    assert set(found) == {
        (name, ood) for name in ("patch-knn", "malcom") for ood in ("all defects", "hole", "stain")
    }
    assert pair.metrics("patch-knn", "all defects").auroc == 1
    assert min(found["patch-knn", "all defects"]) > 0.9
    assert found["patch-knn", "all defects"].pixel_auroc > 0.98
    assert pair.sets.mask("hole", 1)[9:14, 20:26].all()
    assert pair.sets.mask("hole", 1).sum() == 30

    images = np.concatenate([pair.pixels("test", range(6)), pair.pixels("stain", range(4))])
    masks = np.concatenate([np.zeros((6, SIDE, SIDE), bool), [pair.sets.mask("stain", i) for i in range(4)]])
    for name in ("patch-knn", "malcom"):
        heat = pair.detector(name).locate(pair.preprocessing.normalize(images))
        assert found[name, "stain"].pixel_auroc == pytest.approx(
            roc_auc_score(masks.ravel(), heat.ravel()), abs=1e-3
        )


def test_a_faulty_mask_is_named_and_its_image_left_out(parts):
    (parts / "ground_truth/stain/0_mask.png").unlink()
    save(parts / "ground_truth/stain/1_mask.png", np.zeros((20, 30), np.uint8))
    (parts / "ground_truth/stain/2_mask.png").write_text("no picture")
    pair = malcom.open_pair(write_pair(parts.parent))
    with pytest.warns(malcom.MalcomWarning) as caught:
        assert pixel_metrics(pair, ["patch-knn"], ["stain"])["patch-knn", "stain"].pixel_auroc > 0.98
    missing, small, unreadable = (str(warning.message) for warning in caught)
    assert "stain/0.png has no mask" in missing
    assert "1_mask.png is 30×20 pixels, and its image 32×32" in small
    assert "2_mask.png" in unreadable


def test_pixels_are_counted_in_order_whatever_their_sign_and_size():
    rng, counts = np.random.default_rng(0), PixelCounts()
    heat = rng.choice([-3e9, -2.5, -1e-7, -0.0, 0.0, 1e-9, 0.5, 0.51, 7e20], 500)
    masks = rng.random(500) < 0.2 + 0.3 * (heat > 0)
    counts.add(heat[None, ~masks], masks[None, ~masks])
    assert counts.auroc() is None
    counts.add(heat[None, masks], masks[None, masks])
    assert counts.auroc() == pytest.approx(roc_auc_score(masks, heat))


@pytest.mark.parametrize("kind", DEFECTS)
@pytest.mark.parametrize("size", [(8, 8), (28, 28), (60, 200)])
def test_a_generated_defect_changes_its_mask_and_nothing_else(kind, size):
    pixels = np.random.default_rng(0).integers(0, 256, (8, *size, 3), np.uint8)
    images, preprocessing = generate(kind, ArraySet(pixels)), Preprocessing(size, (0, 0, 0), (1,))
    for index, changed in enumerate((images.read(range(8), preprocessing).pixels != pixels).any(axis=3)):
        mask = images.mask(index, preprocessing)
        assert 0 < mask.mean() < 0.2
        assert (changed[mask].mean() > 0.8, changed[~mask].any()) == (True, False)


def test_forty_good_images_suffice_and_patch_knn_is_suggested(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(40):
        save(tmp_path / "photos" / "good" / f"{number}.png", cloth(rng))
    plain = malcom.open_pair(write_pair(tmp_path, "photos"))
    assert plain.detector().name == "malcom-fused"
    assert [type(note) for note in plain.notes() if "patch-knn" in note] == [Detail]
    pair = malcom.open_pair(write_pair(tmp_path, "photos", 'detector = "patch-knn"'))
    assert (judging.p_values(pair, "patch-knn", "Spot") <= 0.05).all()
    assert pixel_metrics(pair, ["patch-knn"])["patch-knn", "Spot"].pixel_auroc > 0.95
    assert not [note for note in pair.notes() if "patch-knn" in note]


@pytest.mark.parametrize("name", ["patch-knn", "malcom-fused"])
def test_a_good_part_looks_cold_and_a_defect_hot_after_saving(name, parts):
    pair = malcom.open_pair(write_pair(parts.parent))
    pair.detector(name).save(parts.parent / "saved")
    detector = malcom.load(parts.parent / "saved", allow_code=True)

    def maps(of):
        images = pair.images(of)
        return [heat_map(detector, Picture.read(images, i, pair.preprocessing)) for i in range(len(images))]

    assert np.median([each.warmth.max() for each in maps("test")]) < 1.1
    assert all(each.picture.mask is None for each in maps("test"))
    for each in maps("stain"):
        assert each.warmth[each.picture.mask].max() > 1.1
        assert (each.overlay() == OUTLINE).all(axis=2).any()
        np.testing.assert_array_equal(each.overlay(heat=False, outline=False), each.picture.original)


def test_a_place_leads_to_the_most_similar_normal_one(parts):
    pair = malcom.open_pair(write_pair(parts.parent, model='framing = "crop"'))
    index, cell = pair.tables.bank().origins[5].tolist()
    y, x = (np.array(divmod(cell, SIDE)) + 0.5) / SIDE
    own = similar_place(pair, Picture.read(pair.images("train"), index, pair.preprocessing), y, x)
    assert (own.index, own.normal_box, own.differences[0].deviations) == (index, own.box, 0)

    stained = similar_place(pair, Picture.read(pair.images("stain"), 0, pair.preprocessing), 0.2, 0.7)
    assert stained.box == pytest.approx(np.array([5, 21, 8, 24]) / SIDE)
    sizes = [abs(each.deviations) for each in stained.differences]
    assert (sizes == sorted(sizes, reverse=True), sizes[0] > 2) == (True, True)

    wide = open_files(save(parts.parent / "wide.png", cloth(np.random.default_rng(0), 30, 90)))
    assert similar_place(pair, Picture.read(wide, 0, pair.preprocessing), 0.5, 0.1) is None


def test_a_close_up_is_a_square_within_the_picture_and_keeps_its_box():
    pixels = np.zeros((240, 400, 3), np.uint8)
    pixels[:20, 380:] = 255
    near, box = Picture.of_pixels(pixels).close_up((0, 0.95, 20 / 240, 1))
    assert (near.shape, box) == ((50, 50, 3), pytest.approx((0, 0.6, 0.4, 1)))
    assert (near[:20, 30:].min(), near.sum()) == (255, pixels.sum())


def test_new_pixels_cover_only_what_the_crop_keeps():
    picture = Picture(np.full((40, 120, 3), 7, np.uint8), np.zeros((8, 8, 1)), (0, 1 / 3, 1, 2 / 3))
    changed = picture.with_pixels(np.full((8, 8, 1), 200.0))
    assert changed.original[0, :, 2].tolist() == [7] * 40 + [200] * 40 + [7] * 40
    blank = HeatMap.blank(changed)
    assert (blank.unjudged_share, blank.hot_share) == (pytest.approx(2 / 3), 0)


def test_what_if_has_a_map_for_each_strength_and_drops_an_outline_that_moved(parts):
    pair = malcom.open_pair(write_pair(parts.parent))
    picture = Picture.read(pair.images("stain"), 0, pair.preprocessing)

    def maps(corruption, detector):
        series = what_if.corrupted_series(pair, picture.pixels, corruption, {}, detector)
        return what_if.heat_maps(series, picture, corruption)

    turned = maps("rotate", "patch-knn")
    np.testing.assert_allclose(turned[0].warmth, heat_map(pair.detector(), picture).warmth, atol=1e-3)
    assert turned[-1].hottest == pytest.approx(1 - np.array(turned[0].hottest), abs=0.15)
    assert [each.picture.mask is not None for each in turned] == [True] + [False] * 10
    assert {(each.hot_share, each.picture.mask is None) for each in maps("noise", "energy")} == {(0, False)}


def test_any_pair_can_try_the_bank_on_generated_defects_at_no_cost_to_its_other_users(parts):
    pair = malcom.open_pair(write_pair(parts.parent, "parts/train/good"))
    pair.prepare(["train", "calibration", "test"])
    assert pair.sets.spare_defects == ["Spot", "Scratch", "Pasted patch"]
    more = pair.variant(detectors=["patch-knn"], defects=["Spot"])
    assert (more.ood_sets, more.is_ready("test")) == (pair.ood_sets | {"Spot": "near"}, False)
    assert pixel_metrics(more, ["patch-knn"])["patch-knn", "Spot"].pixel_auroc > 0.95
    assert ("Spot" in pair.ood_sets, pair.tables.has_patches, pair.features("test").patches) == (
        False,
        False,
        None,
    )

    files, masks = examples(pair, "Spot", 0)
    drop = Drop(files, 6, masks)
    for place in range(6):
        title, index = drop.images.name(place).removesuffix(".png").rsplit(" ", 1)
        mask, factor = drop.picture(pair, place, 640).mask, 224 // SIDE
        if title == "Spot":
            np.testing.assert_array_equal(mask[::factor, ::factor], pair.sets.mask("Spot", int(index)))
        else:
            assert mask is None


def test_a_pixel_auroc_is_measured_once_whatever_it_is_asked_with(parts):
    pair, steps = malcom.open_pair(write_pair(parts.parent)), []
    names = ["baseline", "patch-knn", "malcom"]
    assert [needs_a_pass(pair, name, ["hole"]) for name in names] == [False, False, True]
    first = pixel_metrics(pair, names, ["hole"], lambda *step: steps.append(step))
    assert steps[-1] == ("Heat maps of hole", 4, 4)
    assert [needs_a_pass(pair, "malcom", sets) for sets in (["hole"], ["hole", "stain"])] == [False, True]
    again = pixel_metrics(pair, ["malcom"], ["hole"], lambda *step: pytest.fail("measured again"))
    assert again == {("malcom", "hole"): first["malcom", "hole"]}


@pytest.mark.slow
def test_the_form_takes_patch_knn_only_for_faulty_images_and_keeps_uploaded_masks(parts):
    def check(images):
        weights = Path(__file__).parents[2] / "assets/weights/fashion.safetensors"
        train, checkpoint = ([(path.name, path.read_bytes())] for path in (images, weights))
        answers = Answers(
            "resnet-8", train, checkpoint, preprocessing={"size": SIDE, "mean": 0.5, "std": 0.3}
        )
        return drafts.check(answers, shared=True, device="cpu")

    (parts / "ground_truth/hole/0_mask.png").unlink()
    draft = check(Path(shutil.make_archive(parts, "zip", parts)))
    pair = draft.pair
    assert not draft.needs_purpose
    assert (pair.default_detector, pair.sets.mask("hole", 1).sum()) == ("patch-knn", 30)
    assert pair.sets.mask("hole", 0) is None
    assert ["malcom-uploads" in note for note in pair.notes() if "no mask" in note] == [False]

    np.savez(parts / "one.npz", images=pair.pixels("train", range(20)).repeat(4, 0), labels=np.zeros(80, int))
    asked = check(parts / "one.npz")
    draft = drafts.revise(asked, [], None, detector="patch-knn")
    assert asked.needs_purpose and not draft.needs_purpose
    assert (draft.file.detector, draft.pair.sets.finds_defects) == ("patch-knn", True)
    assert next(iter(draft.pair.ood_sets)) == "Spot"
    other = drafts.revise(draft, [], None, detector="malcom-fused")
    assert (other.file.detector, other.pair.tables.has_patches) == ("malcom-fused", False)


@pytest.mark.slow
def test_the_commands_take_the_pairs_detector_and_draw_its_maps(parts, capsys, monkeypatch):
    monkeypatch.chdir(write_pair(parts.parent).parent)

    def run(line):
        return cli.main(line.split()), *capsys.readouterr()

    status, out, _ = run("evaluate pair.toml --json")
    rows = {(row["detector"], row["ood"]): row.get("pixel_auroc") for row in json.loads(out)["results"]}
    assert (status, rows["baseline", "stain"], rows["patch-knn", "Blurred"]) == (0, None, None)
    assert rows["patch-knn", "all defects"] > 0.98
    assert 0 < rows["malcom-fused", "all defects"] <= 1
    assert run("evaluate pair.toml --detectors knn,patch-knn")[1].count("pixel AUROC") == 3

    assert run("fit pair.toml --out saved")[1].startswith("Saved patch-knn")
    status, out, _ = run("score saved parts/test --allow-code --maps maps")
    drawn = {path.name for path in Path("maps").iterdir()}
    assert (status, len(drawn)) == (0, out.count("defect  "))
    assert drawn >= {f"{kind}_{number}.png.map.png" for kind in ("hole", "stain") for number in range(4)}
    assert Image.open("maps/hole_0.png.map.png").size == (224, 224)
    assert run("score saved parts/test --allow-code --maps saved")[0] == 2

    run("fit pair.toml --out whole --detector energy")
    status, out, error = run("score whole parts/test --allow-code --maps maps")
    assert (status, out, "energy cannot locate" in error) == (2, "", True)
