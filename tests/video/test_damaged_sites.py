"""Saved sites with damaged numbers or impossible values."""

from pathlib import Path

import numpy as np
import pytest

from malcom import MalcomError
from malcom.support.storage import checksum, load_arrays, save_arrays
from malcom.video.model import load_site

RELEASED = Path(__file__).parents[1] / "released" / "format-1" / "sites"


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        *(("thresholds", "fused", value) for value in (5, -1, float("nan"), "high")),
        ("reading", "snippet_frames", 2.5),
        ("reading", "snippet_frames", 10**9),
        ("reading", "network", 7),
        ("header", "network_key", 7),
        ("header", "thresholds", {"fused": 0.5}),
        ("arrays", "centre", np.zeros((0, 10**9), np.float32)),
        ("arrays", "caad.out.bias", np.zeros(2, np.float32)),
    ],
)
def test_an_impossible_value_is_refused(tmp_path, part, key, value):
    arrays, header = load_arrays(RELEASED / "gate.safetensors")
    (header | {"header": header, "arrays": arrays})[part][key] = value
    save_arrays(tmp_path / "gate.safetensors", arrays, header)
    with pytest.raises(MalcomError, match=r"gate\.safetensors is damaged"):
        load_site(tmp_path, "gate")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("rate", value) for value in (0, float("nan"), "fast")),
        *(("join", value) for value in ({}, {"look": 1}, {"look": 1, "motion": -1})),
        ("motion", np.ones((2, 2, 8), np.float32)),
        ("motion", np.zeros((4, 7, 8), np.float32)),
    ],
)
def test_an_impossible_motion_or_rate_is_refused(tmp_path, key, value):
    arrays, header = load_arrays(RELEASED.parents[1] / "format-3" / "sites" / "gate.safetensors")
    (arrays if key in arrays else header)[key] = value
    save_arrays(tmp_path / "gate.safetensors", arrays, header | {"checksum": checksum(arrays)})
    with pytest.raises(MalcomError, match=rf"gate\.safetensors is damaged: .*{key}"):
        load_site(tmp_path, "gate")


def test_a_flipped_bit_is_noticed(tmp_path):
    site = load_site(RELEASED, "gate")
    path = site.save(tmp_path)
    assert load_site(tmp_path, "gate").model.thresholds == site.model.thresholds
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(MalcomError, match="checksum"):
        load_site(tmp_path, "gate")
