"""Every page and lesson on a transformer without a head, with and without labels."""

import pytest
import torch
from streamlit.testing.v1 import AppTest
from torchvision.models import VisionTransformer

from malcom.analysis.ablation import ablate, paper_rows
from malcom.pairs.in_memory import pair_from_memory
from malcom_dashboard import registry
from malcom_dashboard.pages.compare.csv_files import ablation_csv
from malcom_dashboard.pages.learn.lessons import LESSONS

pytestmark = pytest.mark.slow

IMAGE = {"set": "test", "image": "1"}
PAGES = [
    ("inspect", {}),
    *(("inspect", IMAGE | {"view": view}) for view in ("why", "what-if", "draw")),
    ("inspect", IMAGE | {"menu": "image", "order": "confident"}),
    *(
        ("compare", {"view": view})
        for view in ("ranking", "threshold", "mistakes", "disagreements", "network-errors", "ablation")
    ),
    *(("debug", {"view": view, "channel": "1"}) for view in ("network", "health", "classes", "input")),
    *(("learn", {"lesson": lesson}) for lesson in LESSONS),
]


@pytest.fixture(scope="module", params=["labelled", "unlabelled"])
def pair(request):
    torch.manual_seed(0)
    model = VisionTransformer(112, 28, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8)
    model.heads = torch.nn.Identity()
    labels = torch.arange(130) % 2
    images = torch.rand(130, 3, 112, 112) + labels.view(-1, 1, 1, 1)
    sets = [(images[part], labels[part]) for part in (slice(80), slice(80, None))]
    if request.param == "unlabelled":
        sets = [images for images, _ in sets]
    ood = {"stripes": torch.rand(20, 3, 112, 1).expand(-1, -1, -1, 112)}
    pair = pair_from_memory(model, *sets, ood, classes=["dusk", "noon"], pretrained=True)
    registry.put_first([registry.entry_for(pair)])
    yield pair
    registry.clear()


def draw(page):
    from malcom_dashboard import navigation

    navigation.route()
    navigation.render(page)


def visit(page, params):
    app = AppTest.from_function(draw, args=(page,), default_timeout=120)
    app.query_params.update(params)
    return app.run()


def text_of(app):
    assert not [each.value for each in (*app.exception, *app.error, *app.warning)]
    return " ".join(str(getattr(element, "proto", "")) for element in app.main)


@pytest.mark.parametrize(("page", "params"), PAGES, ids=str)
def test_no_page_shows_a_confidence_or_a_class_that_does_not_exist(pair, page, params):
    text = text_of(visit(page, params))
    assert not [phrase for phrase in ("% sure", "class -1", "Softmax only") if phrase in text]
    if params == {"lesson": "confidence"}:
        assert "has no classifier head" in text
    if (page, params) == ("inspect", {}):
        assert ("Its nearest class is" in text) == bool(pair.classes)
        assert "Yellow is high." in text


def test_a_dropped_picture_gets_a_verdict(pair):
    app = visit("collection", {"view": "new"})
    next(button for button in app.button if button.label == "Try some examples").click().run()
    text = text_of(app)
    assert "verdict-card" in text and "% sure" not in text


def test_the_ablation_has_no_softmax_row(pair):
    row = ablate(pair, paper_rows(pair)[0], ["stripes"])
    assert "softmax" not in ablation_csv(pair, [row], ["stripes"])
