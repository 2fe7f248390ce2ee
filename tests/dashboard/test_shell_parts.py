"""The shell's parts, without a browser."""

import base64
import io
import itertools
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from streamlit.testing.v1 import AppTest

from malcom import MalcomError
from malcom.scorers import registry as detectors
from malcom.scorers.registry import USUAL
from malcom.support import notes
from malcom.support.memo import Memo
from malcom_dashboard import jobs, look, pixels, registry, server, visitor, words


def test_a_key_has_one_job_and_a_failed_one_can_be_tried_again():
    release, starts = threading.Event(), []

    def work(report):
        starts.append(1)
        release.wait(10)
        if len(starts) == 1:
            raise MalcomError("No luck.")
        return "done"

    first = jobs.start("one key", "Work", work)
    assert jobs.start("one key", "Work", work) is first
    release.set()
    with pytest.raises(MalcomError, match="No luck"):
        jobs.wait(first)
    assert [jobs.run("one key", "Work", work) for _ in range(2)] == ["done", "done"]
    assert len(starts) == 2


def test_the_time_left_follows_the_pace_of_the_present_step(monkeypatch):
    job = jobs.Job("key", "Work", keep=False)
    for now, step in [(0, ("Reading", 0, 10)), (500, ("Scoring", 0, 400)), (510, ("Scoring", 100, 400))]:
        monkeypatch.setattr(jobs.time, "monotonic", lambda now=now: now)
        job._report(*step)
    assert job.status() == (0.25, "**Work** · Scoring\\: 100 of 400 · about 30 s left")


def test_read_only_refuses_long_work_only(monkeypatch):
    monkeypatch.setattr(server.settings, "read_only", True)
    with pytest.raises(MalcomError, match="read-only"):
        jobs.start("long", "Work", lambda report: 1)
    assert jobs.run("short", "Work", lambda report: 1, long=False, keep=False) == 1


def test_a_warning_reaches_only_the_thread_that_caused_it():
    both_listen, heard = threading.Barrier(2), {"a": [], "b": []}

    def visit(name):
        with notes.collecting(heard[name].append):
            both_listen.wait(10)
            notes.warn(f"for {name}")
            both_listen.wait(10)

    threads = [threading.Thread(target=visit, args=(name,)) for name in heard]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert heard == {"a": ["for a"], "b": ["for b"]}


@pytest.mark.slow
def test_switching_references_frees_the_old_ones():
    entry = registry.entry_for("mnist")
    try:
        opened = [weakref.ref(registry.open_entry(entry, reference)) for reference in range(8)]
        assert sum(pair() is not None for pair in opened) == registry.MAX_OPEN - 1  # and the pair itself
        assert registry.open_entry(entry, 7) is opened[-1]()
    finally:
        registry.clear()


def test_a_bounded_memo_keeps_the_values_last_used():
    memo = Memo(2)
    assert [memo.get(key, key.upper) for key in "abac"] == list("ABAC")
    assert [memo.peek(key) for key in "abc"] == ["A", None, "C"]
    memo.resize(3)
    memo.get("d", str)
    memo.forget(lambda key: key == "c")
    assert [key for key in "abcd" if key in memo] == ["a", "d"]


def own_pair_page():
    import streamlit as st

    from malcom.support.paths import assets_folder
    from malcom_dashboard import registry, url

    if url.get("add"):
        registry.add_own(assets_folder() / "mnist.toml")
    st.text(" ".join(id_ for id_ in registry.visitors_entries() if id_.startswith("own-")))


@pytest.mark.parametrize("exposed", [False, True])
def test_without_a_cookie_only_the_machines_own_user_finds_their_pair_again(monkeypatch, exposed):
    def visit(**params):
        app = AppTest.from_function(own_pair_page, default_timeout=60)
        app.query_params.update(params)
        return app.run().text[0].value

    monkeypatch.setattr(server.Settings, "exposed", exposed)
    try:
        id_ = visit(add="1")
        assert id_.startswith("own-") and visit(pair=id_) == visit() == ("" if exposed else id_)
    finally:
        visitor.forget_all()


