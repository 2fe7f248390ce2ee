"""Three parts about one detector on one OOD set. A click on an image opens its explanation in Inspect."""

import numpy as np
import streamlit as st

from malcom.pairs import fitting, judging
from malcom_dashboard import look, navigation, pixels, ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.pages.compare import widgets
from malcom_dashboard.pages.compare.mistakes import alarms, compute, figures
from malcom_dashboard.pages.compare.mistakes.figures import Box
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import reasons, subjects, verdicts

VIEWS = ("threshold", "mistakes", "disagreements")
IMAGES_SHOWN = 18
GROUPS = {"first": (True, False), "second": (False, True), "both": (True, True), "neither": (False, False)}
"""Whether each of two detectors flags the images of a group."""
AXES = ("x", "y")
CLICK_REACH = 1.5  # percentage points around a clicked dot


def show(picked: Selection, view: str) -> None:
    """Draw `view`, which is one of `VIEWS`, for the URL's detector."""
    has_threshold, other = picked.check_threshold(), None
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        detector = verdicts.pick_detector(picked, "Detector", width=206)
        if has_threshold and view == "disagreements":
            verdicts.note_missing({url.get("against")} - picked.detectors.keys())
            others = {name: title for name, title in picked.detectors.items() if name != detector}
            other = url.select("Against", "against", others, width=206)
        if has_threshold and view != "threshold":
            rates = {rate: words.rate(rate) for rate in picked.rates}
            url.select("False alarms", "rate", rates, picked.rate, width=100)
    shown = [detector, other] if other else [detector]
    picked.require(shown, "test", picked.ood)
    widgets.attack_note(picked, shown, [picked.ood])
    if not has_threshold:
        _hardest(picked, detector)
    elif other:
        _disagreements(picked, detector, other)
    else:
        (_threshold if view == "threshold" else _mistakes)(picked, detector)


def _threshold(picked: Selection, detector: str) -> None:
    pair, ood, rates, current = picked.pair, picked.ood, picked.rates, picked.rate

    def scene() -> dict[str, object]:
        points = [compute.operating_point(pair, detector, ood, rate) for rate in rates]
        drawn = figures.alarm_scene(detector, points, judging.calibration_count(pair, detector))
        return drawn | {"helpedToSet": fitting.calibrates_on_test(pair.tables, detector)}

    shown = picked.remember(("alarm scene", detector, ood), scene) | {"step": rates.index(current)}
    by_step = {str(step): rate for step, rate in enumerate(rates)}
    alarms.COMPONENT("alarms", shown, step=lambda step: url.update(rate=by_step.get(step, current)))
    ui.caption("The rate that you set here holds for the verdicts on every page.")


def _mistakes(picked: Selection, detector: str) -> None:
    point = compute.operating_point(picked.pair, detector, picked.ood, picked.rate)
    missed = words.say(f"Misses: {point.is_miss.sum():,} of {len(point.is_miss):,} OOD images pass")
    flagged = words.say(
        f"False alarms: {point.is_false_alarm.sum():,} of {len(point.is_false_alarm):,} normal images"
    )
    sides = [
        (missed, picked.ood, "misses", point.worst_misses(IMAGES_SHOWN), point.is_miss),
        (flagged, "test", "false-alarms", point.worst_false_alarms(IMAGES_SHOWN), point.is_false_alarm),
    ]
    for column, (title, name, key, rows, is_wrong) in zip(st.columns(2, gap="medium"), sides, strict=True):
        with column.container(gap="xsmall"):
            st.subheader(title)
            if len(rows):
                ui.caption(f"The worst first. {_how_to_click(picked)}")
                _gallery(picked, name, rows, detector, key, title)
                _rates_by_class(picked, name, is_wrong, key)


def _hardest(picked: Selection, detector: str) -> None:
    """Without a threshold there are no mistakes, only images at the wrong end of the scores."""
    titles = {
        picked.ood: words.say("OOD images that score lowest"),
        "test": words.say("Normal images that score highest"),
    }
    for column, (name, title) in zip(st.columns(2, gap="medium"), titles.items(), strict=True):
        with column.container(gap="xsmall"):
            st.subheader(title)
            rows = compute.hardest_rows(picked.pair, detector, name, IMAGES_SHOWN)
            _gallery(picked, name, rows, detector, "highest" if name == "test" else "lowest", title)
    ui.caption(_how_to_click(picked))


def _how_to_click(picked: Selection) -> str:
    predictions = "Under each is the network's prediction. " * judging.predictions_matter(picked.pair)
    return f"{predictions}Point at one for how it looks, or click it to see why."


def _gallery(picked: Selection, name: str, rows: np.ndarray, detector: str, key: str, label: str) -> None:
    """Draw `rows` of the table of the set `name`, and leave for Inspect if one was clicked."""
    pair, table = picked.pair, picked.pair.features(name).take(rows)
    indices, classes = table.indices.tolist(), subjects.guesses(pair, table)
    judged = verdicts.judge(pair, detector, pair.scores(detector, name)[rows], verdicts.asked_rate(picked))
    reasons.prepare(picked)
    whole, captions = pair.pixels(name, indices), classes if any(classes) else None
    looks, images = reasons.sentences(pair, whole), pixels.shrink(whole, subjects.THUMBNAIL_SIDE)
    titles = list(map("{}. {} {}".format, map(words.taken_for, indices, classes), judged, looks))
    index = gallery(images, indices, key=key, label=label, titles=titles, captions=captions, size=51)
    if index is not None:
        order = "unusual" if name == "test" else "usual"
        navigation.go("inspect", view="why", set=name, image=index, detector=detector, order=order)


