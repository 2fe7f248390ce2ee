"""The first release's flags, columns and scores stay. Mend the code, never the files in interface-1/."""

import json
from pathlib import Path

import numpy as np
import pytest

import malcom
from malcom.scorers import registry
from tests.core.toys import stripes
from tests.released import observing
from tests.released.observing import HELD_OUT_COUNTS, new_images, toy_model, write_pair
from tests.released.own_detector import NOTE, Spread

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
FOLDER = Path(__file__).parent / "interface-1"

PAIRS_OWN = None
"""The one default that has changed: a new fit takes the pair's own detector, as a rule still malcom-fused."""
EXACT = ("baseline", "mahalanobis", "mahalanobis-assemble", "energy", "knn", "relative-mahalanobis")


def pinned(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    return {count: malcom.open_pair(write_pair(folder / str(count), count)) for count in HELD_OUT_COUNTS}


def test_commands_flags_and_defaults():
    released, today = pinned("arguments"), observing.arguments()
    released["malcom fit --detector"]["default"] = PAIRS_OWN
    released["malcom dashboard --no-browser"]["default"] = True  # it is stored as `open_browser`
    assert sorted(released.keys() - today.keys()) == []
    for key, old in released.items():
        new = today[key]
        assert (new["nargs"], new["default"]) == (old["nargs"], old["default"]), key
        assert old["required"] or not new["required"], key
        assert new["choices"] is None or set(old["choices"] or [None]) <= set(new["choices"]), key
    commands = {key.rpartition(" ")[0] for key in released}
    added = [key for key in today.keys() - released.keys() if key.rpartition(" ")[0] in commands]
    assert [key for key in added if today[key]["required"]] == []


@pytest.mark.slow
def test_json_keys_and_csv_columns(tmp_path):
    today = observing.outputs(tmp_path)
    for command, old in pinned("outputs").items():
        if command.endswith("--json"):
            assert sorted(set(old) - set(today[command])) == [], command
        else:
            assert today[command][: len(old)] == old, command


def assert_same(scores, key):
    """In a detector that compresses, another processor's float noise may flip a few symbols."""
    expected = np.array(pinned("scores")[key])
    errors = np.abs(scores - expected) / np.maximum(np.abs(expected), np.median(np.abs(expected)))
    typical, worst = (1e-4, 1e-3) if key.split()[0] in EXACT else (5e-3, 0.05)
    assert np.median(errors) < typical
    assert errors.max() < worst


@pytest.mark.parametrize("count", HELD_OUT_COUNTS)
@pytest.mark.parametrize("name", [*EXACT, "malcom"])
def test_a_new_fit_gives_the_released_scores(name, count, pairs):
    assert_same(observing.scores_on_tensors(name, count), f"{name} on tensors, {count} held out")
    assert_same(observing.scores_in_pair(name, pairs[count]), f"{name} in a pair, {count} held out")


@pytest.mark.parametrize("count", HELD_OUT_COUNTS)
def test_a_saved_first_recipe_of_the_fusion_gives_the_released_scores(count, tmp_path):
    """It was saved under the name malcom-fused-1, which no new fit can take."""
    detector = malcom.load(FOLDER.with_name("format-2") / "malcom-fused-1.detector", toy_model())
    detector.calibrate(stripes(count, seed=1)[0]).save(tmp_path / "saved")
    for each in (detector, malcom.load(tmp_path / "saved", toy_model())):
        assert_same(
            [*each.score(new_images()), each.threshold_], f"malcom-fused on tensors, {count} held out"
        )
        assert list(each.explain(new_images()[0]).parts) == ["malcom-scaled", "knn", "energy"]
    with pytest.raises(malcom.MalcomError, match="There is no detector 'malcom-fused-1'"):
        malcom.Detector(toy_model(), "malcom-fused-1")


def test_the_file_of_a_subclass_opens_once_that_class_is_a_scorer(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    model, images = toy_model(), new_images()
    with pytest.raises(malcom.MalcomError, match=r"'spread'.*malcom\.Scorer.*register"):
        malcom.load(FOLDER / "spread.detector", model)
    malcom.register(Spread)
    with pytest.warns(malcom.MalcomWarning, match=NOTE):
        fitted = malcom.Detector(model, "spread").fit(*stripes(300, seed=0))
    for detector in (
        fitted.calibrate(stripes(100, seed=1)[0]),
        malcom.load(FOLDER / "spread.detector", model),
    ):
        scores = detector.score(images)
        assert_same([*scores, detector.threshold_], "spread")
        assert detector.calibrated_.notes == (NOTE,)
        np.testing.assert_array_equal(detector.predict(images), scores > detector.threshold_)


def test_the_arguments_of_explore(monkeypatch):
    monkeypatch.setattr("malcom.cli.launcher.serve", lambda pairs, **options: pairs[0])
    sets = stripes(60, seed=0), stripes(60, seed=1), {"far": new_images()}
    described = {"name": "Toy", "classes": list("abc"), "layers": ["late"], "size": 12, "mean": 0, "std": 1}
    settings = {"seed": 1, "fit_size": 50, "limit": 10, "levels": 3, "device": "cpu"}
    pair = malcom.explore(toy_model(), *sets, near={"near": new_images()}, **described, **settings)
    assert (pair.name, list(pair.classes), len(pair.images("train"))) == ("Toy", ["a", "b", "c"], 50)
    assert (pair.ood_sets["near"], pair.ood_sets["far"], len(pair.images("far"))) == ("near", "far", 10)
