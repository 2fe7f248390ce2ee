"""Programs written against the first release keep working. Mend the code, never the files in interface-1/."""

import json
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import torch

import malcom
from malcom.detectors import DETECTORS
from tests.core.toys import stripes
from tests.released import observing
from tests.released.observing import HELD_OUT_COUNTS, new_images, run, toy_model, write_pair
from tests.released.own_detector import NOTE, Spread

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
FOLDER = Path(__file__).parent / "interface-1"

RELEASED_FUSED = "malcom-fused-1"
"""Today's name for the recipe that the release called `malcom-fused`."""
PAIRS_OWN = None
"""The one default that has changed: a new fit takes the pair's own detector, as a rule still malcom-fused."""
UNDOCUMENTED = (".fitting_checksums_", ".has_gaussian", ".warn_of_woken_channels", "table.repeats")
"""Pinned names that no release's docs show, and that are gone."""
EXACT = ("baseline", "mahalanobis", "mahalanobis-assemble", "energy", "knn", "relative-mahalanobis")
NAMES = (*EXACT, "malcom", "malcom-fused")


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


def accepts_old_calls(old, new):
    """Whether the parameters `new` differ from `old` by optional ones alone."""
    old_positional, new_positional = (
        list(takewhile(lambda text: not text.startswith("*"), each)) for each in (old, new)
    )
    takes_any_keyword = any(text.startswith("**") for text in new)
    return (
        new_positional[: len(old_positional)] == old_positional
        and all(text in new or takes_any_keyword for text in old if not text.startswith("*"))
        and all(text in old or "=" in text or text.startswith("*") for text in new)
    )


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("a b=1 * c=2", True),
        ("a b=1 d=0 c=2 * e=None", True),
        ("a b=1 **options", True),
        ("a d=0 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("x b=1 * c=2", False),
        ("a b=1 * c=3", False),
        ("a b=1", False),
        ("a b=1 * c=2 e", False),
    ],
)
def test_only_optional_parameters_may_be_added(new, accepted):
    assert accepts_old_calls(["a", "b=1", "*", "c=2"], new.split()) == accepted


@pytest.mark.slow
def test_names_signatures_and_attributes(tmp_path):
    released, today = pinned("names"), observing.names(tmp_path, NAMES)
    released = {name: old for name, old in released.items() if not name.endswith(UNDOCUMENTED)}
    released["pair.detector"][0] = f"name={PAIRS_OWN}"
    assert sorted(released.keys() - today.keys()) == []
    changed = {
        name: (old, today[name])
        for name, old in released.items()
        if old is not None and (today[name] is None or not accepts_old_calls(old, today[name]))
    }
    assert changed == {}
    assert issubclass(malcom.MalcomError, ValueError)
    assert issubclass(malcom.MalcomWarning, UserWarning)


@pytest.mark.parametrize("name", NAMES)
def test_a_detector_takes_and_keeps_its_settings(name):
    model, settings = toy_model(), {"layers": ["late"], "levels": 3, "seed": 1, "device": "cpu"}
    detector = DETECTORS[name](model, **settings)
    assert isinstance(detector, malcom.Detector)
    assert (detector.name, detector.model) == (name, model)
    assert {key: getattr(detector, key) for key in settings} == settings


def test_commands_flags_and_defaults():
    released, today = pinned("arguments"), observing.arguments()
    released["malcom fit --detector"]["default"] = PAIRS_OWN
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


@pytest.mark.slow
def test_pages_lessons_and_url_parameters():
    today = observing.addresses()
    for kind, old in pinned("addresses").items():
        assert sorted(set(old) - set(today[kind])) == [], kind


def assert_same(scores, key):
    """In a detector that compresses, another processor's float noise may flip a few symbols."""
    expected = np.array(pinned("scores")[key])
    errors = np.abs(scores - expected) / np.maximum(np.abs(expected), np.median(np.abs(expected)))
    typical, worst = (1e-4, 1e-3) if key.split()[0] in EXACT else (5e-3, 0.05)
    assert np.median(errors) < typical
    assert errors.max() < worst


@pytest.mark.parametrize("count", HELD_OUT_COUNTS)
@pytest.mark.parametrize("name", NAMES)
def test_a_new_fit_gives_the_released_scores(name, count, pairs):
    today = RELEASED_FUSED if name == "malcom-fused" else name
    assert_same(observing.scores_on_tensors(today, count), f"{name} on tensors, {count} held out")
    assert_same(observing.scores_in_pair(today, pairs[count]), f"{name} in a pair, {count} held out")


def test_a_subclass_goes_through_the_whole_life_cycle(tmp_path, monkeypatch):
    monkeypatch.setitem(DETECTORS, "spread", Spread)
    model, images = toy_model(), new_images()
    with pytest.warns(malcom.MalcomWarning, match=NOTE):
        fitted = Spread(model).fit(*stripes(300, seed=0))
    fitted.calibrate(stripes(100, seed=1)[0]).save(tmp_path / "saved")
    for detector in (
        fitted,
        *(malcom.load(at, model) for at in (tmp_path / "saved", FOLDER / "spread.detector")),
    ):
        assert (type(detector), detector.notes_) == (Spread, (NOTE,))
        scores = detector.score(images)
        assert_same([*scores, detector.threshold_], "spread")
        np.testing.assert_array_equal(detector.predict(images), scores > detector.threshold_)
        np.testing.assert_array_equal(detector.predict(images), detector.p_value(images) <= 0.05)
        explanation = detector.explain(images[0])
        assert explanation.score == pytest.approx(scores[0], rel=0.05)
        assert explanation.contributions[["layer", "kind", "value"]].values.tolist() == [
            ["spread", "part", explanation.score]
        ]


