"""What each command does. Results go to `out`; whatever else is printed goes to stderr."""

import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from malcom.analysis.report import make_report, scores_csv
from malcom.data import downloads
from malcom.data.locations import resolve
from malcom.data.splits import demanded_split
from malcom.detectors import DETECTORS, make_detector
from malcom.detectors.base import NO_PREPROCESSING
from malcom.detectors.calibration import check_rate
from malcom.detectors.file_format import read
from malcom.detectors.loading import load
from malcom.pairs import IN_DISTRIBUTION, Pair, open_pair
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail
from malcom.support.storage import atomic_write, check_replaceable
from malcom.support.terminal import progress_bars


def evaluate(options: Namespace, out: TextIO) -> int:
    asked = DETECTORS if options.detectors is None else options.detectors.split(",")
    detectors = list(dict.fromkeys(make_detector(name).name for name in asked))
    pair = _open(options, options.limit)
    if options.scores:
        _check_output(options.scores, pair, options.pair)
    names = [*IN_DISTRIBUTION, *pair.ood_sets]
    _fetch(pair, names, options.download)
    with progress_bars() as progress:
        report = make_report(pair, detectors, options.repeats, progress)
    print(json.dumps(report.to_dict(), indent=2) if options.json else report.to_text(), file=out)
    if options.scores:
        with atomic_write(options.scores) as scratch:
            scratch.write_text(scores_csv(pair, detectors), encoding="utf-8", errors="backslashreplace")
    return _status(pair, names)


def fit(options: Namespace, out: TextIO) -> int:
    make_detector(options.detector)
    pair = _open(options)
    _check_output(options.out, pair, options.pair)
    _fetch(pair, IN_DISTRIBUTION, options.download)
    check_rate(options.false_alarm_rate, len(pair.images("calibration")))
    with progress_bars() as progress:
        pair.prepare(IN_DISTRIBUTION, progress)
    pair.detector(options.detector, options.false_alarm_rate).save(options.out)
    accuracy, judge = pair.accuracy(), "nearest class" if pair.headless else "network"
    flagged = pair.false_alarms(options.detector, options.false_alarm_rate)
    fitting, held_out, test = (
        len(pair.features("train")),
        pair.calibration_count(),
        len(pair.features("test")),
    )
    print(f"Saved {options.detector} to {options.out} ({options.out.stat().st_size / 1e6:.1f} MB).", file=out)
    rate = f"{100 * options.false_alarm_rate:g}%"
    print(
        f"Fitted on {fitting:,} images and calibrated on {held_out:,}, for a false-alarm rate of {rate}.",
        file=out,
    )
    print(
        f"It flags {flagged:.1%} of {test:,} other in-distribution images"
        + ("." if accuracy is None else f", on which the {judge} is {accuracy:.1%} accurate."),
        file=out,
    )
    for note in pair.notes():
        if isinstance(note, Detail):
            print(f"Note: {note}", file=out)
    return _status(pair, IN_DISTRIBUTION)


def score(options: Namespace, out: TextIO) -> int:
    from malcom.detectors.verdicts import in_words, verdicts_csv

    if not read(options.file)[1].get("preprocessing"):
        raise MalcomError(f"{options.file} was saved without preprocessing: it {NO_PREPROCESSING}")
    detector = load(
        options.file,
        weights=options.weights,
        allow_code=options.allow_code,
        device=options.device,
        batch_size=options.batch_size,
    )
    with progress_bars() as progress:
        verdicts = detector.score_files(options.paths, progress=progress)
    skipped = len(verdicts.attrs["skipped"])
    if verdicts.empty:
        raise MalcomError("No image could be read.")
    if options.csv:
        if isinstance(out, io.TextIOWrapper) and not out.isatty():
            # Windows would write a redirected file in its code page, and mangle the names outside it.
            out.reconfigure(encoding="utf-8", errors="backslashreplace")
        print(verdicts_csv(verdicts), end="", file=out)
    else:
        for path, prediction, _, p_value, ood in verdicts.itertuples(index=False, name=None):
            said = "; ".join(filter(None, [prediction, in_words(p_value)]))
            line = f"{'OOD   ' if ood else 'normal'}  {path}: {said}"
            print(
                "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line), file=out
            )
    if skipped:
        print(f"Scored {len(verdicts):,} and skipped {skipped:,}.", file=sys.stderr)
    return 1 if skipped else 0


def _open(options: Namespace, limit: int | None = None) -> Pair:
    return open_pair(
        options.pair,
        seed=options.seed,
        fit_size=options.fit_size,
        limit=limit,
        device=options.device,
        batch_size=options.batch_size,
    )


def _check_output(path: Path, pair: Pair, pair_file: str) -> None:
    """Before the long work: can the result be written, and without destroying what it is made from?"""
    definition = pair.definition
    sources = [
        definition.train,
        definition.test,
        definition.calibration,
        *definition.near.values(),
        *definition.far.values(),
    ]
    names = [name for each in sources if isinstance(each, str) for name in (each, demanded_split(each)[0])]
    inputs = [Path(pair_file), *(resolve(name, definition.folder) for name in names)]
    if definition.origin:
        inputs += [file for file in (definition.origin.weights, definition.origin.code_file) if file]
    try:
        exists = path.exists()
        folder = next((parent for parent in path.absolute().parents if parent.exists()), path)
    except OSError as error:
        raise MalcomError(f"{path} cannot be written: {error.strerror}.") from error
    if exists and any(file.exists() and path.samefile(file) for file in inputs):
        raise MalcomError(f"{path} is one of the pair's own files. Choose another name for the result.")
    if not path.is_dir():
        check_replaceable(path)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        cause = "it is a folder" if path.is_dir() else f"{folder} is no folder to write in"
        raise MalcomError(f"{path} cannot be written: {cause}.")


def _fetch(pair: Pair, names: Sequence[str], agreed: bool) -> None:
    for source in pair.missing_downloads(names):
        if (download := downloads.missing(source)) is None:
            continue  # it came with an earlier one
        if not agreed and sys.stdin.isatty():
            print(
                f"Download {download.title} ({download.megabytes:,.0f} MB)? [y/N] ",
                end="",
                file=sys.stderr,
                flush=True,
            )
        if not (agreed or (sys.stdin.isatty() and sys.stdin.readline().strip().lower() in ("y", "yes"))):
            return  # opening the set then says how to get it
        with progress_bars() as progress:
            downloads.download(source, progress)


def _status(pair: Pair, names: Sequence[str]) -> int:
    skipped = [message for name in names for message in pair.features(name).skipped]
    for message in dict.fromkeys(skipped):
        print(f"skipped: {message}", file=sys.stderr)
    return 1 if skipped else 0
