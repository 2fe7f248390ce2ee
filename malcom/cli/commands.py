"""What each command does. Results go to `out`; whatever else is printed goes to stderr."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from malcom.analysis import checkpoint_diff
from malcom.analysis.export import gather_facts
from malcom.analysis.latex import leaderboard_latex, metrics_latex
from malcom.analysis.plots import plot_names, plots
from malcom.analysis.report import Report, make_report, no_threshold_note, scores_csv
from malcom.cli import sharing
from malcom.cli.detectors import choose, choose_one
from malcom.cli.diff import diff_json, diff_text
from malcom.data import downloads
from malcom.data.locations import resolve
from malcom.data.splits import demanded_split
from malcom.detectors import DEFECT_DETECTOR
from malcom.detectors.calibration import check_rate, rate_in_words
from malcom.features import cluster
from malcom.pairs import IN_DISTRIBUTION, Pair, open_pair
from malcom.pairs.opening import find_pair_file
from malcom.scorers import registry
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail
from malcom.support.storage import atomic_write
from malcom.support.terminal import progress_bars


def evaluate(options: Namespace, out: TextIO) -> int:
    """Compare detectors on a pair. Returns the exit status."""
    detectors, failures = choose(options.detectors)
    pair = _open(options, options.limit)
    if options.detectors is None or "all" in map(str.strip, options.detectors.lower().split(",")):
        detectors.setdefault(pair.default_detector, pair.default_detector)
    if detectors and not any(map(pair.applies, detectors.values())):
        pair.check_applies(next(iter(detectors.values())))
    figures = [options.plots / name for name in plot_names(pair.ood_sets)] if options.plots else []
    scores_kind = outputs.scores_of([*registry.names(), *detectors])
    _check_outputs(
        pair,
        (options.scores, scores_kind),
        (options.latex, outputs.LATEX),
        *((each, outputs.PLOT) for each in figures),
    )
    _tell("error", failures)  # before the long work, for a user who would rather mend them first
    names = [*IN_DISTRIBUTION, *pair.ood_sets]
    _fetch(pair, names, options.download)
    print(pair.roles.summary(), file=sys.stderr)
    with progress_bars() as progress:
        report = make_report(pair, list(detectors.values()), options.repeats, progress)
    _tell("note", report.left_out)
    _tell("error", report.failures)
    report = replace(report, failures=failures | report.failures)
    if not report.detectors and not report.failures:
        raise MalcomError("None of the detectors applies to this pair.")
    intervals = options.intervals and bool(report.detectors)
    print(
        json.dumps(report.to_dict(intervals), indent=2) if options.json else report.to_text(intervals),
        file=out,
    )
    for path, kind, text in _files(report, options, scores_kind) if report.detectors else ():
        with atomic_write(path, kind) as scratch:
            scratch.write_bytes(text.encode(errors="backslashreplace"))
    return max(_status(pair, names), int(bool(report.failures)))


def fit(options: Namespace, out: TextIO) -> int:
    """Fit, calibrate and save one detector. Returns the exit status."""
    cluster.check_address(options.cluster, options.insecure)
    named = None if options.detector is None else choose_one(options.detector)
    pair = _open(options, finds_defects=named is not None and named[0] == DEFECT_DETECTOR)
    name, detector = named or choose_one(pair.default_detector)
    pair.expect([detector])
    pair.check_applies(detector)
    _check_outputs(pair, (options.out, outputs.DETECTOR))
    _fetch(pair, IN_DISTRIBUTION, options.download)
    print(pair.roles.summary(), file=sys.stderr)
    pair.check_threshold()
    check_rate(options.false_alarm_rate, pair.planned_counts()["calibration"])
    with cluster.connected(options.cluster, options.device, options.insecure), progress_bars() as progress:
        pair.prepare(IN_DISTRIBUTION, progress)
    fitted = pair.detector(detector, options.false_alarm_rate, per_class=options.per_class)
    fitted.save(options.out)
    accuracy, judge = pair.accuracy(), "nearest class" if pair.headless else "network"
    flagged = pair.false_alarms(detector, options.false_alarm_rate)
    if options.per_class:
        flagged = float((fitted.p_value_table(pair.features("test")) <= options.false_alarm_rate).mean())
    fitting, held_out, test = (
        len(pair.features("train")),
        pair.calibration_count(),
        len(pair.features("test")),
    )
    print(f"Saved {name} to {options.out} ({options.out.stat().st_size / 1e6:.1f} MB).", file=out)
    rate = rate_in_words(options.false_alarm_rate, held_out)
    if options.per_class:  # each class has an interval of its own
        rate = f"{100 * options.false_alarm_rate:g}% in each class"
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


def export(options: Namespace, out: TextIO) -> int:
    """Write a pair's lessons and results as one HTML file. Returns the exit status."""
    pair = _open(options)
    _check_outputs(pair, (options.out, outputs.PAGE))
    names = [*IN_DISTRIBUTION, options.ood if options.ood in pair.ood_sets else next(iter(pair.ood_sets))]
    _fetch(pair, names, options.download)
    with progress_bars() as progress:
        pictures = sharing.export(
            pair, options.out, ood=options.ood, images=options.images, progress=progress
        )
    size = options.out.stat().st_size / 1e6
    print(f"Saved {options.out} ({size:.1f} MB). It contains {pictures:,} pictures from the data.", file=out)
    return _status(pair, names)


