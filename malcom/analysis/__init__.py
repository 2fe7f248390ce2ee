"""What the dashboard shows of a pair, computed from its feature tables."""
