"""Where a detector fails: its threshold, its mistakes, and its disagreements with another."""
