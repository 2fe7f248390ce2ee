"""`malcom score`: a saved detector's verdicts, written as they become ready."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import TextIO

import numpy as np
import pandas as pd

from malcom.cli.detectors import register_named
from malcom.cli.results_file import ResultsFile, Tally
from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.detectors import Detector, checks
from malcom.detectors.base import NO_PREPROCESSING
from malcom.detectors.file_format import read
from malcom.detectors.loading import load
from malcom.detectors.verdicts import in_words, verdicts_csv
from malcom.features import cluster
from malcom.features.inputs import SetSource
from malcom.features.sweep import numpy_on_one_core
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.storage import header_checksum
from malcom.support.terminal import above_bars, has_failed, progress_bars


def score(options: Namespace, out: TextIO) -> int:
    """Write a saved detector's verdicts on `options.paths`. Return 1 if any were skipped, else 0."""
    _check_out(options)
    if not (header := read(options.file)[1]).get("preprocessing"):
        raise MalcomError(f"{options.file} was saved without preprocessing: it {NO_PREPROCESSING}")
    with ExitStack() as stack:
        stack.enter_context(cluster.connected(options.cluster, options.device, options.insecure))
        detector, images, tally = _load(options), open_files(options.paths), Tally()
        assert detector.preprocessing_ is not None
        file = options.out and ResultsFile(
            options.out, header_checksum(header), images, detector.preprocessing_
        )
        start = stack.enter_context(file.writing(options.resume, tally)) if file else 0
        warn(*images.warnings(detector.preprocessing_))
        for verdicts in stack.enter_context(closing(_verdicts(detector, images, start, tally))):
            if file:
                file.add(verdicts)
            else:
                _print(verdicts, out, options.csv, is_first=len(verdicts) == len(tally.scores))
            if has_failed(out) and not options.maps:
                return 1 if tally.skipped else 0
    if not tally.scores:
        raise MalcomError("No image could be read.")
    if options.maps:
        from malcom.cli.maps import write_maps

        with progress_bars() as progress:
            count = write_maps(detector, images, tally.flagged, options.maps, progress)
        print(f"Heat maps written to {options.maps}: {count:,}.", file=sys.stderr)
    if tally.skipped:
        print(f"Scored {len(tally.scores):,} and skipped {tally.skipped:,}.", file=sys.stderr)
    print(detector.drift_of(np.asarray(tally.scores), len(tally.flagged)), file=out if file else sys.stderr)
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
    detector.calibration()
    if options.maps:
        from malcom.analysis.heat_maps import colour_scale

        colour_scale(detector)  # refuses before the long work
        if os.path.lexists(options.maps) and not options.maps.is_dir():
            raise MalcomError(f"--maps needs a folder, and {options.maps} is not one.")
    return detector


def _verdicts(detector: Detector, images: ImageSet, start: int, tally: Tally) -> Generator[pd.DataFrame]:
    """The rows from image `start` on, a piece at a time. Each is counted in `tally`."""
    assert detector.preprocessing_ is not None
    source = SetSource(images, detector.preprocessing_)
    woken: dict[tuple[str, int], None] = {}
    with progress_bars() as progress, numpy_on_one_core():
        progress("Scoring", start, len(images))
        for table in detector.fitted_extractor().pieces(source.at(source.indices[start:])):
            for why in table.skipped:
                tally.skip(why)
            if len(table):
                verdicts = detector.verdicts(images, table)
                tally.scores.extend(verdicts["score"])
                tally.flagged.extend(table.indices[verdicts["ood"].to_numpy()])
                woken |= dict.fromkeys(detector.woken_channels(table))
                yield verdicts
            progress("Scoring", len(tally.scores) + tally.skipped, len(images))
    warn(checks.woken_note(list(woken)) if detector.has_gaussian else None)


def _print(verdicts: pd.DataFrame, out: TextIO, as_csv: bool, is_first: bool) -> None:
    if as_csv and is_first and isinstance(out, io.TextIOWrapper) and not out.isatty():
        # Windows would write a redirected file in its code page, and mangle the names outside it.
        out.reconfigure(encoding="utf-8", errors="backslashreplace")
    rows = verdicts.itertuples(index=False, name=None)
    text = verdicts_csv(verdicts, is_first) if as_csv else "".join(_line(*row) for row in rows)
    with above_bars():
        print(text, end="", file=out, flush=True)


def _line(path: str, prediction: str, score: float, p_value: float, ood: bool) -> str:
    line = (
        f"{'OOD   ' if ood else 'normal'}  {path}: {'; '.join(filter(None, [prediction, in_words(p_value)]))}"
    )
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line) + "\n"
