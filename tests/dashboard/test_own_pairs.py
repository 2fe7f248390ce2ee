"""Your data, Compare and Video without a browser: what the form keeps, and what the pages say."""

import shlex
import sys
from dataclasses import replace

import pytest
from streamlit.testing.v1 import AppTest

import malcom
from malcom.analysis.pixel_metrics import pixel_metrics
from malcom.cli import main
from malcom.pairs import saved
from malcom.pairs.bare import DEFAULT_BACKBONE
from malcom_dashboard import registry, server, ui, visitor
from malcom_dashboard.pages.your_data import form
from malcom_dashboard.pages.your_data.compute import drafts
from tests.dashboard.own_files import write_own_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]
MODEL = '[model]\narchitecture = "resnet-8"\nweights = "best.pt"\nsize = 28\nmean = 0.13\nstd = 0.31\n'


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(server.Settings, "exposed", False)
    monkeypatch.setattr(form, "ARCHITECTURES", ["resnet-8", "torchvision:resnet18"])
    owner = visitor.Visitor(False)
    monkeypatch.setattr(visitor, "current", lambda: owner)
    yield write_own_files(tmp_path)
    registry.clear()


def draw(page):
    from malcom_dashboard import navigation, sidebar, ui

    navigation.route()
    pickers = sidebar.Pickers()
    pickers.begin()
    with ui.errors_as_sentences():
        navigation.render(page)
    pickers.finish([])


def visit(page, **params):
    app = AppTest.from_function(draw, args=(page,), default_timeout=300)
    app.query_params.update(params)
    return app.run()


