"""CIFAR's batches, SVHN's .mat, idx files and Hugging Face's parquet."""

import gzip
import json
import os
import pickle
import shutil
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat

from malcom.data import parquet
from malcom.data.sources import open_images
from malcom.support.errors import MalcomError


def planar(pixels):
    return pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1)


def batch(pixels, labels, protocol=2, key=b"labels"):
    return pickle.dumps({b"data": planar(pixels), key: labels, b"coarse_labels": [0] * len(labels)}, protocol)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_one_cifar_batch(tmp_path, write_files, pixels, read_all, protocol):
    write_files(tmp_path, {"test_batch": batch(pixels, list(np.arange(6)), protocol)})
    images = open_images(tmp_path / "test_batch")
    np.testing.assert_array_equal(read_all(images), pixels)
    assert images.labels.tolist() == [0, 1, 2, 3, 4, 5]


def test_a_batch_as_python_2_wrote_it(tmp_path, pixels, read_all):
    rows = planar(pixels[:1]).tobytes()
    (tmp_path / "data_batch_1").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89T" + struct.pack("<I", len(rows)) + rows + b"tbU\x06labels]K\x07au."
    )
    images = open_images(tmp_path / "data_batch_1")
    np.testing.assert_array_equal(read_all(images), pixels[:1])
    assert images.labels.tolist() == [7]


@pytest.mark.parametrize("source", ["cifar/batches", "cifar", "cifar.tar.gz"])
def test_the_cifar_10_folder(tmp_path, write_files, pixels, read_all, source):
    files = {
        "data_batch_1": batch(pixels[:2], [0, 1]),
        "data_batch_2": batch(pixels[2:4], [1, 1]),
        "test_batch": batch(pixels[4:], [1, 0]),
        "batches.meta": pickle.dumps({b"label_names": [b"airplane", b"automobile"]}),
        "readme.html": b"<html>",
    }
    write_files(tmp_path / "cifar/batches", files)
    shutil.make_archive(tmp_path / "cifar", "gztar", tmp_path / "cifar")
    train, test = (open_images(source, tmp_path, split=split) for split in ("train", "test"))
    np.testing.assert_array_equal(np.concatenate([read_all(train), read_all(test)]), pixels)
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 1, 1, 1], [1, 0])
    assert test.classes == ("airplane", "automobile")


def test_cifar_100_has_its_fine_labels(tmp_path, write_files, pixels):
    meta = {"fine_label_names": ["apple", "baby"], "coarse_label_names": ["fish"]}
    write_files(tmp_path, {"test": batch(pixels[:2], [1, 0], key=b"fine_labels"), "meta": pickle.dumps(meta)})
    images = open_images(tmp_path / "test")
    assert (images.labels.tolist(), images.classes) == ([1, 0], ("apple", "baby"))


