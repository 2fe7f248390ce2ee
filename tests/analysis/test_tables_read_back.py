"""Every table of results, read back cell by heading and held against scikit-learn's metrics."""

import itertools
import json
from xml.etree import ElementTree

import numpy as np
import pytest

from malcom.analysis import ablation, pairs_table, tables
from malcom.analysis.latex import leaderboard_latex, metrics_latex
from malcom.analysis.pairs_table import PairResults, PairsTable
from malcom.analysis.plots import curves_figure, leaderboard_figure, plots
from malcom.analysis.report import make_report
from malcom.pairs import judging
from malcom.pairs.in_memory import pair_from_memory
from malcom.support.tables import as_csv
from malcom_dashboard.pages.compare import csv_files
from malcom_dashboard.pages.compare.outside_scores import OutsideScores
from tests.core.toys import make_model, static, stripes
from tests.read_back import (
    csv_rows,
    latex_rows,
    pairs_cells_in_latex,
    pairs_cells_in_text,
    plain_metrics,
    text_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
DETECTORS = ["baseline", "energy", "mahalanobis"]
SETS = {
    "Faint, & odd": "near",
    "Dim": "far",
    "Grainy": "far",
    "Gaussian noise": "far",
    "Uniform noise": "far",
}
FAINT = next(iter(SETS))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Its sets are hard, so that no two metrics agree and a swap would show."""
    near = {FAINT: 0.96 * stripes(40, 5)[0] + 0.04 * static(40)}
    far = {"Dim": 0.98 * stripes(33, 6)[0], "Grainy": 0.92 * stripes(27, 7)[0] + 0.08 * static(27)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield pair_from_memory(make_model(), stripes(150, 0), stripes(200, 1), far, near=near, mean=0, std=1)


@pytest.fixture(scope="module")
def report(pair):
    return make_report(pair, DETECTORS)


@pytest.fixture(scope="module")
def facts(pair):
    return tables.provenance(pair, list(SETS))


@pytest.fixture(scope="module")
def expected(pair):
    """By detector and set: the metrics, and the ends of a plain bootstrap's interval."""
    found, random = {}, np.random.default_rng(0)
    for name in DETECTORS:
        for ood in SETS:
            inside, outside = pair.scores(name, "test"), pair.scores(name, ood)
            draws = [random.choice(side, (1000, len(side))) for side in (inside, outside)]
            aurocs = (draws[1][:, :, None] > draws[0][:, None]).mean((1, 2))
            found[name, ood] = plain_metrics(inside, outside), np.quantile(aurocs, [0.025, 0.975])
    assert any(np.diff(sorted(metrics.values())).min() > 0.005 for metrics, _ in found.values())
    return found


def mean_auroc(expected, name, kind=None):
    return np.mean([expected[name, ood][0]["auroc"] for ood in SETS if kind in (None, SETS[ood])])


def ranked(expected):
    return sorted(DETECTORS, key=lambda name: -mean_auroc(expected, name))


def shown(share):
    return pytest.approx(100 * share, abs=0.0501)


def assert_interval(ends, plain, scale=1):
    assert [float(end) / scale for end in ends] == pytest.approx(plain, abs=0.025)


def test_the_metrics_in_latex(report, facts, expected):
    headings = {"AUROC": "auroc", "TNR95": "tnr_at_tpr95", "Det. acc.": "detection_accuracy"}
    headings |= {"AUPR in": "aupr_in", "AUPR out": "aupr_out"}
    rows = {
        (row["Detector"], row["set"]): row
        for row in latex_rows(metrics_latex(tables.metrics(report.standings), facts))
    }
    assert rows.keys() == expected.keys()
    for key, (metrics, interval) in expected.items():
        assert {name: float(rows[key][heading]) for heading, name in headings.items()} == {
            name: shown(value) for name, value in metrics.items()
        }
        assert_interval(rows[key]["95% interval"].split("--"), interval, 100)


def test_the_metrics_as_text(pair, report, expected):
    headings = {
        "AUROC": "auroc",
        "TNR at TPR 95%": "tnr_at_tpr95",
        "Detection accuracy": "detection_accuracy",
    }
    headings |= {"AUPR-in": "aupr_in", "AUPR-out": "aupr_out"}
    text = report.to_text(intervals=True)
    for (name, ood), (metrics, interval) in expected.items():
        title = f"{ood} ({SETS[ood]}, {len(pair.images(ood))} images)"
        (row,) = (row for row in text_rows(text, title) if row["detector"] == name)
        assert {key: float(row[heading]) for heading, key in headings.items()} == {
            key: shown(value) for key, value in metrics.items()
        }
        assert_interval(row["95% interval"].split(" to "), interval, 100)
        behind = max(expected[other, ood][0]["auroc"] for other in DETECTORS) - metrics["auroc"]
        assert float(row.get("AUROC behind the best", "0").split()[0]) == shown(behind)


def test_the_metrics_as_csv_and_json(pair, report, facts, expected):
    in_csv = csv_rows(csv_files.metrics_csv(report.standings, facts))
    for rows in in_csv, json.loads(json.dumps(report.to_dict(intervals=True)))["results"]:
        assert {(row["detector"], row["ood"]) for row in rows} == expected.keys()
        for row in rows:
            metrics, interval = expected[row["detector"], row["ood"]]
            assert {key: float(row[key]) for key in metrics} == pytest.approx(metrics)
            assert_interval([row["auroc_low"], row["auroc_high"]], interval)
    for row in in_csv:
        sizes = [len(pair.images(name)) for name in ("test", row["ood"])]
        assert [int(row["in_images"]), int(row["ood_images"])] == sizes


def test_the_differences_as_csv_and_json(report, facts, expected):
    for rows in (
        csv_rows(csv_files.differences_csv(report.standings, facts)),
        report.to_dict(True)["differences"],
    ):
        assert len(rows) == 3 * len(SETS)
        for row in rows:
            first, second = (expected[row[side], row["ood"]][0]["auroc"] for side in ("first", "second"))
            assert float(row["auroc_difference"]) == pytest.approx(first - second)
            assert float(row["low"]) < first - second < float(row["high"])


def test_the_leaderboard_in_every_form(report, facts, expected):
    forms = zip(
        ranked(expected),
        text_rows(report.to_text(), "Leaderboard"),
        latex_rows(leaderboard_latex(report.leaderboard, facts)),
        csv_rows(csv_files.leaderboard_csv(report.leaderboard, facts)),
        report.to_dict()["leaderboard"],
        strict=True,
    )
    for place, (name, text, latex, table, plain) in enumerate(forms, 1):
        assert {text["detector"], latex["Detector"], table["detector"], plain["detector"]} == {name}
        assert {text["rank"].rstrip("*"), latex["Rank"], table["rank"], str(plain["rank"])} == {str(place)}
        for kind, key, heading in (("near", "near", "Near"), ("far", "far", "Far"), (None, "overall", "All")):
            mean = mean_auroc(expected, name, kind)
            assert [float(text[key].split()[0]), float(latex[heading])] == [shown(mean)] * 2
            assert [float(table[key]), plain[key]["value"]] == pytest.approx([mean] * 2)
            assert float(table[f"{key}_low"]) == plain[key]["low"] < mean < float(table[f"{key}_high"])
        low, high = (f"{100 * float(table[f'overall_{end}']):.1f}" for end in ("low", "high"))
        assert (latex["95% interval"], text["overall"].partition(" ")[2]) == (
            f"{low}--{high}",
            f"({low} to {high})",
        )
        ranks = " to ".join(dict.fromkeys([table["best_rank"], table["worst_rank"]]))
        assert latex["Ranks"] == text["within the noise"] == ranks
        assert float(table["behind"]) == pytest.approx(mean_auroc(expected, ranked(expected)[0]) - mean)
        for ood in SETS:
            assert float(table[f"auroc {ood}"]) == pytest.approx(expected[name, ood][0]["auroc"])


def test_the_only_near_set_has_the_same_interval_in_both_tables(report, facts):
    board = {row["detector"]: row for row in csv_rows(csv_files.leaderboard_csv(report.leaderboard, facts))}
    for row in csv_rows(csv_files.metrics_csv({FAINT: report.standings[FAINT]}, facts)):
        placing = board[row["detector"]]
        assert (placing["near_low"], placing["near_high"]) == (row["auroc_low"], row["auroc_high"])


def test_the_leaderboards_latex_names_its_sets_and_versions(report, facts):
    lines = leaderboard_latex(report.leaderboard, facts).splitlines()
    (caption,) = (line for line in lines if line.startswith(r"\caption"))
    for part in (
        r"Faint, \& odd (near) 40",
        "Dim (far) 33",
        "Grainy (far) 27",
        "Seed 0",
        f"numpy {np.__version__}",
    ):
        assert part in caption


def test_the_false_alarms_as_text_and_json(pair, report):
    for name, row in zip(DETECTORS, text_rows(report.to_text(), "Test images flagged"), strict=True):
        rate = np.mean(judging.p_values(pair, name, "test") <= 0.05)
        assert (row["detector"], float(row["flagged"])) == (name, shown(rate))
        assert report.to_dict()["false_alarm_rates"][name] == rate


def test_every_images_scores_and_the_template(pair):
    for text in as_csv(tables.scores(pair, DETECTORS)), csv_files.scores_csv(pair, DETECTORS, list(SETS)):
        for name in ("test", *SETS):
            rows, images = [row for row in csv_rows(text) if row["set"] == name], pair.images(name)
            assert [(int(row["index"]), row["image"]) for row in rows] == [
                (index, images.name(index)) for index in range(len(images))
            ]
            logits = make_model()(
                pair.preprocessing.normalize(pair.pixels(name, range(len(images))))
            ).detach()
            assert [row["prediction"] for row in rows] == [pair.classes[each] for each in logits.argmax(1)]
            labels = [pair.classes[each] if each >= 0 else "" for each in pair.labels(name)]
            assert [row["label"] for row in rows] == labels
            assert [float(row["energy"]) for row in rows] == pytest.approx(-logits.logsumexp(1), abs=1e-3)
            assert [float(row["mahalanobis"]) for row in rows] == pair.scores("mahalanobis", name).tolist()
    ours = csv_rows(as_csv(tables.scores(pair, [], ["test", "Dim"])))
    assert csv_rows(csv_files.template_csv(pair, ["Dim"])) == [
        {key: row[key] for key in ("set", "index", "image")} | {"my_detector": ""} for row in ours
    ]


def test_the_scores_hold_uploaded_detectors(pair):
    indices = {"test": np.array([1, 4]), "Dim": np.array([0])}
    matched = OutsideScores("matched", {"test": np.array([0.1, 0.4]), "Dim": np.array([7.0])}, indices, 0)
    loose = OutsideScores("loose", {"test": np.array([2.0, 3.0]), "Dim": np.array([5.0])}, None, 0)
    rows = csv_rows(csv_files.scores_csv(pair, ["energy"], ["Dim"], [matched, loose]))

    def filled(column):
        return [(row["set"], row["index"], row[column], bool(row["energy"])) for row in rows if row[column]]

    assert filled("matched") == [
        ("test", "1", "0.1", True),
        ("test", "4", "0.4", True),
        ("Dim", "0", "7.0", True),
    ]
    assert filled("loose") == [
        ("test", "", "2.0", False),
        ("test", "", "3.0", False),
        ("Dim", "", "5.0", False),
    ]
    assert list(rows[0])[-1] == "provenance" and json.loads(rows[0]["provenance"])["sizes"]["Dim"] == 33


def test_the_ablations_files(pair, expected):
    choices = [ablation.ablate(pair, each, list(SETS)) for each in ablation.paper_rows(pair)]
    rows = csv_rows(csv_files.ablation_csv(pair, choices, list(SETS)))
    layers = [layer.name for layer in pair.layers]
    same = {
        ("softmax", ""): "baseline",
        ("gap", layers[-1]): "mahalanobis",
        ("gap+tncd", " ".join(layers)): "malcom",
    }
    by_key = {(row["features"], row["layers"], row["ood"]): row for row in rows}
    assert len(by_key) == 7 * len(SETS)
    for key, name in same.items():
        for ood in SETS:
            metrics = plain_metrics(pair.scores(name, "test"), pair.scores(name, ood))
            assert {each: float(by_key[*key, ood][each]) for each in metrics} == pytest.approx(metrics)

    rows = csv_rows(csv_files.studies_csv(pair, ablation.run_studies(pair, ["scan"], FAINT), FAINT))
    assert len(rows) == 6
    for row in (row for row in rows if row["with_gap"] == "True"):
        variant = pair.variant(**{row["study"]: row["setting"]})
        metrics = plain_metrics(variant.scores("malcom", "test"), variant.scores("malcom", row["ood"]))
        assert {each: float(row[each]) for each in metrics} == pytest.approx(metrics)


@pytest.mark.parametrize("width", [15, 7, 2])
def test_the_table_of_pairs(pair, report, expected, width, monkeypatch):
    """The second pair has other sets and detectors, in another order. Narrow rows split the table."""
    monkeypatch.setattr(pairs_table, "VALUES_IN_A_ROW", width)
    other = make_report(pair.variant(ood=["Grainy", FAINT], levels=2), ["malcom", "energy"])
    table = PairsTable(
        [PairResults("Z, one", report.results, report.facts), PairResults("A", other.results, other.facts)]
    )
    wanted = {("Z, one", ood, name): metrics for (name, ood), (metrics, _) in expected.items()}
    for name, ood in itertools.product(other.detectors, other.pair.ood_sets):
        wanted["A", ood, name] = plain_metrics(other.pair.scores(name, "test"), other.pair.scores(name, ood))
    values = {(*key, metric): value for key, metrics in wanted.items() for metric, value in metrics.items()}

    rows = csv_rows(table.to_csv())
    assert [(row["pair"], row["ood"]) for row in rows] == [
        *(("Z, one", ood) for ood in report.pair.ood_sets),
        ("A", "Grainy"),
        ("A", FAINT),
    ]
    assert [json.loads(row["provenance"])["levels"] for row in rows if row["provenance"]] == [4, 2]
    in_csv = {
        (row["pair"], row["ood"], *heading.split()[::-1]): float(cell)
        for row in rows
        for heading, cell in row.items()
        if " " in heading and cell
    }
    assert in_csv == pytest.approx(values)

    headings = {
        "TNR at TPR 95%": "tnr_at_tpr95",
        "AUROC": "auroc",
        "Detection accuracy": "detection_accuracy",
    }
    headings |= {"AUPR-in": "aupr_in", "AUPR-out": "aupr_out"}
    for cells in (pairs_cells_in_text(table.to_text()), pairs_cells_in_latex(table.to_latex())):
        read = {(*key[:3], headings[key[3]]): cell for key, cell in cells.items()}
        assert {key: float(cell.strip("*")) for key, cell in read.items()} == {
            key: shown(value) for key, value in values.items()
        }
        for (name, ood, _, metric), cell in read.items():
            rivals = [
                float(each.strip("*"))
                for key, each in read.items()
                if (*key[:2], key[3]) == (name, ood, metric)
            ]
            assert cell.endswith("*") == (float(cell.strip("*")) == max(rivals))


def test_the_leaderboards_plot_has_each_mean_beside_its_name(report, expected):
    panels = leaderboard_figure(report).axes
    names = [label.get_text() for label in panels[0].get_yticklabels()]
    assert names == [f"{place}. {name}" for place, name in enumerate(ranked(expected), 1)]
    for panel, (title, kind) in zip(panels, {"All": None, "Near": "near", "Far": "far"}.items(), strict=True):
        dots = [[shown(mean_auroc(expected, name, kind)), row] for row, name in enumerate(ranked(expected))]
        assert (panel.get_title(), panel.collections[-1].get_offsets().tolist()) == (f"{title} sets", dots)


def test_each_curve_has_the_area_and_the_colour_of_its_legend(report, expected):
    figure = curves_figure(report, FAINT)
    (legend,) = figure.legends
    assert len(legend.get_lines()) == len(DETECTORS)
    for key, label in zip(legend.get_lines(), legend.get_texts(), strict=True):
        auroc, name = label.get_text().split()
        metrics = expected[name, FAINT][0]
        assert float(auroc) == shown(metrics["auroc"])
        for panel, metric in zip(figure.axes, ("auroc", "aupr_in", "aupr_out"), strict=True):
            ((x, y),) = (line.get_data() for line in panel.lines if line.get_color() == key.get_color())
            assert np.diff(x) @ (y[1:] + y[:-1]) / 2e4 == pytest.approx(metrics[metric], abs=0.003)


def test_a_plot_keeps_names_as_text_and_says_how_it_was_made(report, facts):
    svg = ElementTree.fromstring(plots(SETS)["1-faint-odd-scores.svg"](report))
    assert json.loads(svg.find("{*}metadata").text) == facts
    titles = [each.text.split(" (")[0] for each in svg.findall(".//{*}text")]
    assert {FAINT, *DETECTORS} <= set(titles)
