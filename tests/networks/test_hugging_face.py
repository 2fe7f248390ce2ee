import json
import shutil
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import malcom
from malcom.networks.capture import Network
from malcom.networks.loading import load_model, preprocessing_for
from malcom.support.errors import MalcomError

transformers = pytest.importorskip("transformers")
huggingface_hub = pytest.importorskip("huggingface_hub")
pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LAYERS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
VIT = LAYERS | {"image_size": 32, "patch_size": 8}
OLD, NEW = "a" * 40, "b" * 40


def classifier():
    config = transformers.ViTConfig(id2label={0: "cat, tabby", 1: "dog"}, **VIT)
    return transformers.ViTForImageClassification(config).eval()


@pytest.fixture
def load(tmp_path):
    def load(name="model", weights=None, **options):
        return load_model(f"hf:{name}", weights, folder=tmp_path, allow_code=False, **options)

    return load


@pytest.fixture
def saved(tmp_path):
    model = classifier()
    model.save_pretrained(tmp_path / "model")
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def capture(model, images=IMAGES):
    return Network(model, None, images, "cpu", head=None).runner()(images)


def test_folder_gives_the_models_logits_and_class_names_at_any_size(saved, load):
    loaded = load()
    assert (loaded.classes, loaded.preprocessing, loaded.revision) == (
        ["cat, tabby", "dog"],
        {"size": 32},
        None,
    )
    torch.testing.assert_close(capture(loaded.model).logits, saved(IMAGES).logits)
    half = IMAGES[..., :16]
    expected = saved(half, interpolate_pos_encoding=True).logits
    torch.testing.assert_close(capture(loaded.model, half).logits, expected)


def test_backbone_gives_its_class_token(load, tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT), add_pooling_layer=False).eval()
    model.save_pretrained(tmp_path / "model")
    loaded = load()
    logits, _, embedding = capture(loaded.model)
    assert (logits, loaded.classes) == (None, None)
    torch.testing.assert_close(embedding, model(IMAGES).last_hidden_state[:, 0])


def test_clip_gives_its_image_embedding(load, tmp_path):
    config = transformers.CLIPConfig(vision_config=VIT, text_config=LAYERS, projection_dim=6)
    model = transformers.CLIPModel(config).eval()
    model.save_pretrained(tmp_path / "model")
    logits, _, embedding = capture(load().model)
    assert logits is None
    torch.testing.assert_close(embedding, model.visual_projection(model.vision_model(IMAGES).pooler_output))


SQUARE = {"height": 32, "width": 32}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": SQUARE}),
        ("ViT", {"size": {"height": 16, "width": 32}, "do_normalize": False, "do_rescale": False}),
        ("DeiT", {"size": {"height": 40, "width": 40}, "crop_size": SQUARE}),
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ("CLIP", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("EfficientNet", {"size": SQUARE}),
        (
            "EfficientNet",
            {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0},
        ),
        ("Levit", {"size": {"shortest_edge": 28}, "crop_size": {"height": 28, "width": 28}}),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": SQUARE, "crop_pct": 0.8}),
    ],
)
def test_preprocessing_is_the_models_own(kind, settings, saved, load, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(tmp_path / "model")
    ours = preprocessing_for(saved, load().preprocessing)
    picture = Image.fromarray(np.random.default_rng(0).integers(64, 192, (60, 90, 3), np.uint8))
    expected = processor(picture, return_tensors="pt")["pixel_values"].float()
    two_levels = 2.01 / 255 / min(ours.std)  # torchvision and Pillow round differently.
    torch.testing.assert_close(
        ours.normalize(ours.fit_image(picture)[None]), expected, atol=two_levels, rtol=0
    )


def test_preprocessing_that_we_cannot_repeat_is_not_imitated(saved, tmp_path):
    padding = transformers.MobileViTImageProcessor(size={"shortest_edge": 16}, crop_size=SQUARE)
    padding.save_pretrained(tmp_path / "model")
    with pytest.raises(MalcomError, match=r"cannot be repeated here\. \[model\] needs size"):
        malcom.open_pair(pair_file(tmp_path, "model"))


def test_code_in_the_folder_is_never_run(saved, load, tmp_path):
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForImageClassification"], "own.Own")
    edit_config(tmp_path / "model", auto_map=own)
    assert type(load().model) is transformers.ViTForImageClassification
    edit_config(tmp_path / "model", model_type="own")
    with pytest.raises(MalcomError, match="never run"):
        load()
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_read_as_tensors_only(saved, load, tmp_path):
    tensors = load_file(tmp_path / "model/model.safetensors")
    torch.save(tensors, tmp_path / "model/pytorch_model.bin")
    (tmp_path / "model/model.safetensors").unlink()
    torch.testing.assert_close(load().model(IMAGES).logits, saved(IMAGES).logits)
    torch.save(tensors | {"object": torch.nn.ReLU()}, tmp_path / "model/pytorch_model.bin")
    with pytest.raises(MalcomError, match="cannot be loaded"):
        load()


def test_missing_tensors_are_not_left_random(saved, load, tmp_path):
    path = tmp_path / "model/model.safetensors"
    kept = {name: tensor.clone() for name, tensor in load_file(path).items() if "classifier" not in name}
    save_file(kept, path, {"format": "pt"})
    with pytest.raises(MalcomError, match=r"lacks 2 of its tensors \(first: classifier"):
        load()


def test_folder_must_lie_within_confine(saved, load, tmp_path):
    uploads = tmp_path / "uploads"
    shutil.copytree(tmp_path / "model", uploads / "model")
    assert load("uploads/model", confine=uploads).classes
    with pytest.raises(MalcomError, match="leads outside"):
        load("uploads/../model", confine=uploads)
    index = {"weight_map": {"classifier.bias": "../../model/model.safetensors"}}
    (uploads / "model/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(MalcomError, match="leads outside"):
        load("uploads/model", confine=uploads)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert", "architectures": ["BertModel"]}, "takes no images"),
        ({"pretrained_cfg": {}}, "like timm:model"),
        ({"quantization_config": {"quant_method": "fp8"}}, "sets quantization_config"),
        ({"backbone_config": {"backbone": "hf-hub:someone/other"}}, "its backbone"),
    ],
)
def test_other_models_are_refused(changes, message, saved, load, tmp_path):
    edit_config(tmp_path / "model", **changes)
    with pytest.raises(MalcomError, match=message):
        load()


