import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import malcom
from malcom.analysis.comparison import Contender, judge
from malcom.analysis.latex import metrics_latex
from malcom.analysis.tables import metrics, provenance
from malcom_dashboard.pages.compare import csv_files
from tests.analysis.toy_pair import FAINT, toy_pair_fixture  # noqa: F401

AWKWARD = "=[my_net] 5% & \\input{x} $~^#"


@pytest.fixture
def tables(toy_pair):
    ours = Contender("malcom", toy_pair.scores("malcom", "test"), toy_pair.scores("malcom", FAINT))
    theirs = Contender(AWKWARD, np.array([1.0, 2, 3, 4]), np.array([0.0, 2.5]), paired=False)
    return {FAINT: judge([ours, theirs])}, provenance(toy_pair, [FAINT])


def read(text):
    table = pd.read_csv(io.StringIO(text))
    facts = json.loads(table.provenance[0])
    assert facts["seed"] == 0 and facts["versions"]["malcom"] == malcom.__version__
    assert facts["sizes"] == {"train": 150, "calibration": 100, "test": 100, FAINT: 40}
    return table


def test_scores_read_plainly_and_give_the_same_metrics(toy_pair):
    table = read(csv_files.scores_csv(toy_pair, ["baseline"], [FAINT]))
    sides = [table.baseline[table.set == name] for name in ("test", FAINT)]
    assert malcom.evaluate(*sides) == toy_pair.metrics("baseline", FAINT)


def test_metrics_and_differences_as_csv(toy_pair, tables):
    metrics, differences = read(csv_files.metrics_csv(*tables)), read(csv_files.differences_csv(*tables))
    expected = toy_pair.metrics("malcom", FAINT)
    assert metrics.loc[0, list(expected.to_dict())].to_dict() == pytest.approx(expected.to_dict())
    assert metrics.auroc_low[0] < expected.auroc < metrics.auroc_high[0]
    assert metrics.loc[1, ["detector", "auroc", "in_images", "paired"]].tolist() == [
        f"'{AWKWARD}",
        0.25,
        4,
        False,
    ]
    assert differences.auroc_difference.tolist() == pytest.approx([expected.auroc - 0.25])


def test_latex_is_escaped_and_complete(toy_pair, tables):
    text = metrics_latex(metrics(tables[0]), tables[1], titles={"malcom": "MALCOM"})
    body = "\n".join(line for line in text.splitlines() if not line.startswith("%"))
    escaped = r"={[}my\_net{]} 5\% \& \textbackslash{}input\{x\} \$\textasciitilde{}\textasciicircum{}\#"
    assert escaped + r"$^\dagger$ & 25.0 &" in body
    assert rf"MALCOM & \textbf{{{100 * toy_pair.metrics('malcom', FAINT).auroc:.1f}}} &" in body
    assert not re.search(r"(?<!\\)[%_#]", body)
    assert body.count("{") == body.count("}")
    rows = [line for line in body.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
    assert [len(re.split(r"(?<!\\)&", row)) for row in rows] == [7, 7, 7]
    for needed in r"\toprule", r"\bottomrule", "Seed 0", "test 100", "torch ", "positive class":
        assert needed in body
