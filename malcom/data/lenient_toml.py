"""TOML as people type it: Windows paths in double quotes, a word processor's quotes, keys in any script."""

import re
import tomllib
from typing import Any

ENDS_VALUE = r"(?=[^\S\n]*(?:[,=\]}#.\n]|\Z))"
# Each string, key or odd blank is rewritten as strict TOML. What cannot be is left for tomllib to report.
TOKEN = re.compile(
    rf"""
      (?P<kept>
          \#[^\n]* | '[^'\n]*'{ENDS_VALUE}
        | \"\"\"(?:\\.|\\\Z|[^\\])*?(?:\"{{3,5}}|\Z) | '''.*?(?:'{{3,5}}|\Z)
      )
    | "(?P<escaped> (?:\\[^\n]|[^"\\\n])* )"{ENDS_VALUE}
    | ["“”„«](?P<double> [^\n]*? )["“”»]{ENDS_VALUE}
    | ['‘’‚](?P<single> [^\n]*? )['‘’]{ENDS_VALUE}
    | (?P<unclosed> ["“”„«'‘’‚][^\n]* )
    | ^[^\S\n]*(?P<key> \w[^\n=.\#"'\[\]{{}}]{{0,200}}? )[^\S\n]*(?==)
    | (?P<blank> [^\S\n] | [\u200b\ufeff] | ^```\w*$ )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# No Windows path looks like these escapes, unlike \t and \n in data\train\new.
SURE_ESCAPE = r'\\[\\"]|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}'
PATH_ESCAPES = re.compile(rf'(?:[^\\"]|{SURE_ESCAPE})*')
TEXT_ESCAPES = re.compile(rf'(?:[^\\"]|{SURE_ESCAPE}|\\[btnfr])*')


def loads(text: str, *, as_paths: bool = False) -> dict[str, Any]:
    """Parse the TOML `text` into a dict. `as_paths` reads `"data\\train"` as a path, with no tab."""
    escapes = PATH_ESCAPES if as_paths else TEXT_ESCAPES

    def strict(token: re.Match[str]) -> str:
        kind = token.lastgroup or "kept"
        if kind == "blank":
            return " "
        if kind in ("kept", "unclosed"):
            return token[0]
        if kind in ("escaped", "double") and escapes.fullmatch(token[kind]):
            return f'"{token[kind]}"'
        return quoted(token[kind])

    return tomllib.loads(TOKEN.sub(strict, re.sub(r"\r\n?", "\n", text)))


def quoted(text: str) -> str:
    """A TOML string that reads back as `text`."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda control: f"\\u{ord(control[0]):04x}", escaped) + '"'
