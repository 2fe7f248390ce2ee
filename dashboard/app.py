"""The script for `streamlit run dashboard/app.py`."""

import sys
from pathlib import Path

# Streamlit puts only this folder on the path; `malcom` lies one above.
ROOT = str(Path(__file__).resolve().parent.parent)
if ROOT not in sys.path:
    sys.path.insert(0, ROOT)

import streamlit as st  # noqa: E402

from malcom_dashboard import guard, server, shell  # noqa: E402

server.forbid_address_lookups()
if __name__ == "__main__":  # run as a page's script, as by `AppTest`
    shell.main()
else:  # `streamlit run` finds this line, and serves the app
    app = st.App(shell.main, routes=shell.ROUTES, middleware=guard.MIDDLEWARE)
