import sys

import pytest


@pytest.fixture(autouse=True)
def same_main_module(monkeypatch):
    """Streamlit leaves its last script as __main__, which every later child process would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
