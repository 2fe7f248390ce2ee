"""The threshold slider, the curves and the table of metrics in an exported file."""

from malcom.analysis.comparison import Contender, judge
from malcom.analysis.outlines import outline
from malcom.pairs import fitting, judging
from malcom_dashboard import look, words
from malcom_dashboard.attempts import failures
from malcom_dashboard.components import ledger
from malcom_dashboard.export.page import Option, Page, caption, terms
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.compare.figures import CURVES, DOTS, curves_figure, metrics_table
from malcom_dashboard.pages.compare.mistakes import alarms
from malcom_dashboard.pages.compare.mistakes.compute import operating_point
from malcom_dashboard.pages.compare.mistakes.figures import alarm_scene
from malcom_dashboard.pages.learn.compute import plainly
from malcom_dashboard.selection import Selection

DETECTORS = ("malcom", "baseline", "mahalanobis", "knn")
POSITIVE_CLASS = "In percent, the best in bold. Normal images are the positive class, except in AUPR-out."
THRESHOLD_TERMS = {
    "Held-out images": "normal images that are kept aside to set the threshold",
    "False-alarm rate": "the share of them that the threshold flags",
    "ROC curve": "drawn here for the images flagged, not for those let in. Its area is the same",
    "Precision": "of the images flagged, the share that really are OOD",
    "Recall": "of the OOD images, the share that are flagged",
    "PR curve": "precision against recall, for all thresholds",
}
CURVE_TERMS = {
    "Positive class": "the images that a measure is about. Precision and recall can be taken for either kind",
    "PR-in, PR-out": "the PR curve for accepting (letting in) normal images, and for flagging OOD ones",
    "TPR, true positive rate": "the share of normal images accepted",
    "FPR, false positive rate": "the share of OOD images accepted",
}
TABLE_TERMS = {
    "95% interval": "where the AUROC would likely fall with other images of the same kinds",
    "TNR at TPR 95%": "the true negative rate, or share of OOD images flagged, when 95% of normal ones pass",
    "Detection accuracy": "the share judged rightly at the best threshold, were both kinds equally common",
    "AUPR-in, AUPR-out": "the area under each PR curve",
}


def section(page: Page, picked: Selection, first: str, rate: float | None) -> Html:
    """Return the curves of the detector `first` and a few others, with a slider that starts at `rate`."""
    pair, ood = picked.pair, picked.ood
    candidates = dict.fromkeys([first, pair.default_detector, *DETECTORS])
    wanted = [name for name in candidates if judging.applies(pair, name)]
    failed = failures(pair, wanted, ["test", ood])
    styles = {name: look.line(name) for name in wanted if name not in failed}

    def slider(name: str, rate: float) -> Option:
        rates = sorted({*picked.rates, rate})
        points = [operating_point(pair, name, ood, each) for each in rates]
        scene = alarm_scene(name, points, judging.calibration_count(pair, name), with_precision=True)
        scene["helpedToSet"] = fitting.calibrates_on_test(pair.tables, name)
        return Option(styles[name].title, page.mount(alarms.COMPONENT, scene | {"step": rates.index(rate)}))

    sliders = []
    if rate:
        switch = page.switch("Detector", [slider(name, rate) for name in styles])
        sliders = [tag("h2", "Move the threshold"), terms(THRESHOLD_TERMS), switch]

    contenders = [Contender(name, pair.scores(name, "test"), pair.scores(name, ood)) for name in styles]
    outlines = {styles[each.name]: outline(each.in_scores, each.out_scores) for each in contenders}
    standings, charts = judge(contenders, pair.settings.seed), []
    for kind, (title, sentence) in CURVES.items():
        figure = curves_figure(kind, {style: getattr(each, kind) for style, each in outlines.items()})
        charts.append(tag("div", tag("h3", title), page.chart(figure, words.say(sentence))))
    intro = words.say(
        f"How well do these detectors tell {len(pair.features('test')):,} normal test images from the "
        f"{len(pair.features(ood)):,} OOD images"
    )
    note = judging.attack_note(pair, styles, [ood])
    return join(
        tag("p.intro", f"{intro} of “{ood}”? Each has its own score for an image:"),
        terms({_spelt_out(name, style.title): plainly(name) for name, style in styles.items()}),
        [caption(note)] if note else [],
        sliders,
        tag("h2", "All thresholds, side by side"),
        terms(CURVE_TERMS),
        tag("div.beside", charts),
        caption(words.say(DOTS)),
        tag("h2", "In numbers"),
        terms(TABLE_TERMS),
        page.mount(ledger.COMPONENT, ledger.view(metrics_table(standings, styles))),
        caption(words.say(POSITIVE_CLASS)),
    )


def _spelt_out(name: str, title: str) -> str:
    return f"{title} (k nearest neighbours)" if name.endswith("knn") else title
