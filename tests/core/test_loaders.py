"""Loaders as people write them: dicts, augmentation, shuffling and multi-label rows."""

import re

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler

import malcom
from malcom import MalcomError, MalcomWarning
from malcom.cli import main
from malcom.scorers.registry import USUAL
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
IMAGES, TRUE_LABELS = stripes(210, seed=0)
LABELS = TRUE_LABELS[torch.randperm(210, generator=torch.Generator().manual_seed(0))]
"""Unlike the predictions, so that dropping them shows in the scores."""
NEW = static(5)


def scores(model, *fitting, new=NEW):
    return malcom.Mahalanobis(model).fit(*fitting).score(new)


class Flipped(Dataset):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return IMAGES[index].flip(2) if self.random.random() < 0.5 else IMAGES[index]


class Opaque:
    """A loader that does not show its data set."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


@pytest.mark.parametrize(("images", "labels"), [("img", "target"), ("x", "y"), ("pixel_values", "targets")])
def test_dicts_under_other_keys_give_the_scores_of_tensors(model, images, labels):
    batches = [{images: IMAGES, labels: LABELS, "index": torch.arange(210), "path": ["a.png"] * 210}]
    np.testing.assert_array_equal(scores(model, batches), scores(model, IMAGES, LABELS))
    assert not np.allclose(scores(model, batches), scores(model, IMAGES))


def test_unknown_keys_are_answered_with_the_known_ones(model):
    with pytest.raises(MalcomError, match=r"keys image, images, pixel_values.*has 'photo'"):
        scores(model, [{"photo": IMAGES}])
    with pytest.warns(MalcomWarning, match=r"keys label, labels, target.*'species'"):
        scores(model, [{"image": IMAGES, "species": LABELS}])


@pytest.mark.parametrize("target", [torch.zeros(210, 12, 12), torch.full((210,), 0.5), [{"boxes": []}] * 210])
def test_a_target_that_is_no_class_is_ignored(model, target):
    np.testing.assert_array_equal(scores(model, [{"image": IMAGES, "target": target}]), scores(model, IMAGES))


@pytest.mark.parametrize("form", ["tensor", "generator", "lists", "dicts"])
def test_multi_label_rows_are_named_and_predictions_serve(model, form):
    rows = (torch.rand(210, 3, generator=torch.Generator().manual_seed(0)) < 0.5).float()
    fitting = {
        "tensor": (IMAGES, rows),
        "generator": (iter([(IMAGES, rows)]),),
        "lists": (DataLoader(list(zip(IMAGES, rows.tolist(), strict=True)), 64),),
        "dicts": ([{"image": IMAGES, "target": rows}],),
    }[form]
    with pytest.warns(MalcomWarning, match="multi-label") as caught:
        detector = malcom.Mahalanobis(model).fit(*fitting)
    assert len(caught) == 1
    np.testing.assert_array_equal(detector.score((NEW, rows[:5])), scores(model, IMAGES))


@pytest.mark.parametrize("name", USUAL)
def test_every_detector_warns_of_augmentation(model, name):
    with pytest.warns(MalcomWarning, match="random augmentation"):
        malcom.Detector(model, name).fit(DataLoader(Flipped(), 50, shuffle=True))


def test_augmentation_is_noticed_in_data_sets_other_loaders_and_calibration(model):
    with pytest.warns(MalcomWarning, match="random augmentation"):
        malcom.Energy(model).fit(Flipped())
    with pytest.warns(MalcomWarning, match="random augmentation"):
        malcom.Malcom(model).fit(Opaque(DataLoader(Flipped(), 50)))
    detector = malcom.Energy(model).fit(stripes(30, seed=1)[0])
    with pytest.raises(MalcomError, match="random augmentation"):
        detector.calibrate(Flipped())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: DataLoader(data, 50, shuffle=True, drop_last=True),
        lambda data: DataLoader(data, 50, sampler=WeightedRandomSampler([1.0] * 210, 210)),
        lambda data: Opaque(DataLoader(data, 50, shuffle=True)),
        lambda data: Opaque(DataLoader(data, 50, shuffle=True, drop_last=True)),
    ],
)
def test_shuffling_and_sampling_are_no_augmentation(model, wrap):
    detector = malcom.Malcom(model).fit(wrap(TensorDataset(IMAGES, TRUE_LABELS)))
    assert not [note for note in detector.calibrated_.notes if "augmentation" in note]


def test_the_batch_size_holds_in_fitting_and_after_loading(model, tmp_path):
    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    detector = malcom.Mahalanobis(model, batch_size=7).fit(IMAGES, TRUE_LABELS)
    assert max(sizes) == 7
    detector.save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", model, batch_size=3)
    sizes.clear()
    scored = loaded.score(IMAGES[:9])
    assert sizes == [3, 3, 3]
    np.testing.assert_allclose(scored, scores(model, IMAGES, TRUE_LABELS, new=IMAGES[:9]), rtol=1e-2)
    with pytest.raises(MalcomError, match="batch size"):
        malcom.Energy(model, batch_size=0).fit(IMAGES)


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_the_commands_take_a_batch_size(pair_file, tmp_path, capsys):
    code = pair_file.parent / "net.py"
    code.write_text(
        code.read_text().replace("return self.head", "print(f'Batch {len(x)}'); return self.head")
    )
    for size, words in (
        (5, ["fit", pair_file, "--detector", "energy", "--out", tmp_path / "saved"]),
        (6, ["evaluate", pair_file, "--detectors", "energy"]),
        (7, ["score", tmp_path / "saved", pair_file.parent / "noise", "--allow-code"]),
    ):
        assert main([str(word) for word in (*words, "--batch-size", size)]) == 0
        assert max(map(int, re.findall(r"Batch (\d+)", capsys.readouterr().err))) == size
