"""FGSM, PGD and the graded corruptions as sets of any pair."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import malcom
from malcom import adversarial
from malcom.data.sets import ArraySet
from malcom.pairs.marked import with_marks
from tests.core.toys import make_pair, stripes


def image_set(count, seed):
    images, labels = stripes(count, seed)
    return ArraySet((255 * images).round().to(torch.uint8), labels.numpy())


def toy(model, **keys):
    return make_pair(model, image_set(60, 0), image_set(140, 1), **keys)


def every_pixel(pair, name):
    return pair.pixels(name, range(len(pair.images(name)))).astype(int)


def textbook(model, pixels, step, steps, normalize):
    """The attack on pixels in 0..1, with the cross-entropy of the predicted class, in float64."""
    model, clean = model.double(), torch.tensor(pixels / 255).permute(0, 3, 1, 2)
    predicted, moved = model(normalize(clean)).argmax(1), clean.clone()
    for _ in range(steps):
        moved.requires_grad_()
        (slope,) = torch.autograd.grad(functional.cross_entropy(model(normalize(moved)), predicted), moved)
        moved = (
            (moved.detach() + step / 255 * slope.sign()).clamp(clean - 8 / 255, clean + 8 / 255).clamp(0, 1)
        )
    return (255 * moved).round().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(("kind", "step", "steps"), [("fgsm", 8, 1), ("pgd", 2, 10)])
@pytest.mark.parametrize("bgr", [False, True])
def test_an_attack_is_the_textbook_one(model, kind, step, steps, bgr):
    mean, std = torch.tensor([[0.1, 0, 0.05], [0.9, 1.0, 1.2]])[..., None, None]
    pair = toy(model, pixels={"size": 12, "mean": (0.1, 0, 0.05), "std": (0.9, 1, 1.2), "bgr": bgr})
    with torch.inference_mode():  # as a caller may have it
        clean, made = every_pixel(pair, "test"), every_pixel(pair, f"generated:{kind}")
    assert all(weight.grad is None for weight in model.parameters())
    expected = textbook(model, clean, step, steps, lambda x: ((x - mean) / std).flip([1] if bgr else []))
    assert np.abs(made - clean).max() == 8
    assert (made == expected).mean() > 0.995


def test_the_loss_still_has_a_slope_where_the_softmax_rounds_to_one():
    logits = torch.tensor([[200.0, 0, -5]])
    slope = adversarial.gradient(lambda each: adversarial.against(each, torch.tensor([0])), logits)
    assert slope.sign().tolist() == [[-1, 1, 1]]


def test_without_a_head_pgd_moves_the_embedding_more_than_fgsm_and_noise_do(model):
    model.head = torch.nn.Identity()
    pair = toy(model, head=False)
    clean = torch.tensor(pair.features("test").embedding)
    likeness = [
        functional.cosine_similarity(torch.tensor(pair.features(name).embedding), clean).mean()
        for name in ("generated:pgd", "generated:fgsm", "generated:noise:1")
    ]
    assert likeness == sorted(likeness)


def test_a_stopped_attack_keeps_its_work_and_other_weights_share_none(model, monkeypatch):
    attacked, attack = [], adversarial.attack

    def counted(loss, images, *rest):
        result = attack(loss, images, *rest)
        attacked.append(len(images))
        return result

    def stop_halfway(what, done, total):
        if what == "Attacking the network with PGD" and done:
            raise KeyboardInterrupt

    monkeypatch.setattr(adversarial, "attack", counted)
    pair = toy(model)
    pair.prepare()
    assert not attacked and "generated:pgd" not in pair.ood_sets
    with pytest.raises(KeyboardInterrupt):
        pair.prepare(["generated:pgd"], stop_halfway)
    assert 0 < sum(attacked) < (count := len(pair.images("test")))
    made = every_pixel(toy(model), "PGD attack")
    assert sum(attacked) == count
    np.testing.assert_array_equal(toy(model).pixels("generated:pgd", [65, 2]), made[[65, 2]])
    assert sum(attacked) == count
    model.head.weight.data *= -1
    assert (every_pixel(toy(model), "generated:pgd") != made).any()


def test_unreadable_and_ignored_test_images_stay_out(model, tmp_path):
    for number, pixels in enumerate(every_pixel(toy(model), "test")[:40]):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number:02}.png")
    (tmp_path / "07.png").write_bytes(b"")
    pair = make_pair(model, image_set(60, 0), str(tmp_path), calibration=image_set(30, 2), folder=tmp_path)
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert pair.features("generated:fgsm").indices.tolist() == [*range(7), *range(8, 40)]
        assert len(with_marks(pair, {str(tmp_path / "03.png"): "ignored"}).features("generated:fgsm")) == 38


def test_a_pair_file_and_a_variant_name_the_new_sets(pair_file):
    pair_file.write_text(pair_file.read_text() + 'Fooled = "generated:fgsm"\nGrainy = "generated:noise:4"\n')
    pair = malcom.open_pair(pair_file)
    np.testing.assert_array_equal(pair.scores("knn", "Fooled"), pair.scores("knn", "FGSM attack"))
    np.testing.assert_array_equal(pair.scores("knn", "Grainy"), pair.scores("knn", "Noise 4"))
    assert pair.variant(ood=["generated:jpeg:1", "Static"]).ood_sets == {
        "generated:jpeg:1": "near",
        "Static": "far",
    }
    for wrong, message in (
        ("generated:jpeg:6", "from 1 to 5"),
        ("test", "such as: Static"),
        ("Fog", "no set"),
    ):
        with pytest.raises(malcom.MalcomError, match=message):
            pair.variant(ood=[wrong])


def test_a_network_without_gradients_is_refused(model):
    model.late.register_forward_hook(lambda module, inputs, output: output.detach())
    with pytest.raises(malcom.MalcomError, match="gives no gradients"):
        toy(model).features("generated:fgsm")
