"""Each family, small and with random weights: a tap's map against what the library itself returns."""

import pytest
import torch
from torch import nn
from torchvision import models

from malcom.networks.capture import Network
from malcom.networks.taps import list_layers
from malcom.support.errors import MalcomWarning

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

WIDE = torch.randn(3, 3, 32, 48, generator=torch.Generator().manual_seed(0))
SQUARE = WIDE[..., :32]
VIT = {
    "hidden_size": 12,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "patch_size": 8,
}


def capture(model, images):
    network = Network(model.eval(), None, images[:1], "cpu", head=None)
    return network, network.runner(tuned=False)(images)


def names(network):
    return [layer.name for layer in network.layers]


def folded(tokens, height, width):
    """The last height × width tokens, as maps."""
    return tokens[:, -height * width :].transpose(1, 2).unflatten(2, (height, width))


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "headless"),
    [
        ("vit_tiny_patch16_224", {}, False),
        ("vit_tiny_patch16_224", {"dynamic_img_size": True}, False),
        ("deit_tiny_distilled_patch16_224", {}, False),
        ("vit_small_patch14_dinov2", {}, True),
        ("vit_small_patch14_reg4_dinov2", {}, True),
        ("vit_base_patch32_clip_224", {"num_classes": 0}, True),
        ("vit_base_patch16_siglip_224", {"num_classes": 0}, True),
    ],
)
def test_timm_vision_transformers(name, options, headless):
    sizes = {"img_size": (32, 48), "patch_size": 8, "embed_dim": 12, "depth": 6, "num_heads": 2}
    model = timm.create_model(name, **sizes, **options)
    network, (logits, maps, embedding) = capture(model, WIDE)
    assert names(network) == ["blocks.0", "blocks.1", "blocks.3", "norm"]
    assert (network.has_tokens, network.headless) == (True, headless)
    blocks = model.forward_intermediates(WIDE, [0, 1, 3], intermediates_only=True)
    assert_same(maps, [*blocks, folded(model.forward_features(WIDE), 4, 6)])
    assert_same(embedding if headless else logits, model(WIDE))


def test_timm_swin():
    sizes = {"embed_dim": 6, "depths": (2, 2, 2), "num_heads": (1, 2, 2), "window_size": 2}
    model = timm.models.SwinTransformer((32, 48), num_classes=3, **sizes)
    network, (_, maps, _) = capture(model, WIDE)
    assert names(network) == ["layers.0.blocks.1", "layers.1.blocks.1", "norm"]
    assert_same(maps, model.forward_intermediates(WIDE, norm=True, intermediates_only=True))
    assert network.has_tokens
    assert network.embedding_is_gap


def test_timm_convnext_is_tapped_as_a_cnn():
    model = timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(4, 6, 8, 10), ls_init_value=1, use_grn=True)
    images = nn.functional.interpolate(WIDE, scale_factor=2)
    network, (_, maps, _) = capture(model, images)
    assert not network.has_tokens
    assert_same(maps, model.forward_intermediates(images, 4, intermediates_only=True))


def test_torchvision_vit():
    model = models.VisionTransformer(32, 8, 6, 2, 12, 8, num_classes=3)
    nn.init.normal_(model.heads.head.weight)
    network, (logits, maps, embedding) = capture(model, SQUARE)
    assert names(network) == [*(f"encoder.layers.encoder_layer_{n}" for n in (0, 1, 3)), "encoder.ln"]
    tokens = model.encoder(torch.cat([model.class_token.expand(3, -1, -1), model._process_input(SQUARE)], 1))
    assert_same([logits, maps[-1], embedding], [model(SQUARE), folded(tokens, 4, 4), tokens[:, 0]])
    assert network.head_weights is not None


def test_torchvision_swin_with_sides_that_its_windows_do_not_divide():
    model = models.SwinTransformer([4, 4], 6, [2, 2, 2], [1, 2, 2], [3, 3])
    images = WIDE[:, :, :28, :44]
    network, (_, maps, _) = capture(model, images)
    assert names(network) == ["features.1.1", "features.3.1", "norm"]
    expected = [model.features[:2](images), model.features[:4](images), model.norm(model.features(images))]
    assert_same(maps, [each.permute(0, 3, 1, 2) for each in expected])


