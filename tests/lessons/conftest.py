import warnings

import pytest
import torch

from malcom.pairs.in_memory import pair_from_memory
from malcom.support.errors import MalcomWarning
from tests.core.toys import make_model, static, stripes


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.getbasetemp() / "lessons-cache"))
        warnings.simplefilter("ignore", MalcomWarning)
        yield


@pytest.fixture(scope="module")
def pair(own_cache):
    """Stripes, against static that is easy to tell from them and faint static that is not."""
    faint = 0.99 * stripes(60, 5)[0] + 0.01 * static(60)
    far = {"Static": static(30)}
    return pair_from_memory(
        make_model(), stripes(150, 0), stripes(200, 1), far, near={"Faint": faint}, mean=0, std=1
    )


@pytest.fixture
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
