"""Group images into kinds by their embeddings."""

import numpy as np
import scipy

from malcom.collection.neighbours import unit
from malcom.table import draw_order

MAX_KINDS, MAX_CLUSTERED = 12, 2000


def kinds(embedding: np.ndarray) -> list[np.ndarray]:
    """Return the places in `embedding` (n, E) of each kind. The largest kind and its most typical image lead.

    Ward's method makes about √(n / 2) kinds: one kind shown twice misleads less than two shown as one.
    """
    points = unit(embedding)
    if len(points) < 3:
        return [np.arange(len(points))] if len(points) else []
    points = unit(points - points.mean(axis=0))  # what all of them share tells no kinds apart
    drawn = draw_order(len(points), 0)[:MAX_CLUSTERED]
    count = min(int(np.ceil(np.sqrt(len(points) / 2))), MAX_KINDS)
    found = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(points[drawn]), count, "maxclust")
    centres = np.array([points[drawn[found == each]].mean(axis=0) for each in np.unique(found)])
    likeness = points @ unit(centres).T
    numbers = likeness.argmax(axis=1)
    order = np.argsort(-likeness.max(axis=1), kind="stable")
    return sorted((order[numbers[order] == each] for each in np.unique(numbers)), key=len, reverse=True)
