"""The computations of Debug and their Python interface, on networks with known faults."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.utils import prune
from torchvision.models import VisionTransformer

import malcom
from benchmarks.faults import FAULTS, broken_copy
from malcom.analysis import checkpoint_diff
from malcom.networks.architectures import build
from malcom.networks.capture import Network
from malcom.pairs.in_memory import pair_from_memory
from malcom_dashboard.pages.debug.classes.compute import confusion
from malcom_dashboard.pages.debug.health import compute as health
from malcom_dashboard.pages.debug.network.compute import overview
from malcom_dashboard.pages.debug.preprocessing.compute import check_input, check_pixels
from tests.analysis import planted
from tests.analysis.toy_pair import toy_pair_fixture  # noqa: F401
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

CROSS = torch.eye(5) + torch.eye(5).flip(0) > 0


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


def pair_of(model, images, labels=None, **options):
    sets = [each if labels is None else (each, labels) for each in (images, images.flip(3))]
    return pair_from_memory(model, *sets, {"Static": static(4)}, **{"mean": 0, "std": 1} | options)


def first_change(changes):
    return tuple(changes[changes.change > 0].iloc[0][["layer", "channel"]])


class CrossFinder(nn.Module):
    """Channel 1 answers to a cross. The image is mirrored first, so a cell's place says nothing."""

    def __init__(self):
        super().__init__()
        self.filter, self.relu, self.pool = nn.Conv2d(3, 2, 5), nn.ReLU(inplace=True), nn.AvgPool2d(2)
        self.filter.weight.data[1] = 2.0 * CROSS - 1
        self.head = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.pool(self.relu(self.filter(x.flip(3)))).mean((2, 3)))


def crosses():
    images, places = 0.2 * torch.rand(40, 3, 12, 12), {3: (0, 7), 17: (6, 1), 22: (4, 4), 38: (7, 7)}
    for index, (top, left) in places.items():
        images[index, :, top : top + 5, left : left + 5] = CROSS * (1 - index / 200)
    return images, places


@pytest.mark.parametrize("layer", ["filter", "relu"])
def test_a_filters_top_patches_are_the_crosses_planted_for_it(layer):
    images, places = crosses()
    pair = pair_from_memory(CrossFinder(), images, static(60), layers=["pool"], mean=0, std=1)
    found = pair.top_patches(layer, 1, count=4)
    assert list(found.columns) == ["index", "value", "top", "left", "bottom", "right"]
    assert found[["index", "top", "left"]].to_numpy().tolist() == [[key, *at] for key, at in places.items()]
    assert found.value.tolist() == pytest.approx(
        27 * (1 - found["index"] / 200) + pair.network.model.filter.bias[1].item(), abs=0.1
    )
    for index, _, top, left, bottom, right in found.itertuples(index=False):
        assert np.array_equal(pair.pixels("train", [index])[0, top:bottom, left:right, 0] > 0, CROSS)
    assert len(pair.top_patches(layer, 1, count=30)) == 30


def test_the_top_patches_are_the_highest_peaks_of_all_fitting_images():
    images = torch.rand(1500, 3, 12, 12)
    pair = pair_from_memory(
        CrossFinder(), images, static(40), {"Static": static(4)}, layers=["pool"], mean=0, std=1
    )
    seen = pair.preprocessing.normalize(pair.pixels("train", range(len(pair.images("train")))))
    peaks = pair.network.model.filter(seen.flip(3))[:, 1].amax((1, 2))
    assert pair.top_patches("filter", 1)["index"].tolist() == peaks.topk(9).indices.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("erly", 0), "Did you mean early"), (("late", 7), "channels 0 to 6"), (("late", 0, 0), "count must")],
)
def test_a_channel_that_does_not_exist_is_refused(toy_pair, arguments, message):
    with pytest.raises(malcom.MalcomError, match=message):
        toy_pair.top_patches(*arguments)


def test_exact_evidence_and_the_biases_add_up_to_the_difference_of_the_logits():
    images, labels = stripes(30, 1)
    model, wrong = make_model(), (labels + torch.arange(30) % 2) % 3
    pair = pair_of(model, images, wrong, classes=["flat", "upright", "checked"])
    for index, against in [(0, None), (1, None), (2, 1), (3, "checked")]:
        image = pair.preprocessing.normalize(pair.pixels("test", [index]))
        logits, label = model(image)[0].detach(), pair.labels("test")[index]
        first, second, _ = logits.argsort(descending=True).tolist()
        other = {None: second if label == first else label, 1: 1, "checked": 2}[against]
        with torch.inference_mode():
            frame = pair.evidence("test", index, against)
        assert (frame.attrs["predicted"], frame.attrs["against"]) == (first, other)
        assert list(zip(frame.layer, frame.channel, strict=True)) == pair.features("test").channels()
        assert frame.exact.tolist() == (frame.layer == "late").tolist()
        total = frame.value[frame.exact].sum() + (model.head.bias[first] - model.head.bias[other]).item()
        assert total == pytest.approx(float(logits[first] - logits[other]), abs=1e-4)
    with pytest.raises(malcom.MalcomError, match="neither the name nor the number"):
        pair.evidence("test", 0, against=3)


