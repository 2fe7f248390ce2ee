"""A pair of the toy network, for the tests of comparisons, exports and ablations."""

import pytest

from malcom.pairs.in_memory import pair_from_memory
from tests.core.toys import make_model, static, stripes

FAINT = "Faint, & 100% odd"


@pytest.fixture(name="toy_pair")
def toy_pair_fixture(tmp_path, monkeypatch):
    """100 test images; 40 near ones that are hard to tell from them, and 30 of static."""
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    near = {FAINT: 0.96 * stripes(40, 5)[0] + 0.04 * static(40)}
    far = {"Static": static(30)}
    return pair_from_memory(make_model(), stripes(150, 0), stripes(200, 1), far, near=near, mean=0, std=1)
