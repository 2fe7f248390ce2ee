"""The `malcom` command. Exit status: 0 done, 1 a file or a detector failed, 2 bad input or output."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pkgutil import resolve_name

from malcom.cli.arguments import parse
from malcom.cli.launcher import serve
from malcom.support.errors import MalcomError
from malcom.support.terminal import plain_warnings, print_note, print_result

LIGHT_COMMANDS = {
    "audit": "malcom.cli.audit:audit",
    "detectors": "malcom.cli.detectors:list_detectors",
    "score": "malcom.cli.score:score",
}
"""Commands that have their own module, so that they start without the imports of `commands`."""
GROUPS = {"video": "malcom.video.cli:main", "federate": "malcom.cli.federate:main"}
"""Commands that have subcommands."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # A stream is None if the caller closed it.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    try:
        with plain_warnings():
            try:
                return _run(words)
            finally:
                print_result("", end="")  # flushes the help, which argparse prints before it exits
    except MalcomError as error:
        print_note(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130


def _run(words: list[str]) -> int:
    # Imported late: help, usage errors and the dashboard's server should not wait for torch.
    if words and words[0] in GROUPS:
        return resolve_name(GROUPS[words[0]])(words[1:])
    options = parse(words)
    if (name := vars(options).pop("command")) == "dashboard":
        if (detectors := vars(options).pop("detectors")) is not None:
            from malcom.cli.detectors import register_named

            register_named(detectors)
        serve(**vars(options))
        return 0
    command, out = LIGHT_COMMANDS.get(name, f"malcom.cli.commands:{name}"), sys.stdout
    with redirect_stdout(sys.stderr):  # a network's own code may print
        return resolve_name(command)(options, out)
