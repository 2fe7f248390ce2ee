"""The lessons: their numbers against the core and plain formulas, and their words against their numbers."""

import html
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import malcom
from malcom.compression.quantizer import lloyd_max_steps
from malcom.data.generated import altered_set
from malcom.pairs import judging
from malcom.pairs.in_memory import pair_from_memory
from malcom_dashboard import pixels, words
from malcom_dashboard.components.cells import round_ticks
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.learn.compute import SHOWN_MISSES, Course, example_map, strong_on_object
from malcom_dashboard.pages.learn.figures import Plot, prose
from malcom_dashboard.pages.learn.lessons import (
    LESSONS,
    averaging,
    chain,
    confidence,
    fusion,
    hilbert,
    lloyd_max,
    lzw,
    mahalanobis,
    roc,
    tncd,
)
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
ODD = '<script>"&amp;" **b** {0}'


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def pair(own_cache):
    """Stripes, against static that is easy to tell from them and faint static that is not."""
    near, far = {"Faint": 0.99 * stripes(60, 5)[0] + 0.01 * static(60)}, {"Static": static(30)}
    return pair_from_memory(make_model(), stripes(150, 0), stripes(200, 1), far, near=near, mean=0, std=1)


def course(pair, *sets):
    return Course(pair, sets[0], sets, judging.usual_rate(pair))


