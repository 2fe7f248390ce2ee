"""The fused detector against MALCOM, on the sets where it helps and on those where it does not."""

from dataclasses import dataclass

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers.fused import FusedScorer
from malcom.scorers.registry import USUAL
from malcom_dashboard import look, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import SHOWN_MISSES, Course, Needs, evenly_ranked, plainly
from malcom_dashboard.pages.learn.figures import bar, key, picture, prose, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared.inspection import threshold_at
from malcom_dashboard.shared.verdicts import part_colour

TITLE = "When does fusion help?"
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
SEEN = 0.01
"""A part is in the legend if it fills more than this of some bar."""


@dataclass(frozen=True)
class Outcome:
    """How fusion does against MALCOM on one OOD set."""

    gain: float
    """In points of AUROC, as printed, so that the words can be checked against the figures."""
    fewer_misses: int

    @property
    def sign(self) -> int:
        """1 if fusion helps and -1 if it hurts. 0 if the two measures disagree, or neither changes."""
        return int(np.sign(np.sign(self.gain) + np.sign(self.fewer_misses)))

    @property
    def verdict(self) -> str:
        """The outcome in a few words."""
        tie = "Fusion’s result is mixed." if self.gain else "Fusion ties with MALCOM."
        return {1: "Fusion helps here.", 0: tie, -1: "Fusion hurts here."}[self.sign]


def build(course: Course) -> Slide:
    """Return the slide with a frame for each OOD set, first the one where fusion helps most."""
    ranked = sorted(
        (_frame(course, ood) for ood in course.ood_sets), key=lambda it: (-it[0].sign, -it[0].gain)
    )
    frames, (worst, last) = [frame for _, frame in ranked], ranked[-1]
    choices = {"Helps": worst.sign > 0, "Hurts": worst.sign < 0, "Neither": True}
    signs = [outcome.sign for outcome, _ in ranked]
    answer = (
        f"It helps on {signs.count(1)} of {words.count(len(signs), 'set')}, and hurts on {signs.count(-1)}."
    )
    if worst.sign < 0:
        answer += " Its detectors share the allowed false alarms, so each can flag less."
    asked = question(f"What does fusion do on “{last.setting}”?", choices, answer, len(frames) - 1)
    stage = tag("div.row.fusion", (tag("div.column", slot(name)) for name in last.slots))
    stops = [min(1, len(frames) - 1)]
    return Slide(LEAD, stage, "OOD set", frames, asked, stops=stops, pace=3000)


def _frame(course: Course, ood: str) -> tuple[Outcome, Frame]:
    pair, rate, aurocs = course.pair, course.rate, _aurocs(course.pair, ood)
    gain = round(100 * aurocs[FUSED], 1) - round(100 * aurocs["malcom"], 1)
    change = f"{'gains' if gain > 0 else 'loses'} {abs(gain):.1f} points" if gain else "stays as it is"
    finding, slots, fewer = join(f"The AUROC {change}."), {"aurocs": _auroc_bars(ood, aurocs)}, 0
    if rate:
        missed, by_fused = (judging.p_values(pair, name, ood) > rate for name in ("malcom", FUSED))
        finding, fewer = join(compare_misses(missed, by_fused), " ", finding), missed.sum() - by_fused.sum()
        slots["misses"] = _misses(course, ood, rate, missed, by_fused)
    outcome = Outcome(gain, int(fewer))
    return outcome, Frame(ood, join(tag("b", outcome.verdict), " ", finding), slots)


def compare_misses(missed: np.ndarray, by_fused: np.ndarray) -> Html:
    """Return a sentence on the OOD images that MALCOM has `missed`, and those missed `by_fused`, (N,)."""
    if not (missed | by_fused).any():
        return join("Neither misses an image.")
    change = by_fused.sum() - missed.sum()
    net = f"{abs(change):,} {'more' if change > 0 else 'fewer'}" if change else "as many"
    return prose(
        f"It catches {(missed & ~by_fused).sum():,} of MALCOM’s {missed.sum():,} misses, and adds "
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
    shares = fused.shares(table)
    lengths = np.maximum(GAUGE * threshold_at(pair, FUSED, rate), sum(shares.values()))
    misses = []
    for at, image in enumerate(pair.pixels(ood, table.indices)):
        bars = (bar(it[at] / lengths[at], part_colour(name)) for name, it in shares.items())
        gauge = tag("div.gauge", tag("div.track", bars), tag("span.pin.post", style=f"left:{100 / GAUGE:g}%"))
        verdict = tag("span.note", "missed") if by_fused[rows[at]] else tag("b", "flagged")
        misses.append(tag("div.miss", picture(image, "An OOD image that MALCOM misses"), gauge, verdict))
    keys = [key(plainly(name), part_colour(name)) for name, it in shares.items() if max(it / lengths) > SEEN]
    return join(
        tag("div", counts, tag("p.note", "Fused scores of some that MALCOM misses")),
        tag("div.misses", misses),
        tag("p.legend", keys, key("threshold", "inherit", "dash")),
    )
