"""What is new: verdicts on new images, and the kinds among those that are flagged."""
