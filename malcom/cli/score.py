"""`malcom score`: a saved detector's verdicts, written as they become ready."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import Any, TextIO

import numpy as np
import pandas as pd

from malcom.cli.detectors import register_named
from malcom.cli.results_file import ResultsFile, Tally
from malcom.data.cautions import about_crop
from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.detectors import Detector
from malcom.detectors.calibration import rate_in_words
from malcom.detectors.detector import NO_PREPROCESSING
from malcom.detectors.file_format import read
from malcom.detectors.loading import load
from malcom.detectors.verdicts import file_verdicts, in_words, verdicts_csv
from malcom.features import cluster
from malcom.features.inputs import SetSource
from malcom.features.sweep import numpy_on_one_core
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.storage import header_checksum
from malcom.support.terminal import print_note, print_result, progress_bars, redirect_as_utf8
from malcom.support.text import one_line


def score(options: Namespace, out: TextIO) -> int:
    """Write a saved detector's verdicts on `options.paths`. Return 1 if any were skipped, else 0."""
    _check_out(options)
    file = options.out and ResultsFile(options.out)
    if not (header := read(options.file)[1]).get("preprocessing"):
        raise MalcomError(f"{options.file} was saved without preprocessing: it {NO_PREPROCESSING}")
    with ExitStack() as stack:
        stack.enter_context(cluster.connected(options.cluster, options.device, options.insecure))
        detector, images = _load(options), open_files(options.paths)
        extractor, calibrated = detector.extractor_, detector.calibrated_
        assert extractor.preprocessing is not None
        tally, wanted = Tally(len(images)), np.arange(len(images))
        if file:
            wanted = stack.enter_context(file.writing(header_checksum(header), images, options.resume, tally))
        warn(*images.warnings(extractor.preprocessing))
        not_seen: Counter[str] = Counter()
        for indices, verdicts in stack.enter_context(closing(_verdicts(detector, images, wanted, tally))):
            cropped = [images.not_seen(index, extractor.preprocessing) for index in indices.tolist()]
            not_seen.update(cropped)
            if file:
                file.add(indices, verdicts)
                continue
            has_reader = _print(verdicts, cropped, out, options.csv, is_first=len(verdicts) == tally.rows)
            if not has_reader and not options.maps:
                return 1 if tally.skipped else 0  # the pipe is closed, and there is no file to save
    if not tally.rows:
        raise MalcomError("No image could be read.")
    warn(about_crop(not_seen.elements()))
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
    drift = str(calibrated.drift(scores, flagged, predictions, fitted_on, extractor.shown_classes))
    if file:
        print_result(drift, out)
    else:
        print_note(drift)
    return 1 if tally.skipped else 0


def _check_out(options: Namespace) -> None:
    if options.resume and not options.out:
        raise MalcomError("--resume finishes a file. Name it with --out FILE.csv.")
    if options.out and options.out.suffix.lower() != ".csv":
        raise MalcomError(f"--out writes CSV, so its name must end in .csv, unlike {options.out}.")
    if options.out and os.path.realpath(options.out) in map(os.path.realpath, [options.file, *options.paths]):
        raise MalcomError(f"{options.out} is one of the inputs. Choose another name for the result.")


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
    if options.maps:
        from malcom.analysis.heat_maps import colour_scale

        colour_scale(detector)  # refuses before the long work
        if os.path.lexists(options.maps) and not options.maps.is_dir():
            raise MalcomError(f"--maps needs a folder, and {options.maps} is not one.")
    return detector


def _verdicts(
    detector: Detector, images: ImageSet, wanted: np.ndarray, tally: Tally
) -> Generator[tuple[np.ndarray, pd.DataFrame]]:
    """The indices and rows of the images `wanted`, a piece at a time. Each is counted in `tally`."""
    extractor, calibrated = detector.extractor_, detector.calibrated_
    assert extractor.preprocessing is not None
    source = SetSource(images, extractor.preprocessing)
    with progress_bars() as progress, numpy_on_one_core():
        progress("Scoring", tally.rows, len(images))
        for table in extractor.pieces(source.at(wanted)):
            tally.skipped += len(table.skipped)
            warn(*(f"Skipped: {why}" for why in table.skipped))
            if len(table):
                verdicts = file_verdicts(extractor, calibrated, images, table)
                tally.add(table.indices, verdicts, calibrated.was_fitted_on(table))
                yield table.indices, verdicts
            progress("Scoring", tally.rows + tally.skipped, len(images))


def _print(verdicts: pd.DataFrame, not_seen: list[str], out: TextIO, as_csv: bool, is_first: bool) -> bool:
    if as_csv and is_first:
        redirect_as_utf8(out)
    lines = map(_line, verdicts.itertuples(), not_seen)
    text = verdicts_csv(verdicts, is_first) if as_csv else "".join(lines)
    # The line feed is written apart: under `python -u`, only the write after a short one fails.
    return print_result(text.removesuffix("\n"), out)


def _line(row: Any, not_seen: str) -> str:
    remarks = filter(None, [row.prediction, in_words(row.p_value), not_seen and f"not seen: {not_seen}"])
    return one_line(f"{'OOD   ' if row.ood else 'normal'}  {row.path}: {'; '.join(remarks)}") + "\n"
