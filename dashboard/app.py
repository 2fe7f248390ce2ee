"""The script that Streamlit runs, for `malcom` and for `streamlit run dashboard/app.py`."""

import sys
from pathlib import Path

import streamlit as st

if "malcom" not in sys.modules:  # in a checkout, it need not be installed
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from malcom_dashboard import shell

if __name__ == "__main__":  # Streamlit runs the script for each view
    shell.main()
else:  # `streamlit run` finds this call of `st.App` in the source, and serves the app
    app = st.App(__file__, routes=shell.ROUTES, middleware=shell.MIDDLEWARE)
