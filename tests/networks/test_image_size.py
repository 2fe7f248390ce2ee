"""Checkpoints of networks that were built for another image size, and their libraries' preprocessing."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import vision_transformer

from malcom.data.preprocessing import Preprocessing
from malcom.data.uploads import UploadFolder
from malcom.networks.loading import library_preprocessing
from malcom.networks.origin import Origin
from malcom_dashboard.pages.your_data.compute.answers import Answers, pair_file_from_answers

timm = pytest.importorskip("timm")


def reload(architecture, model, folder, size):
    """As a saved detector does: with what the first loading recorded."""
    torch.save(model.state_dict(), folder / "best.pt")
    origin = Origin(architecture, folder, folder / "best.pt", size=size)
    record = origin.pinned(origin.load(False)).to_dict(folder)
    return Origin.candidates(record, folder)[0].load(False).model


@pytest.mark.parametrize(("built", "stated"), [((64, 64), None), ((64, 64), (96, 96)), ((32, 96), (32, 96))])
def test_timm_vit(built, stated, tmp_path):
    model = timm.create_model("test_vit", img_size=built, num_classes=3).eval()
    images = torch.randn(2, 3, *built)
    torch.testing.assert_close(reload("timm:test_vit", model, tmp_path, stated)(images), model(images))


def test_timm_swin_whose_tensors_do_not_tell_its_size(tmp_path, monkeypatch):
    small = {"embed_dim": 4, "depths": (2, 2), "num_heads": (1, 1)}
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **small))
    model = timm.create_model("swin_tiny_patch4_window7_224", img_size=112).eval()
    loaded, images = (
        reload("timm:swin_tiny_patch4_window7_224", model, tmp_path, (112, 112)),
        torch.randn(2, 3, 112, 112),
    )
    torch.testing.assert_close(loaded(images), model(images))


def test_torchvision_vit(tmp_path, monkeypatch):
    build, small = vision_transformer._vision_transformer, {"num_layers": 1, "hidden_dim": 12, "mlp_dim": 8}
    monkeypatch.setattr(vision_transformer, "_vision_transformer", lambda **sizes: build(**sizes | small))
    model, images = (
        vision_transformer.vit_b_16(image_size=64, num_classes=3).eval(),
        torch.randn(2, 3, 64, 64),
    )
    model.heads.head.weight.data.normal_()
    torch.testing.assert_close(reload("torchvision:vit_b_16", model, tmp_path, None)(images), model(images))
    assert library_preprocessing("torchvision:vit_b_16", tmp_path / "best.pt")["size"] == (64, 64)


@pytest.mark.parametrize("side", [160, 64])
def test_timm_checkpoint_in_the_form_gets_timms_own_pixels(side, tmp_path):
    model = timm.create_model("test_vit", img_size=side)
    torch.save(model.state_dict(), tmp_path / "best.pt")
    answers, uploads = Answers("timm:test_vit", str(tmp_path), str(tmp_path / "best.pt")), UploadFolder()
    ours = Preprocessing.from_dict(pair_file_from_answers(answers, uploads, True).preprocessing)
    uploads.remove()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, side, side)}
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8))
    expected = timm.data.create_transform(**config)(picture)
    assert ours.std == (0.5, 0.5, 0.5)
    torch.testing.assert_close(ours.normalize(ours.fit_image(picture)[None])[0], expected)
