"""How well heat maps find the defects that masks mark: AUROC over pixels, and AUPRO over regions."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its parts are imported on first use

from malcom.detectors.calibrated import Calibrated
from malcom.features.extractor import Extractor, Maps
from malcom.features.inputs import SetSource
from malcom.pairs import Pair, judging
from malcom.pairs.cached_pass import SET_TITLES
from malcom.scorers.registry import Choice
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable

BIN_BITS = 20
"""A bin is the first 20 bits of a float32, so it is at most 0.05% of its value wide."""
BLOCK_PIXELS = 1 << 20
PRO_LIMIT = 0.3
"""AUPRO follows the overlap until this share of the normal pixels is flagged (Bergmann et al. 2021)."""


class PixelMetrics(NamedTuple):
    """Both are from 0 to 1. Large defects weigh more in the first, and all alike in the second."""

    pixel_auroc: float
    aupro: float


class PixelCounts:
    """How many normal and how many defective pixels have each level of heat. Its size is fixed."""

    def __init__(self) -> None:
        self._counts = np.zeros((1 << BIN_BITS, 2), np.int64)
        self._overlaps = np.zeros(1 << BIN_BITS)
        """The defective pixels again, each weighted so that its defect sums to 1."""

    def add(self, heat: np.ndarray, masks: np.ndarray) -> None:
        """Count the pixels of `heat` (..., H, W), which are defective where `masks` is True."""
        bits = (heat.astype(np.float32) + np.float32(0)).view(np.int32)  # −0 becomes 0
        ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
        bins = (ordered >> (32 - BIN_BITS)) + (1 << (BIN_BITS - 1))
        np.add.at(self._counts.reshape(-1), (2 * bins + masks).ravel(), 1)
        for own_bins, mask in zip(
            *(np.reshape(it, (-1, *heat.shape[-2:])) for it in (bins, masks)), strict=True
        ):
            defects = scipy.ndimage.label(mask, np.ones((3, 3)))[0][mask]
            np.add.at(self._overlaps, own_bins[mask], 1 / np.bincount(defects)[defects])

    def auroc(self) -> float | None:
        """Return the chance that a defective pixel is hotter than a normal one; None without both kinds."""
        normal, defective = self._counts.T.astype(np.float64)
        pairs = normal.sum() * defective.sum()
        return float(defective @ (np.cumsum(normal) - normal / 2) / pairs) if pairs else None

    def aupro(self) -> float | None:
        """Return the share of a defect that is flagged, as a mean over defects and over thresholds.

        The thresholds flag from none to `PRO_LIMIT` of the normal pixels. None without both kinds.
        """
        normal, overlaps = self._counts[::-1, 0], self._overlaps[::-1]
        if not (normal.any() and overlaps.any()):
            return None
        widths, rises = normal / normal.sum(), overlaps / overlaps.sum()
        # Within a bin the curve is straight. The limit may cut one bin short.
        kept = np.clip(PRO_LIMIT - (np.cumsum(widths) - widths), 0, widths)
        halfway = np.divide(kept, 2 * widths, out=np.zeros(len(kept)), where=widths > 0)
        return min(float(kept @ (np.cumsum(rises) - rises * (1 - halfway)) / PRO_LIMIT), 1.0)

    def metrics(self) -> PixelMetrics | None:
        """Return both figures; None without both kinds of pixel."""
        auroc, aupro = self.auroc(), self.aupro()
        return None if auroc is None or aupro is None else PixelMetrics(auroc, aupro)


def pixel_metrics(
    pair: Pair, detectors: Sequence[Choice], oods: Sequence[str] | None = None, progress: Progress = silent
) -> dict[tuple[str, str], PixelMetrics]:
    """Pool the pixels of the test images with those of each OOD set that has masks.

    An image whose mask is missing or of another size is left out, and named in the pair's notes.

    Args:
        pair: keeps the results.
        detectors: those that cannot locate are passed over. The others share one pass through the network.
        oods: the sets; by default all.
        progress: is told of the images done.

    Returns:
        The metrics by the detector's name and the set's.
    """
    masked = [name for name in (pair.ood_sets if oods is None else oods) if pair.sets.has_masks(name)]
    if not masked:
        return {}
    pair, known = pair.variant(detectors=detectors), _known(pair)
    fitted = [judging.calibrated(pair, each) for each in detectors]
    locating = [each for each in fitted if each.scorer.locates()]

    def lacking(name: str) -> list[Calibrated]:
        return [each for each in locating if (each, name) not in known]

    if normal := {each: PixelCounts() for name in masked for each in lacking(name)}:
        _count(pair, "test", normal, progress)
        for name in filter(lacking, masked):
            counts = {each: copy.deepcopy(normal[each]) for each in lacking(name)}
            _count(pair, name, counts, progress)
            known |= {(each, name): counted.metrics() for each, counted in counts.items()}
    found = {(each.name, name): known[each, name] for name in masked for each in locating}
    return {key: metrics for key, metrics in found.items() if metrics}


def needs_a_pass(pair: Pair, detector: Choice, oods: Sequence[str]) -> bool:
    """Return whether `pixel_metrics` would run `pair`'s network for `detector` on the masked `oods`."""
    fitted = judging.calibrated(pair, detector)
    is_known = all((fitted, name) in _known(pair) for name in oods)
    return fitted.scorer.locates() and not fitted.scorer.locates_from_table and not is_known


@memoized
def _known(pair: Pair) -> dict[tuple[Calibrated, str], PixelMetrics | None]:
    return {}


def _count(pair: Pair, name: str, counts: Mapping[Calibrated, PixelCounts], progress: Progress) -> None:
    clean, done, total = np.zeros(pair.preprocessing.size, bool), 0, len(pair.features(name))
    for indices, heats in _located(pair, name, list(counts)):
        for place, index in enumerate(indices.tolist()):
            if (mask := clean if name == "test" else pair.sets.mask(name, index)) is not None:
                for counted, heat in zip(counts.values(), heats, strict=True):
                    counted.add(heat[place], mask)
        done += len(indices)
        progress(f"Heat maps of {SET_TITLES.get(name, name)}", done, total)


def _located(
    pair: Pair, name: str, detectors: Sequence[Calibrated]
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """A few images at a time: their indices, and each detector's heat maps."""
    table = pair.features(name)

    def locate(rows: FeatureTable, maps: Maps | None = None) -> tuple[np.ndarray, list[np.ndarray]]:
        return rows.indices, [each.locate(rows, maps or {}, pair.preprocessing.size) for each in detectors]

    if all(detector.scorer.locates_from_table for detector in detectors):
        step = max(1, BLOCK_PIXELS // int(np.prod(pair.preprocessing.size)))
        return (locate(table.take(slice(start, start + step))) for start in range(0, len(table), step))
    # Only the maps are new: the rows, with their costly lengths, are in the table already.
    return Extractor(pair.network).each_batch(
        SetSource(pair.images(name), pair.preprocessing, table.indices),
        lambda rows, maps: locate(table.take(np.searchsorted(table.indices, rows.indices)), maps),
    )
