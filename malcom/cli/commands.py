"""What each command does. Results go to `out`; whatever else is printed goes to stderr."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO, TypeVar

from malcom.analysis import checkpoint_diff
from malcom.analysis.checkpoint_diff import diff_json, diff_text
from malcom.analysis.latex import report_latex
from malcom.analysis.pairs_table import PairResults, PairsTable
from malcom.analysis.report import Report, make_report, no_threshold_note
from malcom.cli import sharing
from malcom.cli.detectors import GROUPS, choose, choose_one
from malcom.cli.onnx_export import export_onnx, is_detector
from malcom.data import downloads
from malcom.data.locations import resolve
from malcom.data.splits import demanded_split
from malcom.detectors.calibration import check_rate, rate_in_words
from malcom.features import cluster
from malcom.pairs import IN_DISTRIBUTION, Pair, fitting, judging, open_pair
from malcom.pairs.bare import fetch_notice, holds_images
from malcom.pairs.good_images import good_images
from malcom.pairs.opening import builtin_pairs, find_pair_file
from malcom.pairs.pair_file import PairFile
from malcom.pairs.sets import SPARE_SETS
from malcom.scorers import registry
from malcom.scorers.registry import DEFECT_DETECTOR, Choice
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail
from malcom.support.storage import atomic_write
from malcom.support.terminal import print_note, print_result, progress_bars, redirect_as_utf8

Result = TypeVar("Result")
ResultFile = tuple[Path, outputs.Kind, Callable[[Result], str]]
"""A file's path and kind, and what makes its text."""


def evaluate(options: Namespace, out: TextIO) -> int:
    """Compare detectors on one pair or several. Returns the exit status."""
    if options.json and options.csv:
        raise MalcomError("Only one of --json and --csv can be printed. --out FILE.csv writes the CSV too.")
    if options.csv and options.severity:
        raise MalcomError("The CSV has no place for --severity. Use --json, or name the sets with --ood.")
    if options.csv:
        redirect_as_utf8(out)
    if options.others:
        return _evaluate_several(options, out)
    chosen, failures = choose(options.detectors)
    pair, detectors = _open_to_evaluate(options, chosen)
    files = _files(pair, options, outputs.scores_of([*registry.names(), *detectors]))
    _check_outputs(pair.definition.file, *((path, kind) for path, kind, _ in files))
    _print_each("error", failures)  # before the long work, for a user who would rather mend them first
    report = _report(pair, detectors, failures, options)
    intervals = options.intervals and bool(report.detectors)
    if options.json:
        shown = json.dumps(report.to_dict(intervals), indent=2)
    else:
        shown = _table_csv(report) if options.csv and report.detectors else report.to_text(intervals)
    _deliver(shown, out, report, files if report.detectors else [])
    return _report_status(report)


def _evaluate_several(options: Namespace, out: TextIO) -> int:
    """One table of all the pairs. A pair that fails is named, and the others still run."""
    if options.scores or options.plots:
        raise MalcomError("--scores and --plots take one pair. For several, use --out FILE.csv and --latex.")
    names, (chosen, failures) = [options.pair, *options.others], choose(options.detectors)
    asked = (
        (options.out, outputs.PAIRS_TABLE, PairsTable.to_csv),
        (options.latex, outputs.LATEX, PairsTable.to_latex),
    )
    files, pair_files, failed = [file for file in asked if file[0]], {}, []

    @contextmanager
    def going_on(name: str) -> Iterator[None]:
        try:
            yield
        except MalcomError as error:
            failed.append(f"{name} is left out: {error}")
            print_note(f"error: {failed[-1]}")

    for name in dict.fromkeys(names):  # a mistyped name is reported before the long work
        with going_on(name):
            pair_files[name] = find_pair_file(name)
    for file in pair_files.values():
        _check_outputs(file, *((path, kind) for path, kind, _ in files))
    _print_each("error", failures)
    rows, printed, status, titles = [], [], 0, [file.name for file in pair_files.values()]

    def run(name: str, title: str) -> int:
        """Only the results outlive this call: the tables of six pairs may not fit into memory."""
        print_note(title)
        report = _report(
            *_open_to_evaluate(Namespace(**vars(options) | {"pair": name}), chosen), failures, options
        )
        if not report.detectors:
            raise MalcomError("Every detector failed.")
        printed.append(
            report.to_dict(options.intervals)
            if options.json
            else report.to_text(options.intervals, metrics=False)
        )
        rows.append(PairResults.of(report, title))
        return _report_status(report)

    for name, file in pair_files.items():
        with going_on(name):
            status |= run(name, file.name if titles.count(file.name) == 1 else f"{file.name} ({name})")
    if not rows:
        raise MalcomError("None of the pairs could be evaluated.")
    table = PairsTable(rows)
    if options.json:
        shown = json.dumps(printed, indent=2)
    else:
        shown = table.to_csv() if options.csv else "\n\n".join([*map(str, printed), table.to_text(), *failed])
    _deliver(shown, out, table, files)
    return status | bool(failed)


