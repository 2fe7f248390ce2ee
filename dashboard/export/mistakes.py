"""The worst misses and false alarms in an exported file, each with its heat map and its reasons."""

from dashboard import look, words
from dashboard.charts import heat
from dashboard.charts import reasons as charts
from dashboard.charts.cells import Table
from dashboard.components import heat_map, ledger
from dashboard.export.inspect import thumbnail
from dashboard.export.page import Option, Page, caption, terms
from dashboard.lessons.common import plainly
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from dashboard.views import subjects
from dashboard.views.subjects import Subject
from malcom.analysis import heat_maps
from malcom.analysis.inspection import calibrated, inspect_image
from malcom.analysis.mistakes import operating_point
from malcom.analysis.reasons import give_reasons

PICTURE_SIDE = 384
TERMS = {
    "Heat map": "colour over the places that raise the score most",
    "Contribution": "how much one number, a GAP or a tNCD, adds to the score",
    "Usual range": "what 90% of normal images have. It is drawn as a grey band, with their middle value",
}
SCALED = {"Scaled": "a layer’s GAPs are divided by their overall size, so that only their proportions count"}


def section(page: Page, picked: Selection, count: int) -> Html:
    """Return up to `count` mistakes each of MALCOM and of the pair's default detector."""
    names = dict.fromkeys([picked.own_detector or "malcom", "malcom", picked.pair.default_detector])
    options = [Option(look.line(name).title, _mistakes(page, picked, name, count)) for name in names]
    return page.switch("Detector", options)


def _mistakes(page: Page, picked: Selection, detector: str, count: int) -> Html:
    pair = picked.pair
    point = operating_point(pair, detector, picked.ood, pair.usual_rate())
    alarms = point.worst_false_alarms(max(count // 2, count - int(point.is_miss.sum())))
    worst = {"miss": (picked.ood, point.worst_misses(count - len(alarms))), "false alarm": ("test", alarms)}
    options = []
    for kind, (name, rows) in worst.items():
        for index in pair.features(name).indices[rows].tolist():
            subject = subjects.from_set(picked, name, index)
            explained = _explained(page, picked, subject, detector)
            options.append(Option(subject.name, explained, thumbnail(subject.pixels), kind))
    intro = (
        f"The detector here is {look.line(detector).title} ({plainly(detector)}). Set to flag "
        f"{words.percent(point.rate)} of normal images, it misses {point.is_miss.sum():,} of "
        f"{len(point.out_scores):,} OOD images and raises "
        f"{words.count(point.is_false_alarm.sum(), 'false alarm')} "
        f"among {len(point.in_scores):,} normal ones."
    )
    if not options:
        return tag("p.intro", intro)
    parts = getattr(calibrated(pair, detector), "parts_", {})
    meanings = TERMS | (SCALED if "malcom-scaled" in (detector, *parts) else {})
    meanings |= {part.title: f"the part that measures {plainly(name)}" for name, part in parts.items()}
    return join(
        tag("p.intro", intro, " These are the worst."), terms(meanings), page.switch("Mistake", options)
    )


def _explained(page: Page, picked: Selection, subject: Subject, detector: str) -> Html:
    pair, fitted = picked.pair, calibrated(picked.pair, detector)
    image, picture = inspect_image(pair, subject.pixels), subjects.picture(picked, subject, PICTURE_SIDE)
    whole, p = give_reasons(pair, detector, image.row), float(fitted.p_value_table(image.row)[0])
    locates = fitted.locates()
    warmth = heat_maps.heat_map(fitted, picture) if locates else heat_maps.HeatMap.blank(picture)
    figure = {
        "frame": heat.frame(warmth, subject.name, locates),
        "legend": heat.legend(detector, locates, False),
    }

    def table(title: str, shown: Table) -> Html:
        unlinked = shown._replace(rows=[row._replace(id=None, hint=None) for row in shown.rows])
        return join(tag("h3", title), page.mount(ledger.COMPONENT, ledger.view(unlinked)))

    sums, channels = [table("The score, against the usual", charts.score_table(whole, detector))], []
    if whole.inside:
        sums.append(table("By part", charts.parts_table(whole, with_summaries=False)))
    inner = next((part for part in whole.inside.values() if part.suspects), whole)
    within = "" if inner is whole else f", in {charts.part_title(inner)}"
    if inner.blocks:
        sums += [
            table(f"By layer{within}", charts.blocks_table(inner)),
            caption(charts.about_blocks(inner, pair.classes)),
        ]
    if inner.suspects:
        channels = [
            tag(
                "div",
                table(
                    f"The largest contributions{within}", charts.suspects_table(inner.suspects, image.maps)
                ),
            )
        ]
    answer = join(subjects.answer(pair, image.row), " ", charts.summary(whole))
    return join(
        charts.headline(detector, p, pair.usual_rate(), subject.name, answer),
        tag(
            "div.beside",
            tag("div", tag("h3", "The image"), page.mount(heat_map.COMPONENT, figure)),
            tag("div", sums),
            channels,
        ),
    )
