"""Whether a detector warns of the network's own errors."""
