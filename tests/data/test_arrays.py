import tracemalloc

import numpy as np
import pytest
import torch

from malcom.data import limits, stored
from malcom.data.sets import ArraySet
from malcom.data.sources import open_images
from malcom.support.errors import MalcomError, MalcomWarning

FORMS = {
    "uint8": lambda a: a,
    "int64": lambda a: a.astype(np.int64),
    "uint16": lambda a: a.astype(np.uint16) * 257,
    "float32 to 255": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f4"),
    "float64 to 1": lambda a: a / 255,
    "float16 to 1": lambda a: (a / 255).astype(np.float16),
    "Fortran order": np.asfortranarray,
}


@pytest.fixture(params=["memory", "npy", "npz", "compressed", "compressed and large"])
def as_set(request, tmp_path, monkeypatch):
    def make(array):
        if request.param == "memory":
            return ArraySet(array)
        if request.param == "npy":
            np.save(tmp_path / "a.npy", array)
            return open_images("a.npy", tmp_path)
        if request.param.endswith("large"):
            monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 100)
        (np.savez if request.param == "npz" else np.savez_compressed)(tmp_path / "a.npz", images=array)
        return open_images("a.npz", tmp_path)

    return make


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_every_layout_and_range_gives_the_same_pixels(as_set, colour, pixels, form, axes):
    images = as_set(FORMS[form](np.ascontiguousarray(pixels.transpose(axes))))
    batch = images.read([4, 1, 2, 2, 0], colour)
    assert batch.pixels.dtype == np.uint8
    np.testing.assert_array_equal(batch.pixels, pixels[[4, 1, 2, 2, 0]])
    assert images.native_size() == (32, 32)
    assert images.read([], colour).pixels.shape == (0, 32, 32, 3)


@pytest.mark.parametrize("shape", [(6, 32, 32), (6, 1, 32, 32), (6, 32, 32, 1)])
def test_grey_images_fill_three_channels(as_set, read_all, pixels, shape):
    np.testing.assert_array_equal(read_all(as_set(pixels[..., 0].reshape(shape))), pixels[..., [0, 0, 0]])


def test_a_lone_colour_image(as_set, read_all, pixels):
    np.testing.assert_array_equal(read_all(as_set(pixels[0])), pixels[:1])


def test_tensors_keep_what_lies_between_levels(read_all):
    tensor = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0), requires_grad=True)
    images = ArraySet(tensor, torch.tensor([0, 1, 1, 0]))
    np.testing.assert_allclose(read_all(images), tensor.detach().permute(0, 2, 3, 1) * 255, rtol=1e-6)
    assert images.labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((5, 3, 8, 3), np.uint8), "second axis or the last"),
        (np.zeros((5, 784), np.uint8), r"shape \(5, 784\)"),
        (np.zeros((32, 32, 3, 50), np.uint8), "N×H×W"),
        (np.zeros((0, 8, 8), np.uint8), "no images"),
        (np.linspace(-2, 2, 128).reshape(2, 8, 8), "from -2 to 2"),
        (np.linspace(0, 2.6, 128).reshape(2, 8, 8), "neither 0–1 nor 0–255"),
        (np.full((2, 8, 8), 4000), "neither 0–1 nor 0–255"),
        (np.stack([np.zeros((8, 8)), np.full((8, 8), np.nan)]), "Image 1 of .* NaN"),
        (np.full((2, 8, 8), "a"), "not numbers"),
    ],
)
def test_an_unclear_array_gets_a_message(as_set, array, cause):
    with pytest.raises(MalcomError, match=cause):
        as_set(array)


def test_three_planes_in_a_file_are_ambiguous(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((3, 8, 8), np.uint8))
    with pytest.raises(MalcomError, match="three grey images, or one in colour"):
        open_images(tmp_path / "a.npy")


@pytest.mark.parametrize(
    "keys", [("images", "labels"), ("X", "y"), ("data", "targets"), ("arr_0", "arr_1"), ("faces", "label")]
)
def test_usual_keys(tmp_path, pixels, read_all, keys):
    np.savez(
        tmp_path / "a.npz", **dict(zip(keys, (pixels, [0, 1, 0, 1, 1, -1]), strict=True)), classes=["é", "猫"]
    )
    images = open_images(tmp_path / "a.npz")
    np.testing.assert_array_equal(read_all(images), pixels)
    assert (images.labels.tolist(), images.classes) == ([0, 1, 0, 1, 1, -1], ("é", "猫"))


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_a_file_with_both_splits(tmp_path, pixels, keys):
    parts = {"train": (pixels[:4], [0, 1, 2, 3]), "test": (pixels[4:], [4, 5])}
    arrays = {
        key.format(split): a for split, part in parts.items() for key, a in zip(keys, part, strict=True)
    }
    np.savez(tmp_path / "a.npz", **arrays)
    assert open_images("a.npz", tmp_path, split="test").labels.tolist() == [4, 5]
    assert open_images("a.npz#train", tmp_path, split="test").labels.tolist() == [0, 1, 2, 3]
    assert len(open_images("a.npz", tmp_path, split="all")) == 6
    with pytest.warns(MalcomWarning, match="a.npz#test"):
        assert len(open_images("a.npz", tmp_path)) == 4
    with pytest.raises(MalcomError, match="no validation split"):
        open_images("a.npz#val", tmp_path)


