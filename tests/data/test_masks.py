"""The same outline gives the same mask, however it was painted, named or listed."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_images

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
SIDE = 64
WHOLE = Preprocessing((SIDE, SIDE), (0, 0, 0), (1,))
PHOTO = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
REGIONS = np.zeros((SIDE, SIDE), np.uint8)
REGIONS[:13, 9:30], REGIONS[35:55, 27:45] = 1, 2
OUTLINE = REGIONS > 0
FIRST, SECOND = (255 * (number == REGIONS).astype(np.uint8) for number in (1, 2))


def painted(*colours):
    return Image.fromarray(np.array(colours, np.uint8)[REGIONS])


def with_palette():
    image = Image.frombytes("P", (SIDE, SIDE), REGIONS.tobytes())
    image.putpalette([68, 1, 84, 0, 0, 0, 253, 231, 36])
    return image


STYLES = {
    "white": ("PNG", painted(0, 255, 255)),
    "numbers": ("PNG", painted(0, 1, 2)),
    "a number beside white": ("PNG", painted(0, 1, 255)),
    "black on white": ("PNG", painted(255, 0, 0)),
    "one bit": ("PNG", Image.fromarray(OUTLINE)),
    "colours": ("BMP", painted((0, 0, 0), (128, 0, 0), (0, 0, 255))),
    "a palette with a purple background": ("PNG", with_palette()),
    "white on transparent": ("PNG", painted((0, 0, 0, 0), (255,) * 4, (255,) * 4)),
    "black on transparent": ("PNG", painted((255, 255, 255, 0), (0, 0, 0, 255), (9, 0, 0, 100))),
    "opaque RGBA": ("PNG", painted((0, 0, 0, 255), (0, 90, 0, 255), (255,) * 4)),
    "16-bit numbers": ("PNG", Image.fromarray(REGIONS.astype(np.uint16))),
    "16-bit white": ("TIFF", Image.fromarray(OUTLINE.astype(np.uint16) * 65535)),
    "floats": ("TIFF", Image.fromarray(OUTLINE.astype(np.float32))),
    "JPEG in dark red and white": ("JPEG", painted((0, 0, 0), (128, 0, 0), (255, 255, 255))),
    "JPEG in black on white": ("JPEG", painted(255, 0, 0)),
    "soft edges": ("PNG", Image.fromarray(gaussian_filter(255 * OUTLINE.astype(np.uint8), 0.6))),
}


def mask_of(images, name):
    (index,) = [index for index in range(len(images)) if images.name(index).endswith(name)]
    return images.mask(index, WHOLE)


@pytest.mark.parametrize("style", STYLES)
def test_every_way_of_painting_gives_the_outline(tmp_path, write_files, encode, style):
    kind, mask = STYLES[style]
    write_files(tmp_path, {"crack/7.png": PHOTO, f"masks/crack/7.{kind.lower()}": encode(mask, kind)})
    images = open_images(tmp_path)
    assert len(images) == 1
    assert (images.mask(0, WHOLE) != OUTLINE).sum() <= (2 if kind == "JPEG" else 0)  # JPEG rounds corners.


@pytest.mark.parametrize("white", [255, 0])
def test_large_whole_and_blank_masks_keep_the_background_of_their_fellows(tmp_path, write_files, white):
    large = np.ones((SIDE, SIDE), bool)
    large[:9, :9] = False
    outlines = [OUTLINE, OUTLINE, OUTLINE, OUTLINE, large, large & False, *[large | True] * bool(white)]
    for number, outline in enumerate(outlines):
        mask = np.where(outline, white, 255 - white).astype(np.uint8)
        write_files(tmp_path, {f"{number}.png": PHOTO, f"{number}_mask.png": mask})
    images = open_images(tmp_path)
    np.testing.assert_array_equal([images.mask(index, WHOLE) for index in range(len(images))], outlines)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        ["ground_truth/crack/7_mask.png", "ground_truth/crack/7_mask_2.png"],
        ["ground_truth/crack/7/000.png", "ground_truth/crack/7/001.png"],
        ["Masks/test/crack/7_0.png", "Masks/test/crack/7_1.png"],
        ["test/crack_masks/7.png", "test/crack/7-GT.png"],
        ["labels/7.jpg.png", "test/crack/mask_7.png"],
    ],
)
def test_several_masks_of_one_image_are_joined(tmp_path, write_files, masks, packed):
    files = dict.fromkeys(["train/good/7.jpg", "test/good/7.jpg", "test/crack/7.jpg"], PHOTO)
    source = write_files(tmp_path / "part", files | dict(zip(masks, (FIRST, SECOND), strict=True)))
    images = open_images(shutil.make_archive(source, "zip", source) if packed else source, split="test")
    assert len(images) == 2
    np.testing.assert_array_equal(mask_of(images, "crack/7.jpg"), OUTLINE)


@pytest.mark.parametrize("source", ["test", "test/crack"])
def test_masks_are_found_beside_the_folder_that_is_named(tmp_path, write_files, source):
    write_files(tmp_path, {"test/crack/7.png": PHOTO, "ground_truth/crack/7_mask.png": FIRST})
    np.testing.assert_array_equal(mask_of(open_images(tmp_path / source), "7.png"), FIRST > 0)
    assert open_images(tmp_path / source, confine=tmp_path / source).masks is None


@pytest.mark.parametrize(
    "text",
    [
        "mask,image,label\n,good.png,ok\nm/a.png;m/b.png,bad.png,ng",
        "image,mask_path\ngood.png,\nbad.png,m/a.png\nbad.png,m/b.png",
        "image;mask1;mask2\ngood.png;;\nbad.png;m\\a.png;m\\b.png",
    ],
)
def test_masks_named_in_a_list(tmp_path, write_files, text):
    files = {"good.png": PHOTO, "bad.png": PHOTO, "m/a.png": FIRST, "m/b.png": SECOND}
    images = open_images(write_files(tmp_path, files | {"list.csv": text.encode()}) / "list.csv")
    assert [images.name(index) for index in range(len(images))] == ["good.png", "bad.png"]
    np.testing.assert_array_equal(images.mask(1, WHOLE), OUTLINE)


def test_photographs_of_masks_are_images(tmp_path, write_files):
    write_files(tmp_path, dict.fromkeys(["mask/0.png", "no_mask/0.png", "no_mask/0_label.png"], PHOTO))
    images = open_images(tmp_path)
    assert (len(images), images.classes, images.masks) == (3, ("mask", "no_mask"), None)