def text(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def value(frame, name):
    return re.search(f'data-value="{name}"[^>]*>(.*?)<', frame.finding + "".join(frame.slots.values()))[1]


def everything(slide):
    frames = "".join(f.finding + "".join(f.slots.values()) for f in slide.frames)
    return slide.lead + slide.stage + frames + slide.question.answer


def right_choice(slide):
    return slide.question.choices[slide.question.right]


def assert_sound(slide):
    assert 0 <= slide.start < len(slide.frames) and 0 <= slide.question.frame < len(slide.frames)
    assert 0 <= slide.question.right < len(set(slide.question.choices)) > 1
    assert set(slide.stops or []) <= set(range(len(slide.frames)))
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
    "oblong maps, dead channels, two levels": lambda: {"model": network(3, (2, 9), -99.0), "levels": 2},
    "a handful of images": lambda: {"train": stripes(6, 0), "test": stripes(6, 1), "ood": {ODD: static(1)}},
    "odd names": lambda: {"classes": [f"{ODD}{number}" for number in range(3)], "levels": 16},
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ODD_PAIRS)
def test_every_lesson_holds_for_an_odd_pair(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        usual = {
            "model": network(3),
            "train": stripes(60, 0),
            "test": stripes(60, 1),
            "ood": {ODD: static(20)},
        }
        pair = pair_from_memory(**usual | ODD_PAIRS[kind](), layers=["1"], mean=0, std=1)
    slides = {name: lesson.build(course(pair, ODD)) for name, lesson in LESSONS.items()}
    for slide in slides.values():
        if not slide.typed:
            assert_sound(slide)
    assert ODD in text(everything(slides["confidence"]))
    if kind == "maps of one cell":
        assert right_choice(slides["averaging"]) == "Neither"
        assert text(slides["averaging"].frames[-1].finding).endswith("codes, as at the start.")


@pytest.mark.parametrize("row", [0, 7])
def test_the_chain_ends_in_the_pairs_own_verdicts(pair, row):
    followed = chain.follow(course(pair, "Faint"), row)
    for name, image, score in zip(("test", "Faint"), followed.pixels, followed.scores, strict=True):
        images = pair.pixels(name, range(len(pair.images(name))))
        (found,) = np.flatnonzero((images == image).all(axis=(1, 2, 3)))
        assert score == pair.scores("malcom", name)[found]
        assert (score > followed.threshold) == (judging.p_values(pair, "malcom", name)[found] <= 0.05)


@pytest.mark.parametrize(("lesson", "ood", "answer"), [("chain", "Static", "Yes"), ("recap", "Faint", "No")])
def test_the_chains_question_counts_the_flagged_images(pair, lesson, ood, answer):
    slide, flagged = LESSONS[lesson].build(course(pair, ood)), judging.p_values(pair, "malcom", ood) <= 0.05
    assert right_choice(slide) == answer
    assert f"flags {flagged.sum()} of {len(flagged)} such" in slide.question.answer


def test_answers_run_from_the_surest_to_the_least_sure(pair):
    frames = confidence.build(course(pair, "Static")).frames
    best = pair.features("Static").probabilities.max(axis=1)
    for frame, row in ((frames[0], best.argmax()), (frames[-1], best.argmin())):
        assert f"{words.percent(best[row])} sure" in frame.slots["image"]
    assert pixels.picture_url(pair.pixels("Static", [best.argmax()])[0]) in frames[0].slots["image"]
    assert f"{(best >= 0.9).sum()} of these 30" in frames[0].finding


def test_an_altered_image_that_keeps_its_class_is_not_shown_as_a_mistake():
    pair = malcom.open_pair("mnist", fit_size=200, limit=60)
    table, frames = pair.features("Blurred"), confidence.build(course(pair, "Blurred")).frames
    originals = [altered_set(pair.images("Blurred")).name(i) for i in table.indices]
    truth = {pair.images("test").name(i): label for i, label in enumerate(pair.labels("test"))}
    is_wrong = table.predictions != [truth[name] for name in originals]
    assert re.search(f"of these {is_wrong.sum()} .*not counting {(~is_wrong).sum()} ", frames[0].finding)
    wrong = set(map(pixels.picture_url, pair.pixels("Blurred", table.indices[is_wrong])))
    assert {re.search('src="(.*?)"', frame.slots["image"])[1] for frame in frames} <= wrong


def test_a_network_that_knows_more_classes_is_not_called_wrong(pair):
    assert "may even name" not in confidence.build(course(pair, "Static")).lead
    pretrained = pair_from_memory(make_model(), stripes(90, 0), None, {"Static": static(9)}, pretrained=True)
    assert "may even name" in confidence.build(course(pretrained, "Static")).lead


def test_shuffling_keeps_the_mean_and_adds_codes(pair):
    image, layer, channel = example_map(pair)
    values, row = image.maps[pair.layers[layer].name][channel], image.row
    column, slide = (
        row.columns(pair.layers[layer].name).start + channel,
        averaging.build(course(pair, "Static")),
    )
    assert all(np.array_equal(np.sort(it, None), np.sort(values, None)) for it in averaging.shuffled(values))
    assert {value(frame, "mean") for frame in slide.frames} == {f"{row.gap[0, column]:.3g}"}
    assert (
        int(value(slide.frames[0], "length")) == row.c_x[0, column] < int(value(slide.frames[-1], "length"))
    )
    assert right_choice(slide) == "The codes"


def test_the_example_map_is_strong_on_the_object():
    image = np.pad(np.full((4, 4, 1), 200), [(2, 2), (2, 2), (0, 0)])
    blob = image[::2, ::2, 0] / 200
    for shown in (image, 255 - image):
        assert strong_on_object(np.stack([blob, 1 - blob, 0 * blob]), shown).tolist() == [True, False, False]
    fashion = malcom.open_pair("fashion", fit_size=200, limit=60)
    example, layer, channel = example_map(fashion)
    values, is_object = example.maps[fashion.layers[layer].name][channel], example.pixels[..., 0] > 30
    assert values[is_object].mean() > values[~is_object].mean()


def test_the_scans_are_compared_only_where_they_differ(pair):
    first, *others = hilbert.build(course(pair, "Static")).frames
    assert "data-value" not in "".join(first.slots.values())
    for kind in ("patch", "step"):
        assert all(value(it, f"row-{kind}") != value(it, f"hilbert-{kind}") for it in others)


def test_scans_of_a_known_map():
    curve, rows = hilbert.Scan(4, "hilbert"), hilbert.Scan(4, "row")
    assert (curve.cells @ [4, 1]).tolist() == malcom.hilbert_order(4, 4).tolist()
    assert (curve.longest_step, curve.patch, rows.longest_step, rows.patch) == (1, "2 × 2", 3, "1 × 4")
    assert hilbert.resampled(np.arange(16.0).reshape(4, 4), 2).tolist() == [[2.5, 4.5], [10.5, 12.5]]
    for shape in [(1, 1), (5, 9), (28, 28)]:
        values = np.random.default_rng(0).random(shape)
        assert hilbert.resampled(values, 8).mean() == pytest.approx(values.mean())


def test_lloyd_max_settles_on_the_thresholds_that_the_pair_uses(pair):
    layer, channel, sample = lloyd_max.fullest_channel(pair)
    settled = lloyd_max_steps(sample)[-1]
    used = pair.tables.encoder().coders[layer].thresholds[channel]
    np.testing.assert_allclose(settled.thresholds, used, rtol=1e-6)
    assert value(lloyd_max.build(course(pair, "Static")).frames[-1], "error") == f"{settled.error:.3g}"


def test_the_questions_on_typed_text_follow_the_core():
    assert (right_choice(lzw.build()), right_choice(tncd.build())) == ("6", "Between 0 and 1")
    assert tncd.distance("abcdabcdabcdabcd", "a" * 16) == 0.9 and tncd.distance(*tncd.BEYOND_ONE) > 1


def test_distances_in_the_plane_follow_the_textbook_formula(pair):
    (column, model), train = mahalanobis.clearest_channel(pair, "Faint"), pair.features("train")
    fitting = np.column_stack([train.gap[:, column], train.tncd[:, column]])
    means = np.array([fitting[train.labels == label].mean(axis=0) for label in range(3)])
    inverse = np.linalg.inv(np.cov((fitting - means[train.labels]).T, bias=True))

    def squared(offsets):
        return np.einsum("ni,ij,nj->n", offsets, inverse, offsets)

    images = mahalanobis.measure(pair, "Faint", column, model)
    usual = np.median([image.distance for image in images if image.is_ood])
    frames = mahalanobis.build(course(pair, "Faint")).frames
    assert any("Though normal" in frame.finding for frame in frames)
    for image, frame in zip(images, frames, strict=True):
        distances = squared(image.point - means)
        assert (image.distance**2, image.nearest) == (pytest.approx(distances.min()), distances.argmin())
        ring = mahalanobis.ellipse(model, image.nearest, image.distance)
        np.testing.assert_allclose(squared(ring - means[image.nearest]), distances.min(), rtol=1e-6)
        assert value(frame, "distance") == f"{image.distance:.2f}"
        assert ("Though normal" in frame.finding) == (not image.is_ood and image.distance > usual)


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e9])
def test_the_threshold_runs_from_nothing_to_all(scale):
    random = np.random.default_rng(0)
    normal, ood = scale * random.chisquare(5, 300), scale * random.chisquare(9, 100)
    threshold = np.quantile(normal, 0.9)
    assert_sound(slide := roc.draw(normal, ood, threshold, "Set", 0.1))
    ends = [value(slide.frames[at], rate) for at in (0, -1) for rate in ("tpr", "fpr")]
    assert ends == ["0%", "0%", "100%", "100%"]
    assert value(slide.frames[slide.start], "missed") == str((ood <= threshold).sum())
    assert f">{malcom.evaluate(normal, ood).auroc:.1%}<" in slide.stage


