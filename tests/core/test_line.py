"""`malcom score` on a production line: another rate, outlines as COCO, and video files."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

import malcom
from malcom.analysis.coco import polygons
from malcom.analysis.heat_maps import FOUND
from malcom.analysis.pixel_metrics import PixelCounts
from malcom.cli import main
from malcom.detectors.regions import Region
from malcom.video import frame_set
from malcom.video.frames import read_frames, write_video
from tests.collection.backbone import use_small_backbone
from tests.core.parts import SIZE, part, use_small_banks, with_speck, write

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning", "ignore:__array__:DeprecationWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with the detector `parts`, which has ten good images."""

    def run(line):
        return main(line.split()), *capsys.readouterr()

    use_small_backbone(monkeypatch)
    use_small_banks(monkeypatch)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "good", map(part, range(10)))
    assert run("fit good --out parts")[0] == 0
    return run


def outlined(path="found.json"):
    coco = COCO(path)
    return {coco.imgs[each["image_id"]]["file_name"] for each in coco.anns.values()}


def flagged(path="rows.csv"):
    return set(pd.read_csv(path).query("ood")["path"])


def test_the_regions_are_those_of_python_in_the_upright_picture_and_lie_on_the_map(run, tmp_path):
    spoilt, exif = with_speck(with_speck(part(50), 20, 110), 70, 15), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(spoilt)).save("turned.png", exif=exif)
    Image.fromarray(part(3)).save("fine.png")
    status, out, _ = run("score parts turned.png fine.png --regions found.json --maps maps")
    assert status == 0
    assert [line.split(":")[0] for line in out.splitlines()] == ["defect  turned.png", "good    fine.png"]
    assert "of good images" in out

    coco, expected = COCO("found.json"), malcom.load("parts").regions(spoilt)
    assert [(each["height"], each["width"]) for each in coco.imgs.values()] == [SIZE, SIZE]
    assert outlined() == {"turned.png"}
    assert len(expected) == 2
    for found, region in zip(coco.anns.values(), expected.itertuples(), strict=True):
        box = [region.left, region.top, region.right - region.left, region.bottom - region.top]
        assert found["bbox"] == box == coco_masks.toBbox(coco.annToRLE(found)).tolist()
        assert found["area"] == region.area == coco.annToMask(found).sum()
    inside = sum(map(coco.annToMask, coco.anns.values())) > 0
    assert inside[20:26, 110:116].all() and inside[70:76, 15:21].all()
    drawn = (np.asarray(Image.open("maps/turned.png.map.png")) == FOUND).all(axis=2)
    inside = inside.repeat(2, 0).repeat(2, 1)  # a small picture's map is enlarged
    assert (drawn == scipy.ndimage.binary_dilation(inside) & ~inside).all()


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_holds_exactly_its_pixels_with_holes_and_thin_necks(seed):
    mask = np.random.default_rng(seed).random((9, 13)) < 0.4 + seed / 35
    outline = polygons(Region(3, 5, 12, 18, mask.sum(), 0.0, mask))
    drawn = coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(outline, 12, 20)))
    assert (drawn == np.pad(mask, ((3, 0), (5, 2)))).all()


def test_another_rate_moves_the_verdicts_and_the_regions_but_no_score(run, tmp_path):
    write(tmp_path / "new", map(part, range(100, 112)))
    saved, tables = (tmp_path / "parts").read_bytes(), []
    for rate in ("0.091", "0.6"):
        assert run(f"score parts new --out rows.csv --regions found.json --false-alarm-rate {rate}")[0] == 0
        tables.append(rows := pd.read_csv("rows.csv"))
        assert rows["ood"].equals(rows["p_value"] <= float(rate))
        assert outlined() == flagged()
    assert tables[0]["score"].equals(tables[1]["score"])
    assert tables[0]["ood"].sum() < tables[1]["ood"].sum()
    assert (tmp_path / "parts").read_bytes() == saved

    status, _, said = run("score parts new --out rows.csv --resume")
    assert status == 2 and "at another rate" in said
    status, _, said = run("score parts new --false-alarm-rate 0.01")
    assert status == 2 and "at least 99 calibration images, and this detector has 10. Ask for 0.091" in said
    for rate in ("5", "0", "nan"):
        assert "must lie between 0 and 1" in run(f"score parts new --false-alarm-rate {rate}")[2]


