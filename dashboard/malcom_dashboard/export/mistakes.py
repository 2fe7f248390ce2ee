"""The worst misses and false alarms in an exported file, each with its heat map and its reasons."""

from collections.abc import Sequence

import numpy as np

from malcom.analysis import heat_maps
from malcom.detectors.calibration import rate_in_words
from malcom.pairs import judging
from malcom_dashboard import look, words
from malcom_dashboard.components import heat_map, ledger
from malcom_dashboard.components.cells import Table
from malcom_dashboard.export.inspect import thumbnail
from malcom_dashboard.export.page import Option, Page, caption, headline, terms
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.compare.mistakes.compute import hardest_rows, operating_point
from malcom_dashboard.pages.inspect.why import figures
from malcom_dashboard.pages.inspect.why.compute import give_reasons
from malcom_dashboard.pages.learn.compute import plainly
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import heat, reasons, subjects, verdicts
from malcom_dashboard.shared.inspection import inspect_image
from malcom_dashboard.shared.subjects import Subject

PICTURE_SIDE = 384
TERMS = {
    "Heat map": "colour over the places that raise the score most",
    "Contribution": "how much one number, a GAP or a tNCD, adds to the score",
    "Usual range": "what 90% of normal images have. It is drawn as a grey band, with their middle value",
}
SCALED = {"Scaled": "a layer’s GAPs are divided by their overall size, so that only their proportions count"}


def section(page: Page, picked: Selection, count: int, detectors: Sequence[str], rate: float | None) -> Html:
    """Return up to `count` mistakes of each of `detectors` at `rate`; without one, the hardest images."""
    options = [
        Option(look.line(name).title, _mistakes(page, picked, name, count, rate)) for name in detectors
    ]
    return page.switch("Detector", options)


def _mistakes(page: Page, picked: Selection, detector: str, count: int, rate: float | None) -> Html:
    pair, ood = picked.pair, picked.ood
    intro = f"The detector here is {look.line(detector).title} ({plainly(detector)}). "
    if rate:
        point = operating_point(pair, detector, ood, rate)
        alarms = point.worst_false_alarms(max(count // 2, count - int(point.is_miss.sum())))
        worst = {"miss": (ood, point.worst_misses(count - len(alarms))), "false alarm": ("test", alarms)}
        intro += words.say(
            f"At a false-alarm rate of {rate_in_words(rate, judging.calibration_count(pair))}, it misses "
            f"{point.is_miss.sum():,} of {len(point.out_scores):,} OOD images and raises "
            f"{words.count(point.is_false_alarm.sum(), 'false alarm')} "
            f"among {len(point.in_scores):,} normal ones."
        )
    else:
        lowest = hardest_rows(pair, detector, ood, count - count // 2)
        worst = {"OOD": (ood, lowest), "normal": ("test", hardest_rows(pair, detector, "test", count // 2))}
        intro += "Some OOD images score low, and some normal ones high."
    if note := judging.attack_note(pair, [detector], [ood]):
        intro += f" {note}"
    options = []
    for kind, (name, rows) in worst.items():
        for index in pair.features(name).indices[rows].tolist():
            subject = subjects.from_set(picked, name, index)
            explained = _explained(page, picked, subject, detector, rate)
            options.append(Option(subject.name, explained, thumbnail(subject.pixels), kind))
    if not options:
        return tag("p.intro", intro)
    parts = getattr(judging.calibrated(pair, detector).scorer, "parts_", {})
    meanings = TERMS | (SCALED if "malcom-scaled" in (detector, *parts) else {})
    meanings |= {part.title: f"the part that measures {plainly(name)}" for name, part in parts.items()}
    return join(
        tag("p.intro", intro, " These are the worst."), terms(meanings), page.switch("Mistake", options)
    )


def _explained(page: Page, picked: Selection, subject: Subject, detector: str, rate: float | None) -> Html:
    pair, fitted = picked.pair, judging.fitted(picked.pair, detector)
    image = inspect_image(pair, subject.pixels, full=subject.full)
    picture = subjects.picture(picked, subject, PICTURE_SIDE)
    whole = give_reasons(pair, detector, image.row)
    verdict = verdicts.judge(pair, detector, np.array([whole.score.value]), rate)[0]
    locates = judging.calibrated(pair, detector).scorer.locates()
    warmth = (
        heat_maps.heat_map(fitted, picture, verdict.rate) if locates else heat_maps.HeatMap.blank(picture)
    )
    figure = {
        "frame": heat.frame(warmth, subject.name, locates),
        "legend": heat.legend(detector, locates, False, warmth.judges_places),
    }

    def table(title: str, shown: Table) -> Html:
        unlinked = shown._replace(rows=[row._replace(id=None, hint=None) for row in shown.rows])
        return join(tag("h3", title), page.mount(ledger.COMPONENT, ledger.view(unlinked)))

    sums, channels = [table("The score, against the usual", figures.score_table(whole, detector))], []
    sums.append(caption(figures.summary(whole)))
    if whole.inside:
        sums.append(table("By part", figures.parts_table(whole, with_summaries=False)))
    traced = [part for part in whole.inside.values() if part.suspects]
    inner = max(traced, key=lambda part: part.share or 0, default=whole)
    within = "" if inner is whole else f", in {figures.part_title(inner)}"
    if inner.blocks and (split := figures.split(inner, detector, subjects.shown_classes(pair))):
        sums += [table(f"By layer{within}", split[1]), caption(split[2])]
    if inner.suspects:
        top = figures.suspects_table(inner.suspects, image.maps)
        channels = [tag("div", table(f"The largest contributions{within}", top))]
    said = headline(verdict, subject.name, subjects.answer(pair, image.row))
    reason = reasons.of(pair, subject.pixels, image.row).html()
    where = tag("div", tag("h3", "The image"), page.mount(heat_map.COMPONENT, figure))
    return join(said, reason, tag("div.beside", where, tag("div", sums), channels))
