"""SVHN's .mat files of cropped digits."""

from pathlib import Path

import numpy as np

from malcom.data import limits
from malcom.data.sets import ArraySet
from malcom.support.errors import MalcomError

DIGITS = tuple("0123456789")


def open_mat(path: Path) -> ArraySet:
    """Open the file `path`: `X` holds the images as H×W×C×N, and `y` their labels, with 10 for 0."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    try:
        shapes = {name: shape for name, shape, _ in whosmat(str(path))}
        shape = shapes.get("X", ())
        if len(shape) not in (3, 4) or shape[2] not in (1, 3):
            raise MalcomError(
                f"{path} is not laid out as SVHN is: it has no X of height × width × channels × N."
            )
        limits.check_unpacked_size(int(np.prod(shape, dtype=object)), path.stat().st_size, path)
        content = loadmat(str(path), variable_names=("X", "y"))
    except NotImplementedError as error:
        raise MalcomError(f"{path} is in MATLAB's 7.3 format. Save it with the option -v7.") from error
    except (MatReadError, OSError, TypeError, IndexError) as error:
        raise MalcomError(f"{path} is cut off, damaged or not a MATLAB file ({error}).") from error
    images = np.ascontiguousarray(np.moveaxis(content["X"].reshape(*shape[:3], -1), 3, 0))
    labels = content.get("y")
    if labels is not None and labels.dtype.kind in "iuf" and np.isin(labels, range(1, 11)).all():
        return ArraySet(images, labels % 10, DIGITS, str(path), layout="NHWC")
    return ArraySet(images, labels, None, str(path), layout="NHWC")
