"""What the pages say of an image: by which detector, at which rate, and what they leave unsaid."""

import csv
import io
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from streamlit.testing.v1 import AppTest

from malcom.analysis import checkpoint_diff
from malcom.analysis.heat_maps import Picture, heat_map
from malcom.data.sets import ArraySet
from malcom.detectors.calibration import rate_in_words
from malcom.pairs import Pair, fitting, judging
from malcom.pairs.in_memory import pair_from_memory
from malcom.support.errors import MalcomWarning
from malcom_dashboard import look, registry, server, ui, visitor
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.pages.collection.new.compute import examples
from malcom_dashboard.pages.learn.compute import Course
from malcom_dashboard.pages.learn.lessons import LESSONS
from malcom_dashboard.shared import heat
from malcom_dashboard.shared.inspection import telling_channel
from tests.core.toys import make_model, static, stripes
from tests.dashboard.exported import unpacked

CLASSES = ["nematode", "tench", "abacus"]
IMAGE = {"set": "test", "image": "1"}
WHY, NEW = {"view": "why"}, {"view": "new"}
PAGES = [
    ("inspect", {"menu": "detectors"}),
    ("inspect", IMAGE | WHY | {"menu": "image"}),
    ("inspect", IMAGE | WHY | {"detector": "baseline"}),
    ("inspect", {"view": "what-if"}),
    ("inspect", {"view": "draw"}),
    ("collection", NEW),
    ("debug", {"view": "classes"}),
    *(("compare", {"view": view}) for view in ("threshold", "mistakes", "disagreements")),
    *(("learn", {"lesson": lesson}) for lesson in ("chain", "confidence", "mahalanobis", "roc", "fusion")),
    ("learn", {"lesson": "draw"}),
]
pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

VERDICT = "flags it|lets it pass|Looks normal|Out of distribution<|false alarms:|flagged by|flags the image"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    ood = {"Faint": 0.9 * stripes(30, 5)[0] + 0.1 * static(30)}
    usual = {"ood": ood, "classes": CLASSES, "mean": 0, "std": 1}
    unsure = make_model()
    unsure.head.weight.data /= 100
    unsure.head.bias.data /= 100
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        warnings.simplefilter("ignore", MalcomWarning)
        yield {
            "sound": pair_from_memory(make_model(), stripes(90, 0), stripes(120, 1), **usual),
            "no threshold": pair_from_memory(make_model(), stripes(150, 0), **usual),
            "no classes": pair_from_memory(unsure, stripes(150, 0)[0], pretrained=True, **usual),
        }
    registry.clear()


def draw(page):
    import streamlit as st

    from malcom.support import notes
    from malcom_dashboard import navigation, selection, sharing

    navigation.route()
    told = []
    with notes.collecting(told.append):
        navigation.render(page)
        sharing.offer(selection.current())
    st.text(" ".join(told))


def visit(pair, page, params):
    registry.clear()
    visitor.forget_all()
    registry.put_first([registry.entry_for(pair)])
    app = AppTest.from_function(draw, args=(page,), default_timeout=120)
    app.query_params.update(params)
    app.run()
    return press(app, "Try some examples") if page == "collection" else app


def press(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def text_of(app):
    assert not [each.value for each in (*app.exception, *app.error)]
    text = "\n".join(str(getattr(element, "proto", "")) for element in app.main)
    return re.sub("(?m)^js_content: .*", "", text).replace("\\", "")  # a script holds every wording


@pytest.fixture
def downloads(monkeypatch):
    """How to build each file that a page offers, by its suffix."""
    offered = {}
    monkeypatch.setattr(ui, "download", lambda _, name, build, **__: offered.update({name[-4:]: build}))
    return offered


@pytest.mark.slow
@pytest.mark.parametrize(("page", "params"), [("inspect", IMAGE), ("collection", NEW)], ids=str)
def test_every_page_leads_with_the_pairs_default_detector(pairs, page, params):
    pair = pairs["sound"]
    html = " ".join(each.proto.body for each in visit(pair, page, params).get("html"))
    first = re.search(">([^<>]*) (flags it|lets it pass)", html)
    assert first[1] == look.line(pair.default_detector).title != look.line("malcom").title


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "view"), [("inspect", "chain"), ("compare", "threshold"), ("collection", "new")]
)
def test_a_page_gives_the_rates_interval_and_names_a_scorer_that_is_missing(pairs, page, view):
    pair = pairs["sound"]
    text = text_of(visit(pair, page, {"view": view, "rate": "0.2", "detector": "outermost"}))
    assert rate_in_words(0.2, judging.calibration_count(pair)) in text
    assert re.search("outermost.* in this link is not on offer", text)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "params"), PAGES, ids=str)
