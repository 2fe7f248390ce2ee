"""The `malcom` command. Exit status: 0 done, 1 done but with files skipped, 2 bad input."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from malcom.cli.arguments import parse
from malcom.errors import MalcomError
from malcom.launcher import serve
from malcom.terminal import plain_warnings


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # a file's name need not fit the terminal's encoding
    try:
        with plain_warnings():
            status = _run(words)
        sys.stdout.flush()
        return status
    except MalcomError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `malcom score ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _run(words: list[str]) -> int:
    # Imported late: help, usage errors and the dashboard's server should not wait for torch.
    if words[:1] == ["video"]:
        from malcom.video.cli import main as video

        return video(words[1:])
    options = parse(words)
    if options.command == "dashboard":
        serve(
            options.pairs,
            host=options.host,
            port=options.port,
            read_only=options.read_only,
            open_browser=not options.no_browser,
            device=options.device,
        )
        return 0
    from malcom.cli import commands

    out = sys.stdout
    with redirect_stdout(sys.stderr):  # a network's own code may print
        return getattr(commands, options.command)(options, out)
