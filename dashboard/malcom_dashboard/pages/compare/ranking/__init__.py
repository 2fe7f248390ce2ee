"""Which detector is best: the leaderboard, and one OOD set in detail."""
