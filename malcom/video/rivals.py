"""Two image detectors as rivals that need no anomalous video: fitted on a site's normal snippets alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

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
from malcom.video.frames import read_frames
from malcom.video.network import SnippetNetwork
from malcom.video.settings import Training
from malcom.video.snippets import cut_snippets, smoothed
from malcom.video.workers import each

Result = TypeVar("Result")

LEVELS = 4


@dataclass(frozen=True)
class RivalScores:
    """One rival's scores on a site's held-out videos, and its threshold."""

    by_video: list[np.ndarray]
    """Each scored video's snippets, smoothed as the trained detectors' are."""
    threshold: float


def score_rivals(
    site: str, known: Footage, scored: Sequence[Recording], training: Training, progress: Progress = silent
) -> dict[str, RivalScores]:
    """Score videos with `mahalanobis` on the mean row and, where there are pictures, `malcom`.

    Args:
        site: the site's name.
        known: the training footage. The rivals use the same normal clips as the trained detectors.
        scored: the videos to score.
        training: gives the false-alarm rate and the seed.

    Returns:
        Each rival's scores and threshold, by name.
    """
    clips = known.clips(site)
    fitted, held_out = clips.split_normal(training.false_alarm_rate, training.seed)
    calibration = held_out if len(held_out) else fitted
    # Snippets are numbered through the known videos, and on through the scored ones.
    videos = [*known.sites[site], *scored]
    means = np.concatenate([video.features.rows[:, 0] for video in videos])
    fitting = clips.snippets(fitted)
    wanted = np.concatenate([clips.snippets(calibration), np.arange(len(clips.rows), len(means))])

    count, width = means.shape
    no_logits: Any = None
    table = FeatureTable(
        (Layer("mean", width, 1, 1),), no_logits, means, np.zeros(count, int), np.arange(count)
    )
    scores = {
        "mahalanobis": MahalanobisScorer().fit_table(table.take(fitting)).score_table(table.take(wanted))
    }
    if network := known.network:

        def malcom() -> dict[str, np.ndarray]:
            passes = _Passes(videos, network, known.reading.snippet_frames, f"MALCOM at {site}", progress)
            encoder = _fit_encoder(passes, fitting, training.seed)
            needed = np.union1d(fitting, wanted)
            lengths = np.concatenate(passes.over(needed, lambda _, maps: encoder.lengths(maps)))
            compressed = replace(table.take(needed), lengths=lengths, reference_lengths=encoder.c_y)
            detector = MalcomScorer().fit_table(compressed.take(np.searchsorted(needed, fitting)))
            return {"scores": detector.score_table(compressed.take(np.searchsorted(needed, wanted)))}

        key = digest("video malcom", __version__, network.key, means, fitting, wanted, training.seed)
        scores["malcom"] = cache.arrays(key, malcom)["scores"]

    ends = np.cumsum([*np.diff(clips.bounds[calibration])[:, 0], *(len(v.features.rows) for v in scored)])
    results = {}
    for name, values in scores.items():
        pieces = [smoothed(piece) for piece in np.split(values, ends[:-1])]
        threshold = alarm_threshold(np.concatenate(pieces[: len(calibration)]), training.false_alarm_rate)
        results[name] = RivalScores(pieces[len(calibration) :], threshold)
    return results


@dataclass(frozen=True)
class _Passes:
    """Feature maps are too large to keep, so each use decodes the videos again."""

    videos: Sequence[Recording]
    network: SnippetNetwork
    snippet_frames: int
    title: str
    progress: Progress

    def over(self, numbers: np.ndarray, reduce: Callable[[int, list[torch.Tensor]], Result]) -> list[Result]:
        """What `reduce` makes of these snippets' numbers and maps (1, C, h, w), lowest number first."""
        # Strings are compared with the reference's, so all take the size of the first video.
        read = partial(read_frames, size=next(read_frames(self.videos[0].path)).shape)
        starts = np.cumsum([0, *(len(video.features.rows) for video in self.videos)])

        def one_video(index: int) -> Iterator[Result]:
            picked = {int(n) for n in numbers[(starts[index] <= numbers) & (numbers < starts[index + 1])]}
            snippets = cut_snippets(read(self.videos[index].path), self.snippet_frames) if picked else ()
            for number, snippet in enumerate(snippets, start=int(starts[index])):
                if number in picked:
                    yield reduce(number, self.network.stages().maps(snippet[None]))

        results: list[Result] = []
        for part in each(lambda index: list(one_video(index)), range(len(self.videos))):
            results += part
            self.progress(self.title, len(results), len(numbers))
        return results


def _fit_encoder(passes: _Passes, fitting: np.ndarray, seed: int) -> Encoder:
    """Quantizers from a seeded sample of the fitting snippets, the first of which is the reference."""
    drawn = np.random.default_rng(seed).permutation(fitting)[:SAMPLE_IMAGES]

    def run(reduce: Reduce) -> list[Any]:
        return passes.over(drawn, lambda number, maps: reduce([number], maps))

    (reference,) = passes.over(drawn[:1], lambda _, maps: [stage[0].numpy() for stage in maps])
    return FirstPass(run, len(drawn), seed).encoder(reference, LEVELS)
