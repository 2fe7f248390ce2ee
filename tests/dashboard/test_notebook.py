"""Results in a notebook, and the example notebook on a small model and folder."""

import ast
import html
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import malcom
from malcom_dashboard.shared.inspection import channel_story, inspect_image
from tests.core.toys import make_model, static, stripes
from tests.dashboard.exported import unpacked

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

NOTEBOOK = Path(__file__).parents[2] / "examples" / "verdict.ipynb"
ODD = "<b>$x$</b>"


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def pair(own_cache):
    return malcom.pair_from_memory(
        make_model(), stripes(90, 0), stripes(60, 1), {ODD: static(20)}, name=ODD, mean=0, std=1
    )


def as_picture(tensor):
    return Image.fromarray((255 * tensor).round().byte().permute(1, 2, 0).numpy())


def rows(thing):
    found = re.findall("<tr><th[^>]*>(.*?)</th><td[^>]*>(.*?)</td>", thing._repr_html_())
    return {html.unescape(name): html.unescape(value) for name, value in found}


def run_cells(notebook):
    """The value of each code cell's last line, as a notebook would show it."""
    names, shown = {}, []
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            code = ast.parse("".join(cell["source"]))
            last = code.body.pop() if isinstance(code.body[-1], ast.Expr) else None
            exec(compile(code, "cell", "exec"), names)
            shown += [eval(compile(ast.Expression(last.value), "cell", "eval"), names)] if last else []
    return shown


@pytest.mark.slow
def test_the_example_goes_from_a_model_and_a_folder_to_a_verdict(tmp_path, monkeypatch):
    model = make_model()
    model.pretrained_cfg = {"input_size": (3, 12, 12), "mean": (0, 0, 0), "std": (1, 1, 1)}
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=lambda *_, **__: model))
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, image in enumerate(stripes(120, 0)[0]):
        as_picture(image).save(f"photos/{number}.png")
    as_picture(static(1)[0]).save("new.jpg")

    *displayed, pictures = run_cells(NOTEBOOK)
    assert all("<t" in each._repr_html_() or "<iframe" in each._repr_html_() for each in displayed)
    assert displayed[2][["path", "ood"]].values.tolist() == [["new.jpg", True]]
    assert (
        f"contains {pictures} pictures" in unpacked(Path("report.html").read_text(encoding="utf-8"))["body"]
    )


def test_metrics_show_their_five_numbers():
    shown = rows(malcom.evaluate([0.1, 0.2, 0.3, 0.6], [0.5, 0.9]))
    assert (len(shown), shown["AUROC"], shown["TNR at TPR 95%"]) == (5, "87.5%", "50.0%")


def test_a_pair_shows_its_sets_as_text_without_running_the_network():
    pair = malcom.pair_from_memory(make_model(), stripes(30, 3), stripes(60, 4), {ODD: static(7)}, name=ODD)
    counts = [value.partition(",")[0] for value in rows(pair).values() if " images, " in value]
    assert (counts, rows(pair)[ODD]) == (["30 images", "60 images"], "far OOD")
    assert ODD not in pair._repr_html_() and not pair.is_ready("train")


def test_a_detector_shows_its_threshold_or_the_next_step(pair):
    detector = malcom.Malcom(make_model())
    assert "call fit" in rows(detector)["Threshold"]
    assert rows(detector.fit(*stripes(60, 0)))["Threshold"] == "none yet: call calibrate"
    shown = rows(detector.calibrate(stripes(40, 1)[0], 0.1))
    assert shown["Threshold"].startswith(f"{detector.threshold_:.4g};") and shown[
        "False-alarm rate"
    ].startswith("10% (95% interval")


@pytest.mark.parametrize("name", ["malcom", "malcom-fused", "baseline"])
def test_an_explanations_rows_add_up_to_its_score(pair, name):
    explanation = pair.detector(name).explain(static(1)[0])
    assert sum(map(float, rows(explanation).values())) == pytest.approx(explanation.score, rel=2e-3)


def test_show_takes_an_image_in_any_form(pair, tmp_path):
    picture = as_picture(static(1)[0])
    picture.save(tmp_path / "new.png")
    pixels = np.asarray(picture)
    tensor = pair.preprocessing.normalize(pixels[None])[0]
    layer = pair.layers[0].name

    def heading(image):
        views = unpacked(malcom.show(pair, image, layer=layer, channel=2).html)["views"]
        (story,) = (view["data"] for view in views if view["name"] == "story")
        return story["heading"]

    def expected(pixels):
        story = channel_story(pair, inspect_image(pair, pixels), layer, 2)
        return f"Layer {layer}, channel 2: tNCD {story.tncd:.3f}"

    assert {heading(each) for each in (tmp_path / "new.png", picture, pixels, tensor)} == {expected(pixels)}
    assert heading(("test", 3)) == expected(pair.pixels("test", [3])[0])


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (("test", 999), {}, "has images 0 to"),
        (static(2), {}, "takes one image"),
        (3, {}, "not a int"),
        ("missing.png", {}, "missing.png"),
        (("test", 0), {"layer": "nope"}, "no tapped layer 'nope'"),
        (("test", 0), {"channel": 1}, "needs its layer"),
    ],
)
def test_show_says_what_is_wrong(pair, image, options, cause):
    with pytest.raises(malcom.MalcomError, match=cause):
        malcom.show(pair, image, **options)