def test_a_pair_without_a_threshold_gets_no_verdict(pairs, page, params):
    app = visit(pairs["no threshold"], page, params)
    assert not re.findall(VERDICT, text_of(app))
    if page != "debug":
        assert "network_saw_train" in " ".join(each.value for each in app.info).replace("\\", "")


@pytest.mark.slow
@pytest.mark.parametrize(("page", "params"), PAGES, ids=str)
def test_classes_that_mean_nothing_are_not_shown(pairs, page, params):
    assert not re.findall(
        "|".join([*CLASSES, r"class \d"]), text_of(visit(pairs["no classes"], page, params))
    )


def test_a_fitting_image_is_never_called_normal(pairs):
    text = text_of(
        visit(pairs["sound"], "inspect", {"set": "train", "order": "typical", "menu": "detectors"})
    )
    assert "was fitted on this image" in text and not re.search("Looks normal|lets it pass|>normal<", text)


def test_the_mahalanobis_lesson_numbers_no_class_that_it_cannot_name(pairs, monkeypatch):
    monkeypatch.setattr(judging, "predictions_matter", lambda _: False)
    slide = str(LESSONS["mahalanobis"].build(Course(pairs["sound"], "Faint", [], None)))
    assert re.search(r"group \d", slide) and not re.search(r"class \d", slide)


@pytest.mark.parametrize("params", [WHY, {"menu": "detectors"}], ids=str)
def test_another_detector_judges_the_same_image(pairs, params):
    def subject(app):
        return re.search(r"Faint #\d+", text_of(app))[0]

    def opening(**chosen):
        return subject(visit(pairs["sound"], "inspect", {"order": "usual", **chosen}))

    # Which detectors open on another image than the default does depends on the toy's training.
    first, titles = opening(), {"energy": "Energy", "mahalanobis": "Mahalanobis", "knn": "k-NN"}
    other = next(name for name in titles if opening(detector=name) != first)
    app = visit(pairs["sound"], "inspect", params | {"order": "usual"})
    assert subject(app) == first
    assert subject(app.selectbox(key="url-detector").set_value(other).run()) == first
    assert re.search(f"{titles[other]} (lets it pass|flags it)", text_of(app))


def test_the_chain_opens_on_the_layers_most_telling_channel_and_points_to_the_reasons(pairs):
    pair = pairs["sound"]
    layer = pair.layers[0].name
    top = telling_channel(pair, pair.features("test").take([1]), layer)
    assert f"Layer {layer}, channel {top}:" in text_of(visit(pair, "inspect", IMAGE))
    app = visit(pair, "inspect", IMAGE | {"detector": "energy"})
    assert "tNCD 0." in text_of(app) and "For the verdict of Energy, see" in text_of(app)


def test_inspect_opens_having_fitted_only_what_it_shows_and_drawn_no_chart(monkeypatch):
    pair = pair_from_memory(
        make_model(), stripes(90, 0), stripes(60, 1), {"Static": static(9)}, mean=0, std=1
    )
    fitted, fit = set(), fitting.fit_scorer
    monkeypatch.setattr(
        fitting, "fit_scorer", lambda it, *rest, **more: fitted.add(it.name) or fit(it, *rest, **more)
    )
    app = visit(pair, "inspect", {})
    text = text_of(app)
    # The softmax orders the images, and k-NN finds the nearest normal ones.
    assert fitted == {pair.default_detector, "baseline", "knn"}
    assert "malcom_story" in text and "malcom_chart" not in text and "malcom_gallery" not in text
    for short, spelt in {"LZW": "Lempel", "tNCD": "translated normalized compression distance"}.items():
        assert text.partition(short)[2].removeprefix("</b> (").startswith(spelt)
    assert text_of(press(app, "Other detectors")).count("data-detector") == len(fitted) == 8


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["no threshold", "no classes"])
def test_compare_opens_with_the_default_detector_and_claims_no_more_than_holds(pairs, kind, monkeypatch):
    offered = {}
    monkeypatch.setattr(ui, "download", lambda _, name, build, **__: offered.update({name: build}))
    text = text_of(visit(pairs[kind], "compare", {}))
    assert ("too high" in text) == (kind == "no threshold")
    rows = list(csv.DictReader(io.StringIO(offered["scores.csv"]())))
    assert list(rows[0])[5:-1] == ["baseline", "mahalanobis", "malcom", "malcom-fused"]
    assert any(row["prediction"] for row in rows) == (kind != "no classes")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sound", "no threshold"])
