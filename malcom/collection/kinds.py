"""Group images into kinds by their embeddings."""

import numpy as np
import scipy

from malcom.collection.neighbours import unit


def kinds(embedding: np.ndarray) -> list[np.ndarray]:
    """Return the places in `embedding` (n, E) of each kind: the largest kind, and its most typical, first."""
    points = unit(embedding)
    if len(points) < 3:
        return [np.arange(len(points))] if len(points) else []
    numbers = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(points), 6, "maxclust")
    groups = sorted((np.flatnonzero(numbers == each) for each in np.unique(numbers)), key=len, reverse=True)
    return [own[np.argsort(-points[own] @ points[own].mean(axis=0))] for own in groups]