def _open_to_evaluate(options: Namespace, chosen: Mapping[str, Choice]) -> tuple[Pair, dict[str, Choice]]:
    """The pair with the OOD sets that `options` name, and the detectors to run on it."""
    pair, detectors = _open(options, options.limit), dict(chosen)
    if options.detectors is None and _is_folder(options.pair):
        detectors.clear()
    if options.ood:  # A set's own name may hold a comma.
        parts = ([each] if each in (*pair.ood_sets, *SPARE_SETS) else each.split(",") for each in options.ood)
        pair = pair.variant(ood=[name.strip() for each in parts for name in each])
    if options.detectors is None or GROUPS.keys() & map(str.strip, options.detectors.lower().split(",")):
        detectors.setdefault(pair.default_detector, pair.default_detector)
    if detectors and not any(judging.applies(pair, each) for each in detectors.values()):
        judging.check_applies(pair, next(iter(detectors.values())))
    return pair, detectors


def _report(
    pair: Pair, detectors: Mapping[str, Choice], failures: dict[str, str], options: Namespace
) -> Report:
    _fetch(pair, [*IN_DISTRIBUTION, *pair.ood_sets], options.download)
    print_note(pair.roles.summary())
    with progress_bars() as progress:
        report = make_report(
            pair,
            list(detectors.values()),
            options.repeats,
            progress,
            errors=options.errors,
            severity=options.severity,
        )
    _print_each("note", report.left_out)
    _print_each("error", report.failures)
    report = replace(report, failures=failures | report.failures)
    if not report.detectors and not report.failures:
        raise MalcomError("None of the detectors applies to this pair.")
    return report


def _report_status(report: Report) -> int:
    return _status(report.pair, [*IN_DISTRIBUTION, *report.pair.ood_sets]) | bool(report.failures)


def _table_csv(report: Report) -> str:
    return PairsTable([PairResults.of(report)]).to_csv()


def _deliver(shown: str, out: TextIO, result: Result, files: Sequence[ResultFile[Result]]) -> None:
    try:
        print_result(shown.removesuffix("\n"), out)
    finally:  # the files may lie on another disk than a stdout that is full
        for path, kind, write in files:
            with atomic_write(path, kind) as scratch:
                scratch.write_bytes(write(result).encode(errors="backslashreplace"))


def fit(options: Namespace, out: TextIO) -> int:
    """Fit, calibrate and save one detector. Returns the exit status."""
    cluster.check_address(options.cluster, options.insecure)
    named = None if options.detector is None else choose_one(options.detector)
    pair = _open(options, finds_defects=named is not None and named[0] == DEFECT_DETECTOR)
    name, detector = named or choose_one(pair.default_detector)
    pair = pair.variant(detectors=[detector])
    judging.check_applies(pair, detector)
    _check_outputs(pair.definition.file, (options.out, outputs.DETECTOR))
    _fetch(pair, IN_DISTRIBUTION, options.download)
    print_note(pair.roles.summary())
    judging.check_threshold(pair)
    # patch-knn takes the lowest rate that its images allow.
    planned = sys.maxsize if name == DEFECT_DETECTOR else pair.planned_counts()["calibration"]
    check_rate(options.false_alarm_rate, planned)
    with cluster.connected(options.cluster, options.device, options.insecure), progress_bars() as progress:
        pair.prepare(IN_DISTRIBUTION, progress)
        fitted = pair.detector(detector, options.false_alarm_rate, per_class=options.per_class)
        scores = pair.scores(detector, "test")
    fitted.save(options.out)
    lines = [
        f"Saved {name} to {options.out} ({max(options.out.stat().st_size / 1e6, 0.1):.1f} MB).",
        _how_fitted(pair, detector, fitted.false_alarm_rate_, options.per_class),
    ]
    if not fitting.calibrates_on_test(pair.tables, detector):
        accuracy, judge = judging.accuracy(pair), "nearest class" if pair.headless else "network"
        flagged = fitted.calibrated_.judge(pair.features("test"), scores)["ood"].mean()
        kind = "good" if pair.sets.finds_defects else "in-distribution"
        lines.append(
            f"It flags {flagged:.1%} of {len(scores):,} other {kind} images"
            + ("." if accuracy is None else f", on which the {judge} is {accuracy:.1%} accurate.")
        )
    lines += [f"Note: {note}" for note in pair.notes() if isinstance(note, Detail)]
    print_result("\n".join(lines), out)
    return _status(pair, IN_DISTRIBUTION)


def _how_fitted(pair: Pair, detector: Choice, rate: float, per_class: bool) -> str:
    count, leaves_one_out = (
        judging.calibration_count(pair, detector),
        fitting.leaves_one_out(pair.tables, detector),
    )
    calibrating = good_images(pair.sets).names if leaves_one_out else ["calibration"]
    copies = sum(len(pair.features(name)) for name in calibrating) - count
    aside = f" (and {copies:,} near {'copy' if copies == 1 else 'copies'}, not counted)" * bool(copies)
    # Each class has an interval of its own.
    promise = f"{100 * rate:g}% in each class" if per_class else rate_in_words(rate, count)
    if leaves_one_out:
        how = f"{count:,} good images{aside} and calibrated by leaving out one at a time"
    else:
        how = f"{len(pair.features('train')):,} images and calibrated on {count:,}{aside}"
    return f"Fitted on {how}, for a false-alarm rate of {promise}."