def test_wrong_names_and_a_checkpoint_are_refused(load, tmp_path):
    with pytest.raises(MalcomError, match="neither a folder"):
        load("./nowhere")
    with pytest.raises(MalcomError, match=r"has no config\.json"):
        load(".")
    with pytest.raises(MalcomError, match="brings its own weights"):
        load(weights=tmp_path / "best.pt")


def test_missing_transformers_is_explained(load, monkeypatch):
    monkeypatch.setattr("malcom.networks.hugging_face.find_spec", lambda name: None)
    with pytest.raises(MalcomError, match="pip install transformers"):
        load()


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    """Two commits of "someone/tiny" in the Hub's cache, and no connection."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, models = tmp_path / "hub/models--someone--tiny", {OLD: classifier(), NEW: classifier()}
    for commit, model in models.items():
        model.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(NEW)
    return models


@pytest.mark.parametrize(("asked", "given"), [(None, NEW), (OLD, OLD)])
def test_cached_revisions_load_without_a_connection(asked, given, offline_cache, load):
    loaded = load("someone/tiny", revision=asked)
    assert loaded.revision == given
    torch.testing.assert_close(loaded.model(IMAGES).logits, offline_cache[given](IMAGES).logits)


def test_uncached_model_without_a_connection_gets_a_sentence(offline_cache, load):
    with pytest.raises(MalcomError, match=r"not in the cache.*Check the name and the connection"):
        load("someone/other")


def test_interrupted_download_of_shards_is_finished(load, tmp_path, monkeypatch):
    model, hub, cached = classifier(), tmp_path / "hub", tmp_path / NEW
    model.save_pretrained(hub, max_shard_size="4KB")
    shutil.copytree(hub, cached)
    max(cached.glob("model-*.safetensors")).unlink()

    def snapshot_download(name, revision, allow_patterns, local_files_only):
        for pattern in () if local_files_only else allow_patterns:
            for file in hub.glob(pattern):
                shutil.copy(file, cached)
        return cached

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    torch.testing.assert_close(load("someone/tiny", revision=NEW).model(IMAGES).logits, model(IMAGES).logits)


def test_gated_model_asks_to_log_in(load, monkeypatch):
    def snapshot_download(*_, **__):
        raise huggingface_hub.errors.GatedRepoError("401", response=MagicMock())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    with pytest.raises(MalcomError, match=r"is gated.*log in: hf auth login"):
        load("someone/tiny")


def pair_file(folder, name):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 60, 32, 32, 3), np.uint8)
    for set_name, images in zip(("train", "test"), pixels, strict=True):
        np.save(folder / f"{set_name}.npy", images)
    model = f'[model]\narchitecture = "hf:{name}"\nmean = 0.5\nstd = 0.5\n'
    (folder / "pair.toml").write_text(model + '[data]\ntrain = "train.npy"\ntest = "test.npy"\n')
    return folder / "pair.toml"


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")  # of the few images
def test_saved_detector_keeps_its_revision_when_the_hub_moves_on(offline_cache, tmp_path):
    detector = malcom.open_pair(pair_file(tmp_path, "someone/tiny")).detector("knn")
    detector.save(tmp_path / "detector.safetensors")
    (tmp_path / "hub/models--someone--tiny/refs/main").write_text(OLD)
    np.testing.assert_array_equal(
        malcom.load(tmp_path / "detector.safetensors").score(IMAGES), detector.score(IMAGES)
    )


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_saved_detector_finds_a_model_folder_that_moved_with_it(saved, tmp_path):
    detector = malcom.open_pair(pair_file(tmp_path, "model")).detector("knn")
    (moved := tmp_path / "moved").mkdir()
    detector.save(moved / "detector.safetensors")
    (tmp_path / "model").rename(moved / "model")
    np.testing.assert_array_equal(
        malcom.load(moved / "detector.safetensors").score(IMAGES), detector.score(IMAGES)
    )


def test_uploaded_pair_file_cannot_name_a_model_folder_elsewhere(saved, tmp_path):
    (uploads := tmp_path / "uploads").mkdir()
    with pytest.raises(MalcomError, match=r"hf:\.\./model leads outside"):
        malcom.open_pair(pair_file(uploads, "../model"), confine=uploads)
