"""Results about a pair: comparisons, rankings, ablations and heat maps, with their tables and files."""
