"""Outlined defects in COCO's format, in the pixels of the upright originals."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from contourpy import contour_generator

from malcom.detectors.regions import Finding, Region

DEFECT = 1


def coco(
    images: Mapping[int, tuple[str, tuple[int, ...]]], findings: Iterable[Finding], false_alarm_rate: float
) -> dict[str, Any]:
    """Return the content of a COCO file. Its ids count from 1.

    Args:
        images: by index, the name and the (height, width) of each image that was judged.
        findings: those of the flagged images.
        false_alarm_rate: that of the threshold, for the record.
    """
    found = ((finding.index, region) for finding in findings for region in finding.regions)
    return {
        "info": {"description": "Defects outlined by malcom", "false_alarm_rate": false_alarm_rate},
        "licenses": [],
        "categories": [{"id": DEFECT, "name": "defect", "supercategory": "defect"}],
        "images": [
            {"id": index + 1, "file_name": name, "height": height, "width": width}
            for index, (name, (height, width)) in images.items()
        ],
        "annotations": [
            {
                "id": number,
                "image_id": index + 1,
                "category_id": DEFECT,
                "bbox": [region.left, region.top, region.right - region.left, region.bottom - region.top],
                "area": region.area,
                "iscrowd": 0,
                "score": region.heat,
                "segmentation": polygons(region),
            }
            for number, (index, region) in enumerate(found, 1)
        ],
    }


def polygons(region: Region) -> list[list[float]]:
    """Return the outline of `region`, as lists of x, y, x, y, ... that follow its pixels' edges.

    COCO has no holes, so a hole is joined to its outline by a cut that has no width.
    """
    height, width = region.mask.shape
    xs, ys = region.left + np.arange(-0.5, width + 1), region.top + np.arange(-0.5, height + 1)
    contours: Any = contour_generator(xs, ys, np.pad(region.mask, 1), fill_type="OuterOffset")
    points, offsets = contours.filled(0.5, 2)
    shapes = []
    for shape, starts in zip(points, offsets, strict=True):
        outer, *holes = map(_corners, np.split(shape, starts[1:-1]))
        cuts = chain.from_iterable((outer[:1], hole, hole[:1]) for hole in holes)
        shapes.append(np.concatenate([outer, *cuts, outer[: bool(holes)]]).ravel().tolist())
    return shapes


def _corners(loop: np.ndarray) -> np.ndarray:
    """The pixel corners at which a closed `loop` turns. It comes as the middles of the pixels' edges."""
    before, after = loop[:-1], loop[1:]
    # The middle of an edge has one whole coordinate. A corner has that of both its edges.
    return np.where(before % 1 == 0, before, after)[((before % 1) != (after % 1)).all(axis=1)].astype(int)