@pytest.mark.parametrize(("shift", "price"), [(200, "Under 10%"), (70, "10 to 50%"), (0, "More")])
def test_the_price_of_a_strict_threshold_follows_the_scores(shift, price):
    normal = np.arange(1.0, 101)
    assert right_choice(roc.draw(normal, normal + shift, 95, "Set", 0.05)) == price


def test_fusion_starts_where_it_helps_and_says_where_it_hurts(pair, monkeypatch):
    gains = {"Loss": -0.2, "Tie": 0, "Small gain": 0.01, "Gain": 0.1}
    monkeypatch.setattr(
        type(pair),
        "metrics",
        lambda _, name, ood: SimpleNamespace(auroc=0.8 + gains[ood] * (name == "malcom-fused")),
    )
    slide = fusion.build(Course(pair, "Loss", list(gains), None))
    assert [(it.setting, text(it.finding).split()[1]) for it in slide.frames] == [
        ("Gain", "helps"),
        ("Small gain", "helps"),
        ("Tie", "ties"),
        ("Loss", "hurts"),
    ]
    assert right_choice(slide) == "Hurts"
    assert slide.question.answer.startswith("It helps on 2 of 4 sets, and hurts on 1.")
    assert fusion.Outcome(gain=0.5, fewer_misses=-3).verdict == "Fusion’s result is mixed."