def diff(options: Namespace, out: TextIO) -> int:
    """Compare a pair's network with a second checkpoint. Returns the exit status."""
    pair = _open(options, options.limit)
    second = checkpoint_diff.second_network(pair, options.weights)
    _fetch(pair, IN_DISTRIBUTION, options.download)
    with progress_bars() as progress:
        pair.prepare([], progress)
        changes, answers = checkpoint_diff.changes(pair, second, progress), None
        if changes.first_broken_layer is None:  # no detector gives a verdict on NaN
            pair.prepare(IN_DISTRIBUTION, progress)
            answers = checkpoint_diff.answers(pair, second, "test", len(pair.images("test")), progress)
    found = pair, changes, answers
    print(json.dumps(diff_json(*found), indent=2) if options.json else diff_text(*found), file=out)
    if not pair.has_threshold:
        print(f"note: {no_threshold_note(pair)}", file=sys.stderr)
    return 0 if answers is None else _status(pair, IN_DISTRIBUTION)


def _open(options: Namespace, limit: int | None = None, finds_defects: bool = False) -> Pair:
    """`finds_defects` makes patch-knn the pair's default, so that it judges whole pictures."""
    file = find_pair_file(options.pair)
    return open_pair(
        replace(file, detector=DEFECT_DETECTOR) if finds_defects else file,
        seed=options.seed,
        fit_size=options.fit_size,
        limit=limit,
        device=options.device,
        batch_size=options.batch_size,
    )


def _files(
    report: Report, options: Namespace, scores_kind: outputs.Kind
) -> Iterator[tuple[Path, outputs.Kind, str]]:
    if options.scores:
        yield options.scores, scores_kind, scores_csv(report.pair, list(report.detectors.values()))
    if options.latex:
        facts = gather_facts(report.pair, list(report.pair.ood_sets), report.detectors)
        tables = metrics_latex(report.standings, facts), leaderboard_latex(report.leaderboard, facts)
        yield options.latex, outputs.LATEX, "\\clearpage\n".join(tables)  # only so many floats can wait
    if options.plots:
        yield from ((options.plots / name, outputs.PLOT, svg) for name, svg in plots(report).items())


def _tell(kind: str, sentences: Mapping[str, str]) -> None:
    for sentence in sentences.values():
        print(f"{kind}: {sentence}", file=sys.stderr)


def _check_outputs(pair: Pair, *results: tuple[Path | None, outputs.Kind]) -> None:
    """An earlier result may be replaced, unless the pair reads it: a table of scores is also a list."""
    definition = pair.definition
    sources = [definition.train, definition.test, definition.calibration]
    sources += [*definition.near.values(), *definition.far.values()]
    names = [name for each in sources if isinstance(each, str) for name in (each, demanded_split(each)[0])]
    inputs = {os.path.realpath(resolve(name, definition.folder)) for name in names}
    for path, _ in results:
        if path and os.path.realpath(path) in inputs:
            raise MalcomError(f"{path} is one of the pair's own files. Choose another name for the result.")
    outputs.check_outputs(*results)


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
