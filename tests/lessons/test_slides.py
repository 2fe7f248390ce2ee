"""The slides as pure functions: they hold for odd pairs and text, and their words follow their numbers."""

import html
import re

import numpy as np
import pytest
from torch import nn

from dashboard.charts.stage import Plot, round_ticks
from dashboard.lessons import averaging, confidence, fusion, hilbert, lloyd_max, lzw, mahalanobis, roc, tncd
from dashboard.markup import join, tag
from malcom.lessons import maps, scores
from malcom.lessons.confidence import overconfidence
from malcom.lessons.plane import plane
from malcom.lessons.strings import characters
from malcom.pairs.in_memory import pair_from_memory
from tests.core.toys import static, stripes

ODD = '<script>"&amp;" **b**'


def text(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def everything(slide):
    return slide.lead + slide.stage + "".join(f.finding + "".join(f.slots.values()) for f in slide.frames)


def assert_sound(slide):
    assert 0 <= slide.start < len(slide.frames)
    slots = set(re.findall('data-slot="(.*?)"', slide.stage))
    assert all(set(frame.slots) == slots and frame.finding for frame in slide.frames)
    markup = re.sub('src="[^"]*"', "", everything(slide))
    assert not re.search(r"<script|(?<![a-z])(nan|inf)(?![a-z])", markup)


def network(classes, kernel=3, bias=None):
    first = nn.Conv2d(3, 4, kernel)
    if bias is not None:
        first.bias.data[:2] = bias
    return nn.Sequential(first, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))


ODD_PAIRS = {
    "many classes, no labels": lambda: {
        "model": network(40),
        "train": stripes(90, 0)[0],
        "test": stripes(60, 1)[0],
    },
    "maps of one cell": lambda: {"model": network(3, kernel=12)},
    "oblong maps, dead channels": lambda: {"model": network(3, kernel=(2, 9), bias=-99.0)},
    "a handful of images": lambda: {"train": stripes(6, 0), "test": stripes(6, 1), "ood": {ODD: static(1)}},
    "two levels": lambda: {"levels": 2},
    "odd names": lambda: {"classes": [f"{ODD}{number}" for number in range(3)], "levels": 16},
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::malcom.MalcomWarning")
@pytest.mark.parametrize("kind", ODD_PAIRS)
def test_every_lesson_holds_for_an_odd_pair(kind, seeded):
    usual = {"model": network(3), "train": stripes(60, 0), "test": stripes(60, 1), "ood": {ODD: static(20)}}
    pair = pair_from_memory(**usual | ODD_PAIRS[kind](), layers=["1"], mean=0, std=1)
    source = maps.example(pair)
    slides = [
        confidence.draw(overconfidence(pair, ODD), pair.classes, ODD),
        averaging.draw(source, maps.shuffles(source)),
        hilbert.draw(source.map),
        lloyd_max.draw(maps.settling(pair)),
        mahalanobis.draw(plane(pair, ODD), pair.classes, ODD, 8),
        roc.draw(scores.sweep(pair.scores("malcom", "test"), pair.scores("malcom", ODD)), ODD),
        fusion.draw(scores.fusion(pair, [ODD])),
    ]
    for slide in slides:
        assert_sound(slide)
    assert ODD in text(everything(slides[0]))


@pytest.mark.parametrize("typed", ["", "a", " \t␣ ", "aaaaaaa", ODD, "שלום \u202eשלום", "👍🏽👍🏽👍", "İıI"])
def test_the_string_lessons_hold_for_any_text(typed):
    assert_sound(lzw.draw(characters(typed)))
    assert_sound(tncd.draw(characters(typed), characters("abc")))


def test_lzw_is_told_step_by_step():
    assert [text(frame.finding) for frame in lzw.draw("abab").frames[1:]] == [
        "a is in the dictionary, so read on.",
        "ab is new: write 0 for a, and learn ab as 2.",
        "ba is new: write 1 for b, and learn ba as 3.",
        "ab is in the dictionary, so read on.",
        "The text ends: write 2 for ab. 4 characters took 3 codes, so its LZW length is 3. "
        "Repeats made it shorter.",
    ]
    assert "shorter" not in lzw.draw("abcd").frames[-1].finding


def test_a_length_that_does_not_rise_is_not_said_to():
    flat = maps.Example(np.zeros((4, 4, 1)), "layer", 0, np.ones((4, 4)), np.arange(3.0), np.arange(16))
    finding = text(averaging.draw(flat, maps.shuffles(flat)).frames[-1].finding)
    assert finding.endswith("the LZW length is 6, as at the start.")


@pytest.mark.parametrize(
    ("aurocs", "rescued", "sentence"),
    [
        (
            (0.7, 0.9, 0.88),
            5,
            "20.0 points behind k-NN. Fusion gains 18.0 points on MALCOM alone, and flags 5 of",
        ),
        (
            (0.99, 0.9, 0.97),
            1,
            "no rival beats MALCOM. Fusion is not free: it costs 2.0 points, though it flags",
        ),
        ((0.9999, 1.0, 0.9998), 0, "no rival beats MALCOM. Fusion leaves the AUROC as it is."),
    ],
)
def test_the_words_on_fusion_follow_the_figures(aurocs, rescued, sentence):
    named = dict(zip(["malcom", "knn", "malcom-fused"], aurocs, strict=True))
    contest = scores.Contest("Set", "knn", named, 100, 9, 4, rescued, [])
    assert sentence in text(
        fusion.draw(scores.Fusion([["malcom"], ["knn"]], 0.05, 3.0, [contest])).frames[0].finding
    )


def test_markup_escapes_text_and_attributes_once():
    assert (
        tag("p.a.b", "<", [tag("i", "&")], data_x='"', title=None)
        == '<p class="a b" data-x="&quot;">&lt;<i>&amp;</i></p>'
    )
    assert join(join("<")) == "&lt;"


def test_a_plot_puts_values_in_their_places():
    plot = Plot((10, 20), (0, 4))
    assert "left:50.00%;top:75.00%" in plot.pin(15, 1, "spot")
    assert 'd="M0,1000 1000,0"' in plot.line([(10, 0), (20, 4)], "red")
    assert list(round_ticks(0.05, 0.95).values()) == ["0.2", "0.4", "0.6", "0.8"]
