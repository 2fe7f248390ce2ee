"""Fit a visitor's own pair, and make the files that are saved with it or downloaded."""

import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE
from malcom.features.encoder import SAMPLE_IMAGES
from malcom.networks.origin import Origin
from malcom.pairs import IN_DISTRIBUTION, Pair, judging, kept
from malcom.pairs.pair_file import PairFile
from malcom.pairs.saved import Fit, paths_of
from malcom.support import notes
from malcom.support.progress import Progress, silent


@dataclass(frozen=True)
class DetectorDownload:
    """A pair file, and the content of its saved detector: None if the pair has no threshold."""

    file: PairFile
    detector: bytes | None
    fingerprints: dict[str, str] = field(default_factory=dict)

    @property
    def fit(self) -> Fit:
        """The part that is stored with a saved pair."""
        return Fit(self.detector, self.fingerprints)

    @property
    def stem(self) -> str:
        """A file name that needs no quotes in a command."""
        return re.sub(r"[\W_]+", "-", self.file.name.lower()).strip("-")[:60] or "pair"

    @property
    def uploaded(self) -> list[str]:
        """The uploads, which must lie beside the downloaded pair file."""
        return [path for path in paths_of(self.file) if not Path(path).is_absolute()]


def fit_pair(pair: Pair, file: PairFile, progress: Progress = silent) -> DetectorDownload:
    """Fit the open `pair` of `file`, and record a fingerprint of each of its source files."""
    steps: dict[str, int] = {}

    def report(what: str, done: int, _: int) -> None:  # as one step, so that the time left covers all sets
        steps[what] = done
        progress("Passes through the network", min(sum(steps.values()), total), total)

    with notes.collecting(lambda _: None):
        fingerprints, total = kept.fingerprints(file), passes_to_fit(pair)
        pair.prepare(IN_DISTRIBUTION, report)
        progress("Fitting and calibrating the detector", 0, 0)
        judging.accuracy(pair)
        return replace(detector_download(pair, file), fingerprints=fingerprints)


def detector_download(pair: Pair, file: PairFile, rate: float = DEFAULT_FALSE_ALARM_RATE) -> DetectorDownload:
    """The pair's default detector at `rate`, as a file that looks for its checkpoint where `file` says."""
    if not pair.has_threshold:
        return DetectorDownload(file, None)
    detector = pair.detector(false_alarm_rate=rate)
    weights = Path(file.weights) if file.weights else None
    origin = replace(_Beside(**vars(pair.definition.origin)), architecture=file.architecture, weights=weights)
    detector.extractor_ = replace(detector.extractor_, origin=origin)
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(saved := Path(scratch, "detector.safetensors"))
        return DetectorDownload(file, saved.read_bytes())


class _Beside(Origin):
    """Makes a saved detector look for its checkpoint in its own folder, not in the upload folder."""

    def to_dict(self, beside: Path | None) -> dict[str, Any]:
        return super().to_dict(None)


def passes_to_fit(pair: Pair) -> int:
    """Count the images that a first fit of `pair` runs: the quantizers' sample, then each normal set."""
    counts = pair.planned_counts()
    return min(SAMPLE_IMAGES, counts["train"]) + sum(counts.values())