def test_regions_replace_no_other_file_and_need_patch_knn(run, tmp_path):
    (tmp_path / "labels.json").write_text(labels := json.dumps({"info": {}, "images": []}))
    status, out, said = run("score parts good --regions labels.json")
    assert (status, out, (tmp_path / "labels.json").read_text()) == (2, "", labels)
    assert "is not a file of regions" in said
    assert run("fit good --detector knn --false-alarm-rate 0.5 --out whole")[0] == 0
    status, out, said = run("score whole good --regions found.json")
    assert (status, out) == (2, "") and "no regions to outline" in said


def test_a_video_scores_as_its_frames_and_resumes_with_all_its_regions(run, tmp_path, monkeypatch):
    frames = [with_speck(part(at), 40, 9 * at, 8) if at in (2, 11) else part(at) for at in range(13)]
    write_video(tmp_path / "belt.mp4", frames)
    write(tmp_path / "frames", read_frames(tmp_path / "belt.mp4", colour=True))
    passes = []
    monkeypatch.setattr(
        frame_set, "read_frames", lambda *given, **more: passes.append(1) or read_frames(*given, **more)
    )
    status, summary, _ = run("score parts belt.mp4 frames --out rows.csv --batch-size 3")
    assert status == 0
    assert "of 26 images" in summary and "Drift is not tested" in summary and "(p " not in summary
    assert len(passes) == 2  # one to count, one to score
    rows = pd.read_csv("rows.csv")
    assert rows["path"][:13].tolist() == [f"belt.mp4[{at}]" for at in range(13)]
    np.testing.assert_allclose(rows["score"][:13], rows["score"][13:], rtol=1e-4)
    assert set(rows["score"][:13].nlargest(2).index) == {2, 11}

    line = "score parts belt.mp4 --out cut.csv --regions found.json --maps maps"
    assert run(line)[0] == 0
    whole = {name: (tmp_path / name).read_text() for name in ("cut.csv", "found.json")}
    (tmp_path / "cut.csv").write_text("".join(whole["cut.csv"].splitlines(keepends=True)[:6]))
    (tmp_path / "found.json").unlink()
    assert run(f"{line} --resume")[0] == 0
    assert {name: (tmp_path / name).read_text() for name in whole} == whole
    assert {"belt.mp4[2]", "belt.mp4[11]"} <= outlined() == flagged("cut.csv")
    assert len(list((tmp_path / "maps").iterdir())) == len(outlined())


def test_a_damaged_video_is_scored_as_far_as_it_goes_and_named(run, tmp_path):
    write_video(whole := tmp_path / "belt.avi", map(part, range(40)))
    (tmp_path / "cut.avi").write_bytes(whole.read_bytes()[: whole.stat().st_size // 3])
    (tmp_path / "text.mp4").write_text("no video")
    status, out, said = run("score parts cut.avi text.mp4")
    assert status == 1 and 3 < len(out.splitlines()) < 20
    assert "cut.avi is cut off" in said and "text.mp4 cannot be read as a video" in said


def counted(heat, masks):
    (counts := PixelCounts()).add(heat, masks)
    return counts


def test_aupro_counts_a_small_defect_as_much_as_a_large_one():
    masks = np.zeros((20, 20), bool)
    masks[:9, :11] = masks[15, 15] = True
    heat = masks.astype(float)
    assert counted(heat, masks).aupro() == pytest.approx(1)
    heat[15, 15] = -1
    assert counted(heat, masks).metrics() == pytest.approx((0.99, 0.5))
    assert counted(0 * heat, masks).aupro() == pytest.approx(0.15)  # chance: the diagonal up to 0.3
    assert counted(heat, masks & False).aupro() is None


@pytest.mark.parametrize("seed", range(5))
def test_aupro_is_that_of_trying_every_threshold(seed):
    random = np.random.default_rng(seed)
    masks = random.random((3, 12, 12)) < 0.2
    heat = (random.normal(size=masks.shape) + masks).round(1)
    labelled = [scipy.ndimage.label(mask, np.ones((3, 3))) for mask in masks]
    defects = [
        it[labels == k] for it, (labels, n) in zip(heat, labelled, strict=True) for k in range(1, n + 1)
    ]
    levels = [np.inf, *np.unique(heat)[::-1]]
    rates = [np.mean(heat[~masks] >= level) for level in levels]
    overlaps = [np.mean([np.mean(defect >= level) for defect in defects]) for level in levels]
    plain = np.interp((np.arange(100_000) + 0.5) * 0.3 / 100_000, rates, overlaps).mean()
    assert counted(heat, masks).aupro() == pytest.approx(plain, abs=1e-4)
