"""The adapter: the library's own scores, its names, and the fitting images that it refuses."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_ood import api
from pytorch_ood import detector as library
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import malcom
from benchmarks.rivals import their_scores
from malcom.detectors.calibrated import fit_scorer
from malcom.scorers import registry
from malcom.scorers.pytorch_ood import CANNOT_RUN, METHODS, NETWORK_METHODS, PytorchOodScorer, count_live
from malcom.support.errors import NotApplicableError
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
FITTING = stripes(90, seed=0)
MIXED = torch.cat([stripes(9, seed=1)[0], static(4)])


@pytest.fixture(scope="module")
def tables():
    detector = malcom.Energy(make_model()).fit(*FITTING)
    return detector.features(FITTING[0]).with_labels(FITTING[1].numpy()), detector.features(MIXED)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "OpenMax")) for name in METHODS]
)
def test_the_scores_are_those_of_the_librarys_own_run_on_the_images(name, tables, model, capsys):
    fitting, mixed = tables
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with torch.inference_mode(), torch.autocast("cpu"):
        ours = fit_scorer(PytorchOodScorer(name), fitting).score(mixed)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert capsys.readouterr().out == ""
    loaders = {"train": FITTING, "mixed": (MIXED, torch.zeros(len(MIXED)))}
    loaders = {key: DataLoader(TensorDataset(*tensors), 100) for key, tensors in loaders.items()}
    theirs = their_scores(name, model, loaders, count_live(fitting.embedding))
    np.testing.assert_allclose(ours, theirs["mixed"], rtol=1e-2, atol=1e-3 * np.ptp(ours))


@pytest.mark.parametrize("name", NETWORK_METHODS)
def test_those_that_run_the_network_give_the_librarys_own_scores_too(name, model):
    if name == "MCD":
        with pytest.raises(NotApplicableError, match="dropout layers"):
            malcom.Detector(model, "pytorch-ood:MCD").fit(*FITTING)
        model.head = nn.Sequential(nn.Dropout(), model.head).eval()
    before = torch.get_rng_state()
    ours = malcom.Detector(model, f"pytorch-ood:{name}").fit(*FITTING).score(MIXED)
    assert torch.equal(before, torch.get_rng_state()) and all(it.grad is None for it in model.parameters())
    stages, pool = [model.early, model.late], [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    head = nn.Sequential(*pool, model.head)
    arguments = {
        "MahalanobisODIN": [nn.Sequential(*stages, *pool)],
        "MultiMahalanobis": [stages],
        "Gram": [head, stages, 3],
        "RankFeat": [nn.Sequential(*stages), head],
        "NACUE": [model, stages],
    }
    theirs = getattr(library, name)(*arguments.get(name, [model])).to("cpu")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        theirs.fit(list(zip(*(each.split(30) for each in FITTING), strict=True)))
        expected = theirs(MIXED).detach()
    if name == "MCD":  # Dropout draws otherwise in another memory layout.
        assert ours.mean() == pytest.approx(float(expected.mean()), rel=0.3) and ours.min() > 0
    else:
        np.testing.assert_allclose(ours, expected, rtol=1e-2, atol=1e-3 * np.ptp(ours))


def test_each_of_the_librarys_detectors_runs_or_has_a_reason():
    classes = (name for name, each in vars(library).items() if isinstance(each, type))
    assert {name for name in classes if issubclass(getattr(library, name), api.Detector)} == {
        *METHODS,
        *NETWORK_METHODS,
        *CANNOT_RUN,
    }
    with pytest.raises(malcom.MalcomError, match=r"pytorch-ood:MCM cannot run .* text encoder"):
        registry.find("pytorch-ood:mcm")


def test_names_keep_their_case_and_need_the_extra(monkeypatch):
    assert registry.find("PYTORCH-OOD:vim").name == "pytorch-ood:ViM"
    monkeypatch.setattr(registry, "has_pytorch_ood", lambda: False)
    assert "pytorch-ood:ViM" not in registry.names()
    with pytest.raises(malcom.MalcomError, match="pip install pytorch-ood"):
        registry.find("pytorch-ood:ViM")


@pytest.mark.slow
def test_listing_does_not_import_the_library():
    script = "import sys, malcom.cli; malcom.cli.main(['detectors']); sys.exit('pytorch_ood' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, b"pytorch-ood:ViM" in done.stdout) == (0, True)


def test_options_reach_the_library_and_the_file(model, tmp_path):
    detector = malcom.Detector(model, scorer=PytorchOodScorer("KNN", {"k": 1})).fit(*FITTING)
    detector.save(tmp_path / "saved")
    assert malcom.load(tmp_path / "saved", model).score(FITTING[0]).max() < 1e-3  # each is its own neighbour


def test_reacts_threshold_is_used_and_saved(model, tables, tmp_path):
    mixed = tables[1]
    threshold = float(np.median(mixed.embedding))
    weight, bias = mixed.head
    expected = -np.logaddexp.reduce(np.minimum(mixed.embedding, threshold) @ weight.T + bias, axis=1)
    scorer = PytorchOodScorer("ReAct", {"threshold": threshold})
    malcom.Detector(model, scorer=scorer).fit(*FITTING).save(tmp_path / "saved")
    np.testing.assert_allclose(malcom.load(tmp_path / "saved", model).score(MIXED), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["ReAct", "ViM", "ASH", "SCALE", "DICE"])
def test_dead_channels_do_not_change_a_rivals_settings(name, tables):
    random = np.random.default_rng(0)
    live, weight = random.gamma(2, size=(90, 40)), random.normal(0, 0.1, (3, 40))
    dead = random.gamma(2, 1e-7, (90, 120))

    def scores(embedding, weight):
        table = replace(tables[0], embedding=embedding.astype(np.float32), head=(weight, np.zeros(3)))
        scorer, restored = PytorchOodScorer(name).fit(table.take(slice(70))), PytorchOodScorer(name)
        restored.restore(*scorer.state())
        return restored.score_table(table.take(slice(70, None)))

    padded = scores(np.hstack([live, dead]), np.pad(weight, [(0, 0), (0, 120)], constant_values=0.1))
    np.testing.assert_allclose(padded, scores(live, weight), rtol=1e-3, atol=1e-3)


def test_the_users_own_classes_serve_where_the_network_does_not_know_them(tables):
    fitting, mixed = tables
    own = np.arange(len(fitting)) % 2
    unknown = fitting.with_labels(np.full(len(fitting), -1), 7 * own + 3)
    scorer = PytorchOodScorer("Mahalanobis").fit(unknown)
    means = [fitting.embedding[own == each].mean(axis=0) for each in (0, 1)]
    np.testing.assert_allclose(scorer.fitted_.mu, means, rtol=1e-4, atol=1e-6)
    assert np.ptp(scorer.score_table(mixed)) > 0


@pytest.mark.parametrize(
    ("name", "change", "need"),
    [
        ("TemperatureScaling", lambda t: t.with_labels(np.full(len(t), -1)), "labelled with the network's"),
        ("SHE", lambda t: t.take(t.labels < 2), "every class, and 1 of 3 have fewer"),
        ("OpenMax", lambda t: t.take(t.labels > 0), "every class, and 1 of 3 have fewer"),
        ("Mahalanobis", lambda t: t.take(slice(9)), "10 fitting images"),
        ("RMD", lambda t: t.take(slice(9)), "10 fitting images"),
        ("ViM", lambda t: t.take(slice(3)), "4 fitting images"),
        ("GMM", lambda t: replace(t, embedding=np.zeros((len(t), 9000))), "4 GB"),
        ("fDBD", lambda t: replace(t, logits=np.zeros((len(t), 10_000))), "3 GB"),
    ],
)
def test_it_refuses_where_the_scores_would_mean_nothing_or_memory_would_run_out(name, change, need, tables):
    with pytest.raises(NotApplicableError, match=f"pytorch-ood:{name} does not apply.*{need}"):
        fit_scorer(PytorchOodScorer(name), change(tables[0]))