def test_the_csv_of_a_collection_reads_back_by_its_headings(pairs, kind, downloads):
    pair = pairs[kind]
    visit(pair, "collection", NEW | {"rate": "0.2"})
    rows = list(csv.DictReader(io.StringIO(downloads[".csv"]())))
    assert len(rows) == 6
    for row in rows:
        title, index = re.fullmatch(r"(.*) (\d+)\.png", row["path"]).groups()
        name, index = "Faint" if title == "Faint" else "test", int(index)
        assert row["prediction"] == CLASSES[pair.features(name).predictions[index]]
        scores = pair.scores(pair.default_detector, name)
        assert float(row["score"]) == pytest.approx(scores[index], abs=0.05 * np.ptp(scores))
        if kind == "sound":
            assert row["ood"] == str(float(row["p_value"]) <= 0.2).lower()
        else:
            assert row["ood"] == row["p_value"] == ""


@pytest.mark.slow
def test_the_csv_of_layer_health_reads_back_by_its_headings(pairs, downloads):
    from malcom_dashboard.pages.debug.health.compute import channel_health

    visit(pairs["sound"], "debug", {"view": "health"})
    rows = list(csv.DictReader(io.StringIO(downloads[".csv"]())))
    health = channel_health(pairs["sound"], "Faint").set_index(["layer", "channel"])
    assert len(rows) == len(health)
    for row in rows:
        own = health.loc[row["layer"], int(row["channel"])]
        for heading in ("auroc_gap", "auroc_tncd", "quantization_error"):
            assert float(row[heading] or "nan") == pytest.approx(own[heading], abs=1e-4, nan_ok=True)
        assert sum(float(row[key]) for key in row if key.startswith("share_of")) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("detector", "remark"), [("malcom", ""), ("patch-knn", "No place stands out.")])
def test_only_a_detector_that_judges_places_speaks_of_them(pairs, detector, remark):
    pair = pairs["sound"].variant(detectors=[detector])
    picture = Picture.of_pixels(pair.pixels("test", [pair.scores(detector, "test").argmin()])[0])
    cold = heat_map(pair.detector(detector), picture)
    assert cold.hot_share == 0
    assert heat.frame(cold, "image", True)["remark"] == remark


def test_what_changed_judges_at_the_rate_asked(pairs):
    pair = pairs["sound"]
    p_values = judging.p_values(pair, pair.default_detector, "test")
    for rate in (0.05, 0.4):
        answers = checkpoint_diff.answers(pair, pair.network, "test", 1000, rate=rate)
        assert answers["ood"].tolist() == (p_values <= rate).tolist()
    assert "ood" not in checkpoint_diff.answers(pairs["no threshold"], pair.network, "test", 9)


