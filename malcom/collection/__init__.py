"""A whole collection of images: its features, what is wrong in it, and its kinds of image."""