def _rates_by_class(picked: Selection, name: str, is_wrong: np.ndarray, key: str) -> None:
    """Draw the rates by true class, and by predicted class too if the set has few classes or none."""
    pair, colour = picked.pair, look.IN_COLOUR if name == "test" else look.OOD_COLOUR
    table, (truth, names) = pair.features(name), subjects.true_classes(picked, name)
    groupings = [] if truth is None else [("class", truth[table.indices], names)]
    groupings += [("prediction", table.predictions, pair.classes)] * judging.predictions_matter(pair)
    shown = 0
    for by, labels, classes in groupings:
        rates = compute.rates_by_class(labels, is_wrong)
        if rates and shown < figures.MAX_CLASSES // 2:
            ledger(figures.class_rates(rates, classes, f"Rate by {by}", colour), key=f"{key}-by-{by}")
            shown += len(rates)


def _disagreements(picked: Selection, first: str, second: str) -> None:
    asked = (first, second, picked.ood, picked.rate)
    both = picked.remember(("disagreement", *asked), lambda: compute.disagreement(picked.pair, *asked))
    titles = words.told_apart([look.line(name).title for name in (first, second)])
    left, right = st.columns(2, gap="medium")
    with right.container(gap="xsmall"):
        box, rows = _pick_images(both, *map(words.markdown, titles))
        for is_ood, name, kind in [
            (True, picked.ood, words.say("OOD")),
            (False, "test", words.say("normal")),
        ]:
            own = rows[both.is_ood[rows] == is_ood]
            more = f", the clearest {IMAGES_SHOWN} shown" if len(own) > IMAGES_SHOWN else ""
            st.markdown(f"**{words.count(len(own), f'{kind} image')}**{more}")
            if len(own):
                in_table = own[:IMAGES_SHOWN] - is_ood * np.count_nonzero(~both.is_ood)
                _gallery(picked, name, in_table, first, f"chosen-{kind.lower()}", f"The chosen {kind} images")
        ui.caption(_how_to_click(picked))
    with left:
        sentence = (
            "Each image by its rank under both detectors; past a dashed line, that detector flags it. "
            "Drag a box, or click a dot, to see the images there."
        )
        if max(np.bincount(both.is_ood)) > figures.MAX_DOTS:
            sentence += f" Up to {figures.MAX_DOTS:,} of each set are drawn; a box counts them all."
        figure = figures.scatter(both, titles, box)
        ui.chart(figure, sentence, key="disagreement", on_point=_choose_point, on_box=_choose_box)


def _pick_images(both: compute.Disagreement, first: str, second: str) -> tuple[Box, np.ndarray]:
    """Return the chosen part of the scatter and its rows. The detectors' titles are given as Markdown."""
    titles = {"first": f"Only {first}", "second": f"Only {second}", "both": "Both", "neither": "Neither"}
    group = url.select("Flagged by", "group", titles | {"box": "Pick a box"}, kind="pills", clears=AXES)
    if group != "box":
        flags = zip(GROUPS[group], both.limits, strict=True)
        x, y = ((limit, 100.0) if is_flagged else (0.0, limit) for is_flagged, limit in flags)
        return (x, y), both.with_verdicts(*GROUPS[group])
    x, y = map(_url_range, AXES)
    for column, axis, title, ends in zip(st.columns(2), AXES, (first, second), (x, y), strict=True):
        st.session_state[key := f"box-{axis}"] = ends
        label = f"Rank under {title}"
        column.slider(label, 0.0, 100.0, step=0.5, format="%g%%", key=key, on_change=_slide, args=(axis,))
    return (x, y), both.within(x, y)


def _url_range(axis: str) -> tuple[float, float]:
    try:
        low, high = map(float, url.get(axis).split("-"))
    except ValueError:
        return 0.0, 100.0
    return (low, high) if 0 <= low <= high <= 100 else (0.0, 100.0)


def _slide(axis: str) -> None:
    _choose_box({axis: st.session_state[f"box-{axis}"]})


def _choose_point(point: dict[str, float]) -> None:
    _choose_box({axis: (point[axis] - CLICK_REACH, point[axis] + CLICK_REACH) for axis in AXES})


def _choose_box(box: dict[str, tuple[float, float]]) -> None:
    """Put the ranges in the URL, widened to the sliders' half steps."""

    def as_text(ends: tuple[float, float]) -> str:
        low, high = np.clip([np.floor(2 * min(ends)) / 2, np.ceil(2 * max(ends)) / 2], 0, 100)
        return f"{abs(low):g}-{high:g}"

    url.update(group="box", **{axis: as_text(box[axis]) for axis in AXES if axis in box})
