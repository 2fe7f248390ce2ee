"""The facts about a pair in the sidebar."""

import pytest
from streamlit.testing.v1 import AppTest

import malcom
from malcom.pairs import IN_DISTRIBUTION
from malcom_dashboard import registry
from tests.dashboard.own_files import write_own_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]

PAIR = """[model]
architecture = "resnet-8"
weights = "best.pt"
size = 28
mean = 0.13
std = 0.31
classes = {classes}
[data]
train = "digits"
test = "held"
"""


def draw():
    from malcom_dashboard import selection, sidebar

    pickers = sidebar.Pickers()
    pickers.begin()
    selection.current()
    pickers.finish([])


def facts():
    app = AppTest.from_function(draw, default_timeout=120).run()
    assert not app.exception
    return " ".join(str(getattr(element, "proto", "")) for element in app.sidebar)


@pytest.mark.parametrize(("classes", "has_accuracy"), [("abcdefgh", True), ("astuvwxy", False)])
def test_an_accuracy_is_shown_only_for_classes_that_the_network_knows(
    tmp_path, monkeypatch, classes, has_accuracy
):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    (path := write_own_files(tmp_path) / "pair.toml").write_text(PAIR.format(classes=list(classes)))
    for folder in [*tmp_path.glob("digits/*"), *tmp_path.glob("held/*")]:
        folder.rename(folder.with_name("abcdefgh"[int(folder.name)]))
    (tmp_path / "digits/a/empty.png").touch()
    pair = malcom.open_pair(path)
    registry.put_first([registry.entry_for(pair)])
    try:
        assert "<dt>Normal images</dt><dd>221</dd>" in facts()
        assert not list(tmp_path.glob("cache/features/*.safetensors"))  # The network has not run.
        pair.prepare(IN_DISTRIBUTION)
        shown = facts()
        assert "Calibration images" in shown and ("Test accuracy" in shown) == has_accuracy
        assert "<dt>Fitting images</dt><dd>160</dd>" in shown
    finally:
        registry.clear()