def press(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def text_of(app):
    assert not [each.value for each in (*app.exception, *app.error)]
    return " ".join(str(getattr(each, "proto", "")) for each in (*app.main, *app.sidebar)).replace("\\", "")


def described(home, **paths):
    app = visit("your-data")
    app.selectbox("own-architecture").select("resnet-8")
    app.selectbox("own-preset").select("MNIST")
    for name, path in ({"weights": "best.pt", "train": "digits"} | paths).items():
        app.text_input(f"own-{name}-path").input(str(home / path))
    app.text_area("own-classes").input(", ".join("01234567"))
    return press(app, "Check")


def test_images_alone_get_the_default_network_but_only_after_a_click(home, monkeypatch):
    def refuse(file, **_):
        raise malcom.MalcomError(f"Asked for {file.architecture} with the weights {file.weights}")

    monkeypatch.setattr(drafts, "open_pair", refuse)
    app = visit("your-data").text_input("own-train-path").input(str(home / "digits")).run()
    assert f"Downloads the pretrained network {DEFAULT_BACKBONE}" in text_of(app).replace(":small[]", "")
    said = press(app, "Check").error[0].value.replace("\\", "").replace(":small[]", "")
    assert said == f"Asked for {DEFAULT_BACKBONE} with the weights None"


def test_a_mistyped_size_is_refused_below_the_form(home):
    app = visit("your-data").selectbox("own-preset").select(form.OTHER).run()
    app.text_input("own-size").input("large")
    assert "size must be whole numbers" in press(app, "Check").error[0].value


def test_one_folder_without_classes_waits_for_a_choice_of_detector(home):
    def fit_button(app):
        return next(button for button in app.button if button.label == "Fit the detector")

    (flat := home / "flat").mkdir()
    for path in home.glob("digits/*/*.png"):
        (flat / path.name).write_bytes(path.read_bytes())
    (flat / "empty.png").touch()
    app = described(home, train="flat")
    assert "skips unreadable files" in text_of(app) and "Skipped in the sample" in text_of(app)
    assert app.radio[0].value is None and fit_button(app).disabled
    app.radio[0].set_value("malcom-fused").run()
    assert app.radio[0].value == "malcom-fused" and not fit_button(app).disabled
    assert "is ready" in text_of(press(app, "Fit the detector"))


def test_a_pair_without_a_threshold_says_plainly_what_it_lacks(home):
    app = press(press(described(home), "Yes, it was trained on them"), "Fit without verdicts")
    text = text_of(app)
    assert "is ready" in text and "Add test images" in text and "Test accuracy" not in text
    assert main(shlex.split(app.code[-1].value)[1:]) == 0
    other = visit("inspect", pair=saved.ids()[0])
    assert [each.value for each in other.info] == [each.value for each in app.info]
    assert "needs test images" in other.info[0].value and "`" not in other.info[0].value
    assert "Add test images" in text_of(other) and "Test accuracy" not in text_of(other)

    assert "OOD images that score lowest" in text_of(visit("compare", view="mistakes", pair=saved.ids()[0]))

    app.text_input("own-test-path").input(str(home / "held")).run()
    assert app.text_area("own-classes").value  # It is still the same network.


def test_the_detector_has_the_rate_asked_and_the_next_pair_inherits_no_names(home, monkeypatch):
    offered = {}
    monkeypatch.setattr(ui, "download", lambda label, _, build, **__: offered.update({label[:8]: build}))
    app = described(home, test="held")
    assert "near copies" in text_of(app) and app.radio[0].value == "malcom-fused"
    app = press(app, "Fit the detector")
    assert "Test accuracy" in text_of(app)
    app.query_params["rate"] = "0.2"
    assert "at 20% false alarms" in text_of(app.run())
    (home / "downloaded").write_bytes(offered["Detector"]())
    assert main([*shlex.split(app.code[-1].value)[1:], "--out", str(home / "fitted")]) == 0
    assert [malcom.load(home / name).false_alarm_rate_ for name in ("downloaded", "fitted")] == [0.2, 0.2]

    app.selectbox("own-architecture").select("torchvision:resnet18").run()
    assert not app.text_area("own-classes").value and app.text_input("own-test-path").value
    app.text_input("own-train-path").input(str(home / "pictures")).run()
    assert not app.text_input("own-test-path").value


def test_the_leaderboards_caption_counts_the_sets_of_its_means(home):
    for folder, source, places in [
        ("train/good", "digits", slice(60)),
        ("test/good", "held", slice(40)),
        ("test/bent", "held", slice(40, 50)),
        ("test/torn", "held", slice(50, 60)),
    ]:
        (target := home / "parts" / folder).mkdir(parents=True)
        for path in sorted((home / source).glob("*/*"))[places]:
            (target / path.name).write_bytes(path.read_bytes())
    (home / "parts.toml").write_text(f'{MODEL}[data]\ntrain = "parts"\n')
    pair = malcom.open_pair(home / "parts.toml")
    pair.prepare()
    assert {"all defects", "bent", "torn"} < set(pair.ood_sets)
    registry.put_first([registry.entry_for(pair)])
    caption = f"Mean AUROC on {len(pair.ood_sets) - 2} defect sets (not counting 2 sets"
    assert caption in text_of(visit("compare", detector="malcom"))


def test_pixel_aurocs_that_need_the_network_wait_for_a_click(home):
    (home / "digits.toml").write_text(f'{MODEL}[data]\ntrain = "digits"\ntest = "held"\n')
    pair = malcom.open_pair(home / "digits.toml")
    registry.put_first([registry.entry_for(pair)])
    defect = pair.sets.spare_defects[0]
    app = visit("compare", detector=["baseline", "malcom"], ood=defect)
    assert "No heat map: Baseline" in text_of(app)
    table = text_of(press(app, "Fill in the missing ones")).partition("Pixel AUROC by OOD set")[2]
    metrics = pixel_metrics(pair.variant(defects=[defect]), ["malcom"], [defect])["malcom", defect]
    for value, shown in zip(metrics, table.split("AUPRO by OOD set"), strict=True):
        assert f'"{100 * value:.1f}"' in shown


def test_video_takes_no_folder_from_a_remote_visitor_and_a_classroom_trains_nothing(home, monkeypatch):
    monkeypatch.setattr(server.Settings, "exposed", True)
    monkeypatch.setattr(server, "settings", replace(server.settings, read_only=True))
    monkeypatch.setattr("malcom_dashboard.pages.video.compute.demo_stills", lambda _: {})
    app = visit("video", footage="folder", folder=str(home))
    assert "synthetic sites" in text_of(app) and not app.text_input
    assert next(button for button in app.button if button.label == "Train").disabled


def test_without_the_video_extra_the_page_says_how_to_install_it(home, monkeypatch):
    for name in "av", "flwr", "skimage":
        monkeypatch.setitem(sys.modules, name, None)
    app = visit("video")
    assert "av, flwr, scikit-image not found" in app.info[0].value and ".[video]" in app.code[0].value
