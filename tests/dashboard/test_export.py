"""What `malcom export` puts into its file, and what it keeps out."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom.cli import main
from malcom_dashboard.export import export
from malcom_dashboard.export.inspect import View
from tests.browser.results import small_pair_file
from tests.core.toys import make_model, static, stripes
from tests.dashboard.exported import unpacked

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path_factory.getbasetemp() / "export-cache"))


def toy_pair(model=None, **more):
    # Faint static is missed, so that there are mistakes to show.
    sets = {"Faint": 0.9 * stripes(30, 5)[0] + 0.1 * static(30)}
    return malcom.pair_from_memory(
        model or make_model(), stripes(90, 0), stripes(80, 1), near=sets, mean=0, std=1, **more
    )


def images_in(pair, content):
    """The set and index of each image of `pair` that equals one of the pictures in `content`."""
    known = {
        np.rint(pixels).astype(np.uint8).tobytes(): (name, index)
        for name in ["train", "calibration", "test", *pair.ood_sets]
        for index, pixels in enumerate(pair.pixels(name, range(len(pair.images(name)))))
    }
    encoded = set(re.findall("data:image/png;base64,([A-Za-z0-9+/=]+)", json.dumps(content)))
    pictures = (Image.open(io.BytesIO(base64.b64decode(each))).convert("RGB").tobytes() for each in encoded)
    return {known[picture] for picture in pictures if picture in known}


def options(content, label):
    return next(view["data"]["options"] for view in content["views"] if view["data"].get("label") == label)


@pytest.mark.slow
@pytest.mark.parametrize("images", [1, 5])
def test_the_file_says_how_many_pictures_it_contains(tmp_path, images):
    pair = toy_pair()
    count = malcom.export(pair, tmp_path / "toy.html", images=images)
    content = unpacked((tmp_path / "toy.html").read_text(encoding="utf-8"))
    assert count == len(images_in(pair, content))
    assert f"contains {count} pictures" in content["body"]
    assert len(options(content, "Image")) == len(options(content, "Mistake")) == images


@pytest.mark.slow
def test_with_no_images_the_file_holds_no_picture_and_no_map(tmp_path):
    assert malcom.export(toy_pair(), tmp_path / "toy.html", images=0) == 0
    content = unpacked((tmp_path / "toy.html").read_text(encoding="utf-8"))
    assert not re.findall(';base64,|"signal"|"symbols"', json.dumps(content))
    assert [option["label"] for option in options(content, "View")] == ["Learn", "Curves"]
    assert list(content["views"][0]["data"]["slides"]) == ["lzw", "tncd", "roc", "fusion"]
    assert "contains 0 pictures" in content["body"]


@pytest.mark.slow
def test_a_network_without_a_head_is_exported_too(tmp_path):
    model = make_model()
    model.head = torch.nn.Identity()
    malcom.export(toy_pair(model, head=False), tmp_path / "toy.html")
    content = unpacked((tmp_path / "toy.html").read_text(encoding="utf-8"))
    assert "Baseline" not in [option["label"] for option in options(content, "Detector")]
    assert "% sure" not in json.dumps(content)


@pytest.mark.slow
def test_the_command_writes_one_file_without_a_path_of_this_computer(tmp_path, capsys):
    (folder := tmp_path / "private-folder").mkdir()
    file = small_pair_file(folder)
    text = file.read_text().replace('Broken = "broken.npz"', 'Noise = "generated:uniform-noise"')
    file.write_text(re.sub(r'"(\w+\.(npz|safetensors))"', lambda name: f'"{folder / name[1]}"', text))
    assert main(["export", str(file), "--out", str(tmp_path / "small.html"), "--images", "2"]) == 0
    page = (tmp_path / "small.html").read_text(encoding="utf-8")
    assert re.search(r"small.html \(\d\.\d MB\). It contains \d+ pictures", capsys.readouterr().out)
    everything = page + json.dumps(unpacked(page))
    checkout = str(Path(malcom.__file__).parents[1])
    assert not [
        each for each in (folder.name, str(tmp_path), checkout, "site-packages", ".npz") if each in everything
    ]

    assert main(["export", str(file), "--out", str(file)]) == 2
    assert "is left as it is" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"ood": "Nope"}, "no OOD set 'Nope'. Choose from Faint"), ({"images": -1}, "0 to 100 images")],
)
def test_bad_arguments_are_refused_before_any_work(tmp_path, arguments, cause):
    with pytest.raises(malcom.MalcomError, match=cause):
        malcom.export(toy_pair(), tmp_path / "toy.html", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_ensembles_figures_on_an_attack_say_what_it_learned_from():
    pair = toy_pair().variant(ood=["generated:fgsm"])
    (ood,) = pair.ood_sets
    page = export(pair, ood, [ood], images=1, view=View(detector="mahalanobis-ensemble")).html
    assert json.dumps(unpacked(page)).count("learned from FGSM") == 2  # at the curves and at the mistakes