def test_a_subclass_serves_in_a_pair_and_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setitem(DETECTORS, "spread", Spread)
    file = write_pair(tmp_path / "pair")
    pair = malcom.open_pair(file)
    train, static = (np.hstack([each.gap, each.tncd]) for each in map(pair.features, ("train", "Static")))
    expected = np.linalg.norm(static - train.mean(axis=0), axis=1)
    np.testing.assert_allclose(pair.scores("spread", "Static"), expected)
    assert isinstance(pair.detector("spread"), Spread)
    assert NOTE in pair.notes()

    run("fit", file, "--detector", "spread", "--out", tmp_path / "saved")
    verdicts = malcom.load(tmp_path / "saved", allow_code=True).score_files(file.parent / "static.npz")
    assert (list(verdicts)[:5], verdicts.attrs["skipped"]) == (pinned("outputs")["score --csv"], [])
    np.testing.assert_allclose(verdicts.score, expected, rtol=0.05)
    results = json.loads(run("evaluate", file, "--detectors", "spread", "--json"))["results"]
    assert (results[0]["ood"], results[0]["auroc"]) == ("Static", pair.metrics("spread", "Static").auroc)


def test_the_examples_on_pairs(pairs):
    from malcom.detectors.pooled import Pooling

    from malcom.analysis.ablation import ablate, run_studies
    from malcom.analysis.comparison import Contender, difference, judge
    from malcom.pairs import prepare_together

    pair = pairs[HELD_OUT_COUNTS[0]]
    assert pair.ood_sets["Static"] == "far"
    layers = tuple(layer.name for layer in pair.layers)
    same = ablate(pair, Pooling(("gap", "tncd"), layers), ["Static"])
    full = Contender("malcom", pair.scores("malcom", "test"), pair.scores("malcom", "Static"))
    assert difference(*judge([same.contender("same", "Static"), full])).auroc.value == 0
    outcomes = run_studies(pair, ["scan"], "Static")["scan"]
    assert len({outcome.variation.value for outcome in outcomes}) == 3
    assert all(outcome.with_gap.auroc.value > 0.9 for outcome in outcomes)
    variants = [pair.variant(reference=7), pair.variant(levels=3), pair.variant(scan="row")]
    prepare_together(variants)
    assert all(variant.is_ready("test") for variant in variants)
    assert {"fashion", "fashion-densenet", "mnist", "cifar10"} <= malcom.builtin_pairs().keys()


def test_the_examples_on_files_and_networks(tmp_path):
    from malcom.pair_file import read_pair_file

    from malcom.data.preprocessing import Preprocessing
    from malcom.data.sources import open_images
    from malcom.networks.taps import find_taps, list_layers

    file = write_pair(tmp_path / "pair")
    assert "Scans" in malcom.open_pair(replace(read_pair_file(file), far={"Scans": "static.npz"})).ood_sets
    preprocessing = Preprocessing(size=8, resize=10, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2))
    batch = open_images(str(file.parent / "static.npz"), confine=tmp_path).read(range(4), preprocessing)
    assert (list(batch.indices), list(batch.skipped)) == ([0, 1, 2, 3], [])
    assert preprocessing.normalize(batch.pixels).shape == (4, 3, 8, 8)
    example = torch.zeros(1, 3, 12, 12)
    assert len(find_taps(toy_model(), example)) == 2
    assert (7, 6, 6) in {
        (each.channels, each.height, each.width) for each in list_layers(toy_model(), example)
    }


def test_the_example_on_video(tmp_path):
    from malcom.video.evaluation import evaluate
    from malcom.video.footage import load_footage
    from malcom.video.settings import Reading, Training

    footage = load_footage(observing.write_sites(tmp_path / "sites"), Reading(clip_frames=100))
    verdicts = evaluate(footage, Training(sharing="fedala", rounds=1, steps=5)).verdicts()
    assert list(verdicts) == ["a", "b"]
    assert all(
        0 <= share <= 1 for it in verdicts.values() for share in (it.auc, it.false_alarm_rate, it.recall)
    )


def test_the_arguments_of_explore(monkeypatch):
    monkeypatch.setattr("malcom.cli.launcher.serve", lambda pairs, **options: pairs[0])
    sets = stripes(60, seed=0), stripes(60, seed=1), {"far": new_images()}
    described = {"name": "Toy", "classes": list("abc"), "layers": ["late"], "size": 12, "mean": 0, "std": 1}
    settings = {"seed": 1, "fit_size": 50, "limit": 10, "levels": 3, "device": "cpu"}
    pair = malcom.explore(toy_model(), *sets, near={"near": new_images()}, **described, **settings)
    assert (pair.name, list(pair.classes), len(pair.images("train"))) == ("Toy", ["a", "b", "c"], 50)
    assert (pair.ood_sets["near"], pair.ood_sets["far"], len(pair.images("far"))) == ("near", "far", 10)
