"""How this server was started, for the pages to read."""

import ipaddress
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import streamlit as st
from streamlit import net_util
from streamlit.runtime.scriptrunner import get_script_run_ctx

VISITOR_MEGABYTES = 200
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


@dataclass
class Settings:
    """The options with which the server was started."""

    read_only: bool = False
    device: str = "auto"
    token: str = ""
    """What every request must bring, in its link or a cookie. Empty on loopback."""
    serving: bool = False
    """Whether pages are drawn for real requests, and not for Streamlit's `AppTest`."""

    @property
    def exposed(self) -> bool:
        """Whether the visitor may be a stranger: we listen beyond loopback, or a proxy leads here."""
        headers = st.context.headers if get_script_run_ctx(suppress_warning=True) else None
        # A page whose tab has just closed has no headers any more, and then passes for a stranger's.
        if headers or (headers is not None and self.serving):
            return is_stranger(headers)
        return not is_loopback(st.get_option("server.address"))


settings = Settings()
_large_uploaders: set[str] = set()


def choose_token(address: str | None) -> None:
    """Require a token if the server listens on an `address` beyond loopback."""
    settings.token = "" if is_loopback(address) else os.environ.get("MALCOM_TOKEN") or secrets.token_hex(24)


def link(root: str, **params: str) -> str:
    """The address that opens the dashboard at `root`, with `params` and any token."""
    query = urlencode(params | ({"token": settings.token} if settings.token else {}))
    return f"{root}/?{query}" if query else root


def is_stranger(headers: Mapping[str, str]) -> bool:
    """Whether a request with these headers may come from another machine."""
    direct = names_loopback(headers.get("Host")) and not any(map(headers.get, PROXY_HEADERS))
    return not (direct and is_loopback(st.get_option("server.address")))


def names_loopback(host: str | None) -> bool:
    """Whether a `Host` header names this machine's loopback."""
    try:
        return is_loopback(urlsplit(f"//{host or ''}").hostname)
    except ValueError:
        return False


def allow_large_uploads(allowed: bool) -> None:
    """Say whether the page being drawn takes more than `VISITOR_MEGABYTES` from a stranger."""
    if context := get_script_run_ctx():
        (_large_uploaders.add if allowed else _large_uploaders.discard)(context.session_id)


def upload_megabytes(session: str) -> int:
    """The largest upload that the server takes from a stranger's session."""
    return st.get_option("server.maxUploadSize") if session in _large_uploaders else VISITOR_MEGABYTES


def is_loopback(address: str | None) -> bool:
    """Whether `address` reaches only this machine. None stands for all interfaces."""
    try:
        return address == "localhost" or ipaddress.ip_address(address or "0.0.0.0").is_loopback
    except ValueError:
        return False


def forbid_address_lookups() -> None:
    """Streamlit asks the internet for this machine's address when a page of another origin connects."""
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
