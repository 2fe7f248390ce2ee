"""A program that follows the manual works: each page's blocks run in order, in a folder of small files."""

import argparse
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from malcom.cli import main
from malcom.pairs.pair_file import read_pair_file
from malcom.scorers import registry
from tests.docs.pages import MANUAL, blocks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]

NOT_CODE = {"text", "csv"}
OTHER_PROGRAMS = {"make", "pip", "dask", "openssl", "ssh-keygen"}
ONLY_PARSED = {
    r"malcom( dashboard .*| [\w-]+\.toml| photos/| fashion mnist --host .*)?": "serves until Ctrl+C",
    r"malcom .* --cluster .*": "needs Dask's workers",
    r"malcom video (server|site) .*": "waits for other machines",
}


class Parsed(BaseException):
    """Ends a command once its arguments have been accepted."""


def parse(words):
    def stopping(method):
        def parse_and_stop(*arguments, **keywords):
            method(*arguments, **keywords)
            raise Parsed

        return parse_and_stop

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
        for name in ("parse_args", "parse_intermixed_args"):
            patch.setattr(argparse.ArgumentParser, name, stopping(getattr(argparse.ArgumentParser, name)))
        main(words)


def run_command(words, block):
    line = " ".join(words)
    assert words[0] == "malcom", f"{block}: unknown program in {line}"
    if any(re.fullmatch(pattern, line) for pattern in ONLY_PARSED):
        parse(words[1:])
        return
    words, output = (words[:-2], words[-1]) if ">" in words else (words, "stdout.txt")
    with Path(output).open("w", encoding="utf-8") as file, redirect_stdout(file):
        assert main(words[1:]) == 0, f"{block}: {line}"


def run(block, variables):
    if block.save_as:
        Path(block.save_as).write_text(block.text, encoding="utf-8")
    if block.language == "python":
        # The blank lines make a traceback name the line of the page.
        exec(compile("\n" * block.line + block.text, block.page, "exec"), variables)
    elif block.language == "toml":
        Path("block.toml").write_text(block.text, encoding="utf-8")
        read_pair_file("block.toml")
    else:
        assert block.language == "sh", f"{block}: unknown language {block.language!r}"
        for words in block.commands():
            if words[0] not in OTHER_PROGRAMS:
                run_command(words, block)


def code_in(page):
    return [block for block in blocks(page) if block.language not in NOT_CODE]


@pytest.mark.parametrize("page", [page for page in MANUAL if code_in(page)], ids=lambda page: page.name)
def test_the_examples_run(page, readers_variables, monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    for block in code_in(page):
        run(block, readers_variables)
