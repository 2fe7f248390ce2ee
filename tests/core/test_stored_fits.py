"""The default detector's fit comes back from disk, but only for the same images, settings and code."""

import numpy as np
import pytest

import malcom
from malcom.pairs import judging, stored_fits
from malcom.scorers.fused import FusedScorer


@pytest.fixture
def fits(monkeypatch):
    """Grows by one with each real fit."""
    made, fit = [], FusedScorer.fit_beside
    monkeypatch.setattr(stored_fits, "LEAST_IMAGES", 100)
    monkeypatch.setattr(FusedScorer, "fit_beside", lambda *given: made.append(1) or fit(*given))
    return made


def test_a_stored_fit_gives_the_same_verdicts_and_the_same_file(pair_file, fits, tmp_path):
    first, again = malcom.open_pair(pair_file), malcom.open_pair(pair_file)
    table = first.features("Static")
    judged = [judging.calibrated(pair, "malcom-fused").judge(table) for pair in (first, again)]
    np.testing.assert_equal(*judged)
    for name, pair in {"first": first, "again": again}.items():
        np.testing.assert_array_equal(pair.scores("malcom-fused", "Static"), judged[0]["score"])
        assert len(pair.scores("malcom-fused", "test")) == len(pair.features("test"))
        pair.detector("malcom-fused").save(tmp_path / f"{name}.safetensors")
    assert len(fits) == 1 and first.notes() == again.notes()
    assert (tmp_path / "first.safetensors").read_bytes() == (tmp_path / "again.safetensors").read_bytes()


def test_other_labels_settings_or_code_are_fitted_anew(pair_file, fits, monkeypatch):
    def fit(detector="malcom-fused", **changes):
        malcom.open_pair(pair_file).variant(**changes).detector(detector)
        return len(fits)

    assert [fit(), fit(), fit(reference=1), fit(FusedScorer(seed=3))] == [1, 1, 2, 3]
    monkeypatch.setattr(stored_fits, "_source_code", lambda: "edited")
    assert fit() == 4
    arrays = dict(np.load(path := pair_file.with_name("train.npz")))
    arrays["labels"][:3] = (arrays["labels"][:3] + 1) % 3
    np.savez(path, **arrays)
    assert fit() == 5
