"""Shared by all subpackages: errors, progress, storage, the cache and text formats. No images or torch."""
