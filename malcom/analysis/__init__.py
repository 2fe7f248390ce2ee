"""Computes what the dashboard shows: comparisons, ablations, explanations, layer health and exports."""
