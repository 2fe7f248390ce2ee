"""The script for `streamlit run dashboard/app.py`."""

import sys
from pathlib import Path

# Streamlit puts only this folder on the path; `dashboard` and `malcom` lie one above.
ROOT = str(Path(__file__).resolve().parent.parent)
if ROOT not in sys.path:
    sys.path.insert(0, ROOT)

from dashboard import server, shell  # noqa: E402

server.forbid_address_lookups()
shell.main()