def test_estimated_evidence_is_the_slope_of_the_lead_as_a_channel_is_scaled():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ELU(inplace=True), nn.Flatten(), nn.Linear(400, 3))
    pair = pair_of(model, *stripes(30, 1), layers=["0"])
    frame, image = pair.evidence("test", 0), pair.preprocessing.normalize(pair.pixels("test", [0]))
    scales = torch.ones(4, 1, 1, requires_grad=True)
    logits = model[1:](model[0](image) * scales)[0]
    (logits[frame.attrs["predicted"]] - logits[frame.attrs["against"]]).backward()
    assert not frame.exact.any()
    assert frame.value.to_numpy() == pytest.approx(scales.grad.flatten().numpy(), abs=1e-5)


def test_a_transformer_without_a_head_has_patches_and_estimated_evidence():
    model = VisionTransformer(12, 4, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8)
    model.heads = nn.Identity()
    pair = pair_of(model, *stripes(30, 1), pretrained=True)
    frame = pair.evidence("test", 2)
    assert frame.attrs["predicted"] == pair.features("test").predictions[2]
    assert frame.value.any() and not frame.exact.any()
    patches = pair.top_patches("conv_proj", 3)
    assert set(patches.bottom - patches.top) == set(patches.right - patches.left) == {4}
    assert set(patches.top % 4) == {0}


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"none"}))
def test_the_broken_channel_is_named_first(fault):
    model, images = build("densenet-bc-10", width=8).eval(), torch.randn(3, 3, 16, 16)
    network = Network(model, None, images)
    changes = malcom.compare_networks(model, broken_copy(network, "trans1", 2, FAULTS[fault]), images)
    assert first_change(changes) == ("trans1", 2)
    assert (changes[changes.layer == "trans1"].change > 0).sum() == 1
    if known := {"x3": 2 / 3, "x1.2": 1 / 6, "zeroed": 1}.get(fault):
        assert changes[changes.change > 0].change.iloc[0] == pytest.approx(known)


def test_equal_networks_differ_nowhere_and_the_head_counts_too():
    model, images = make_model(), stripes(70, 0)[0]
    other = copy.deepcopy(model).train()
    changes = malcom.compare_networks(model, other, iter(images.split(20)))
    assert list(changes.layer.unique()) == [
        *(f"{a}{b}" for a in ("early", "late") for b in (".0", ".1", ".2", "")),
        "(output)",
    ]
    assert not changes.change.any() and other.training
    other.head.bias.data[1] += 1
    assert first_change(malcom.compare_networks(model, other, images)) == ("(output)", 1)
    other.late, other.head = nn.Conv2d(5, 4, 1), nn.Linear(4, 3)
    with pytest.raises(malcom.MalcomError, match="shape of layer 'late': 7×6×6 and 4×12×12"):
        malcom.compare_networks(model, other, images)


@pytest.mark.parametrize(("value", "fault"), [(torch.nan, "NaN"), (torch.inf, "infinity")])
def test_a_planted_nan_is_pointed_at_but_never_scored(toy_pair, tmp_path, value, fault):
    weights = make_model().state_dict()
    weights["late.0.bias"][4] = value
    torch.save(weights, tmp_path / "other.pt")
    second = checkpoint_diff.second_network(toy_pair, tmp_path / "other.pt")
    first = overview(second, static(1)).first_fault
    assert (first.layer.name, first.channels[0], first.fault) == ("late.0", 4, fault)
    assert overview(toy_pair.network, static(1)).first_fault is None
    changes = checkpoint_diff.changes(toy_pair, second)
    assert (
        changes.tensors == ["late.0.bias"] and "first appears at layer late.0, channel 4" in changes.summary()
    )
    assert not malcom.compare_networks(second.model, second.model, static(2)).change.any()
    with pytest.raises(malcom.MalcomError, match="NaN or infinity"):
        malcom.Malcom(second.model).fit(*stripes(30, 0))


def test_the_overview_marks_where_the_signal_ends():
    model = make_model()
    model.early[1].bias.data -= 100
    found = overview(Network(model, None, static(1)), static(1))
    assert (found.first_fault.layer.name, found.first_fault.fault) == ("early.2", "no signal")
    names = ["early.0", "early.1", "early.2", "early", "late.0", "late.1", "late.2", "late"]
    assert [each.layer.name for each in found.layers] == names
    untapped = overview(Network(model, ["late"], static(1)), static(1))  # "early" only repeats "early.2"
    assert [each.layer.name for each in untapped.layers] == [name for name in names if name != "early"]
    maps = model.early[0](static(1))[0].detach()
    strongest = maps.square().mean((1, 2)).argsort(descending=True)[:3]
    assert found.layers[0].maps == pytest.approx(maps[strongest].numpy(), abs=1e-5)


