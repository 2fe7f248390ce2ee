"""The explanation: a score, split by part, layer and channel."""
