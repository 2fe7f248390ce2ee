"""`malcom score`: a saved detector's verdicts, written as they become ready."""

import json
import math
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from malcom.cli.detectors import register_named
from malcom.cli.results_file import ResultsFile, Tally
from malcom.data.cautions import about_crop
from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.detectors import Detector, regions
from malcom.detectors.calibration import images_needed, lowest_rate, rate_in_words
from malcom.detectors.detector import NO_PREPROCESSING
from malcom.detectors.file_format import read
from malcom.detectors.loading import load
from malcom.detectors.verdicts import file_verdicts, finds_defects, in_words, verdicts_csv
from malcom.features import cluster
from malcom.features.sweep import numpy_on_one_core
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.storage import atomic_write, digest, header_checksum
from malcom.support.terminal import print_note, print_result, progress_bars, redirect_as_utf8
from malcom.support.text import one_line
from malcom.video.frame_set import FrameSet, InOrder, is_video

NO_DRIFT_TEST = "Drift is not tested, since a video's frames are not independent."


def score(options: Namespace, out: TextIO) -> int:
    """Write a saved detector's verdicts on `options.paths`. Return 1 if any were skipped, else 0."""
    _check_out(options)
    file = options.out and ResultsFile(options.out)
    if not (header := read(options.file)[1]).get("preprocessing"):
        raise MalcomError(f"{options.file} was saved without preprocessing: it {NO_PREPROCESSING}")
    with ExitStack() as stack:
        stack.enter_context(cluster.connected(options.cluster, options.device, options.insecure))
        detector, checksum = _load(options), header_checksum(header)
        if options.false_alarm_rate not in (None, detector.false_alarm_rate_):
            _move_threshold(detector, options.false_alarm_rate)
            checksum = digest(checksum, options.false_alarm_rate)
        images = open_files(FrameSet(path) if is_video(path) else path for path in options.paths)
        extractor, calibrated = detector.extractor_, detector.calibrated_
        assert extractor.preprocessing is not None
        tally, wanted = Tally(len(images)), np.arange(len(images))
        if file:
            wanted = stack.enter_context(file.writing(checksum, images, options.resume, tally))
        warn(*images.warnings(extractor.preprocessing))
        not_seen: Counter[str] = Counter()
        words = ("good", "defect") if finds_defects(extractor, calibrated) else ("normal", "OOD")
        for indices, verdicts in stack.enter_context(closing(_verdicts(detector, images, wanted, tally))):
            cropped = [images.not_seen(index, extractor.preprocessing) for index in indices.tolist()]
            not_seen.update(cropped)
            if file:
                file.add(indices, verdicts)
                continue
            has_reader = _print(verdicts, cropped, words, out, options.csv, len(verdicts) == tally.rows)
            if not (has_reader or options.maps or options.regions):
                return 1 if tally.skipped else 0  # the pipe is closed, and there is no file to save
    if not tally.rows:
        raise MalcomError("No image could be read.")
    warn(about_crop(not_seen.elements()))
    if options.regions:
        count = _write_regions(detector, images, tally, options.regions)
        print_note(f"Regions written to {options.regions}: {count:,}.")
    if options.maps:
        from malcom.cli.maps import write_maps

        with progress_bars() as progress:
            count = write_maps(
                detector, images, np.flatnonzero(tally.flagged).tolist(), options.maps, progress
            )
        print_note(f"Heat maps written to {options.maps}: {count:,}.")
    if tally.skipped:
        print_note(f"Scored {tally.rows:,} and skipped {tally.skipped:,}.")
    rate = rate_in_words(calibrated.false_alarm_rate, len(calibrated.held_out))
    print_note(f"The threshold is set for a false-alarm rate of {rate}.")
    columns = tally.scores, tally.flagged, tally.predictions, tally.fitted_on
    scores, flagged, predictions, fitted_on = (column[tally.has_row] for column in columns)
    drift = calibrated.drift(scores, flagged, predictions, fitted_on, extractor.shown_classes)
    summary = f"{drift.counted} {NO_DRIFT_TEST}" if any(map(is_video, options.paths)) else str(drift)
    if file:
        print_result(summary, out)
    else:
        print_note(summary)
    return 1 if tally.skipped else 0


def _check_out(options: Namespace) -> None:
    if options.resume and not options.out:
        raise MalcomError("--resume finishes a file. Name it with --out FILE.csv.")
    if options.out and options.out.suffix.lower() != ".csv":
        raise MalcomError(f"--out writes CSV, so its name must end in .csv, unlike {options.out}.")
    if options.out and os.path.realpath(options.out) in map(os.path.realpath, [options.file, *options.paths]):
        raise MalcomError(f"{options.out} is one of the inputs. Choose another name for the result.")
    if options.regions:
        outputs.check_outputs((options.regions, outputs.REGIONS), *[(options.out, None)] * bool(options.out))


