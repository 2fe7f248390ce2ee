"""All that the dashboard uses of Streamlit beyond its public interface.

Pages work without any of it, should a later Streamlit change. Each item says what would be lost.
"""

from contextlib import suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamlit.delta_generator import DeltaGenerator as Place
else:
    Place = Any

__all__ = ["FADE_OLD_PAGE", "SELECTORS", "STYLE", "Place"]

# Without these rules, pages get Streamlit's wide margins and pale captions.
STYLE = """<style>
[data-testid=stMainBlockContainer] { padding: 0.9rem clamp(1rem, 2.2vw, 2.2rem) 4rem; max-width: 1640px; }
[data-testid=stHeader] { background: transparent; &, * { pointer-events: none; } :is(button, button *) { pointer-events: auto; } }
:root:has([data-testid=stExpandSidebarButton]) {
  [data-testid=stMainBlockContainer] { padding-top: 3.8rem; }
  [data-testid=stHeader] { backdrop-filter: blur(24px); }
}
[data-testid=stSidebarContent] { padding-inline: 0.6rem; }
[data-testid=stHeaderActionElements] { display: none; }
[data-testid=stCaptionContainer] { opacity: 0.78; p { line-height: 1.4; } }
.st-key-job-corner [data-stale=true] { opacity: 1; }
</style>"""  # noqa: E501
FADE_OLD_PAGE = "<style>.st-key-page [data-stale=true] { opacity: 0.12; }</style>"

# For shell.js. Without them, the list of jobs may interrupt a run, and a phone's menu stays open.
SELECTORS = {
    "running": "[data-test-script-state]:not([data-test-script-state=notRunning])",
    "foldSidebar": "[data-testid=stSidebarCollapseButton] button",
}


def reload_options(options: dict[str, object]) -> None:
    """Read the settings again, with `options` over them. Otherwise only the file's values hold.

    `st.App.run` takes options too, but it blocks, takes over Ctrl+C and cannot be stopped from a notebook.
    """
    with suppress(ImportError, AttributeError, TypeError):
        resolve_name("streamlit.web.bootstrap:load_config_options")(options)


def forget_runtime() -> None:
    """Let this process serve again after a stop. Otherwise Streamlit refuses a second start."""
    with suppress(ImportError, AttributeError):
        resolve_name("streamlit.runtime:Runtime")._instance = None


def forbid_address_lookups() -> None:
    """Keep Streamlit from asking the internet for this machine's address when another origin connects."""
    with suppress(ImportError):
        lookups = resolve_name("streamlit.net_util:")
        lookups.get_external_ip = lookups.get_internal_ip = lambda: None
