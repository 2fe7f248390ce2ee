"""Two image detectors to compare with. They are fitted on a site's normal snippets alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from malcom.detectors.calibrated import fit_scorer
from malcom.features import Encoder
from malcom.features.encoder import SAMPLE_IMAGES, FirstPass, Reduce
from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom.scorers.malcom import MalcomScorer
from malcom.support import cache
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.support.version import __version__
from malcom.table import FeatureTable, Layer
from malcom.video.clips import alarm_threshold
from malcom.video.footage import Footage, Recording
from malcom.video.passes import Passes
from malcom.video.settings import Training
from malcom.video.snippets import trimmed

LEVELS = 4


def score_rivals(
    site: str, known: Footage, scored: Sequence[Recording], training: Training, progress: Progress = silent
) -> dict[str, tuple[list[np.ndarray], float | None]]:
    """Score videos with `mahalanobis` on the mean row and, where there are pictures, `malcom`.

    Args:
        site: the site's name.
        known: the training footage. The rivals use the same normal clips as the trained detectors.
        scored: the videos to score.
        training: gives the false-alarm rate and the seed.

    Returns:
        By the rival's name: the smoothed scores of each video's snippets, and the threshold.
    """
    clips = known.clips(site)
    fitted, held_out = clips.split_normal(training.false_alarm_rate, training.seed)
    # Snippets are numbered through the known videos, and on through the scored ones.
    videos = [*known.sites[site], *scored]
    means = np.concatenate([video.features.rows[:, 0] for video in videos])
    fitting = clips.snippets(fitted)
    wanted = np.concatenate([clips.snippets(held_out), np.arange(len(clips.rows), len(means))])

    count, width = means.shape
    no_logits: Any = None
    rows = np.arange(count)  # also their groups: the caller holds out whole clips
    table = FeatureTable(
        (Layer("mean", width, 1, 1),), no_logits, means, np.zeros(count, int), rows, groups=rows
    )
    scores = {"mahalanobis": fit_scorer(MahalanobisScorer(), table.take(fitting)).score(table.take(wanted))}
    if network := known.network:

        def malcom() -> dict[str, np.ndarray]:
            passes = Passes(videos, network, f"MALCOM at {site}", progress)
            encoder = _fit_encoder(passes, fitting, training.seed)
            needed = np.union1d(fitting, wanted)
            lengths = np.concatenate(passes.over(needed, lambda _, maps: encoder.lengths(maps)))
            compressed = replace(table.take(needed), lengths=lengths, reference_lengths=encoder.c_y)
            detector = fit_scorer(MalcomScorer(), compressed.take(np.searchsorted(needed, fitting)))
            return {"scores": detector.score(compressed.take(np.searchsorted(needed, wanted)))}

        key = digest("video malcom", __version__, network.key, means, fitting, wanted, training.seed)
        scores["malcom"] = cache.arrays(key, malcom)["scores"]

    ends = np.cumsum([*np.diff(clips.bounds[held_out])[:, 0], *(len(v.features.rows) for v in scored)])
    results = {}
    for name, values in scores.items():
        pieces = [trimmed(piece) for piece in np.split(values, ends.astype(int))[:-1]]
        threshold = alarm_threshold(np.concatenate([[], *pieces[: len(held_out)]]), training.false_alarm_rate)
        results[name] = pieces[len(held_out) :], threshold
    return results


def _fit_encoder(passes: Passes, fitting: np.ndarray, seed: int) -> Encoder:
    """Quantizers from a seeded sample of the fitting snippets, the first of which is the reference."""
    drawn = np.random.default_rng(seed).permutation(fitting)[:SAMPLE_IMAGES]

    def run(reduce: Reduce) -> list[Any]:
        return passes.over(drawn, lambda number, maps: reduce([number], maps))

    (reference,) = passes.over(drawn[:1], lambda _, maps: [stage[0].numpy() for stage in maps])
    return FirstPass(run, len(drawn), seed).encoder(reference, LEVELS)
