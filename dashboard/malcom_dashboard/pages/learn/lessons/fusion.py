"""Where MALCOM is outdone, and what the fused detector does there."""

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers.fused import FusedScorer
from malcom.scorers.registry import USUAL
from malcom_dashboard import look
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import SHOWN_MISSES, Course, Needs, evenly_ranked, plainly
from malcom_dashboard.pages.learn.figures import bar, key, picture, prose, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared.inspection import threshold_at
from malcom_dashboard.shared.verdicts import part_colour

TITLE = "Where MALCOM fails, and how fusion helps"
NEEDS = Needs.EVERY_SET
LEAD = prose(
    "A method that flags OOD images is a <b>detector</b>. MALCOM notices unusual texture more readily than "
    "unusual meaning. <b>Fusion</b> asks several detectors how surprised they are, and joins their answers "
    "into one score."
)
FUSED = "malcom-fused"
RIVALS = [name for name in USUAL if name not in ("malcom", FUSED)]
GAUGE = 2.0
"""The length of a miss's bar, in thresholds."""


def build(course: Course) -> Slide:
    """Return the slide with a frame for each OOD set, first the one where MALCOM is farthest behind."""
    pair, rate, frames = course.pair, course.rate, []
    aurocs = {ood: _aurocs(pair, ood) for ood in course.ood_sets}
    for ood in sorted(aurocs, key=lambda ood: -np.diff([*aurocs[ood].values()])[0]):
        # As printed, so that the words can be checked against the figures.
        gain = round(100 * aurocs[ood][FUSED], 1) - round(100 * aurocs[ood]["malcom"], 1)
        change = f"{'gains' if gain > 0 else 'loses'} {abs(gain):.1f} points" if gain else "stays as it is"
        finding, slots = join(f"The AUROC {change}."), {"aurocs": _auroc_bars(ood, aurocs[ood])}
        if rate:
            missed, by_fused = (judging.p_values(pair, name, ood) > rate for name in ("malcom", FUSED))
            finding = join(compare_misses(missed, by_fused), " ", finding)
            slots["misses"] = _misses(course, ood, rate, missed, by_fused)
        frames.append(Frame(ood, finding, slots))
    last = len(frames) - 1
    if rate:
        before, after = missed.sum(), by_fused.sum()
        choices = {"Fewer": after < before, "As many": after == before, "More": True}
        answer = f"It misses {after:,}, and MALCOM {before:,}."
        asked = question("Does fusion miss fewer on the last set?", choices, answer, last)
    else:
        choices = {"Higher": gain > 0, "The same": not gain, "Lower": True}
        asked = question("How is fusion’s AUROC on the last set?", choices, finding, last)
    stage = tag("div.row.fusion", (tag("div.column", slot(name)) for name in slots))
    return Slide(LEAD, stage, "OOD sets, worst first", frames, asked, pace=3000)


def compare_misses(missed: np.ndarray, by_fused: np.ndarray) -> Html:
    """Return a sentence on the OOD images that MALCOM has `missed`, and those missed `by_fused`, (N,)."""
    change = by_fused.sum() - missed.sum()
    net = f"{abs(change):,} {'more' if change > 0 else 'fewer'}" if change else "as many"
    return prose(
        f"Fusion catches {(missed & ~by_fused).sum():,} of MALCOM’s {missed.sum():,} misses, and adds "
        f"{(by_fused & ~missed).sum():,} of its own: <b>{net} in all</b>."
    )


def _aurocs(pair: Pair, ood: str) -> dict[str, float]:
    """Those of MALCOM, its best rival and the fused detector, in that order."""
    rivals = (name for name in RIVALS if judging.applies(pair, name))
    rival = max(rivals, key=lambda name: pair.metrics(name, ood).auroc)
    return {name: pair.metrics(name, ood).auroc for name in ("malcom", rival, FUSED)}


def _auroc_bars(ood: str, aurocs: dict[str, float]) -> Html:
    titles = {"malcom": "MALCOM", FUSED: "Fusion"}
    rows = (
        tag(
            "div.score",
            tag("span", titles.get(name) or ["The best rival", tag("span.note", plainly(name))]),
            tag("b", f"{100 * auroc:.1f}%", data_value=name if name in titles else "rival"),
            tag("div.track", bar(2 * auroc - 1, look.line(name).colour)),
        )
        for name, auroc in aurocs.items()
    )
    scale = tag("p.note.ends", tag("span", "50%: guessing"), tag("span", "100%: perfect"))
    return join(tag("p", tag("b", ood), ": AUROC"), tag("div.column.grow.spread", rows), scale)


def _misses(course: Course, ood: str, rate: float, missed: np.ndarray, by_fused: np.ndarray) -> Html:
    """The two counts, and a fair sample of MALCOM's misses with their fused scores by part."""
    pair, rows = course.pair, np.flatnonzero(missed)
    counts = prose(
        f'<p>MALCOM misses <b data-value="missed">{len(rows):,}</b> of {len(missed):,}, '
        f'fusion <b data-value="missed-by-fused">{by_fused.sum():,}</b></p>'
    )
    if not (len(rows) and course.has_pictures):
        return tag("div", counts, tag("p.note", f"Both are set for {100 * rate:.2g}% false alarms."))
    # From the middle of each part of the fused detector's ranking, and so not its best cases.
    ranked = evenly_ranked(-pair.scores(FUSED, ood)[rows], 2 * SHOWN_MISSES + 1)
    rows = rows[ranked[1::2] if len(rows) > 2 * SHOWN_MISSES else ranked[:SHOWN_MISSES]]
    table, fused = pair.features(ood).take(rows), judging.calibrated(pair, FUSED).scorer
    assert isinstance(fused, FusedScorer)
    shares = {name: each for name, each in fused.shares(table).items() if fused.part_weights_[name]}
    lengths = np.maximum(GAUGE * threshold_at(pair, FUSED, rate), sum(shares.values()))
    misses = []
    for at, image in enumerate(pair.pixels(ood, table.indices)):
        bars = (bar(it[at] / lengths[at], part_colour(name)) for name, it in shares.items())
        gauge = tag("div.gauge", tag("div.track", bars), tag("span.pin.post", style=f"left:{100 / GAUGE:g}%"))
        verdict = tag("span.note", "missed") if by_fused[rows[at]] else tag("b", "flagged")
        misses.append(tag("div.miss", picture(image, "An OOD image that MALCOM misses"), gauge, verdict))
    keys = [key(plainly(name), part_colour(name)) for name in shares]
    return join(
        tag("div", counts, tag("p.note", "Fused scores of some that MALCOM misses")),
        tag("div.misses", misses),
        tag("p.legend", keys, key("threshold", "inherit", "dash")),
    )