def test_fusion_counts_misses_as_the_roc_lesson_does(pair):
    frames = {frame.setting: frame for frame in fusion.build(course(pair, "Static", "Faint")).frames}
    frame, curve = frames["Faint"], roc.build(course(pair, "Faint"))
    missed, by_fused = (judging.p_values(pair, name, "Faint") > 0.05 for name in ("malcom", "malcom-fused"))
    assert value(frame, "missed") == value(curve.frames[curve.start], "missed") == str(missed.sum())
    assert value(frame, "missed-by-fused") == str(by_fused.sum())
    gain = float(value(frame, "malcom-fused")[:-1]) - float(value(frame, "malcom")[:-1])
    assert frame.finding.endswith(f"{'gains' if gain > 0 else 'loses'} {abs(gain):.1f} points.")
    assert frames["Static"].finding.endswith("The AUROC stays as it is.")

    rows = {pixels.picture_url(image): row for row, image in enumerate(pair.pixels("Faint", range(60)))}
    examples = frame.slots["misses"].split('class="miss"')[1:]
    assert len(examples) == SHOWN_MISSES
    for example in examples:
        row, widths = rows[re.search('src="(.*?)"', example)[1]], re.findall("width:(.*?)%", example)
        assert missed[row] and (">flagged<" in example) == (sum(map(float, widths)) > 50) != by_fused[row]


@pytest.mark.parametrize(
    ("by_fused", "words"),
    [
        ([1, 0, 0, 0, 0], "1 of MALCOM’s 2 misses, and adds 0 of its own: 1 fewer"),
        ([1, 0, 1, 1, 1], "1 of MALCOM’s 2 misses, and adds 3 of its own: 2 more"),
        ([0, 0, 1, 1, 0], "2 of MALCOM’s 2 misses, and adds 2 of its own: as many"),
    ],
)
def test_the_words_on_fusion_follow_the_counts(by_fused, words):
    said = fusion.compare_misses(np.array([1, 1, 0, 0, 0], bool), np.array(by_fused, bool))
    assert text(said) == f"It catches {words} in all."


def test_markup_escapes_text_and_attributes_once():
    markup = tag("p.a.b", "<", [tag("i", "&")], data_x='"', title=None)
    assert markup == '<p class="a b" data-x="&quot;">&lt;<i>&amp;</i></p>'
    assert join(join("<")) == "&lt;" and prose("<b>{}</b>", "<{}>") == "<b>&lt;{}&gt;</b>"


def test_a_plot_puts_values_in_their_places():
    plot = Plot((10, 20), (0, 4))
    assert "left:50.00%;top:75.00%" in plot.pin(15, 1, "spot")
    assert 'd="M0,1000 1000,0"' in plot.line([(10, 0), (20, 4)], "red")
    assert list(round_ticks(0.05, 0.95).values()) == ["0.2", "0.4", "0.6", "0.8"]
