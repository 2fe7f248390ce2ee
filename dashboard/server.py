"""How this server was started, for the pages to read."""

import ipaddress
from dataclasses import dataclass

import streamlit as st
from streamlit import net_util


@dataclass
class Settings:
    read_only: bool = False
    device: str = "auto"

    @property
    def exposed(self) -> bool:
        """Whether other machines can reach the server, so that a visitor may be a stranger."""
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