@pytest.mark.parametrize(("name", "start"), [("test_batch.bin", b"\7"), ("test.bin", b"\2\7")])
def test_binary_cifar(tmp_path, pixels, read_all, name, start):
    (tmp_path / name).write_bytes(b"".join(start + row.tobytes() for row in planar(pixels)))
    images = open_images(tmp_path / name)
    np.testing.assert_array_equal(read_all(images), pixels)
    assert images.labels.tolist() == [7] * 6


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content, cause in [(MakesAFolder(), "mkdir"), (np.array([{}]), "array of type O")]:
        (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": content}))
        with pytest.raises(MalcomError, match=cause):
            open_images(tmp_path / "test_batch")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("count", [1, 3, 6])
def test_svhn_has_hwcn_images_and_10_for_0(tmp_path, pixels, read_all, count):
    digits = np.uint8([10, 1, 9, 10, 2, 3])[:count, None]
    savemat(tmp_path / "a.mat", {"X": pixels[:count].transpose(1, 2, 3, 0), "y": digits})
    images = open_images(tmp_path / "a.mat")
    np.testing.assert_array_equal(read_all(images), pixels[:count])
    assert images.labels.tolist() == [0, 1, 9, 0, 2, 3][:count]
    assert images.classes == tuple("0123456789")


def test_other_mat_files_are_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"digitStruct": [1, 2]})
    with pytest.raises(MalcomError, match="not laid out as SVHN"):
        open_images(tmp_path / "a.mat")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.mark.parametrize("label_suffix", ["", ".gz"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("joint", ["-", "."])
def test_idx_with_its_labels(tmp_path, write_files, pixels, read_all, suffix, label_suffix, joint):
    for split, rows in (("train", np.arange(4)), ("t10k", np.arange(4, 6))):
        files = {
            f"{split}-images{joint}idx3-ubyte{suffix}": idx(pixels[rows, ..., 0]),
            f"{split}-labels{joint}idx1-ubyte{label_suffix}": idx(rows.astype(np.uint8)),
        }
        write_files(
            tmp_path, {name: gzip.compress(c) if name.endswith(".gz") else c for name, c in files.items()}
        )
    assert len(open_images(tmp_path, split="all")) == len(pixels)
    for source in (tmp_path, tmp_path / f"t10k-images{joint}idx3-ubyte{suffix}"):
        images = open_images(source, split="test")
        np.testing.assert_array_equal(read_all(images)[..., 0], pixels[4:, ..., 0])
        assert images.labels.tolist() == [4, 5]
    with pytest.raises(MalcomError, match="holds labels, not images"):
        open_images(next(tmp_path.glob("train-labels*")))


@pytest.fixture
def write_shard(encode):
    def write(path, pixels, labels, column="label", names=("cat", "dog")):
        cells = [{"bytes": None if image is None else encode(image), "path": "a.png"} for image in pixels]
        features = {"img": {"_type": "Image"}, column: {"names": names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"img": cells, column: labels}, metadata=metadata), path, row_group_size=2)
        return path

    return write


def test_a_folder_of_parquet_shards(tmp_path, write_shard, pixels, colour, monkeypatch):
    monkeypatch.setattr(parquet, "KEPT_BYTES", 1)
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", pixels[:3], [1, 0, None], "species")
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", pixels[3:5], [1, -1], "species")
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", pixels[5:], [0], "species")
    train = open_images(tmp_path, split="train")
    np.testing.assert_array_equal(train.read([4, 0, 2, 3, 1], colour).pixels, pixels[[4, 0, 2, 3, 1]])
    assert (train.labels.tolist(), train.classes) == ([1, 0, -1, 1, -1], ("cat", "dog"))
    assert len(train._kept) == 1
    assert len(open_images(tmp_path, split="test")) == 1


def test_parquet_with_named_labels_and_a_row_without_an_image(tmp_path, write_shard, pixels, colour):
    path = write_shard(tmp_path / "a.parquet", [pixels[0], None, pixels[2]], ["b", "a", None], names=None)
    images = open_images(path)
    assert (images.labels.tolist(), images.classes) == ([1, 0, -1], ("a", "b"))
    assert images.read([0, 1, 2], colour).skipped == [(1, f"{path}[1] has no image embedded in its row.")]


def test_parquet_without_images(tmp_path, write_files, pixels):
    pq.write_table(pa.table({"file_name": ["1.png"]}), tmp_path / "metadata.parquet")
    with pytest.raises(MalcomError, match="no column of images, only file_name"):
        open_images(tmp_path / "metadata.parquet")
    assert open_images(write_files(tmp_path, {"1.png": pixels[0]})).name(0) == "1.png"


@pytest.mark.parametrize("name", ["test_batch", "a.mat", "a-idx3-ubyte", "a-idx3-ubyte.gz", "a.parquet"])
@pytest.mark.parametrize("kept", [0, 10, 150, 3000])
def test_a_cut_off_file_is_named(tmp_path, write_shard, pixels, name, kept):
    (tmp_path / "test_batch").write_bytes(batch(pixels, [0] * 6))
    savemat(tmp_path / "a.mat", {"X": pixels.transpose(1, 2, 3, 0)})
    (tmp_path / "a-idx3-ubyte").write_bytes(idx(pixels[..., 0]))
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(gzip.compress(idx(pixels[..., 0])))
    write_shard(tmp_path / "a.parquet", pixels, [0] * 6)
    os.truncate(tmp_path / name, kept)
    with pytest.raises(MalcomError, match=f"{name} is (cut off|empty)"):
        open_images(tmp_path / name)
