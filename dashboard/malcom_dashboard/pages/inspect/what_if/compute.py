"""Corrupt one image at every strength, and follow its channels and each detector's p-value."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from malcom.analysis.heat_maps import HeatMap, Picture, colour_scale
from malcom.compression.lzw import trace
from malcom.compression.quantizer import quantize
from malcom.data.corruptions import CORRUPTIONS, corrupt
from malcom.data.originals import Original
from malcom.detectors import regions
from malcom.detectors.calibrated import Calibrated
from malcom.features.pyramid import Places
from malcom.pairs import Pair, judging
from malcom.support.errors import ScorerError
from malcom.support.memo import memoized
from malcom.table import FeatureTable
from malcom_dashboard.attempts import scores_by_detector
from malcom_dashboard.shared.inspection import tail_shares
from malcom_dashboard.shared.samples import sample_rows, table_and_maps

MAX_LAYERS = 4
MAX_STRING = 1024
SPREAD_IMAGES = 500
MOVING = ("rotate", "shuffled-tiles")
"""The corruptions after which a mask no longer fits."""


@dataclass(frozen=True)
class Track:
    """One channel at each of S strengths."""

    layer: str
    channel: int
    maps: np.ndarray
    """(S, H, W)."""
    symbols: np.ndarray
    """(S, H, W): the maps, quantized."""
    strings: np.ndarray
    """(S, L): the first `MAX_STRING` symbols of the scan."""
    phrase_starts: list[list[int]]
    """Where LZW cuts each of `strings`."""
    gap: np.ndarray
    length: np.ndarray
    tncd: np.ndarray


@dataclass(frozen=True)
class Series:
    """One image at each of a corruption's S strengths, with its features and p-values."""

    pixels: np.ndarray
    """(S, H, W, C). The first is the image as it was."""
    table: FeatureTable
    scores: dict[str, np.ndarray]
    """(S,) for each detector."""
    p_values: dict[str, np.ndarray]
    """Their `tail_shares`."""
    tracks: list[Track]
    failures: tuple[str, ...]
    """A sentence for each detector that failed."""
    warmth: np.ndarray | None
    """(S, H, W): one detector's heat, in the units of `HeatMap.warmth`. None if it cannot locate."""
    judges_places: bool


def corrupted_series(
    pair: Pair,
    pixels: np.ndarray,
    corruption: str,
    follow: Mapping[str, int],
    detector: str,
    full: Original | None = None,
) -> Series:
    """Apply `corruption` to `pixels` (H, W, C) at every strength, and score the results with `pair`.

    It follows one channel in each of a few layers: the one that `follow` names for that layer, or else the
    one whose tNCD moves most. `detector` joins the usual ones, and gives the heat. `patch-knn` may judge
    the image at its `full` size, with the same corruption.
    """
    strengths, seed = CORRUPTIONS[corruption].strengths, pair.settings.seed
    corrupted = np.stack([corrupt(pixels, corruption, strength, seed) for strength in strengths])

    def at_full_size(original: Original, strength: float) -> Original:
        return original._replace(read=lambda: corrupt(original.read(), corruption, strength, seed))

    table, maps = table_and_maps(pair, corrupted, [at_full_size(full, each) for each in strengths if full])
    scores, failed = scores_by_detector(pair, table, detector)
    p_values = {name: tail_shares(pair, name, each) for name, each in scores.items()}
    warmth, fitted = None, judging.calibrated(pair, detector)
    try:
        if fitted.scorer.locates():
            heat = fitted.locate(table, maps, pixels.shape[:2])
            warmth = colour_scale(judging.fitted(pair, detector)).warmth(heat)
    except ScorerError as error:
        failed[detector] = error

    movement = np.abs(table.tncd - table.tncd[0]).mean(axis=0) / _deviations(pair)
    spread = np.linspace(0, len(pair.layers) - 1, MAX_LAYERS).round()
    tracks = []
    for place, layer in enumerate(pair.layers):
        if place in spread or layer.name in follow:
            channel = follow.get(layer.name, int(movement[table.columns(layer.name)].argmax()))
            tracks.append(_track(pair, table, maps[layer.name][:, channel].copy(), place, channel))
    errors, judges_places = tuple(map(str, failed.values())), fitted.scorer.locates_from_table
    return Series(corrupted, table, scores, p_values, tracks, errors, warmth, judges_places)


def heat_maps(series: Series, picture: Picture, corruption: str) -> list[HeatMap]:
    """Return a map for each strength in `series`, which `corruption` made from the pixels of `picture`."""
    bare = replace(picture, mask=None) if corruption in MOVING else picture
    pictures = [(bare if step else picture).with_pixels(each) for step, each in enumerate(series.pixels)]
    if series.warmth is None:
        return [HeatMap.blank(each) for each in pictures]
    return [
        HeatMap(each, each.lay(warmth), series.judges_places)
        for each, warmth in zip(pictures, series.warmth, strict=True)
    ]


def outlined(maps: list[HeatMap], series: Series, fitted: Calibrated, rate: float | None) -> list[HeatMap]:
    """Return the `maps` of `series` with the regions of `fitted` at the false-alarm `rate`, if it has any."""
    table = series.table
    if not (rate and regions.has_regions(fitted) and series.warmth is not None):
        return maps
    cells = fitted.scorer.locate(table, {}) if table.patch_scales is None else table.patch_scales
    places = [Places(it.warmth.shape, it.picture.frame, own) for it, own in zip(maps, cells, strict=True)]
    found = regions.findings(fitted.at_rate(rate), table, places)
    return [replace(each, finding=finding) for each, finding in zip(maps, found, strict=True)]


@memoized
def _deviations(pair: Pair) -> np.ndarray:
    """(D,): of each tNCD among normal images. A floor keeps a nearly constant channel from always winning."""
    deviations = sample_rows(pair, "calibration", SPREAD_IMAGES).tncd.std(axis=0)
    return np.maximum(deviations, np.median(deviations) + 1e-12)


def _track(pair: Pair, table: FeatureTable, maps: np.ndarray, place: int, channel: int) -> Track:
    layer, coder = pair.layers[place].name, pair.tables.encoder().coders[place]
    symbols = quantize(maps.reshape(len(maps), 1, -1), coder.thresholds[channel, None])[:, 0]
    strings = symbols[:, coder.order[:MAX_STRING]]
    starts = [[phrase.start for phrase in trace(string, coder.levels)] for string in strings]
    column = [table.columns(layer).start + channel]
    numbers = (table.values(kind, column)[:, 0] for kind in ("gap", "length", "tncd"))
    return Track(layer, channel, maps, symbols.reshape(maps.shape), strings, starts, *numbers)
