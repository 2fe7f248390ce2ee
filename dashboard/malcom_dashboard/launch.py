"""Start the dashboard in this process."""

import contextlib
import errno
import importlib
import os
import socket
import threading
import time
import webbrowser
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import streamlit as st
import uvicorn

from malcom.support.errors import MalcomError
from malcom_dashboard import internals, jobs, server, shell, visitor

if TYPE_CHECKING:
    from malcom.pairs import Pair

USUAL_PORTS = range(8501, 8601)


class Dashboard:
    """A running server."""

    def __init__(self, listener: socket.socket, host: str, page: str) -> None:
        self.host = host
        self.port: int = listener.getsockname()[1]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.root = f"http://{f'[{shown}]' if ':' in shown else shown}:{self.port}"
        server.choose_token(host)
        self.url = server.link(self.root, page)

        app = st.App(server.SCRIPT, routes=shell.ROUTES, middleware=shell.MIDDLEWARE)
        internals.reload_options({"server.address": host, "server.port": self.port, "server.headless": True})
        config = uvicorn.Config(
            app, log_level="warning", ws_per_message_deflate=False, timeout_graceful_shutdown=2
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise MalcomError("The dashboard's server did not start; its messages are above.")
            time.sleep(0.02)

    @property
    def running(self) -> bool:
        """Whether the server is still running."""
        return self._thread.is_alive()

    def stop(self) -> None:
        """Stop the server, cancel its jobs, and forget its pairs and visitors."""
        if self.running:
            self._server.should_exit = True
            self._thread.join()
            jobs.cancel_all()
            _registry().clear()
            visitor.forget_all()
            internals.forget_runtime()

    def __repr__(self) -> str:
        return f"<MALCOM Explorer at {self.url}>" if self.running else "<MALCOM Explorer, stopped>"


_dashboard: Dashboard | None = None


def serve(
    pairs: Sequence["str | Pair"] = (),
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    read_only: bool = False,
    open_browser: bool = True,
    device: str = "auto",
    block: bool = True,
) -> Dashboard:
    """Serve the built-in pairs and `pairs` (names, pair files, images or open pairs), opening on the first.

    With `block=False` it returns at once, and the server runs until `.stop()`. A process holds one
    server: a second call adds its pairs to the first, whose `.url` then leads to them.
    """
    global _dashboard
    if _dashboard is not None and _dashboard.running:
        asked = (host, port or _dashboard.port, read_only)
        if asked != (_dashboard.host, _dashboard.port, server.settings.read_only):
            raise MalcomError(f"A dashboard with other settings runs at {_dashboard.root}. Stop it first.")
        first = _registry().offer(pairs)
        _dashboard.url = server.link(_dashboard.root, _registry().first_page(first), pair=first)
    else:
        listener = _listen(host, port)
        try:
            server.settings.read_only, server.settings.device = read_only, device
            page = _registry().first_page(_registry().offer(pairs)) if pairs or read_only else ""
            _dashboard = Dashboard(listener, host, page)
        except BaseException:
            listener.close()
            _registry().clear()
            raise
        threading.Thread(target=lambda: _registry().warm_up(), daemon=True).start()

    print(f"MALCOM Explorer is at {_dashboard.url}" + (" (Ctrl+C stops it)" if block else ""), flush=True)
    if host in ("0.0.0.0", "::"):
        outside = server.link(f"http://{socket.gethostname()}:{_dashboard.port}")
        print(f"From other machines: {outside}", flush=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=(_dashboard.url,), daemon=True).start()
    if block:
        with contextlib.suppress(KeyboardInterrupt):
            while _dashboard.running:
                time.sleep(0.2)
        _dashboard.stop()
    return _dashboard


def _listen(host: str, port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise MalcomError(f"{port} is not a port: choose one from 1 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in USUAL_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
                raise MalcomError(f"Cannot listen on {host}, port {candidate}: {cause}.") from error
    busy = f"Port {port} is" if port else f"Ports {USUAL_PORTS[0]} to {USUAL_PORTS[-1]} are"
    raise MalcomError(f"{busy} in use. Choose another with --port, or stop the program that has it.")


def _registry() -> ModuleType:
    """The module `registry`. It needs torch, so the server does not wait for it unless it must."""
    shell.import_core()
    return importlib.import_module("malcom_dashboard.registry")
