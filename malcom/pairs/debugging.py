"""Why a pair's network answers as it does."""

from typing import Any


def search_patches(tables: Any, progress: Any) -> Any:
    """TEMPORARY."""
    return tables.search_patches(progress)


def has_searched_patches(tables: Any) -> Any:
    """TEMPORARY."""
    return tables.has_searched_patches()


def weigh(tables: Any, pixels: Any, label: int = -1, against: Any = None) -> Any:
    """TEMPORARY."""
    return tables.weigh(pixels, label, against)
