"""Deal labelled images out to sites that each see only some of the classes."""

import numpy as np

from malcom.support.errors import MalcomError

CONCENTRATION = 0.1
LEAST_SHARE = 0.1
LEAST_IMAGES = 8
DRAWS = 1000


def deal(labels: np.ndarray, sites: int, split: str, seed: int) -> list[np.ndarray]:
    """Return each site's indices into `labels` (N,), shuffled. No image goes to two sites.

    Args:
        labels: classes from 0.
        sites: how many there are.
        split: "pathological" gives a site two classes; "dirichlet" draws each class's shares from Dir(0.1).
        seed: draws the shares and the images.
    """
    random = np.random.default_rng(seed)
    members = [random.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    sizes = np.array([len(each) for each in members])
    for _ in range(DRAWS):
        if split == "dirichlet":
            shares = random.dirichlet(np.full(sites, CONCENTRATION), len(members))
        else:
            shares = _two_classes_each(len(members), sites, random)
        ends = np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(int)
        if np.diff(ends, prepend=0).sum(axis=0).min() >= LEAST_IMAGES:
            pieces = [np.split(each, cuts)[:-1] for each, cuts in zip(members, ends, strict=True)]
            return [random.permutation(np.concatenate(own)) for own in zip(*pieces, strict=True)]
    raise MalcomError(
        f"{len(labels):,} images of {len(members)} classes cannot be dealt out so that each of {sites} sites "
        f"has {LEAST_IMAGES}. Bring more images, or choose fewer sites."
    )


def _two_classes_each(classes: int, sites: int, random: np.random.Generator) -> np.ndarray:
    """(classes, sites). A site gets 0.1 to 1 times an even share, and a class's last site the rest."""
    if 2 * sites < classes:
        raise MalcomError(f"With two classes each, {classes} classes need at least {-(-classes // 2)} sites.")
    shares = np.zeros((classes, sites))
    for label in range(classes):
        owners = np.arange(label, 2 * sites, classes) // 2
        drawn = random.uniform(LEAST_SHARE, 1, len(owners) - 1) / len(owners)
        shares[label, owners] = [*drawn, 1 - drawn.sum()]
    return shares