def test_a_pruned_checkpoint_is_read_with_its_masks(toy_pair, tmp_path):
    model = make_model()
    prune.ln_structured(model.late[0], "weight", amount=1, n=2, dim=0)
    torch.save(model.state_dict(), tmp_path / "pruned.pt")
    changes = checkpoint_diff.changes(
        toy_pair, checkpoint_diff.second_network(toy_pair, tmp_path / "pruned.pt")
    )
    assert first_change(changes.channels) == ("late.0", model.late[0].weight_mask.sum((1, 2, 3)).argmin())


def test_a_confusion_matrix_keeps_the_most_mistaken_of_many_classes():
    labels = np.repeat(np.arange(30), 4)
    guesses = np.where(labels == 29, [3, 3, 3, 29] * 30, labels)
    names = [f"class {each}" for each in range(30)]
    found = confusion(SimpleNamespace(labels=labels, predictions=guesses), names, labels, names)
    assert found.rows == found.columns == [*names[:11], "class 29", "(others)"]
    expected = np.diag([4] * 11 + [1, 72])
    expected[11, 3] = 3
    assert np.array_equal(found.count(), expected)
    assert found.worst_cell == (11, 3) and found.members((11, 3)).tolist() == [116, 117, 118]


def test_the_input_check_names_what_differs_from_training():
    images = stripes(60, 0)[0] * torch.tensor([1, 0.8, 0.5]).view(3, 1, 1)
    model = make_model().train()
    for _ in range(60):
        model((images - 0.5) / 0.5)
    right, unscaled = (
        pair_of(model.eval(), (images - m) / s, mean=m, std=s) for m, s in ((0.5, 0.5), (0, 1))
    )
    assert check_input(right).findings == []
    (finding,) = check_pixels(right, right.pixels("train", range(20))[..., ::-1]).findings
    assert "BGR" in finding
    (finding,) = check_input(unscaled).findings
    assert finding.startswith("The normalisation seems to be missing: mean = 0.5, std = 0.5 would fit")
    assert check_input(pair_of(CrossFinder(), images)).trials == []


@pytest.fixture(scope="module")
def planted_pair(tmp_path_factory):
    """Its fitting images are uniform noise, which the identity channel passes on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield malcom.open_pair(
            planted.write_pair(tmp_path_factory.mktemp("pair"), planted.noise, fitting=150)
        )


def test_each_planted_fault_is_found_and_no_other(planted_pair):
    frame = health.channel_health(planted_pair, "Sparks")
    assert frame["finding"].tolist() == ["dead", "constant", "", "duplicate", "wakes", "faint", *[""] * 8]
    assert frame["original"][planted.COPY] == planted.ORIGINAL
    assert frame["woken_ood"].tolist() == [20 if i == planted.WAKING else 0 for i in range(14)]
    layers = health.layer_health(planted_pair, "Sparks", frame).set_index("layer")
    assert layers["findings"].to_dict() == {"first": 5, "second": 0}
    assert layers["auroc_gap"]["second"] == pytest.approx(planted_pair.metrics("mahalanobis", "Sparks").auroc)


def test_a_channel_that_normal_images_activate_too_is_not_active_on_ood_only(tmp_path):
    path = planted.write_pair(tmp_path, fitting=40)
    images = planted.blobs(100, seed=2)
    images[:3, 0, 0] = 255
    np.savez(tmp_path / "test.npz", images=images)
    row = health.channel_health(malcom.open_pair(path), "Sparks").loc[planted.WAKING]
    assert (row["finding"], row["woken_normal"], row["woken_ood"]) == ("dead", 3, 20)


def test_uniform_values_share_the_symbols_evenly_and_lose_a_sixteenth(planted_pair):
    found = health.survey(planted_pair)
    shares, errors = found.filter(like="share_of_symbol_").to_numpy(), found["quantization_error"]
    assert shares[planted.IDENTITY] == pytest.approx([0.25] * 4, abs=0.03)
    assert errors[planted.IDENTITY] == pytest.approx(1 / 16, abs=0.005)
    for channel in (planted.DEAD, planted.CONSTANT):
        assert (shares[channel].max(), errors[channel]) == (1, 0)


def test_channel_aurocs_are_those_of_scikit_learn(planted_pair):
    frame = health.channel_health(planted_pair, "Sparks")
    for kind in ("gap", "tncd"):
        fitting, *sides = (planted_pair.features(name).values(kind) for name in ("train", "test", "Sparks"))
        distances = np.abs(np.vstack(sides) - fitting.mean(axis=0))
        is_ood = np.arange(len(distances)) >= len(sides[0])
        expected = [roc_auc_score(is_ood, column) for column in distances.T]
        assert frame[f"auroc_{kind}"].tolist() == pytest.approx(expected)
