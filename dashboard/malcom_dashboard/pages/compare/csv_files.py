"""The CSV files that Compare offers for download."""

from collections.abc import Mapping, Sequence

import pandas as pd

from malcom.analysis import tables
from malcom.analysis.ablation import Ablated, Outcome
from malcom.analysis.leaderboard import Leaderboard
from malcom.analysis.tables import Facts, Standings, provenance, with_provenance
from malcom.pairs import Pair, judging
from malcom.support.tables import as_csv
from malcom_dashboard.pages.compare.outside_scores import OutsideScores


def metrics_csv(standings: Standings, facts: Facts) -> str:
    """Return a row of metrics for each detector and set in `standings`, with `facts`."""
    return with_provenance(tables.metrics(standings).assign(seed=facts["seed"]), facts)


def differences_csv(standings: Standings, facts: Facts) -> str:
    """Return the AUROC difference of every two detectors in `standings`, with `facts`."""
    return with_provenance(tables.differences(standings).assign(seed=facts["seed"]), facts)


def leaderboard_csv(board: Leaderboard, facts: Facts) -> str:
    """Return a row for each detector of `board`, best first, with `facts`."""
    return with_provenance(tables.ranking(board), facts)


def scores_csv(
    pair: Pair, detectors: Sequence[str], ood_sets: Sequence[str], outside: Sequence[OutsideScores] = ()
) -> str:
    """Return the scores of `detectors` and of `outside` ones, on `pair`'s test set and `ood_sets`.

    An outside score of an image that the pair does not score gets a row of its own.
    """
    sets = ["test", *ood_sets]
    rows, unmatched = tables.scores(pair, detectors, sets).set_index(["set", "index"]), []
    for each in outside:
        theirs = pd.concat(
            pd.DataFrame({"set": name, "index": each.indices and each.indices[name], each.name: scores})
            for name, scores in each.scores.items()
        ).loc[lambda frame: frame["set"].isin(sets)]
        if each.indices:
            rows = pd.concat([rows, theirs.set_index(["set", "index"])], axis=1, sort=False)
        else:
            unmatched.append(theirs.drop(columns="index"))
    frame = pd.concat([rows.reset_index(), *unmatched]).astype({"index": "Int64"})
    return with_provenance(frame, provenance(pair, ood_sets, detectors))


def template_csv(pair: Pair, ood_sets: Sequence[str]) -> str:
    """Return a list of `pair`'s test images and `ood_sets`, with an empty column for scores."""
    images = tables.scores(pair, [], ["test", *ood_sets])
    return as_csv(images[["set", "index", "image"]].assign(my_detector=""))


def ablation_csv(pair: Pair, choices: Sequence[Ablated], ood_sets: Sequence[str]) -> str:
    """Return the metrics of `pair`'s softmax baseline and of the `choices`, on `ood_sets`."""
    measured = [("+".join(it.pooling.kinds), " ".join(it.pooling.layers), it.metrics) for it in choices]
    if judging.applies(pair, "baseline"):
        measured.insert(0, ("softmax", "", {ood: pair.metrics("baseline", ood) for ood in ood_sets}))
    rows = pd.DataFrame(
        {"features": features, "layers": layers, "ood": ood, **metrics[ood].to_dict()}
        for features, layers, metrics in measured
        for ood in ood_sets
    )
    return with_provenance(rows, provenance(pair, ood_sets))


def studies_csv(pair: Pair, studies: Mapping[str, Sequence[Outcome]], ood: str) -> str:
    """Return the outcomes of `pair`'s `studies` on the set `ood`, with and without GAP."""
    outcomes = [each for group in studies.values() for each in group]
    settings = pd.DataFrame(
        {"study": each.variation.study, "setting": each.variation.value, "with_gap": with_gap}
        for each in outcomes
        for with_gap in (True, False)
    )
    metrics = tables.metrics({ood: [it for each in outcomes for it in (each.with_gap, each.alone)]})
    return with_provenance(settings.join(metrics.loc[:, "ood":"aupr_out"]), provenance(pair, [ood]))
