"""Where MALCOM is outdone, and what the fused detector does there."""

from malcom_dashboard import look
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.inspect.reason_figures import part_colour
from malcom_dashboard.pages.learn.compute.scores import Contest, Fusion, Ranking, fusion, rankings
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, plainly, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import bar, key, picture, slot

TITLE = "Where MALCOM fails, and how fusion helps"
NEEDS = Needs.EVERY_SET
GAUGE = 2.0
"""The length of a miss's bar, in thresholds."""
LEAD = join(
    "A method that flags strangers is a ",
    strong("detector"),
    ". MALCOM notices unusual texture more readily than unusual meaning. ",
    strong("Fusion"),
    " asks several detectors how surprised they are, and joins their answers into one score.",
)
CONTROL = "Strangers, worst first"


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair, on all its OOD sets at hand."""
    if course.rate is None:
        return _without_verdicts(rankings(course.pair, course.ood_sets))
    return draw(fusion(course.pair, list(course.ood_sets), course.rate, course.has_pictures))


def _without_verdicts(ranked: list[Ranking]) -> Slide:
    frames = [Frame(each.ood, join(_gain(each)), {"aurocs": _aurocs(each)}) for each in ranked]
    malcom, fused = _printed(ranked[-1])
    choices = {"Higher": fused > malcom, "The same": fused == malcom, "Lower": True}
    asked = question("How is fusion’s AUROC on the last set?", choices, _gain(ranked[-1]), len(frames) - 1)
    return Slide(
        LEAD, tag("div.row.fusion", tag("div.column", slot("aurocs"))), CONTROL, frames, asked, pace=3000
    )


def draw(result: Fusion) -> Slide:
    """Return the slide with a frame for each OOD set in `result`."""
    frames = [
        Frame(
            contest.ood, _finding(contest), {"aurocs": _aurocs(contest), "misses": _misses(result, contest)}
        )
        for contest in result.contests
    ]
    last = result.contests[-1]
    change = last.missed_by_fused - last.missed
    asked = question(
        "Does fusion miss fewer on the last set?",
        {"Fewer": change < 0, "As many": change == 0, "More": change > 0},
        f"It misses {last.missed_by_fused:,}, and MALCOM {last.missed:,}.",
        len(frames) - 1,
    )
    return Slide(
        LEAD,
        tag("div.row.fusion", tag("div.column", slot("aurocs")), tag("div.column", slot("misses"))),
        CONTROL,
        frames,
        asked,
        pace=3000,
    )


def _aurocs(contest: Ranking) -> Html:
    rows = (
        tag(
            "div.score",
            tag("span", _name(name, contest)),
            tag("b", f"{100 * auroc:.1f}%", data_value="rival" if name == contest.rival else name),
            tag("div.track", bar(2 * auroc - 1, look.line(name).colour)),
        )
        for name, auroc in contest.aurocs.items()
    )
    scale = tag("p.note.ends", tag("span", "50%: guessing"), tag("span", "100%: perfect"))
    heading = tag("p", strong(contest.ood), ": AUROC")
    return join(heading, tag("div.column.grow.spread", rows), scale)


def _name(detector: str, contest: Ranking) -> Html:
    if detector == contest.rival:
        return join("The best rival", tag("span.note", plainly(detector)))
    return join("MALCOM" if detector == "malcom" else "Fusion")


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
    keys = [key(plainly(part), part_colour(part)) for part in result.parts]
    return join(
        tag("div", counts, tag("p.note", "Fused scores of some that MALCOM misses")),
        tag("div.misses", rows),
        tag(
            "p.legend",
            keys,
            key("threshold", "inherit", "dash"),
        ),
    )


def _printed(ranking: Ranking) -> tuple[float, float]:
    """The AUROCs of MALCOM and of fusion as printed, so that the words can be checked against them."""
    malcom, _, fused = (round(100 * auroc, 1) for auroc in ranking.aurocs.values())
    return malcom, fused


def _gain(ranking: Ranking) -> str:
    malcom, fused = _printed(ranking)
    area = f"{'gains' if fused > malcom else 'loses'} {abs(fused - malcom):.1f} points"
    return f"The AUROC {area if fused != malcom else 'stays as it is'}."


def _finding(contest: Contest) -> Html:
    change = contest.missed_by_fused - contest.missed
    net = f"{abs(change):,} {'more' if change > 0 else 'fewer'} in all" if change else "as many in all"
    return join(
        f"Fusion catches {contest.rescued:,} of MALCOM’s {contest.missed:,} misses, and adds "
        f"{contest.lost:,} of "
        "its own: ",
        strong(net),
        f". {_gain(contest)}",
    )
