"""The `malcom` command. Exit status: 0 done, 1 a file or a detector failed, 2 bad input or output."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pkgutil import resolve_name

from malcom.cli.arguments import parse
from malcom.cli.launcher import serve
from malcom.support.errors import MalcomError
from malcom.support.terminal import guarded_stderr, guarded_stdout, plain_warnings

HOMES = {"detectors": "malcom.cli.detectors:list_detectors", "score": "malcom.cli.score:score"}
"""The commands that are not in `commands`, whose imports they should not wait for."""
GROUPS = {"video": "malcom.video.cli:main", "federate": "malcom.cli.federate:main"}
"""The commands that have commands of their own."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    with guarded_stderr():
        try:
            with guarded_stdout(), plain_warnings():
                return _run(words)
        except MalcomError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130


def _run(words: list[str]) -> int:
    # Imported late: help, usage errors and the dashboard's server should not wait for torch.
    if words and words[0] in GROUPS:
        return resolve_name(GROUPS[words[0]])(words[1:])
    options = parse(words)
    if options.command == "dashboard":
        if options.detectors is not None:
            from malcom.cli.detectors import register_named

            register_named(options.detectors)
        serve(
            options.pairs,
            host=options.host,
            port=options.port,
            read_only=options.read_only,
            open_browser=not options.no_browser,
            device=options.device,
        )
        return 0
    out = sys.stdout
    with redirect_stdout(sys.stderr):  # a network's own code may print
        return resolve_name(HOMES.get(options.command, f"malcom.cli.commands:{options.command}"))(
            options, out
        )
