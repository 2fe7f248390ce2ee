"""A scorer works where scikit-learn expects an estimator."""

import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import malcom


class Projected(malcom.Scorer):
    def __init__(self, projection=None, power=2):
        self.projection, self.power = projection, power


def test_nested_settings_clone_and_the_fitted_check():
    scorer = Projected(PCA(3)).set_params(power=1, projection__n_components=5)
    scorer.mean_ = 0.0
    twin = clone(scorer)
    assert twin.get_params()["projection__n_components"] == 5 and twin.projection is not scorer.projection
    assert repr(twin) == "Projected(power=1, projection=PCA(n_components=5))"
    check_is_fitted(scorer)
    with pytest.raises(NotFittedError):
        check_is_fitted(twin)
    with pytest.raises(ValueError, match="no setting 'powr'"):
        scorer.set_params(powr=3)
