"""The Streamlit dashboard. It draws; the `malcom` package computes."""
