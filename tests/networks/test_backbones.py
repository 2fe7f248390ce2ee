"""Networks that are no plain classifiers, and layers that would mix up the images of a batch."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

import malcom
from malcom.networks.capture import Network
from malcom.networks.loading import library_preprocessing, load_model
from malcom.networks.tracing import layer_maps
from malcom.support.errors import MalcomError

IMAGES = torch.rand(45, 3, 32, 32, generator=torch.Generator().manual_seed(0))
FEW = IMAGES[:3]
LAYERS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
VIT = LAYERS | {"image_size": 32, "patch_size": 8}


def stages():
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(n, 8, 3, 2, 1), nn.ReLU()) for n in (3, 8, 8)))


def faster_rcnn():
    pyramid = BackboneWithFPN(stages(), {"1": "0", "2": "1"}, [8, 8], 4)
    anchors = AnchorGenerator(((8,),) * 3, ((1.0,),) * 3)
    return detection.FasterRCNN(pyramid, 3, min_size=64, max_size=64, rpn_anchor_generator=anchors).eval()


def capture(model, layers=None, images=FEW):
    network = Network(model, layers, images, "cpu")
    return [layer.name for layer in network.layers], network.runner()(images)


def test_faster_rcnn_is_judged_by_its_backbone_after_its_own_resizing():
    model = faster_rcnn()
    names, (logits, maps, embedding) = capture(model)
    expected = model.backbone.body(model.transform(FEW)[0].tensors)["1"]
    assert (names, logits) == ([f"backbone.body.{stage}" for stage in range(3)], None)
    torch.testing.assert_close((maps[-1], embedding), (expected, expected.mean((2, 3))))


def test_named_layers_of_the_pyramid_are_tapped_and_a_wrong_one_is_named():
    model = faster_rcnn()
    maps = capture(model, ["backbone.fpn.layer_blocks.0"])[1].maps
    torch.testing.assert_close(maps[0], model.backbone(model.transform(FEW)[0].tensors)["0"])
    with pytest.raises(MalcomError, match=r"no layer named 'backbone.bdy.1'. Did you mean backbone.body.1"):
        capture(model, ["backbone.bdy.1"])


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_detector_on_an_object_detector_is_saved_and_loaded(tmp_path):
    model = faster_rcnn()
    detector = malcom.Malcom(model).fit(IMAGES)
    detector.save(tmp_path / "d.safetensors")
    alone = malcom.load(tmp_path / "d.safetensors", model).score(FEW[2:])
    assert alone[0] == pytest.approx(detector.score(FEW)[2], rel=1e-3)
    assert set(model(FEW[:1])[0]) == {"boxes", "labels", "scores"}  # The user's model is as it was.


@pytest.mark.slow
def test_checkpoint_of_a_torchvision_detector_loads_with_any_classes(tmp_path, trained):
    name = "ssdlite320_mobilenet_v3_large"
    model = trained(getattr(detection, name)(weights_backbone=None, num_classes=3))
    torch.save(model.state_dict(), path := tmp_path / "best.pt")
    loaded = load_model(f"torchvision:{name}", path, folder=tmp_path, allow_code=False).model
    expected = list(model.backbone(model.transform(FEW)[0].tensors).values())[-1]
    torch.testing.assert_close(capture(loaded)[1].embedding, expected.mean((2, 3)), atol=1e-4, rtol=1e-3)
    assert library_preprocessing(f"torchvision:{name}", path)["size"] == (320, 320)


class Boxes(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = stages()

    def forward(self, images):
        return [{"boxes": maps.reshape(-1, 4)[:1]} for maps in self.stages(images)]


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages, self.words = stages(), nn.Embedding(5, 8)

    def forward(self, images, text):
        return self.stages(2 * images).mean((2, 3)) @ self.words(text).T


class TextFirst(Captioner):
    def forward(self, text, images):
        return self.words(text) @ self.stages(images).mean((2, 3)).T


@pytest.mark.parametrize(("kind", "scale"), [(Boxes, 1), (Captioner, 2), (TextFirst, 1)])
def test_backbone_is_found_under_any_name(kind, scale):
    model = kind()
    expected = model.stages(scale * FEW)
    torch.testing.assert_close(capture(model)[1].embedding, expected.mean((2, 3)))
    network = Network(model, None, FEW, "cpu")
    torch.testing.assert_close(layer_maps(network, FEW, network.taps[-1]), expected)


def test_classifier_that_fails_after_its_backbone_is_not_passed_off_as_one():
    model = nn.Sequential()
    model.backbone, model.flatten, model.fc = stages(), nn.Flatten(), nn.Linear(7, 2)
    with pytest.raises(MalcomError, match="fails on images of 3×32×32"):
        capture(model)


def test_clip_is_judged_by_its_image_encoder():
    transformers = pytest.importorskip("transformers")
    model = transformers.CLIPModel(transformers.CLIPConfig(vision_config=VIT, text_config=LAYERS)).eval()
    logits, _, embedding = capture(model)[1]
    assert logits is None
    torch.testing.assert_close(embedding, model.vision_model(FEW).pooler_output)


def test_hugging_face_model_that_wants_text_loads(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.OwlViTConfig(vision_config=VIT, text_config=LAYERS, projection_dim=8)
    model = transformers.OwlViTForObjectDetection(config).eval()
    model.save_pretrained(tmp_path / "owl")
    loaded = load_model("hf:owl", None, folder=tmp_path, allow_code=False).model
    torch.testing.assert_close(capture(loaded)[1].embedding, model.owlvit.vision_model(FEW).pooler_output)


@pytest.mark.slow
def test_detr_is_judged_by_its_backbone_in_python_and_from_a_folder(tmp_path):
    transformers = pytest.importorskip("transformers")
    resnet = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage1", "stage2"]
    )
    small = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 3}
    small |= {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    config = transformers.DetrConfig(backbone_config=resnet, encoder_ffn_dim=8, decoder_ffn_dim=8, **small)
    model = transformers.DetrForObjectDetection(config).eval()
    model.save_pretrained(tmp_path / "detr")
    transformers.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(
        tmp_path / "detr"
    )
    loaded = load_model("hf:detr", None, folder=tmp_path, allow_code=False)
    assert (loaded.preprocessing["size"], loaded.preprocessing["framing"]) == ((32, 32), "stretch")
    backbone = next(each for each in model.modules() if isinstance(each, transformers.ResNetBackbone))
    for each in (model, loaded.model):
        names, (logits, _, embedding) = capture(each)
        assert logits is None
        assert all(".backbone." in f".{name}" for name in names)
        torch.testing.assert_close(embedding, backbone(FEW).feature_maps[-1].mean((2, 3)))


@pytest.mark.slow
def test_layers_whose_first_axis_is_not_the_batch_are_no_taps():
    model = pytest.importorskip("timm").create_model("mobilevit_xxs").eval()
    images = torch.randn(3, 3, 64, 64)
    network = Network(model, None, images, "cpu")
    assert [layer.height for layer in network.layers] == [32, 16, 8, 4, 2]
    assert not any(".transformer" in name for name in network.all_taps)
    torch.testing.assert_close(network.runner()(images).logits, model(images))


def normalising(*head):
    norm = nn.BatchNorm2d(8, track_running_stats=False)
    return nn.Sequential(nn.Conv2d(3, 8, 3), norm, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_score_does_not_depend_on_the_batch_without_running_statistics():
    model = normalising(nn.Linear(8, 2))
    detector = malcom.Malcom(model).fit(IMAGES)
    among_others = detector.score(torch.cat([FEW[:1], 5 * IMAGES[1:9]]))[0]
    assert among_others == pytest.approx(detector.score(FEW[:1])[0], rel=1e-3)
    torch.testing.assert_close(capture(model)[1].logits, torch.cat([model(image[None]) for image in FEW]))


def test_batch_norm_of_rows_without_running_statistics_is_refused():
    with pytest.raises(MalcomError, match="track_running_stats=True"):
        capture(normalising(nn.BatchNorm1d(8, track_running_stats=False)))
    assert np.isfinite(capture(normalising(nn.BatchNorm1d(8)))[1].embedding.numpy()).all()