@pytest.mark.slow
def test_a_link_names_its_second_checkpoint_and_never_shows_another_network(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(server.Settings, "exposed", False)
    pair, weights = pairs["sound"], make_model().state_dict()
    for name, factor in ("broken.pt", torch.nan), ("negated.pt", -1):
        torch.save(weights | {"late.0.weight": factor * weights["late.0.weight"]}, tmp_path / name)

    def give(app, name):
        return app.text_input[0].input(str(tmp_path / name)).run()

    app = give(visit(pair, "debug", {"view": "changes", "rate": "0.4"}), "negated.pt")
    assert "at 40% false alarms" in text_of(app)
    app = press(give(press(app, "Choose another"), "broken.pt"), "The whole second network")
    link = dict(app.query_params)
    assert "holds NaN, in channel" in text_of(app) and str(tmp_path) not in str(link)

    other = visit(pair, "debug", link)
    assert "broken.pt" in other.warning[0].value.replace("\\", "") and "carry a signal" not in text_of(other)
    assert "holds NaN, in channel" in text_of(give(other, "broken.pt")) and not other.warning
    assert "is not the file in the link" in text_of(give(visit(pair, "debug", link), "negated.pt"))


def shared(app, downloads):
    press(app, "Share as one file")
    return unpacked(downloads["html"]())


def opened(content, label):
    """The option at which the first switch called `label` opens, of those that are drawn at once."""
    waiting = [content["views"][-1]["data"]["options"][1]["markup"]]
    for markup in waiting:
        for data in (content["views"][int(at)]["data"] for at in re.findall(r'data-view="(\d+)"', markup)):
            if "chosen" in data:
                if data["label"] == label:
                    return data["options"][data["chosen"]]
                waiting.append(data["options"][data["chosen"]]["markup"])
    raise AssertionError(f"No switch is called {label}.")


@pytest.mark.slow
def test_share_holds_what_the_screen_shows_and_is_never_stale(pairs, downloads):
    ood = {"Static": static(20), "Never opened": static(20, 3)}
    pair = pair_from_memory(make_model(), stripes(90, 0), stripes(120, 1), ood, mean=0, std=1)
    layer = pair.layers[-1].name
    app = visit(pair, "inspect", IMAGE | {"rate": "0.2", "layer": layer, "channel": "6"})
    most = int(re.search(r"up to (\d+) pictures", app.checkbox[-1].label)[1])
    content = shared(app, downloads)
    assert most / 3 < int(re.search(r"contains (\d+) pictures", content["body"])[1]) <= most
    assert [opened(content, label)["label"] for label in ("Layer", "Channel")] == [layer, "Channel 6"]
    assert opened(content, "Image")["label"].startswith("Test image #1 ")
    assert "at 20% false alarms" in str(content) and not re.search(r"\b5% false alarms", str(content))
    slides = content["views"][0]["data"]["slides"]
    assert [*slides, "draw"] == list(LESSONS)
    assert {frame["setting"] for frame in slides["fusion"]["frames"]} == set(pair.ood_sets) > set(ood)
    sliders = [view["data"] for view in content["views"] if view["name"] == "alarms"]
    assert {each["steps"][each["step"]]["label"] for each in sliders} == {"20%"}

    app.query_params["rate"] = "0.1"
    assert "at 10% false alarms" in str(shared(app.run(), downloads))
    assert ";base64," not in str(shared(app.checkbox[-1].uncheck().run(), downloads))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "unsaid"),
    [("no threshold", VERDICT), ("no classes", "|".join(CLASSES))],
    ids=["verdicts", "classes"],
)
def test_the_shared_file_leaves_unsaid_what_the_pages_do(pairs, kind, unsaid, downloads):
    content = str(shared(visit(pairs[kind], "inspect", {}), downloads))
    assert "AUROC" in content and not re.findall(unsaid, content)
    assert ("but no verdicts" in content) == (kind == "no threshold")


@pytest.mark.parametrize("ood", ["Static", "Spot"])
def test_an_example_picture_is_cropped_once(pairs, ood):
    sets = [ArraySet((255 * static(30, seed)).byte().permute(0, 2, 3, 1).numpy()) for seed in range(3)]
    plain = pair_from_memory(make_model(), *sets[:2], {"Static": sets[2]}, size=10, mean=0, std=1)
    pair = Pair(replace(plain.definition, preprocessing=replace(plain.preprocessing, resize=14)))
    drop = Drop(examples(pair, ood, 0)[0], 6)
    for place in range(6):
        title, index = re.fullmatch(r"(.*) (\d+)\.png", drop.images.name(place)).groups()
        expected = pair.pixels(ood if title == ood else "test", [int(index)])[0]
        assert np.abs(drop.seen(pair, place).astype(float) - expected).max() <= 1