def export(options: Namespace, out: TextIO) -> int:
    """Write a pair's lessons and results as one HTML file, or a detector as ONNX. Returns the exit status."""
    if options.out.suffix.lower() == ".onnx":
        return export_onnx(options, out)
    if is_detector(options.pair):
        raise MalcomError(f"{options.pair} is a saved detector, which exports to ONNX. End --out in .onnx.")
    pair = _open(options)
    if options.ood in (*SPARE_SETS, *SPARE_SETS.values()):
        pair = pair.variant(ood=[*pair.ood_sets, options.ood])
    _check_outputs(pair.definition.file, (options.out, outputs.PAGE))
    live = sharing.is_live(pair, options.images, options.live)
    names = [*IN_DISTRIBUTION, options.ood if options.ood in pair.ood_sets else next(iter(pair.ood_sets))]
    _fetch(pair, names, options.download)
    with progress_bars() as progress:
        pictures = sharing.export(
            pair, options.out, ood=options.ood, images=options.images, live=live, progress=progress
        )
    size = options.out.stat().st_size / 1e6
    contents = f"{pictures:,} pictures from the data" + ", and the network's weights" * live
    print_result(f"Saved {options.out} ({size:.1f} MB). It contains {contents}.", out)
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
    print_result(json.dumps(diff_json(*found), indent=2) if options.json else diff_text(*found), out)
    if not pair.has_threshold:
        print_note(f"note: {no_threshold_note(pair)}")
    return 0 if answers is None else _status(pair, IN_DISTRIBUTION)


def _is_folder(pair: str) -> bool:
    return pair not in builtin_pairs() and holds_images(pair)


def _open(options: Namespace, limit: int | None = None, finds_defects: bool = False) -> Pair:
    """`finds_defects` makes patch-knn the pair's default, so that it judges whole pictures."""
    file = find_pair_file(options.pair)
    if _is_folder(options.pair) and (notice := fetch_notice(file.architecture)):
        print_note(f"{notice}.")
    return open_pair(
        replace(file, detector=DEFECT_DETECTOR) if finds_defects else file,
        seed=options.seed,
        fit_size=options.fit_size,
        limit=limit,
        device=options.device,
        batch_size=options.batch_size,
        **{key: value for key, value in vars(options).items() if key in ("levels", "compressor")},
    )


def _files(pair: Pair, options: Namespace, scores: outputs.Kind) -> list[ResultFile[Report]]:
    """The files that `evaluate` is asked for."""
    files: list[ResultFile[Report]] = [
        (options.scores, scores, Report.to_csv),
        (options.out, outputs.PAIRS_TABLE, _table_csv),
        (options.latex, outputs.LATEX, report_latex),
    ]
    if options.plots:
        from malcom.analysis.plots import plots  # matplotlib takes a second to import

        files += [(options.plots / name, outputs.PLOT, draw) for name, draw in plots(pair.ood_sets).items()]
    return [file for file in files if file[0]]


def _print_each(kind: str, sentences: Mapping[str, str]) -> None:
    for sentence in sentences.values():
        print_note(f"{kind}: {sentence}")


def _check_outputs(file: PairFile, *results: tuple[Path, outputs.Kind]) -> None:
    """An earlier result may be replaced, unless the pair reads it: a table of scores is also a list."""
    sources = filter(None, [file.train, file.test, file.calibration, *file.near.values(), *file.far.values()])
    names = [name for each in sources for name in (each, demanded_split(each)[0])]
    inputs = {os.path.realpath(resolve(name, file.folder)) for name in names}
    for path, _ in results:
        if os.path.realpath(path) in inputs:
            raise MalcomError(f"{path} is one of the pair's own files. Choose another name for the result.")
    outputs.check_outputs(*results)


def _fetch(pair: Pair, names: Sequence[str], agreed: bool) -> None:
    for source in pair.sets.missing_downloads(names):
        if (download := downloads.missing(source)) is None:
            continue  # it came with an earlier one
        if not (agreed or _agrees(f"Download {download.title} ({download.megabytes:,.0f} MB)?")):
            return  # opening the set then says how to get it
        with progress_bars() as progress:
            downloads.download(source, progress)


def _agrees(question: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print_note(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _status(pair: Pair, names: Sequence[str]) -> int:
    skipped = [message for name in names for message in pair.features(name).skipped]
    warned = " ".join(pair.sets.notes.texts())  # A warning names the first few of each set.
    for message in dict.fromkeys(skipped):
        if message not in warned:
            print_note(f"skipped: {message}")
    return 1 if skipped else 0
