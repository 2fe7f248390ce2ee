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

    remote: bool
    """Whether it may be on another machine."""
    state: dict[str, Any] = field(default_factory=dict)
    """Like `st.session_state`, but it outlasts a reload, and jobs may use it."""
    uploading_tabs: set[object] = field(default_factory=set)
    """The tabs whose page takes large uploads."""


_lock = threading.Lock()
_local: dict[str, Visitor] = {}
# Their sessions hold them, and Streamlit keeps a closed session for two minutes: time enough to reload.
_remote: "WeakValueDictionary[str, Visitor]" = WeakValueDictionary()


def current() -> Visitor:
    """The visitor whose page is being drawn."""
    if "visitor" not in st.session_state:
        remote = server.settings.exposed
        cookie = st.context.cookies.get(COOKIE) if server.settings.serving else None
        token = cookie or (secrets.token_hex() if remote else "")
        with _lock:
            st.session_state["visitor"] = (_remote if remote else _local).setdefault(token, Visitor(remote))
    return st.session_state["visitor"]


def allow_large_uploads(allowed: bool) -> None:
    """Say whether the page being drawn takes more than `VISITOR_MEGABYTES` from a remote visitor."""
    tabs = current().uploading_tabs
    (tabs.add if allowed else tabs.discard)(st.session_state.setdefault("tab", object()))


def upload_megabytes(cookie: str) -> int:
    """The largest upload that the server takes from the remote visitor who has this `cookie`."""
    who = _remote.get(cookie)
    return st.get_option("server.maxUploadSize") if who and who.uploading_tabs else server.VISITOR_MEGABYTES


def forget_all() -> None:
    """Drop every visitor's state, when the server stops."""
    with _lock:
        _local.clear()
        _remote.clear()
