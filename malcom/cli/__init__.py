"""The `malcom` command. Exit status: 0 done, 1 a file or a detector failed, 2 bad input or output."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from malcom.cli.arguments import parse
from malcom.cli.launcher import serve
from malcom.support.errors import MalcomError
from malcom.support.terminal import guarded_stderr, guarded_stdout, plain_warnings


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
    if words[:1] == ["video"]:
        from malcom.video.cli import main as video

        return video(words[1:])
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
    from malcom.cli import commands, detectors

    out = sys.stdout
    with redirect_stdout(sys.stderr):  # a network's own code may print
        if options.command == "detectors":
            return detectors.list_detectors(out)
        return getattr(commands, options.command)(options, out)
