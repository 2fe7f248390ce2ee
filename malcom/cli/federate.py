"""`malcom federate`: classification across sites."""

import argparse
import json
from dataclasses import asdict

from malcom.federated.settings import SHARING, SPLITS, Experiment
from malcom.support.terminal import print_result, progress_bars

PURPOSE = "deal labelled images out to sites, train a small CNN across them, and print its accuracy"


def main(argv: list[str]) -> int:
    """Run `malcom federate` with the arguments `argv`, and return the exit status."""
    options = vars(_parser().parse_args(argv))
    source, as_json = options.pop("images"), options.pop("json")
    experiment = Experiment(**options)

    import pandas as pd

    from malcom.federated.classification import Labelled, evaluate
    from malcom.support.tables import as_text

    data = Labelled.read(source)
    with progress_bars() as progress:
        outcome = evaluate(data, experiment, progress)
    if as_json:
        figures = {"accuracy": outcome.accuracies[-1], "accuracy_by_round": outcome.accuracies}
        dealt = {"classes": data.classes, "images_by_site": outcome.counts.tolist()}
        print_result(json.dumps(figures | dealt | asdict(experiment)))
        return 0
    rounds = [(number, f"{100 * accuracy:.1f}") for number, accuracy in enumerate(outcome.accuracies, 1)]
    print_result(
        f"{len(data.labels):,} images at {experiment.sites} sites, {experiment.split}; {experiment.sharing}."
        "\nAccuracy in percent on all sites' test images, each judged by its own site's model.\n\n"
        + as_text(pd.DataFrame(rounds, columns=["round", "accuracy"]), left=0)
    )
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="malcom federate", description="Classify images across sites.")
    evaluate = parser.add_subparsers(required=True, metavar="COMMAND").add_parser("evaluate", help=PURPOSE)
    evaluate.set_defaults(**asdict(Experiment()))
    add, usual = evaluate.add_argument, "default: %(default)s"
    add("images", metavar="IMAGES", help="a folder of class folders, or any other labelled set")
    add("--sites", type=int, metavar="N", help=usual)
    add("--split", choices=SPLITS, help=f"two classes a site, or Dirichlet shares; {usual}")
    add("--sharing", choices=SHARING, help=f"how a site takes in the global weights; {usual}")
    add("--rounds", type=int, metavar="N", help=usual)
    add("--seed", type=int, metavar="N", help=usual)
    add("--json", action="store_true", help="print one JSON object")
    return parser
