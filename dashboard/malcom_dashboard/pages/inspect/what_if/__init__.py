"""What if: an image, corrupted by degrees."""
