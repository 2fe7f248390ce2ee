"""Which parts of MALCOM do the work."""
