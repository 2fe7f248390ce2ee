"""`malcom diff`, on checkpoints with a known fault."""

import json

import pytest
import torch

import malcom
from malcom.cli import main
from malcom.pairs import judging
from tests.read_back import text_rows


@pytest.fixture
def diff(pair_file, tmp_path, capsys):
    def run(weights, *flags):
        torch.save(weights, tmp_path / "other.pt")
        status = main(["diff", str(pair_file), "--weights", str(tmp_path / "other.pt"), *flags])
        return status, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_it_names_the_first_channel_and_the_images_that_flip(diff, model, pair_file):
    equal = json.loads(diff(model.state_dict(), "--json")[1])
    assert (equal["first"], equal["tensors"], equal["flips"]) == (None, [], [])

    model.late[1].bias.data[3] += 20
    status, out, _ = diff(model.state_dict(), "--json")
    found, pair = json.loads(out), malcom.open_pair(pair_file)
    assert (status, found["first"]["layer"], found["first"]["channel"]) == (0, "late.1", 3)
    assert found["tensors"] == ["late.1.bias"]
    test = pair.features("test")
    after = model(pair.preprocessing.normalize(pair.pixels("test", test.indices))).argmax(1).numpy()
    changed = [row["index"] for row in found["flips"] if row["prediction"] != row["other_prediction"]]
    assert changed and changed == test.indices[after != test.predictions].tolist()
    assert any(row["other_ood"] and not row["ood"] for row in found["flips"])
    text = diff(model.state_dict())[1]
    assert "first differ at layer late.1, in channel 3 alone" in text and "normal -> OOD" in text
    for row, flip in zip(text_rows(text, "Test images that flip"), found["flips"][:10], strict=True):
        before, now = (pair.classes[each[flip["index"]]] for each in (test.predictions, after))
        assert row["image"] == flip["image"] == pair.images("test").name(flip["index"])
        assert row["prediction"] == (before if before == now else f"{before} -> {now}")
        assert row["verdict"].startswith("OOD") == (
            judging.p_values(pair, "malcom-fused", "test")[flip["index"]] <= 0.05
        )
        assert row["verdict"].endswith("OOD") == flip["other_ood"]
    first = text_rows(text, "Layers that differ")[0]
    assert (first["layer"], first["channels changed"], first["most in"]) == ("late.1", "1 of 7", "3")
    assert float(first["change"]) == pytest.approx(found["first"]["change"], rel=0.05)


def test_it_points_at_nan_and_gives_no_verdicts(diff, model):
    model.late[0].weight.data[5, 0, 1, 1] = torch.nan
    found = json.loads(diff(model.state_dict(), "--json")[1], parse_constant=pytest.fail)
    assert found["first_not_finite"] == {
        "layer": "late.0",
        "channel": 5,
        "change": None,
        "channels": 7,
        "changed": 1,
    }
    assert found["flips"] is None


def test_a_checkpoint_that_does_not_fit_is_refused_with_the_first_tensor_that_differs(diff, model):
    status, out, err = diff(model.state_dict() | {"late.0.bias": torch.zeros(9), "head.bias": torch.zeros(2)})
    assert (status, out) == (2, "")
    assert "other.pt" in err and "first: late.0.bias is (9,), not (7,)" in err
