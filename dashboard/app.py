"""The script for `streamlit run dashboard/app.py`."""

import sys
from pathlib import Path

import streamlit as st

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # for `malcom`, which need not be installed

from malcom_dashboard import shell

if __name__ == "__main__":  # run as a page's script, as by `AppTest`
    shell.main()
else:  # `streamlit run` finds this call of `st.App` in the source, and serves the app
    app = st.App(shell.main, routes=shell.ROUTES, middleware=shell.MIDDLEWARE)
