"""Lesson 9: where MALCOM is outdone, and what the fused detector does there."""

from dashboard import look
from dashboard.charts.reasons import part_colour
from dashboard.charts.stage import bar, key, picture, slot
from dashboard.components.slide import Frame, Slide
from dashboard.lessons.common import prepared, strong
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from malcom.lessons.scores import Contest, Fusion, fusion
from malcom.scorers.registry import title_of

TITLE = "Where MALCOM fails, and how fusion helps"
GAUGE = 2.0
"""The length of a miss's bar, in thresholds."""


def build(picked: Selection) -> Slide:
    """Return this lesson's slide for the `picked` pair, on its OOD sets that need no download."""
    pair = picked.pair
    at_hand = picked.remember(
        "sets at hand", lambda: [name for name in picked.ood_sets if not pair.missing_downloads([name])]
    )
    return prepared(picked, TITLE, at_hand, lambda: draw(fusion(pair, at_hand)))


def draw(result: Fusion) -> Slide:
    """Return the slide with a frame for each OOD set in `result`."""
    frames = [
        Frame(
            contest.ood, _finding(contest), {"aurocs": _aurocs(contest), "misses": _misses(result, contest)}
        )
        for contest in result.contests
    ]
    return Slide(
        join(
            "MALCOM notices unusual texture more readily than unusual meaning, so a stranger with a familiar "
            "texture can slip by. ",
            strong("Fusion"),
            " asks several detectors how surprised they are, and joins their answers into one score.",
        ),
        tag("div.row.fusion", tag("div.column", slot("aurocs")), tag("div.column", slot("misses"))),
        "Strangers, worst first",
        frames,
        pace=3000,
    )


def _aurocs(contest: Contest) -> Html:
    rows = (
        tag(
            "div.score",
            tag("span", f"Best rival: {title_of(name)}" if name == contest.rival else title_of(name)),
            tag("b", f"{100 * auroc:.1f}%", data_value="rival" if name == contest.rival else name),
            tag("div.track", bar(2 * auroc - 1, look.line(name).colour)),
        )
        for name, auroc in contest.aurocs.items()
    )
    scale = tag("p.note.ends", tag("span", "50%: guessing"), tag("span", "100%: perfect"))
    heading = tag("div", tag("p", strong(contest.ood)), tag("p.note", "Area under the ROC curve"))
    return join(heading, tag("div.column.grow.spread", rows), scale)


def _misses(result: Fusion, contest: Contest) -> Html:
    counts = tag(
        "p",
        "MALCOM misses ",
        tag("b", f"{contest.missed:,}", data_value="missed"),
        f" of {contest.total:,}, fusion ",
        tag("b", f"{contest.missed_by_fused:,}", data_value="missed-by-fused"),
    )
    rate = f"Both are set for {100 * result.false_alarm_rate:.2g}% false alarms."
    if not contest.examples:
        return tag("div", counts, tag("p.note", rate))
    colours = [part_colour(part) for part in result.parts]
    rows = (
        tag(
            "div.miss",
            picture(miss.pixels, "A stranger that MALCOM misses"),
            tag(
                "div.gauge",
                tag(
                    "div.track",
                    (
                        bar(share / max(GAUGE * result.threshold, sum(miss.shares)), colour)
                        for share, colour in zip(miss.shares, colours, strict=True)
                    ),
                ),
                tag("span.pin.post", style=f"left:{100 / GAUGE:g}%"),
            ),
            strong("flagged") if miss.caught else tag("span.note", "missed"),
        )
        for miss in contest.examples
    )
    keys = [key(title, part_colour(part)) for part, title in result.parts.items()]
    return join(
        tag("div", counts, tag("p.note", "Fused scores of some that MALCOM misses")),
        tag("div.misses", rows),
        tag(
            "p.legend",
            keys,
            key(f"threshold ({100 * result.false_alarm_rate:.2g}% false alarms)", "inherit", "dash"),
        ),
    )


def _finding(contest: Contest) -> Html:
    # From the figures as printed, so that the words can be checked against them.
    malcom, rival, fused = (round(100 * auroc, 1) for auroc in contest.aurocs.values())
    if rival > malcom:
        standing = join("Here MALCOM is ", _points(rival - malcom, "behind"), f" {title_of(contest.rival)}.")
    else:
        standing = join("Here ", strong("no rival beats MALCOM"), ".")
    if fused > malcom:
        effect = join(" Fusion ", strong(f"gains {fused - malcom:.1f} points"), " on MALCOM alone")
    elif fused < malcom:
        effect = join(" Fusion is not free: it ", strong(f"costs {malcom - fused:.1f} points"))
    else:
        effect = join(" Fusion leaves the AUROC as it is")
    if not contest.rescued:
        return join(standing, effect, ".")
    link = ", though it" if fused < malcom else ", and"
    return join(
        standing, effect, f"{link} flags {contest.rescued:,} of the {contest.missed:,} that MALCOM misses."
    )


def _points(difference: float, word: str) -> Html:
    return strong(f"{difference:.1f} points {word}")
