"""Collection without a browser: its colours, its refit, and what a visitor may not do."""

import warnings

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

import malcom
from malcom.collection.collection import Collection
from malcom.pairs.in_memory import pair_from_memory
from malcom.support.errors import MalcomError
from malcom.support.progress import silent
from malcom_dashboard import registry, server, visitor
from malcom_dashboard.pages.collection import browse, compute
from malcom_dashboard.pages.collection.new.compute import open_detector
from tests.core.toys import make_model, static, stripes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        warnings.simplefilter("ignore")
        yield pair_from_memory(
            make_model(), stripes(90, 0), stripes(60, 1), {"Static": static(40)}, mean=0, std=1
        )


@pytest.fixture
def visit(pair, tmp_path, monkeypatch):
    """`visit(**params)` draws the page. Its `.map` is what the map was last given."""
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path))
    monkeypatch.setattr(type(server.settings), "exposed", False)
    registry.put_first([registry.entry_for(pair)])

    def draw():
        from malcom_dashboard import navigation

        navigation.route()
        navigation.render("collection")

    def visit(**params):
        app = AppTest.from_function(draw, default_timeout=120)
        app.query_params.update(params)
        assert not [each.value for each in (*app.run().exception, *app.error)]
        return app

    monkeypatch.setattr(
        browse, "image_map", lambda points, _, **more: setattr(visit, "map", more | {"points": points})
    )
    yield visit
    registry.clear()
    visitor.forget_all()


def press(app, label):
    app = next(button for button in app.button if button.label == label).click().run()
    assert not [each.value for each in (*app.exception, *app.error)]
    return app


def text_of(app):
    return " ".join(str(getattr(element, "proto", "")) for element in app.main).replace("\\", "")


def test_the_map_has_the_ood_set_and_every_colour_and_source_follows_the_pair(visit, pair):
    visit()
    assert visit.map["colour"].value_counts().to_dict() == {"train": 90, "test": 60, "Static": 40}
    embedding = visit.map["points"]
    visit(colour="prediction", **{"from": pair.layers[0].name})
    assert visit.map["colour"][-40:].tolist() == [
        pair.classes[k] for k in pair.features("Static").predictions
    ]
    assert not np.allclose(visit.map["points"], embedding)
    visit(colour="score", detector="malcom", **{"from": "tncd"})
    assert np.array_equal(visit.map["colour"][-40:], pair.scores("malcom", "Static"))
    assert visit.map["colour"][:90].isna().all()  # the network was trained on these
    visit(colour="kind", select="kind-1", **{"with": "Uniform noise"})
    added = np.arange(190, len(visit.map["points"]))
    assert len(added) == len(pair.images("Uniform noise")) and np.isin(visit.map["selected"], added).all()
    assert set(visit.map["colour"].iloc[visit.map["selected"]]) == {"Kind 1"}


class Remembers(malcom.Scorer):
    def fit(self, table):
        self.seen_ = table.gap[:, -1].copy()
        return self

    def ood_score(self, table):
        return np.isin(table.gap[:, -1], self.seen_).astype(float)


def test_a_fitting_image_is_scored_by_a_fit_without_it():
    pair = pair_from_memory(make_model(), stripes(150, 0)[0], pretrained=True, mean=0, std=1)
    collection = Collection.of_pair(pair)
    rows = collection.rows_of(pair.images("train"))
    assert pair.scores(scorer := Remembers(), "train").all()
    assert (compute.scores(collection, pair, scorer, silent)[rows] == 0).all()


@pytest.mark.parametrize(
    "params",
    [
        {"lasso": "embedding_1*x"},
        {"lasso": "embedding_1*nan"},
        {"row": "190"},
        {"select": "<b>", "page": "99"},
    ],
    ids=str,
)
def test_a_bad_link_shows_all_images(visit, params):
    assert "All 190 images" in text_of(visit(**params))


def test_marking_a_kind_of_dropped_pictures_changes_verdicts_only_on_refit(visit, pair):
    press(visit(view="new"), "Try some examples")
    app = press(visit(select="new", **{"with": "uploads"}), "Normal")
    entry = registry.shared_entries()[registry.default_id()]
    assert list(entry.marks.read().values()) == ["normal"] * 6 and registry.open_entry(entry) is pair
    app = press(visit(view="marks"), "Refit")
    assert len(registry.open_entry(entry).images("train")) > len(pair.images("train"))
    assert all(
        each in text_of(app)
        for each in ("Refitted.", "Flagged before, and now fitted on", "Marked as normal: 6")
    )


@pytest.mark.parametrize("setting", ["read_only", "exposed"])
def test_a_visitor_can_neither_mark_nor_name_a_path(visit, pair, setting, monkeypatch):
    views = [
        {"row": "0"},
        {"lasso": "embedding_-99*-99*99*-99*0*999"},
        {"view": "findings"},
        {"view": "marks"},
        {"view": "new"},
    ]

    def controls():
        apps = [visit(**params) for params in views]
        return {each.label for app in apps for each in (*app.button, *app.text_input, *app.selectbox)}

    owners = {"Normal", "Ignored", "Mark as the class", "Refit", "The path of a folder of new images"}
    assert owners <= (allowed := controls())
    visitor.forget_all()
    monkeypatch.setattr(server.settings if setting == "read_only" else type(server.settings), setting, True)
    left = controls()
    assert (
        left < allowed and not left & owners and not any("path" in label or "Keep" in label for label in left)
    )


def test_an_uploaded_detector_gets_no_code_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom tests.core.toys import make_model as build"
    (tmp_path / "net.py").write_text(code)
    np.save(tmp_path / "images.npy", (255 * stripes(120, 0)[0].clamp(0, 1)).byte().numpy())
    (tmp_path / "pair.toml").write_text(
        '[model]\narchitecture = "net.py:build"\nsize = 16\nmean = 0\nstd = 1\n'
        '[data]\ntrain = "images.npy"\nnetwork_saw_train = false\n'
    )
    malcom.open_pair(tmp_path / "pair.toml").detector("mahalanobis").save(tmp_path / "saved")
    (tmp_path / "ran").unlink()
    for given in (
        [(name, (tmp_path / name).read_bytes()) for name in ("net.py", "saved")],
        tmp_path / "saved",
    ):
        with pytest.raises(MalcomError, match=r"builds its network by running net\.py"):
            open_detector(given, "cpu")
    assert not (tmp_path / "ran").exists()
