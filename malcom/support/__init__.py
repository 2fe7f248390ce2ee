"""What every room uses: errors, progress, storage, the cache and text formats. No images, and no torch."""