def test_a_split_that_is_asked_for_by_name_must_be_there(tmp_path, pixels):
    np.savez(tmp_path / "a.npz", x_train=pixels)
    assert len(open_images("a.npz", tmp_path, split="test")) == 6
    np.save(tmp_path / "a.npy", pixels)
    for source in ("a.npz#test", "a.npy#test"):
        with pytest.raises(MalcomError, match="no test split"):
            open_images(source, tmp_path)


@pytest.mark.parametrize(
    "names", [("images", "labels"), ("x_test", "y_test"), ("train-images", "train-labels")]
)
def test_labels_are_found_beside_an_npy(tmp_path, pixels, names):
    np.save(tmp_path / names[0], pixels)
    np.save(tmp_path / names[1], np.arange(6))
    assert open_images(f"{names[0]}.npy", tmp_path).labels.tolist() == [0, 1, 2, 3, 4, 5]


def test_objects_are_never_unpickled(tmp_path, pixels):
    np.save(tmp_path / "a.npy", np.array([pixels[0], pixels[0, :5]], object))
    np.savez(tmp_path / "b.npz", images=pixels, labels=np.array(list("abcdef"), object))
    for name in ("a.npy", "b.npz"):
        with pytest.raises(MalcomError, match="Python objects"):
            open_images(name, tmp_path)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("kept", [20, 5000])
def test_a_cut_off_file_is_refused(tmp_path, pixels, name, kept):
    path = tmp_path / name
    (np.save if name == "a.npy" else np.savez)(path, pixels)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(MalcomError, match=f"{name} is cut off"):
        open_images(path)


def test_a_file_replaced_while_open_is_not_misread(tmp_path, pixels, colour):
    np.save(tmp_path / "a.npy", pixels)
    images = open_images(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", pixels[:5])
    with pytest.raises(MalcomError, match="changed or removed"):
        images.read([0], colour)


def test_a_compressed_array_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((2000, 32, 32), np.uint8))
    with pytest.raises(MalcomError, match="200 times its size"):
        open_images(tmp_path / "a.npz")


def test_a_large_file_is_streamed(tmp_path, colour):
    np.savez(tmp_path / "a.npz", images=np.zeros((16_000, 32, 32, 3), np.uint8))
    tracemalloc.start()
    images = open_images(tmp_path / "a.npz")
    images.fingerprint()
    images.read(range(0, 16_000, 100), colour)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.npz").stat().st_size / 4


def test_fingerprints_follow_content(as_set, pixels):
    original = as_set(pixels).fingerprint()
    assert original == ArraySet(pixels.copy(), source="elsewhere").fingerprint()
    assert original != ArraySet(pixels, np.arange(6)).fingerprint()
    pixels[5, 31, 31, 2] ^= 1
    assert original != as_set(pixels).fingerprint()


def test_take(pixels, read_all):
    whole = ArraySet(pixels, [0, 1, 2, 0, 1, 2], ["a", "b", "c"], "sets/a.npz")
    part = whole.take([5, 3, 1]).take([2, 0])
    np.testing.assert_array_equal(read_all(part), pixels[[1, 5]])
    assert (part.labels.tolist(), part.classes, part.name(1)) == ([1, 2], ("a", "b", "c"), "a.npz[5]")
    assert part.fingerprint() == whole.take([1, 5]).fingerprint()
    assert len({whole.take(i).fingerprint() for i in ([1, 5], [5, 1], [4, 5], [1])}) == 4
    for wrong in ([6], [-1], [0.5]):
        with pytest.raises(MalcomError, match="from 0 to 5"):
            whole.take(wrong)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_lone_image_is_one_image(tmp_path, pixels, read_all, channels):
    image = np.dstack([pixels[0], np.full((32, 32), 255, np.uint8)])[..., :channels]
    np.save(tmp_path / "one.npy", image)
    expected = np.broadcast_to(image[..., :3], (1, 32, 32, 3))
    np.testing.assert_array_equal(read_all(open_images(tmp_path / "one.npy")), expected)


@pytest.mark.parametrize("kept", [3, 40, -4])
def test_cut_off_labels_are_named_and_do_not_stop_scoring(tmp_path, pixels, kept):
    np.save(tmp_path / "images.npy", pixels)
    np.save(labels := tmp_path / "labels.npy", np.arange(6))
    labels.write_bytes(labels.read_bytes()[:kept])
    with pytest.raises(MalcomError, match=r"labels\.npy is cut off"):
        open_images(tmp_path / "images.npy")
    assert len(open_images(tmp_path / "images.npy", split="all")) == 6


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_changed_byte_in_an_npz_is_noticed(tmp_path, pixels, save):
    save(path := tmp_path / "set.npz", images=pixels)
    content = bytearray(path.read_bytes())
    content[9000] ^= 1
    path.write_bytes(content)
    with pytest.raises(MalcomError, match=r"set\.npz is cut off or damaged"):
        open_images(path)
