import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from malcom.cli import main
from malcom.video.frames import write_video

HEADER = "site,video,first_frame,last_frame"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower"))


@pytest.fixture
def malcom(capsys):
    """Runs `malcom video ...`, and gives its status, stdout and stderr."""

    def run(*words):
        return main(["video", *map(str, words)]), *capsys.readouterr()

    return run


@pytest.fixture
def feature_sites(tmp_path):
    """Sites of eight .npy videos of 40 snippets. In the first four, frames 51 to 100 are anomalous."""

    def make(sites=("a", "b"), shape=(3, 12), name="sites"):
        folder, rows = tmp_path / name, [HEADER]
        for index, site in enumerate(sites):
            (folder / site).mkdir(parents=True)
            random = np.random.default_rng(index)
            for video in range(1, 9):
                features = random.normal(5 * index, 1, (40, *shape))
                if video <= 4:
                    features[10:20, ..., :4] += 3
                    rows.append(f"{site},v{video}.npy,51,100")
                np.save(folder / site / f"v{video}.npy", features)
        (folder / "anomalies.csv").write_text("\n".join(rows))
        return folder

    return make


@pytest.fixture(scope="session")
def film():
    """Writes a square that creeps to the right, and in the frames of `fast` (from 1) jumps about."""

    def write(path, frames=40, fast=(), seed=0, shade=30):
        random = np.random.default_rng(seed)
        pictures = np.full((frames, 32, 48), shade, np.uint8)
        pictures[:, ::8] += 20
        for number, picture in enumerate(pictures, start=1):
            left = random.integers(40) if number in fast else (seed + number // 2) % 40
            picture[12:20, left : left + 8] = 230
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, pictures)
        return pictures

    return write


@pytest.fixture
def site_key(tmp_path):
    """Writes NAME and NAME.pub as ssh-keygen does, and gives the first."""

    def write(name):
        key, path = ec.generate_private_key(ec.SECP384R1()), tmp_path / f"key-{name}"
        path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        path.with_suffix(".pub").write_bytes(
            key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        )
        return path

    return write
