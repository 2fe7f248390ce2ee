"""Scorers that run the network: what they are given, what they leave behind, their cache and their cost."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import malcom
from malcom.analysis.leaderboard import leaderboard
from malcom.cli import main
from malcom.cli.detectors import choose
from malcom.pairs import judging
from malcom.scorers import registry
from malcom.support.code_key import code_key
from malcom.support.errors import ScorerError
from malcom.table import join_tables
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

POOLS = ("max_pool2d", "adaptive_max_pool2d")  # Both are closures of one name.
WOBBLE = """
from pathlib import Path

import numpy as np
import torch

import malcom

SHIFT = 1


def wobble(model, batch):
    with Path(__file__).with_suffix(".log").open("a") as log:
        log.write("." * len(batch))
    with torch.no_grad():
        return (model(batch) - model(batch.roll(SHIFT, 3))).abs().sum(1).cpu().numpy()


class Wobble(malcom.Scorer):
    needs = ("network",)

    def ood_score(self, table):
        return np.concatenate([wobble(table.model, batch) for batch in table.batches()])
"""


class Mismatch(malcom.Scorer):
    """Zero only if the batches are the very images of the rows, in their order."""

    needs = ("network",)

    def fit(self, table):
        self.worst_ = float(self.ood_score(table).max())
        return self

    def ood_score(self, table):
        logits = torch.cat([table.model(batch) for batch in table.batches()])
        return np.abs(logits.detach().numpy() - table.logits).max(axis=1)


@pytest.fixture
def wobble(tmp_path):
    """The name of the scorer, and a function that says how many images it ran since the last call."""
    (tmp_path / "mine.py").write_text(WOBBLE)

    def images_run():
        (log := tmp_path / "mine.log").touch()
        count = len(log.read_text())
        log.unlink()
        return count

    return f"{tmp_path / 'mine.py'}:Wobble", images_run


def augmented(images):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] + 0.2 * torch.randn(3, 12, 12)

    return Noisy(images)


@pytest.mark.parametrize(
    "given",
    [
        lambda images: images,
        lambda images: images.double().numpy(),
        lambda images: DataLoader(TensorDataset(images), 7, shuffle=True),
        lambda images: iter(images.split(9)),
        augmented,
    ],
)
def test_the_batches_are_the_rows_images_however_they_came(given, model):
    detector = malcom.Detector(model, Mismatch).fit(given(stripes(70, 0)[0]))
    assert detector.calibrated_.scorer.worst_ < 1e-4
    assert detector.score(given(static(40))).max() < 1e-4
    table = detector.features(given(static(40)))
    mixed = join_tables([table.take([30, 2, 2]), detector.features(given(static(5, 1))), table.take([7])])
    assert detector.calibrated_.score(mixed).max() < 1e-4


def test_the_batches_pass_over_unreadable_files_and_take_pictures(pair_file):
    (pair_file.parent / "noise" / "07.png").write_bytes(b"broken")
    pair = malcom.open_pair(pair_file)
    scores, detector = pair.scores(Mismatch, "Static"), pair.detector(Mismatch)
    assert len(scores) == 49 and scores.max() < 1e-4
    pictures = [Image.open(path).convert("RGB") for path in sorted(pair_file.parent.glob("noise/1*"))]
    altered, _ = detector.extractor_.table_and_maps(static(70))
    for found in (
        detector.assess(pictures).score,
        detector.assess(iter(pictures)).score,
        detector.score_files(pair_file.parent / "noise").score,
        detector.calibrated_.score(altered.take([69, 0, 33])),
    ):
        assert len(found) and found.max() < 1e-4
    (pair_file.parent / "noise" / "08.png").write_bytes(b"broken")
    with pytest.raises(ScorerError, match=r"no longer be read.*08\.png"):
        detector.calibrated_.score(pair.features("Static"))
    assert pickle.loads(pickle.dumps(pair.features("Static"))).network is None


def test_gradients_work_in_any_mode_and_the_users_model_stays_as_it_was(model):
    class Rough(malcom.Scorer):
        needs = ("network",)

        def ood_score(self, table):
            assert not table.model.training and isinstance(table.model, type(model))
            images = torch.cat(list(table.batches())).requires_grad_()
            table.model(images).square().sum().backward()
            assert table.model.head.weight.grad.any()
            table.model.head.weight.data.zero_()
            table.model.train()(images)
            return images.grad.view(len(images), -1).norm(dim=1)

    point = static(6).requires_grad_()
    expected = torch.autograd.grad(model(point).square().sum(), point)[0].flatten(1).norm(dim=1)
    model.train().head.requires_grad_(False)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    with torch.inference_mode(), torch.autocast("cpu"):
        detector = malcom.Detector(model, Rough).fit(stripes(30, 0)[0])
        for _ in range(2):
            np.testing.assert_allclose(detector.score(static(6)), expected, rtol=1e-4)
    assert model.training and not model.head.weight.requires_grad
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_scores_may_be_a_tensor_with_gradients(model):
    class FirstLogit(malcom.Scorer):
        needs = ("network",)

        def ood_score(self, table):
            return torch.cat([table.model(batch)[:, 0] for batch in table.batches()])

    detector, images = malcom.Detector(model, FirstLogit).fit(*stripes(40, 0)), static(5)
    np.testing.assert_allclose(detector.score(images), detector.features(images).logits[:, 0], atol=1e-4)


def test_a_scorer_that_did_not_ask_for_the_network_is_told_to(model):
    forgetful = type("Forgetful", (Mismatch,), {"needs": ()})
    with pytest.raises(ScorerError, match='must have "network" in `needs`'):
        malcom.Detector(model, forgetful).fit(DataLoader(TensorDataset(static(30)), 7))


def test_scores_come_from_disk_until_the_code_or_the_images_change(pair_file, wobble):
    name, images_run = wobble
    code = Path(name.rpartition(":")[0])

    def scores(**changes):
        pair = malcom.open_pair(pair_file).variant(**changes)
        return pair.scores(name, "Static"), pair.detector(name).threshold_, images_run()

    first, threshold, count = scores()
    calibration = count - 50
    assert calibration >= 19
    code.write_text(f"# Only a remark.\n{WOBBLE}")
    for again in (scores(), scores(reference=3)):
        np.testing.assert_equal(again, (first, threshold, 0))
    Image.new("RGB", (12, 12)).save(pair_file.parent / "noise" / "00.png")
    assert scores()[2] == 50
    code.write_text(WOBBLE.replace("SHIFT = 1", "SHIFT = 2"))
    other, _, count = scores()
    assert count == calibration + 50 and not np.allclose(other[1:], first[1:])


@pytest.mark.parametrize("attribute", ["centre_", "centre"])
@pytest.mark.parametrize("kind", ["np.array", "torch.tensor"])
def test_a_fit_that_no_file_holds_is_made_again(pair_file, wobble, attribute, kind):
    name, images_run = wobble
    fit = f"\n    def fit(self, table):\n        self.{attribute} = {kind}(float(table.gap.mean()))\n"
    code = WOBBLE.replace("return np.concatenate", f"return float(self.{attribute}) * np.concatenate")
    Path(name.rpartition(":")[0]).write_text(code + fit)
    first, again = (malcom.open_pair(pair_file) for _ in range(2))
    scores = first.scores(name, "Static"), images_run()
    np.testing.assert_equal((again.scores(name, "Static"), images_run()), (scores[0], 0))
    np.testing.assert_array_equal(
        again.detector(name).score(static(3)), first.detector(name).score(static(3))
    )


def test_the_key_follows_code_into_what_it_reads():
    source = (
        "import functools, threading, torch\nLOCK, OPTIONS = threading.Lock(), {'step': torch.tensor(1.0)}\n"
        "@functools.cache\ndef inner():\n    return 2\n"
        "@torch.no_grad()\ndef outer(scale=3):\n    return [(LOCK, OPTIONS, inner) for _ in {'a', 'b'}]\n"
        "class Base:\n    LIMIT = 4\n    @staticmethod\n    def run():\n        return outer(), 5\n"
        "class Own(Base):\n    def __init__(self):\n        super().__init__()\n        self.setting = 6\n"
    )

    def key(text):
        exec(text, names := {"__name__": "notebook"})
        return code_key(names["Own"]())

    assert key(source) == key(f"UNUSED = 7\n\n{source}")
    assert len({key(source.replace(digit, "9")) for digit in "0123456"} | {key(source)}) == 8


def test_a_saved_detector_refuses_an_edited_scorer_but_not_a_comment(
    pair_file, wobble, tmp_path, monkeypatch
):
    (name, _), pair, saved = wobble, malcom.open_pair(pair_file), tmp_path / "saved"
    monkeypatch.setattr(registry, "registered", {})
    pair.detector(name).save(saved)

    def load(code):
        (tmp_path / "mine.py").write_text(code)
        malcom.register(name)
        return malcom.load(saved, allow_code=True)

    images = static(3)
    np.testing.assert_allclose(
        load(f"{WOBBLE}# Done.").score(images), pair.detector(name).score(images), 1e-4
    )
    with pytest.raises(malcom.MalcomError, match="another version of the scorer Wobble"):
        load(WOBBLE.replace("SHIFT = 1", "SHIFT = 2"))


@pytest.mark.parametrize(
    ("source", "choices"),
    [
        ("class Own:\n    def a(self): return 1\n    def b(self): return 2\n    ood_score = {}", "ab"),
        ("from torch.nn.functional import {} as pool\nclass Own:\n    run = pool", POOLS),
    ],
)
def test_the_key_tells_which_function_is_chosen(source, choices):
    keys = set()
    for choice in choices:
        exec(source.format(choice), names := {"__name__": "notebook"})
        keys.add(code_key(names["Own"]()))
    assert len(keys) == len(choices)


def test_an_open_pair_notices_what_a_notebook_changes_but_not_what_a_scorer_counts(pair_file):
    cell = (
        "import malcom\nRUNS, OPTIONS = [], {'factor': 1}\ndef offset():\n    return 0\n"
        "class Own(malcom.Scorer):\n    needs = ('network',)\n    def ood_score(self, table):\n"
        "        RUNS.append(1)\n        return OPTIONS['factor'] * table.logits[:, 0] + offset()\n"
        "class Other(Own): pass\n"
    )
    exec(cell, names := {"__name__": "notebook"})
    pair, own, other = malcom.open_pair(pair_file), names["Own"](), names["Other"]()
    plain, _ = pair.scores(own, "test"), pair.scores(other, "test")
    runs = len(names["RUNS"])
    assert pair.scores(own, "test") is plain and len(names["RUNS"]) == runs
    names["OPTIONS"]["factor"] = 2
    np.testing.assert_array_equal(pair.scores(own, "test"), 2 * plain)
    exec("def offset():\n    return 5", names)
    np.testing.assert_allclose(pair.scores(own, "test"), 2 * plain + 5, atol=1e-5)


@pytest.mark.slow
def test_the_command_line_does_not_run_it_again_in_a_new_process(pair_file, wobble, tmp_path, capsys):
    name, images_run = wobble
    words = ["evaluate", str(pair_file), "--detectors", f"energy,{name}", "--json"]
    assert main(words) == 0 and images_run() > 200
    first = json.loads(capsys.readouterr().out)
    assert {row["detector"]: row["extra_passes"] for row in first["leaderboard"]} == {
        "energy": 0,
        "Wobble": 2,
    }
    done = subprocess.run([sys.executable, "-m", "malcom", *words], capture_output=True, check=True)
    again = json.loads(done.stdout)
    assert (again["results"], images_run()) == (first["results"], 0)
    saved = str(tmp_path / "saved.safetensors")
    assert main(["fit", str(pair_file), "--detector", name, "--out", saved]) == 0
    assert images_run() < 50  # only the fixed images by which a file knows its scorer
    assert main(["score", saved, str(pair_file.parent / "noise"), "--detectors", name, "--allow-code"]) == 0
    assert images_run() >= 50
    registry.registered.clear()


def test_passes_are_counted_with_gradients_and_parts_of_passes(pair_file):
    names = ["energy", "gram", "odin", "mahalanobis-ensemble"]
    board = leaderboard(malcom.open_pair(pair_file), names)
    passes = {placing.name: placing.extra_passes for placing in board.placings}
    assert [passes[name] for name in names[:3]] == [0, pytest.approx(1, abs=0.15), 3]
    # One pass, then a gradient and a pass for each of two taps, of which the first lies half way.
    assert passes["mahalanobis-ensemble"] == pytest.approx(1 + 2 * (0.5 + 1), abs=0.5)


def test_progress_is_told_and_a_stop_is_no_failure_of_the_scorer(pair_file, wobble):
    class Stop(malcom.MalcomError):
        pass

    def stop_soon(what, done, total):
        if what == "Scoring with Wobble" and done:
            raise Stop

    (name, images_run), pair = wobble, malcom.open_pair(pair_file, batch_size=8)
    with pytest.raises(Stop):
        leaderboard(pair, [name], progress=stop_soon)
    assert images_run() == 8 and not judging.is_stored(pair, name, [])
    assert not leaderboard(pair, [name]).failures and judging.is_stored(pair, name, ["test", "Static"])


def test_all_leaves_them_out_and_everything_takes_them_in():
    rivals, every, everything = (
        {"odin", "gram", "mahalanobis-ensemble"},
        choose("all")[0],
        choose("everything")[0],
    )
    assert not rivals & every.keys() and rivals | every.keys() <= everything.keys()


def test_only_the_ensembles_figures_on_attacks_come_with_a_note(pair_file):
    pair = malcom.open_pair(pair_file, limit=20)
    pair.metrics("odin", "generated:fgsm"), pair.metrics("mahalanobis-ensemble", "Static")
    assert not [note for note in pair.notes() if "FGSM" in note]
    pair.metrics("mahalanobis-ensemble", "generated:pgd")
    note = judging.attack_note(pair, ["odin", "mahalanobis-ensemble"], ["Static", "generated:fgsm"])
    assert note in pair.notes() and note.startswith("mahalanobis-ensemble learned from FGSM")


@pytest.mark.slow
def test_every_file_with_the_ensembles_figures_on_an_attack_says_what_it_learned_from(
    pair_file, tmp_path, capsys
):
    said, table, latex = "learned from FGSM", tmp_path / "table.csv", tmp_path / "table.tex"
    words = ["evaluate", pair_file, "--detectors", "mahalanobis-ensemble", "--ood", "Static,generated:fgsm"]
    words += ["--limit", 20, "--out", table, "--latex", latex, "--plots", tmp_path / "plots"]
    assert main(list(map(str, words))) == 0
    captions = [line for line in latex.read_text().splitlines() if line.startswith(r"\caption")]
    assert captions and all(said in text for text in (capsys.readouterr().out, table.read_text(), *captions))
    drawn = {
        file.name[:2]: any(said in (it.text or "") for it in ElementTree.parse(file).iterfind(".//{*}text"))
        for file in (tmp_path / "plots").iterdir()
        if not file.name.endswith("-scores.svg")
    }
    assert drawn == {"le": True, "1-": False, "2-": True}
