"""The slides as pure functions: they hold for odd pairs and text, and their words follow their numbers."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
from torch import nn

from malcom.pairs.in_memory import pair_from_memory
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.learn.compute import maps, scores
from malcom_dashboard.pages.learn.compute.plane import plane
from malcom_dashboard.pages.learn.lessons import (
    LESSONS,
    averaging,
    confidence,
    fusion,
    lzw,
    mahalanobis,
    roc,
    tncd,
)
from malcom_dashboard.pages.learn.lessons.common import Course
from malcom_dashboard.shared.stage import Plot, round_ticks
from tests.core.toys import static, stripes

ODD = '<script>"&amp;" **b**'


def text(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def everything(slide):
    frames = "".join(f.finding + "".join(f.slots.values()) for f in slide.frames)
    return slide.lead + slide.stage + frames + slide.question.answer


def assert_sound(slide):
    assert 0 <= slide.start < len(slide.frames) and 0 <= slide.question.frame < len(slide.frames)
    assert 0 <= slide.question.right < len(set(slide.question.choices)) > 1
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
    slides = {name: lesson.build(Course(pair, ODD, [ODD])) for name, lesson in LESSONS.items()}
    for slide in slides.values():
        if not slide.typed:
            assert_sound(slide)
    assert ODD in text(everything(slides["confidence"]))


def right_choice(slide):
    return slide.question.choices[slide.question.right]


def test_a_questions_answer_follows_the_numbers(pair):
    assert (right_choice(lzw.build()), right_choice(tncd.build())) == ("6", "Between 0 and 1")
    source = maps.example(pair)
    assert right_choice(averaging.draw(source, maps.shuffles(source))) == "The codes"
    flat = replace(source, map=np.ones_like(source.map))
    assert right_choice(averaging.draw(flat, maps.shuffles(flat))) == "Neither"
    normal = np.arange(1.0, 101)
    for shift, price in [(200, "Under 10%"), (70, "10 to 50%"), (0, "More")]:
        assert right_choice(roc.draw(scores.sweep(normal, normal + shift, 95), "Set", 0.05)) == price


def test_the_roc_and_fusion_lessons_count_the_same_misses(pair):
    first, second = (lesson.build(Course(pair, "Faint", ["Faint"])) for lesson in (roc, fusion))
    shown = [first.frames[first.start].finding, second.frames[0].slots["misses"]]
    missed = str((pair.p_values("malcom", "Faint") > 0.05).sum())
    assert [re.search('data-value="missed">(.*?)<', each)[1] for each in shown] == [missed, missed]


def test_a_network_that_knows_more_classes_is_not_called_wrong(pair):
    course = Course(pair, "Static", [])
    assert "may even name" not in confidence.build(course).lead
    pretrained = pair_from_memory(
        pair.definition.model, stripes(90, 0), None, {"Static": static(9)}, pretrained=True
    )
    assert "may even name a stranger rightly" in confidence.build(replace(course, pair=pretrained)).lead


def test_a_normal_image_that_lies_farthest_is_explained(pair):
    result = plane(pair, "Static")
    visits = [replace(visit, is_ood=place < 5) for place, visit in enumerate(result.visits)]
    frames = mahalanobis.draw(replace(result, visits=visits), pair.classes, "Static", 8).frames
    assert "Though normal" in frames[-1].finding and "Though normal" not in frames[4].finding


def test_a_length_that_does_not_rise_is_not_said_to():
    flat = maps.Example(np.zeros((4, 4, 1)), "layer", 0, np.ones((4, 4)), np.arange(3.0), np.arange(16))
    finding = text(averaging.draw(flat, maps.shuffles(flat)).frames[-1].finding)
    assert finding.endswith("it takes 6 codes, as at the start.")


@pytest.mark.parametrize(
    ("aurocs", "missed_by_fused", "sentence"),
    [
        ((0.7, 0.9, 0.88), 4, "adds 0 of its own: 5 fewer in all. The AUROC gains 18.0 points."),
        ((0.99, 0.9, 0.97), 12, "adds 8 of its own: 3 more in all. The AUROC loses 2.0 points."),
        ((0.9999, 1.0, 0.9998), 9, "adds 5 of its own: as many in all. The AUROC stays as it is."),
    ],
)
def test_the_words_on_fusion_follow_the_figures(aurocs, missed_by_fused, sentence):
    named = dict(zip(["malcom", "knn", "malcom-fused"], aurocs, strict=True))
    contest = scores.Contest("Set", "knn", named, 100, 9, missed_by_fused, 5, [])
    finding = fusion.draw(scores.Fusion(["malcom", "knn"], 0.05, 3.0, [contest])).frames[0].finding
    assert text(finding) == f"Fusion catches 5 of MALCOM’s 9 misses, and {sentence}"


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
