"""How this server was started, and whether a request comes from this machine."""

import ipaddress
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

_IN_WHEEL = Path(__file__).with_name("script")
SCRIPT = (_IN_WHEEL if _IN_WHEEL.exists() else Path(__file__).parents[1]) / "app.py"
"""The script that Streamlit runs. Its settings are in .streamlit/ beside it."""
VISITOR_MEGABYTES = 200
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[\da-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


@dataclass
class Settings:
    """The options with which the server was started."""

    read_only: bool = False
    device: str = "auto"
    token: str = ""
    """Every request must carry it, in its URL or a cookie. Empty on loopback."""
    serving: bool = False
    """Whether pages are drawn for real requests, and not for Streamlit's `AppTest`."""

    @property
    def exposed(self) -> bool:
        """Whether the visitor may be on another machine. A closed tab has no headers, and counts as such."""
        return is_remote(st.context.headers) if self.serving else not _listens_on_loopback()


settings = Settings()


def choose_token(address: str | None) -> None:
    """Require a token if the server listens on an `address` beyond loopback."""
    settings.token = "" if is_loopback(address) else os.environ.get("MALCOM_TOKEN") or secrets.token_hex(24)


def link(root: str, page: str = "", **params: str) -> str:
    """The URL that opens the dashboard at `root` on `page`, with `params` and any token."""
    query = urlencode(params | ({"token": settings.token} if settings.token else {}))
    return f"{root}/{page}?{query}" if query else f"{root}/{page}".rstrip("/")


def is_remote(headers: Mapping[str, str]) -> bool:
    """Whether a request with these headers may come from another machine, directly or through a proxy."""
    is_direct = is_loopback(_host_name(headers)) and not any(map(headers.get, PROXY_HEADERS))
    return not (is_direct and _listens_on_loopback())


def allows_host(headers: Mapping[str, str]) -> bool:
    """Whether to answer under the request's host name. Any web page can point its own name at 127.0.0.1."""
    name = _host_name(headers)
    # Streamlit 1.68 reads the variable only under `streamlit run`.
    listed = st.get_option("server.allowedHosts") or os.getenv("STREAMLIT_SERVER_ALLOWED_HOSTS", "").split()
    if not listed:
        return is_loopback(name) or not _listens_on_loopback()
    return bool(name) and any(fnmatchcase(name.rstrip("."), each.strip(" .").lower()) for each in listed)


def _host_name(headers: Mapping[str, str]) -> str:
    """Empty if the `Host` header is missing or malformed."""
    found = HOST_HEADER.fullmatch(headers.get("Host", "").lower())
    return found["ipv6"] or found["name"] if found else ""


def _listens_on_loopback() -> bool:
    return not settings.token and is_loopback(st.get_option("server.address"))


def is_loopback(address: str | None) -> bool:
    """Whether `address` reaches only this machine. None stands for all interfaces."""
    try:
        return address == "localhost" or ipaddress.ip_address(address or "0.0.0.0").is_loopback
    except ValueError:
        return False
