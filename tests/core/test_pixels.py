"""The framing and the value of white are settled at fitting, saved, and the same for every picture."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import malcom
from malcom.cli import main
from malcom.support.storage import header_checksum, load_arrays, save_arrays
from tests.core.toys import stripes
from tests.read_back import csv_file

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
NETWORK = 'architecture = "net.py:Toy"\nweights = "net.safetensors"\nmean = 0\nstd = 1'


@pytest.fixture
def folder(pair_file):
    return pair_file.parent


def open_pair(folder, model, top="", train="good"):
    data = f'train = "{train}"\nnetwork_saw_train = false'
    (folder / "pair.toml").write_text(f"{top}\n[model]\n{NETWORK}\n{model}\n[data]\n{data}\n")
    return malcom.open_pair(folder / "pair.toml")


def reloaded(detector, folder):
    detector.save(folder / "saved.safetensors")
    return malcom.load(folder / "saved.safetensors", allow_code=True)


def write(folder, pictures, suffix="png"):
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures):
        if suffix == "tif":
            tifffile.imwrite(folder / f"{number:03}.tif", picture)
        else:
            Image.fromarray(picture).save(folder / f"{number:03}.{suffix}")
    return folder


def plates(count, seed, stained=False):
    """Grainy grey pictures of 4:3, with a red stain at the left edge if `stained`."""
    pictures = np.random.default_rng(seed).integers(110, 146, (count, 48, 64, 3), np.uint8)
    if stained:
        pictures[:, 20:28, :7] = 255, 0, 0
    return pictures


def grey_stripes(count, seed):
    return stripes(count, seed)[0][:, 0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("chosen_by", ["name", "layout"])
def test_patch_knn_finds_a_defect_at_the_edge(folder, chosen_by):
    write(folder / "part/train/good", plates(80, 0))
    write(folder / "part/test/good", plates(40, 1))
    write(folder / "part/test/stain", plates(3, 2, stained=True))
    top, train = ('detector = "patch-knn"', "part/train/good") if chosen_by == "name" else ("", "part")
    detector = reloaded(open_pair(folder, "size = 32\nresize = 36", top, train).detector(), folder)
    stained = [Image.fromarray(picture) for picture in plates(10, 3, stained=True)]
    verdicts = detector.assess(stained)
    assert verdicts.ood.all()
    assert not verdicts.attrs["not_seen"]
    assert (detector.locate(stained).max(axis=1).argmax(axis=1) < 5).all()


@pytest.mark.parametrize(("top", "framing"), [("", ""), ('detector = "patch-knn"', 'framing = "crop"')])
def test_a_verdict_says_what_the_crop_hid(folder, top, framing):
    good = write(folder / "good", plates(100, 0))
    detector = open_pair(folder, f"size = 32\nresize = 36\n{framing}", top).detector()
    hidden = "41% of the picture, mostly at the left and right"  # 32×32 of 36×48
    for judge, pictures in [
        (detector.assess, plates(2, 1)),
        (detector.assess, iter(plates(2, 1))),
        (detector.score_files, good / "000.png"),
    ]:
        with pytest.warns(malcom.MalcomWarning, match=hidden):
            assert hidden in judge(pictures).attrs["not_seen"]


def test_ten_bit_data_keeps_its_grey_levels_and_its_white_is_saved(folder):
    levels = np.rint(255 * grey_stripes(100, 0)).astype(np.uint8)
    deep = np.rint(levels / 255 * 1023).astype(np.uint16)
    good = write(folder / "good", deep)
    pair = open_pair(folder, "size = 12")
    index = int(pair.images("train").name(0).removesuffix(".png"))
    assert np.array_equal(pair.pixels("train", [0])[0, ..., 0], levels[index])
    detector = reloaded(pair.detector("mahalanobis"), folder)
    expected = detector.assess(levels[:5]).score.to_numpy()
    assert detector.assess(deep[:5]).score.to_numpy() == pytest.approx(expected)
    assert detector.score_files(good).score.to_numpy()[:5] == pytest.approx(expected, rel=1e-3)


def test_a_white_in_the_pair_file_holds(folder):
    write(folder / "good", np.rint(1023 * grey_stripes(40, 0)).astype(np.uint16))
    assert open_pair(folder, "size = 12\nwhite = 2000").preprocessing.white == 2000


def test_a_dark_float_tiff_is_flagged_alone_as_in_its_folder(folder):
    write(folder / "good", 65535 * grey_stripes(100, 0), "tif")
    new = write(
        folder / "new", grey_stripes(4, 1) * np.float32([255, 65535, 65535, 65535])[:, None, None], "tif"
    )
    detector = reloaded(open_pair(folder, "size = 12").detector("mahalanobis"), folder)
    alone, in_folder = detector.score_files(new / "000.tif"), detector.score_files(new)
    assert alone.score[0] == pytest.approx(in_folder.score[0], rel=1e-4)
    assert alone.ood[0]


def test_each_page_of_a_tiff_gets_a_verdict(pair_file, tmp_path):
    pages = (255 * stripes(10, 5)[0].permute(0, 2, 3, 1)).round().to(torch.uint8).numpy()
    pages[7] = 255, 0, 255
    first, *others = map(Image.fromarray, pages)
    first.save(tmp_path / "scan.tif", save_all=True, append_images=others)
    detector = malcom.open_pair(pair_file).detector("mahalanobis")
    verdicts = detector.score_files(tmp_path / "scan.tif")
    assert verdicts.path.tolist() == [f"{tmp_path / 'scan.tif'}[{page}]" for page in range(10)]
    assert verdicts.score.to_numpy() == pytest.approx(detector.assess(pages).score.to_numpy(), rel=1e-4)
    assert verdicts.ood[7]


def test_a_detector_of_format_2_keeps_its_pixels_also_when_saved_again(folder):
    detector = open_pair(folder, "size = 12\nresize = 16", train="train.npz").detector("mahalanobis")
    detector.save(folder / "old.safetensors")
    arrays, header = load_arrays(folder / "old.safetensors")
    del header["header_checksum"]
    header["format_version"] = 2
    save_arrays(folder / "old.safetensors", arrays, header | {"header_checksum": header_checksum(header)})
    old = malcom.load(folder / "old.safetensors", allow_code=True)
    pictures = (255 * stripes(4, 5)[0]).round().to(torch.uint8)
    unframed = detector.score(pictures / 255)
    assert detector.score(pictures) != pytest.approx(unframed, rel=1e-2)
    for each in (old, reloaded(old, folder)):
        assert each.score(pictures) == pytest.approx(unframed, rel=1e-4)


class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image + 0.1 * torch.randn_like(image), label


def test_a_pair_refuses_augmented_images_that_would_set_its_threshold(model):
    plain, noisy = stripes(60, 0), Noisy(*stripes(60, 1))
    with pytest.raises(malcom.MalcomError, match=r"test cannot set the threshold.*random augmentation"):
        malcom.pair_from_memory(model, plain, noisy)
    with pytest.raises(malcom.MalcomError, match="train cannot set the threshold"):
        malcom.pair_from_memory(model, noisy, pretrained=True)
    assert any("random augmentation" in note for note in malcom.pair_from_memory(model, noisy, plain).notes())


def test_training_images_in_memory_set_a_threshold_only_if_the_network_never_saw_them(model):
    assert not malcom.pair_from_memory(model, stripes(90, 0)).has_threshold
    assert malcom.pair_from_memory(model, stripes(90, 0), network_saw_train=False).has_threshold


@pytest.mark.slow
@pytest.mark.parametrize("train", ["part/train/good", "part"])
def test_evaluate_scores_as_the_pair_does_whichever_detectors_are_named(folder, train):
    write(folder / "part/train/good", plates(60, 0))
    write(folder / "part/test/good", plates(40, 1))
    write(folder / "part/test/stain", plates(3, 2, stained=True))
    pair = open_pair(folder, "size = 16\nresize = 18", train=train)
    names = ["test", *pair.ood_sets]
    wanted = np.concatenate([pair.scores("patch-knn", name) for name in names])
    for named in "patch-knn", "patch-knn,knn":
        words = ["evaluate", str(folder / "pair.toml"), "--scores", str(folder / "s.csv")]
        assert main([*words, "--detectors", named]) == 0
        rows = csv_file(folder / "s.csv")
        assert list(dict.fromkeys(row["set"] for row in rows)) == names
        assert [float(row["patch-knn"]) for row in rows] == pytest.approx(wanted, rel=1e-4)
        assert any(row["prediction"] for row in rows) == (train != "part")


def test_a_picture_on_another_scale_gets_no_verdict_but_a_dark_or_glaring_one_does(folder):
    twelve_bits = np.rint(4095 * grey_stripes(100, 0)).astype(np.uint16)
    write(folder / "good", twelve_bits)
    detector, one = open_pair(folder, "size = 12").detector("mahalanobis"), twelve_bits[0]
    hot_pixel = np.where(one == one.max(), 65535, one).astype(np.uint16)
    right = [one, one // 500, np.zeros_like(one, "f4"), hot_pixel, one * 3]
    new = write(folder / "new", [*right, one * 16, one / np.float32(4095)], "tif")
    np.save(folder / "stack.npy", np.stack([one, one * 16]))
    np.save(folder / "wrong.npy", one[None] * 16)
    verdicts = detector.score_files([new, folder / "stack.npy", folder / "wrong.npy"])
    assert len(verdicts) == len(right) + 1
    skipped, larger = verdicts.attrs["skipped"], f"to {16 * int(one.max()):,}, and white is 4,095"
    for why, name in zip(skipped, ["005.tif", "006.tif", "stack.npy[1]", "wrong.npy[0]"], strict=True):
        assert name in why and (f"to {one.max() / 4095:.3f}"[:6] if name == "006.tif" else larger) in why
    with pytest.raises(malcom.MalcomError, match=f"Image 1 .*{larger}"):
        detector.assess([one, one * 16])
