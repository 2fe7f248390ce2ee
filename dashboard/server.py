"""How this server was started, for the pages to read."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

import streamlit as st
from streamlit import net_util
from streamlit.runtime.scriptrunner import get_script_run_ctx


@dataclass
class Settings:
    read_only: bool = False
    device: str = "auto"

    @property
    def exposed(self) -> bool:
        """Whether the visitor may be a stranger: we listen beyond loopback, or a proxy leads here."""
        asked_for = st.context.headers.get("Host") if get_script_run_ctx(suppress_warning=True) else None
        if asked_for and not is_loopback(urlsplit(f"//{asked_for}").hostname):
            return True
        return not is_loopback(st.get_option("server.address"))


settings = Settings()


def is_loopback(address: str | None) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address or "0.0.0.0").is_loopback
    except ValueError:
        return False


def forbid_address_lookups() -> None:
    """Streamlit asks the internet for this machine's address when a page of another origin connects."""
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
