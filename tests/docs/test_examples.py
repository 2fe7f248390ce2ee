"""A program that follows the manual works: each page's blocks run in order, in a folder of small files."""

import argparse
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from malcom.cli import main
from malcom.pairs.pair_file import read_pair_file
from malcom.scorers import registry
from tests.docs.pages import MANUAL, blocks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")]

SHELLS = {"sh", "bash"}
NOT_CODE = {"", "text", "csv"}
OTHER_PROGRAMS = {"make", "pip", "python", "streamlit", "dask", "openssl", "ssh-keygen"}
ONLY_PARSED = {
    r"malcom( dashboard .*| [\w-]+\.toml| fashion mnist --host .*)?": "serves until Ctrl+C",
    r"malcom .* --cluster .*": "needs Dask's workers",
    r"malcom video (server|site) .*": "waits for other machines",
    r"malcom fit ~/.*": "names a pair that the dashboard saved",
    r"malcom (evaluate PAIR|federate evaluate IMAGES) .*|\[.*": "is a pattern",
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
    if words[0] in OTHER_PROGRAMS or any("[" in word or word == "N" for word in words):
        return None
    assert Path(words[0]).name == "malcom", f"{block}: unknown program {words[0]}"
    if any(re.fullmatch(pattern, " ".join(words)) for pattern in ONLY_PARSED):
        return parse(words[1:])
    words, output = (words[:-2], words[-1]) if ">" in words else (words, "stdout.txt")
    with Path(output).open("w", encoding="utf-8") as file, redirect_stdout(file):
        assert main(words[1:]) == 0, f"{block}: {shlex.join(words)}"


def run(block, variables):
    if block.save_as:
        Path(block.save_as).write_text(block.text, encoding="utf-8")
    if block.language == "python":
        exec(compile("\n" * block.line + block.text, block.page, "exec"), variables)
    elif block.language == "toml":
        whole = block.text if "[data]" in block.text else f'{block.text}[data]\ntrain = "photos"\n'
        Path("block.toml").write_text(whole, encoding="utf-8")
        read_pair_file("block.toml")
    else:
        assert block.language in SHELLS, f"{block}: unknown language {block.language}"
        for words in block.commands():
            run_command(words, block)


def code_in(page):
    return [block for block in blocks(page) if block.language not in NOT_CODE]


@pytest.mark.parametrize("page", [page for page in MANUAL if code_in(page)], ids=lambda page: page.name)
def test_the_examples_run(page, readers_variables, monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    for block in code_in(page):
        run(block, readers_variables)
