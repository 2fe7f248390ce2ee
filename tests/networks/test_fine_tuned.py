from collections import OrderedDict

import pytest
import torch
import torchvision
from torch import nn

from malcom.networks.loading import load_model
from malcom.support.errors import MalcomError, MalcomWarning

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


def test_assumed_activation_is_said(reload):
    model = shufflenet(mlp(nn.ReLU()))
    with pytest.warns(MalcomWarning, match=r"ReLU is assumed.*x0_5\+relu"):
        torch.testing.assert_close(reload(SHUFFLENET, model)(IMAGES), model(IMAGES))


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
def test_googlenet_runs_as_it_was_trained(reload, trained):
    model = torchvision.models.googlenet(num_classes=3, aux_logits=False, init_weights=False)
    plain = trained(model).conv1(IMAGES)
    model.transform_input = True
    transformed = model.conv1(model._transform_input(IMAGES))

    def stem(architecture):
        loaded = reload(architecture, model)
        return loaded.conv1(loaded._transform_input(IMAGES))

    torch.testing.assert_close(stem("torchvision:googlenet+transform_input"), transformed)
    torch.testing.assert_close(stem("torchvision:googlenet+no_transform_input"), plain)
    with pytest.warns(MalcomWarning, match=r"googlenet\+transform_input"):
        torch.testing.assert_close(stem("torchvision:googlenet"), plain)