def test_inside_of_a_convnext_block_can_be_named():
    block = models.convnext.CNBlock(32, 1.0, 0.0)  # All sides are equal, so no shape tells which is which.
    model = nn.Sequential(nn.Conv2d(3, 32, 1), block, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    _, (maps,), _ = Network(model, ["1.block.2"], SQUARE, "cpu").runner()(SQUARE)
    assert_same(maps, block.block[:3](model[0](SQUARE)).permute(0, 3, 1, 2))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    ("model_class", "config", "images", "answer"),
    [
        ("ViTForImageClassification", "ViTConfig", WIDE, "logits"),
        ("DeiTForImageClassificationWithTeacher", "DeiTConfig", WIDE, "logits"),
        ("Dinov2Model", "Dinov2Config", WIDE, "pooler_output"),
        ("Dinov2WithRegistersModel", "Dinov2WithRegistersConfig", WIDE, "pooler_output"),
        ("CLIPVisionModelWithProjection", "CLIPVisionConfig", SQUARE, "image_embeds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_transformers_vision_transformers(model_class, config, images, answer, attention):
    size = 32 if "Di" in config or "CLIP" in config else (32, 48)
    config = getattr(transformers, config)(image_size=size, attn_implementation=attention, **VIT)
    model = getattr(transformers, model_class)(config)
    network, (logits, maps, embedding) = capture(model, images)
    theirs = model(images, output_hidden_states=True)
    grid = (4, images.shape[3] // 8)
    assert len(maps) == 4
    assert_same(maps[:3], [folded(theirs.hidden_states[number], *grid) for number in (1, 2, 4)])
    assert_same(embedding if network.headless else logits, theirs[answer])
    assert (network.has_tokens, network.headless) == (True, answer != "logits")
    if answer == "pooler_output":
        tokens = theirs.last_hidden_state
        assert_same([maps[3], embedding], [folded(tokens, *grid), tokens[:, 0]])


def test_transformers_swin():
    config = transformers.SwinConfig(embed_dim=6, depths=[2, 2, 2], num_heads=[1, 2, 2], window_size=2)
    model = transformers.SwinModel(config)
    network, (_, maps, embedding) = capture(model, WIDE)
    theirs = model(WIDE)
    assert [(layer.height, layer.width) for layer in network.layers] == [(8, 12), (4, 6), (2, 3)]
    assert_same([maps[-1], embedding], [folded(theirs.last_hidden_state, 2, 3), theirs.pooler_output])


def test_transformers_convnext():
    config = transformers.ConvNextConfig(num_stages=3, hidden_sizes=[4, 6, 8], depths=[1, 1, 1])
    model = transformers.ConvNextForImageClassification(config)
    _, (logits, maps, _) = capture(model, WIDE)
    theirs = model(WIDE, output_hidden_states=True)
    assert_same([logits, *maps], [theirs.logits, *theirs.hidden_states[1:]])


def test_attention_weights_and_windows_are_no_maps():
    """The weights of a 2×2 window are 4×4, as the first stage's maps are."""
    model = timm.models.SwinTransformer(16, embed_dim=4, depths=(2, 2), num_heads=(1, 2), window_size=2)
    for module in model.modules():
        module.fused_attn = False
    listed = [layer.name for layer in list_layers(model, torch.zeros(1, 3, 16, 16))]
    assert "layers.0.blocks.1.mlp" in listed
    assert not [name for name in listed if name.startswith("layers.0") and "attn" in name]
    assert not [name for name in listed if name.endswith(("softmax", "attn_drop"))]


class Homemade(nn.Module):
    """Patches by reshaping, sequence-first layers, a class token, and tokens for its output."""

    def __init__(self, order=lambda tokens: tokens):
        super().__init__()
        self.stem, self.embed, self.order = nn.Conv2d(3, 3, 1), nn.Linear(3 * 64, 8), order
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 8) for _ in range(2)))

    def forward(self, x):
        patches = self.stem(x).reshape(-1, 3, 4, 8, 6, 8).permute(2, 4, 0, 1, 3, 5).reshape(24, len(x), -1)
        return self.blocks(torch.cat([self.token.expand(1, len(x), 8), self.embed(self.order(patches))]))


def test_homemade_transformer():
    model = Homemade()
    network, (_, maps, embedding) = capture(model, WIDE)
    tokens = model(WIDE).transpose(0, 1)
    assert names(network) == ["blocks.0", "blocks.1"]
    assert_same([maps[-1], embedding], [folded(tokens, 4, 6), tokens[:, 0]])


def test_shuffled_tokens_are_no_maps():
    model = Homemade(lambda tokens: tokens[torch.arange(24) * 5 % 24])
    model.register_forward_hook(lambda _, inputs, tokens: tokens[0])
    with pytest.warns(MalcomWarning, match="tapped only up to 'stem'"):
        capture(model, WIDE)


def test_backbone_that_returns_a_map_has_its_mean_for_an_embedding():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    network, (_, _, embedding) = capture(model, WIDE)
    assert network.headless
    assert_same(embedding, model(WIDE).mean((2, 3)))
