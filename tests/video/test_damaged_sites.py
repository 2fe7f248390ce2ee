"""Saved sites with damaged numbers or impossible values."""

from pathlib import Path

import numpy as np
import pytest

from malcom import MalcomError
from malcom.support.storage import load_arrays, save_arrays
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


def test_a_flipped_bit_is_noticed(tmp_path):
    site = load_site(RELEASED, "gate")
    path = site.save(tmp_path)
    assert load_site(tmp_path, "gate").model.thresholds == site.model.thresholds
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(MalcomError, match="checksum"):
        load_site(tmp_path, "gate")