def _load(options: Namespace) -> Detector:
    register_named(options.detectors)
    detector = load(
        options.file,
        weights=options.weights,
        allow_code=options.allow_code,
        device=options.device,
        batch_size=options.batch_size,
    )
    _ = detector.calibrated_.held_out  # refuses a detector that has no threshold
    if options.regions:
        regions.check_regions(detector.calibrated_)
    if options.maps:
        from malcom.analysis.heat_maps import colour_scale

        colour_scale(detector)  # refuses before the long work
        if os.path.lexists(options.maps) and not options.maps.is_dir():
            raise MalcomError(f"--maps needs a folder, and {options.maps} is not one.")
    return detector


def _move_threshold(detector: Detector, rate: float) -> None:
    calibrated = detector.calibrated_
    if 0 < rate < (lowest := lowest_rate(len(calibrated.held_out))):
        digits = 10 ** (2 - math.floor(math.log10(lowest)))  # rounded up, so that it can be typed in
        raise MalcomError(
            f"A false-alarm rate of {rate:g} needs at least {images_needed(rate):,} calibration images, and "
            f"this detector has {len(calibrated.held_out):,}. Ask for {math.ceil(lowest * digits) / digits:g}"
            " or more, or fit it on more images."
        )
    detector.calibrated_ = calibrated.at_rate(rate, calibrated.per_class, detector.extractor_.classes)


def _source(detector: Detector, images: ImageSet, indices: np.ndarray) -> InOrder:
    extractor = detector.extractor_
    assert extractor.preprocessing is not None
    return InOrder(images, extractor.preprocessing, indices, extractor.smallest_good)


def _write_regions(detector: Detector, images: ImageSet, tally: Tally, path: Path) -> int:
    """Return how many regions there are. The flagged images are read again, so a resumed run has them all."""
    from malcom.analysis.coco import coco

    source, extractor = _source(detector, images, np.flatnonzero(tally.flagged)), detector.extractor_
    judged = np.flatnonzero(tally.has_row).tolist()
    listed = {index: (images.name(index), images.size_of(index) or extractor.image_size) for index in judged}

    def findings() -> Generator[regions.Finding]:
        batches = regions.find(extractor, detector.calibrated_, source)
        for done, finding in enumerate(chain.from_iterable(found for _, found in batches), 1):
            yield replace(finding, ood=True)  # as its row says, whatever the float noise
            progress("Outlining", done, source.count)

    with progress_bars() as progress, numpy_on_one_core():
        content = coco(listed, findings(), detector.false_alarm_rate_)
    with atomic_write(path, outputs.REGIONS) as scratch:
        scratch.write_text(json.dumps(content), "ascii")
    return len(content["annotations"])


def _verdicts(
    detector: Detector, images: ImageSet, wanted: np.ndarray, tally: Tally
) -> Generator[tuple[np.ndarray, pd.DataFrame]]:
    """The indices and rows of the images `wanted`, a piece at a time. Each is counted in `tally`."""
    extractor, calibrated = detector.extractor_, detector.calibrated_
    with progress_bars() as progress, numpy_on_one_core():
        progress("Scoring", tally.rows, len(images))
        for table in extractor.pieces(_source(detector, images, wanted)):
            tally.skipped += len(table.skipped)
            warn(*(f"Skipped: {why}" for why in table.skipped))
            if len(table):
                verdicts = file_verdicts(extractor, calibrated, images, table)
                tally.add(table.indices, verdicts, calibrated.was_fitted_on(table))
                yield table.indices, verdicts
            progress("Scoring", tally.rows + tally.skipped, len(images))


def _print(
    verdicts: pd.DataFrame,
    not_seen: list[str],
    words: tuple[str, str],
    out: TextIO,
    as_csv: bool,
    is_first: bool,
) -> bool:
    if as_csv and is_first:
        redirect_as_utf8(out)
    lines = (_line(*each, words) for each in zip(verdicts.itertuples(), not_seen, strict=True))
    text = verdicts_csv(verdicts, is_first) if as_csv else "".join(lines)
    # The line feed is written apart: under `python -u`, only the write after a short one fails.
    return print_result(text.removesuffix("\n"), out)


def _line(row: Any, not_seen: str, words: tuple[str, str]) -> str:
    """`words` are those for an image that passes, and for a flagged one."""
    remarks = filter(
        None, [row.prediction, in_words(row.p_value, words[0]), not_seen and f"not seen: {not_seen}"]
    )
    return one_line(f"{words[bool(row.ood)]:6}  {row.path}: {'; '.join(remarks)}") + "\n"
