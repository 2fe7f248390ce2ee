"""Who is looking. A reload starts a new Streamlit session, so a cookie tells that it is the same browser."""

import secrets
import threading
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import streamlit as st

from malcom_dashboard import server

COOKIE = "malcom-visitor"


@dataclass(eq=False)
class Visitor:
    """One browser, with all its tabs."""

    stranger: bool
    """Whether it may be on another machine."""
    state: dict[str, Any] = field(default_factory=dict)
    """Like `st.session_state`, but it outlasts a reload, and jobs may use it."""


_lock = threading.Lock()
_owners: dict[str, Visitor] = {}
# Their sessions hold them, and Streamlit keeps a closed session for two minutes: time enough to reload.
_strangers: "WeakValueDictionary[str, Visitor]" = WeakValueDictionary()


def current() -> Visitor:
    """The visitor whose page is being drawn."""
    if "visitor" not in st.session_state:
        stranger = server.settings.exposed
        cookie = st.context.cookies.get(COOKIE) if server.settings.serving else None
        token = cookie or (secrets.token_hex() if stranger else "")
        with _lock:
            known = _strangers if stranger else _owners
            st.session_state["visitor"] = known.setdefault(token, Visitor(stranger))
    return st.session_state["visitor"]


def forget_all() -> None:
    """Drop every visitor's state, when the server stops."""
    with _lock:
        _owners.clear()
        _strangers.clear()
