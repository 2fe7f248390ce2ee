from collections import OrderedDict

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import malcom
from malcom.networks.loading import load_model, with_guesses_stated
from malcom.support.errors import MalcomError

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
SHUFFLENET = "torchvision:shufflenet_v2_x0_5"


@pytest.fixture
def reload(tmp_path):
    def reload(architecture, model, prefix=""):
        torch.save(
            {prefix + name: tensor for name, tensor in model.state_dict().items()}, tmp_path / "best.pt"
        )
        return load_model(architecture, tmp_path / "best.pt", folder=tmp_path, allow_code=False).model

    return reload


def shufflenet(head):
    model = torchvision.models.shufflenet_v2_x0_5()
    model.fc = head
    model.conv5[1].bias.data.normal_()  # Or the features of an untrained network are all near 0.
    return model.eval()


def mlp(activation):
    return nn.Sequential(nn.Linear(1024, 8), activation, nn.Dropout(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("head", "choice"),
    [
        (lambda: nn.Sequential(nn.Dropout(), nn.Linear(1024, 3)), ""),
        (lambda: nn.Sequential(nn.Linear(1024, 8), nn.Linear(8, 3, bias=False)), ""),
        (lambda: nn.Sequential(nn.LayerNorm(1024), nn.Dropout(), nn.Linear(1024, 3)), ""),
        (nn.Identity, ""),
        (lambda: mlp(nn.GELU()), "+gelu"),
        (lambda: mlp(nn.Dropout()), "+no_activation"),
        (lambda: nn.Sequential(nn.Linear(1024, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)), "+relu"),
        (lambda: nn.Sequential(OrderedDict(a=nn.Linear(1024, 8), b=nn.ReLU(), c=nn.Linear(8, 3))), "+relu"),
    ],
)
def test_head_is_rebuilt_from_the_checkpoint(head, choice, reload):
    model = shufflenet(head())
    torch.testing.assert_close(reload(SHUFFLENET + choice, model, "net.")(IMAGES), model(IMAGES))


def pair_with_head(folder, activation, stated="", labelled=True):
    """A pair file whose checkpoint has a hidden layer, and images labelled as that network does."""
    model = pytest.importorskip("timm").create_model("test_resnet").eval()
    pixels = np.random.default_rng(0).integers(0, 256, (200, 2, 2, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    norm = nn.BatchNorm1d(model.num_features, momentum=1)
    model.fc = nn.Sequential(
        norm, nn.Linear(model.num_features, 16), activation, nn.Linear(16, 5, bias=False)
    )
    with torch.no_grad():
        model(images)  # The norm learns its statistics.
        model.fc[3].weight -= model.fc[3].weight.mean(1, keepdim=True)  # So that all classes occur.
        logits = model.eval()(images)
    torch.save(model.state_dict(), folder / "best.pt")
    np.savez(
        folder / "train.npz", images=pixels, **({"labels": logits.argmax(1).numpy()} if labelled else {})
    )
    lines = (
        f'architecture = "timm:test_resnet{stated}"',
        'weights = "best.pt"',
        "size = 16",
        "mean = 0",
        "std = 1",
    )
    (folder / "pair.toml").write_text(
        "\n".join(["[model]", *lines, "[data]", 'train = "train.npz"', "network_saw_train = false"])
    )
    return folder / "pair.toml", images, logits


@pytest.mark.parametrize(("activation", "stated"), [(nn.ReLU, ""), (nn.Tanh, "+tanh")])
def test_activation_that_is_confirmed_or_stated_gives_the_true_logits(activation, stated, tmp_path):
    file, images, logits = pair_with_head(tmp_path, activation(), stated)
    torch.testing.assert_close(malcom.open_pair(file).definition.model(images), logits)


@pytest.mark.parametrize(
    ("activation", "labelled", "cause"),
    [
        (nn.Tanh, True, "do not confirm"),
        (nn.GELU, True, "do not confirm"),
        (nn.ReLU, False, "too few images"),
    ],
)
def test_activation_that_is_not_confirmed_is_refused(activation, labelled, cause, tmp_path):
    with pytest.raises(MalcomError, match=rf'{cause}.*architecture = "timm:test_resnet\+relu", or \+gelu'):
        malcom.open_pair(pair_with_head(tmp_path, activation(), labelled=labelled)[0])


def test_guesses_can_be_written_out():
    names = "timm:resnet18", "timm:resnet18+gelu", "torchvision:googlenet", "resnet-20"
    assert [with_guesses_stated(name).removeprefix(name) for name in names] == [
        "+relu",
        "",
        "+relu+no_transform_input",
        "",
    ]


def test_library_head_of_several_layers_is_replaced_whole(reload):
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = nn.Sequential(nn.Dropout(), nn.Linear(576, 3))
    torch.testing.assert_close(reload("torchvision:mobilenet_v3_small", model)(IMAGES), model.eval()(IMAGES))


def test_timm_head(reload):
    model = pytest.importorskip("timm").create_model("test_convnext")
    model.head.fc = nn.Sequential(nn.Dropout(), nn.Linear(model.num_features, 3))
    loaded = reload("timm:test_convnext", model)
    torch.testing.assert_close(loaded(IMAGES), model.eval()(IMAGES))
    assert loaded.num_classes == 3


def test_other_differences_are_still_refused(reload):
    model = shufflenet(mlp(nn.ReLU()))
    del model.stage2[-1]
    with pytest.raises(MalcomError, match="another architecture"):
        reload(SHUFFLENET, model)


@pytest.mark.parametrize("choice", ["+swish", "+relu+gelu", "+transform_input"])
def test_unknown_choices_are_refused(choice, reload):
    with pytest.raises(MalcomError, match=r"may follow the name is \+relu"):
        reload(SHUFFLENET + choice, nn.Linear(1, 1))


@pytest.mark.slow
def test_googlenet_runs_as_it_was_trained(reload, trained, tmp_path):
    model = torchvision.models.googlenet(num_classes=3, aux_logits=False, init_weights=False)
    plain = trained(model).conv1(IMAGES)
    model.transform_input = True
    transformed = model.conv1(model._transform_input(IMAGES))

    def stem(architecture):
        loaded = reload(architecture, model)
        return loaded.conv1(loaded._transform_input(IMAGES))

    torch.testing.assert_close(stem("torchvision:googlenet+transform_input"), transformed)
    torch.testing.assert_close(stem("torchvision:googlenet+no_transform_input"), plain)
    (guess,) = load_model(
        "torchvision:googlenet", tmp_path / "best.pt", folder=tmp_path, allow_code=False
    ).guesses
    torch.testing.assert_close(guess.logits(IMAGES)[guess.choices.index("transform_input")], model(IMAGES))
