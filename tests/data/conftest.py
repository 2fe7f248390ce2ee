import io

import numpy as np
import pytest
from PIL import Image

from malcom.data.preprocessing import Preprocessing


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def pixels():
    """Six colour images of 32×32."""
    return np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)


@pytest.fixture
def colour():
    return Preprocessing((32, 32), (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))


@pytest.fixture
def read_all(colour):
    def read(images):
        batch = images.read(range(len(images)), colour)
        assert batch.skipped == []
        return batch.pixels

    return read


@pytest.fixture
def encode():
    def encoded(image, format="PNG", **options):
        file = io.BytesIO()
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
        return file.getvalue()

    return encoded


@pytest.fixture
def write_files(encode):
    """Write {relative name: pixels or bytes} below a folder."""

    def write(folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else encode(content))
        return folder

    return write
