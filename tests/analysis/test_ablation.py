import io
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from malcom.analysis import ablation
from malcom.pairs import Pair, cached_pass
from malcom.pairs.in_memory import pair_from_memory
from malcom.scorers.pooling import Pooling
from malcom_dashboard.pages.compare import csv_files
from tests.analysis.toy_pair import FAINT, toy_pair_fixture  # noqa: F401
from tests.core.toys import static, stripes

ALL_SETS = ["train", "calibration", "test", FAINT]


@pytest.fixture
def passes(toy_pair, monkeypatch):
    """How many tables each pass over a set makes, once the pair's own are there."""
    toy_pair.prepare(ALL_SETS)
    made, extract = [], cached_pass.extract

    def counted(network, encoders, *more, **named):
        made.append(len(encoders))
        return extract(network, encoders, *more, **named)

    monkeypatch.setattr(cached_pass, "extract", counted)
    return made


@pytest.mark.slow
def test_table_2_holds_the_papers_detectors_and_never_runs_the_network(toy_pair, passes, monkeypatch):
    monkeypatch.setattr(type(toy_pair.network), "runner", lambda *_, **__: pytest.fail("The network ran."))
    choices = [*ablation.paper_rows(toy_pair), *ablation.single_layers(toy_pair)]
    rows = [ablation.ablate(toy_pair, pooling, [FAINT]) for pooling in choices]
    for row, detector in (0, "mahalanobis"), (3, "mahalanobis-assemble"), (5, "malcom"):
        np.testing.assert_allclose(rows[row].scores[FAINT], toy_pair.scores(detector, FAINT))
        assert rows[row].metrics[FAINT] == toy_pair.metrics(detector, FAINT)
    assert len({row.metrics[FAINT] for row in rows[:6]}) == 6
    assert not ablation.needs_pass(toy_pair, "measure", FAINT)
    assert len(ablation.run_studies(toy_pair, ["measure"], FAINT)["measure"]) == 3
    assert passes == []

    table = pd.read_csv(io.StringIO(csv_files.ablation_csv(toy_pair, rows[:6], [FAINT])))
    assert table.features.tolist() == ["softmax", *["gap", "tncd", "gap+tncd"] * 2]
    assert table.auroc[6] == pytest.approx(toy_pair.metrics("malcom", FAINT).auroc)


def test_a_choice_is_the_plain_mahalanobis_distance_on_its_columns(toy_pair):
    layer = toy_pair.layers[0].name
    train, test = (toy_pair.features(name) for name in ("train", "test"))
    fitting, scored = (table.tncd[:, table.columns(layer)] for table in (train, test))
    means = np.stack([fitting[train.labels == label].mean(axis=0) for label in range(3)])
    precision = np.linalg.pinv(np.cov((fitting - means[train.labels]).T, bias=True))
    offsets = scored[:, None] - means
    plain = np.einsum("nkd,de,nke->nk", offsets, precision, offsets).min(axis=1)
    found = ablation.ablate(toy_pair, Pooling(("tncd",), (layer,)), [])
    np.testing.assert_allclose(found.scores["test"], plain, rtol=1e-6)


def test_the_tncd_of_1_by_1_maps_is_chance_rather_than_an_error(toy_pair):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 12), nn.Flatten(), nn.Linear(4, 3))
    pair = pair_from_memory(
        model, stripes(60, 0), stripes(40, 1), {"Static": static(9)}, layers=["0"], mean=0, std=1
    )
    gap, tncd, _ = (ablation.ablate(pair, pooling, ["Static"]) for pooling in ablation.paper_rows(pair))
    assert (tncd.metrics["Static"].auroc, tncd.notes) == (0.5, (ablation.NO_SPREAD,))
    assert gap.metrics["Static"] == pair.metrics("mahalanobis", "Static")


@pytest.mark.slow
def test_all_studies_share_one_pass_and_are_then_cached(toy_pair, passes):
    assert all(ablation.needs_pass(toy_pair, study, FAINT) for study in ("reference", "levels", "scan"))
    studies = ablation.run_studies(toy_pair, ablation.STUDIES, FAINT)
    assert passes == [4 + 6 + 2 + 3] * 3
    assert not any(ablation.needs_pass(toy_pair, study, FAINT) for study in ablation.STUDIES)

    assert [[each.variation.value for each in outcomes] for outcomes in studies.values()] == [
        toy_pair.tables.draw_references(5),
        [2, 3, 4, 5, 6, 7, 8],
        ["hilbert", "row", "column"],
        ["lzw", "lz78", "zlib", "bz2"],
        ["tncd", "length", "ncd"],
    ]
    for study, outcomes in studies.items():
        [current] = [each for each in outcomes if each.variation.is_current]
        assert current.with_gap.metrics == toy_pair.metrics("malcom", FAINT)
        assert len({each.alone.metrics for each in outcomes}) == len(outcomes)
        for each in outcomes if study != "measure" else []:
            direct = toy_pair.variant(**{study: each.variation.value}).scores("malcom", FAINT)
            np.testing.assert_allclose(each.with_gap.contender.out_scores, direct)

    table = pd.read_csv(io.StringIO(csv_files.studies_csv(toy_pair, studies, FAINT)))
    assert len(table) == 2 * 22
    assert table.auroc.iloc[-1] == pytest.approx(studies["measure"][-1].alone.metrics.auroc)


@pytest.mark.slow
def test_large_tables_take_several_passes_and_are_let_go(toy_pair, passes, monkeypatch):
    monkeypatch.setattr(ablation, "PASS_BYTES", 2 * toy_pair.features("train").lengths.nbytes)
    seen, alive, features = weakref.WeakSet(), [], Pair.features

    def watched(pair, name):
        if name == "train":
            seen.add(features(pair, name))
            alive.append(len(seen))
        return features(pair, name)

    monkeypatch.setattr(Pair, "features", watched)
    ablation.run_studies(toy_pair, ["levels"], FAINT)
    assert passes == [2] * 9
    assert max(alive) == 2  # the pair's own, and one variant's
