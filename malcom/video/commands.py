"""What each `malcom video` command does. Each imports what it needs, since the server needs no torch."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from textwrap import dedent

from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.terminal import print_result, progress_bars
from malcom.support.text import csv_text
from malcom.video.footage import load_footage
from malcom.video.settings import DETECTORS, HEADS, evaluate_command


def evaluate(options: Namespace) -> int:
    """Train on half of each site's videos, print the metrics on the rest, and return 0."""
    import pandas as pd

    from malcom.support.tables import as_text
    from malcom.video import evaluation

    training = options.training
    with progress_bars() as progress:
        footage = load_footage(options.folder, options.reading, progress)
        if footage.network is None and options.detector not in (None, *HEADS):
            raise MalcomError(f"{options.detector} needs pictures, and {options.folder} holds .npy features.")
        first_video, *_ = next(iter(footage.sites.values()))
        if first_video.features.rows.shape[1] == 1 and options.detector in HEADS[1:]:
            raise MalcomError(f"With T×D features only caad runs, not {options.detector}.")
        if options.compare:
            runs = evaluation.evaluate_sharing(footage, training, progress)
            rivals = evaluation.evaluate_rivals(footage, training, progress)
        else:
            runs, rivals = {training.sharing: evaluation.evaluate(footage, training, progress)}, {}

    def fixed(judged: Mapping[str, evaluation.Judged]) -> Mapping[str, evaluation.Judged]:
        if options.threshold is None:
            return judged
        return {name: replace(one, threshold=options.threshold) for name, one in judged.items()}

    methods = {sharing: fixed(run.verdicts(options.detector)) for sharing, run in runs.items()} | rivals
    chosen = runs[training.sharing]
    detector = options.detector or max(
        (it.detector for it in chosen.trained.models.values()), key=DETECTORS.index
    )
    if options.json:
        sites = [
            {"site": site, **judged.to_dict()}
            | {"detectors": {name: one.to_dict() for name, one in fixed(chosen.judged[site]).items()}}
            | {"methods": {name: method[site].to_dict() for name, method in methods.items()}}
            | {"shares_with": [other for other in chosen.trained.partners[site] if other != site]}
            for site, judged in methods[training.sharing].items()
        ]
        settings = asdict(footage.reading) | asdict(training)
        print_result(json.dumps({"sites": sites, "detector": detector, **settings}))
        return 0

    print_result(f"Frame by frame, in percent, on each site's 2nd, 4th, ... video. Detector: {detector}.\n")
    rows = []
    for site in footage.sites:
        for name, method in methods.items():
            shares = method[site].auc, method[site].false_alarm_rate, method[site].recall
            rows.append([site, name, *("n/a" if share is None else f"{100 * share:.1f}" for share in shares)])
    table = pd.DataFrame(rows, columns=["site", "method", "AUC", "false alarms", "recall"])
    print_result(dedent(as_text(table, 2)))
    if training.similarity:
        for site, partners in chosen.trained.partners.items():
            others = ", ".join(other for other in partners if other != site)
            print_result(f"{site} averages with {others or 'no other site'}.")
    return 0


def train(options: Namespace) -> int:
    """Train on all the videos, save each site's model in `options.out`, and return 0."""
    from malcom.video import training
    from malcom.video.model import SavedSite

    _check_writable(options.out)
    with progress_bars() as progress:
        footage = load_footage(options.folder, options.reading, progress)
        _check_sites(options.out, footage.sites)
        trained = training.train(footage, options.training, progress)
    saved = [SavedSite(model, footage.reading, footage.network_key) for model in trained.models.values()]
    print_result("\n".join([str(site.save(options.out)) for site in saved]))
    return 0


def score(options: Namespace) -> int:
    """Print the flagged stretches of `options.videos`. Return 1 if any video was skipped, else 0."""
    from malcom.video.model import load_site
    from malcom.video.scoring import Scorer

    scorer = Scorer(
        load_site(options.folder, options.site), options.detector, options.threshold, options.frame_rate
    )
    if options.maps:
        if scorer.saved.model.places is None:
            raise MalcomError(f"{options.site} has no heat maps. Train it again, on videos or frames.")
        if len({path.name for path in options.videos}) < len(set(options.videos)):
            raise MalcomError("--maps names each clip after its video, and two videos have the same name.")
        _check_writable(options.maps)
    flagged, problems = {}, []
    with progress_bars() as progress:
        for done, path in enumerate(options.videos):
            progress("Scoring videos", done, len(options.videos))
            try:
                flagged[path] = scorer.flagged(path)
                if options.maps and flagged[path]:
                    scorer.write_maps(path, flagged[path], options.maps)
            except MalcomError as error:
                problems.append(str(error))
    if not flagged:
        raise MalcomError(" ".join(dict.fromkeys(problems)))
    for problem in problems:
        warn(f"Skipped: {problem}")
    if options.csv:
        rows = [
            [
                options.site,
                str(path),
                stretch.first_frame,
                stretch.last_frame,
                f"{stretch.peak:.6f}",
                stretch.reason,
            ]
            for path, stretches in flagged.items()
            for stretch in stretches
        ]
        print_result(
            csv_text(["site", "video", "first_frame", "last_frame", "peak_score", "reason"], rows), end=""
        )
    else:
        for path, stretches in flagged.items():
            print_result(f"{path}: {len(stretches) or 'nothing'} flagged above {scorer.threshold:.3f}")
            for stretch in stretches:
                print_result(f"  {stretch}")
    return 1 if problems else 0


def demo(options: Namespace) -> int:
    """Write the synthetic sites to `options.folder`, and return 0."""
    from malcom.video.demo import READING, TRAINING, write_demo

    if options.folder.exists() and (not options.folder.is_dir() or any(options.folder.iterdir())):
        raise MalcomError(f"{options.folder} exists already. Name a new or empty folder.")
    _check_writable(options.folder)
    with progress_bars() as progress:
        write_demo(options.folder, progress)
    command = evaluate_command(options.folder, READING, TRAINING)
    print_result(f"Wrote the synthetic sites. Try: {command}")
    return 0


def server(options: Namespace) -> int:
    """Run the federated server until its training ends, and return 0."""
    from malcom.video.deployment import Security, run_server

    security = Security(options.ca, options.certificate, options.key, options.insecure, options.admit or ())
    run_server(options.training, options.sites, options.host, options.port, options.patience, security)
    return 0


def site(options: Namespace) -> int:
    """Train one site with a running server, print the path of its saved model, and return 0."""
    from malcom.video.deployment import Security, check_site, run_site

    security = Security(options.ca, key=options.key, insecure=options.insecure)
    check_site(options.server, security)
    _check_sites(options.out, [options.site])
    with progress_bars() as progress:
        footage = load_footage(options.folder, options.reading, progress, only=options.site)
    print_result(run_site(footage, options.site, options.out, options.server, security, options.share_scene))
    return 0


def _check_writable(folder: Path) -> None:
    """Make `folder`, or refuse it before the long work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise MalcomError(f"{folder} cannot be written to as a folder: {error.strerror}.") from error


def _check_sites(folder: Path, sites: Iterable[str]) -> None:
    from malcom.video.model import SUFFIX

    outputs.check_outputs(*((folder / f"{site}{SUFFIX}", outputs.SITE) for site in sites))