def widgets_page():
    import streamlit as st

    from malcom_dashboard import url

    st.session_state["values"] = (
        url.select("One", "one", {"a": "Same", "b": "Same"}, clears=("rate",)),
        url.multiselect("Some", "some", [1, 2, 3], [2], kind="multiselect"),
        url.number("Rate", "rate", 0.0, 1.0, 0.5),
        url.toggle("On", "on"),
    )


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, ("a", [2], 0.5, False)),
        ({"one": "b", "some": ["3", "1"], "rate": "0.25", "on": "1"}, ("b", [1, 3], 0.25, True)),
        ({"one": "Same", "some": "9", "rate": "nan", "on": "yes"}, ("a", [2], 0.5, False)),
        ({"some": "", "rate": "2"}, ("a", [], 0.5, False)),
    ],
)
def test_widgets_show_what_the_url_says_or_their_default(params, expected):
    app = AppTest.from_function(widgets_page, default_timeout=60)
    app.query_params.update(params)
    assert app.run().session_state["values"] == expected
    assert app.selectbox[0].options == ["Same", "Same (2)"]


def test_a_change_goes_into_the_url_and_clears_what_depends_on_it():
    app = AppTest.from_function(widgets_page, default_timeout=60)
    app.query_params["rate"] = "0.25"
    app.run().selectbox[0].set_value("b").run()
    assert app.session_state["values"] == ("b", [2], 0.5, False)
    assert list(app.query_params) == ["one"] and app.slider[0].value == 0.5


# Machado, Oliveira and Fernandes (2009), on linear RGB.
VISION = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


def cielab(colour, vision):
    shares = np.array(look.rgb(colour)) / 255
    linear = np.clip(
        np.array(vision) @ np.where(shares > 0.04, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92), 0, 1
    )
    x, y, z = np.cbrt(
        np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]) @ linear
    )
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    colours = [look.line(name).colour for name in USUAL]
    for palette in (colours, look.SYMBOL_COLOURS, (look.IN_COLOUR, look.OOD_COLOUR)):
        for pair in itertools.combinations(palette, 2):
            first, second = (cielab(colour, VISION[vision]) for colour in pair)
            assert np.linalg.norm(first - second) > 15, pair


def test_no_two_detectors_are_drawn_alike(monkeypatch):
    monkeypatch.setattr(detectors, "registered", {f"own{n}": detectors.find("energy") for n in range(5)})
    lines = {name: look.line(name) for name in detectors.names()}
    assert len({(line.colour, line.dash) for line in lines.values()}) == len(lines) > 20
    rivals = ("malcom", "odin", "gram", "mahalanobis-ensemble", "own0", "own1")
    assert len({lines[name].colour for name in rivals}) == len(rivals)


def test_the_shared_layout_keeps_a_figures_own():
    layout = look.figure([], x="Across", xaxis={"range": [0, 2]}, yaxis2={}, margin={"t": 3})["layout"]
    assert (layout["xaxis"]["range"], layout["xaxis"]["title"]["text"]) == ([0, 2], "Across")
    assert (layout["margin"]["t"], layout["margin"]["l"], layout["yaxis2"]["gridcolor"]) == (3, 8, look.GRID)


def test_only_one_file_goes_beyond_streamlits_public_interface():
    private = re.compile(r"data-test|data-stale|\.st[A-Z]\w+|(from|import) streamlit\.(?!typing\b)")
    files = [path for path in Path(look.__file__).parent.rglob("*") if path.suffix in (".py", ".js", ".css")]
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == ["internals.py"]


@pytest.mark.parametrize("colours", [1, 7, 256, 2000])
def test_pictures_arrive_unchanged(colours):
    random = np.random.default_rng(colours)
    image = random.integers(0, 256, (colours, 3), dtype=np.uint8)[random.integers(0, colours, (60, 70))]
    decoded = Image.open(io.BytesIO(base64.b64decode(pixels.png_url(image).split(",")[1])))
    assert np.array_equal(decoded.convert("RGB"), image)


def test_shrinking_averages_and_a_sprite_goes_row_by_row():
    assert pixels.shrink(np.arange(5.0).reshape(1, 1, 5), 3).tolist() == [[[0.5, 2.5, 4.0]]]
    sheet, columns, rows = pixels.sprite(np.arange(5).reshape(5, 1, 1, 1))
    assert (columns, rows, sheet[..., 0].tolist()) == (3, 2, [[0, 1, 2], [3, 4, 4]])


def test_rounding_never_crosses_the_threshold():
    assert words.percent(0.99999) == "99.9%"
    assert [words.p_value(p) for p in (0.0499, 0.05, 0.0501)] == ["0.050", "0.050", "0.051"]


def test_titles_that_differ_only_in_the_middle_stay_apart():
    titles = [f"resnet50_finetuned_{a}_energy_without_{b}_augmentation_final" for a in "xy" for b in "12"]
    short = words.told_apart([*titles, "MALCOM"])
    assert len(set(short)) == 5 and short[-1] == "MALCOM" and max(map(len, short)) <= 40
