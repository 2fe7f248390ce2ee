"""A network's tapped channels: which are dead or duplicates, and which tell OOD images apart."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from malcom.compression.quantizer import quantize
from malcom.detectors.calibrated import Calibrated, fit_scorer
from malcom.features.encoder import FirstPass
from malcom.features.inputs import SetSource
from malcom.pairs import Pair
from malcom.pairs.fitting import fitting_groups
from malcom.scorers.gaussian import FLOAT32_NOISE
from malcom.scorers.mahalanobis import PoolingScorer
from malcom.scorers.metrics import evaluate
from malcom.scorers.pooling import Pooling
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable
from malcom_dashboard.shared.samples import sample_rows, table_and_maps

KINDS = ("gap", "tncd")
FINDINGS = ("dead", "constant", "faint", "duplicate", "wakes")
"""The last is a dead or constant channel that only OOD images activate."""
SHARE = "share_of_symbol_"
MAP_IMAGES = 128
EXAMPLES = 8
AUROC_IMAGES = 2000
FAINT_SHARE = 1e-3
DUPLICATE_CORRELATION = 0.999
SCREENING_VALUES = 1024


def channel_health(pair: Pair, ood: str, progress: Progress = silent) -> pd.DataFrame:
    """Return a row for each channel of `pair`, in the feature table's order, judged on the set `ood`.

    It has the columns of `survey`. `woken_normal` and `woken_ood` count the held-out and OOD images that
    move a constant channel. An AUROC is that of the distance from the fitting images' mean, so no OOD image
    chooses its direction.
    """
    frame, resting = survey(pair, progress).copy(), pair.features("train").gap[0]
    is_constant = frame["finding"].isin(["dead", "constant"]).to_numpy()
    calibration, test, outside = (
        _count_moved(pair.features(name), resting, is_constant) for name in ("calibration", "test", ood)
    )
    frame["woken_normal"], frame["woken_ood"] = test + calibration, outside
    frame.loc[(outside > 0) & (test + calibration == 0), "finding"] = "wakes"
    tables = [sample_rows(pair, name, AUROC_IMAGES) for name in ("train", "test", ood)]
    for done, kind in enumerate(KINDS):
        progress("Judging each channel alone", done, len(KINDS))
        blocks = ([table.values(kind, table.columns(each.name)) for table in tables] for each in pair.layers)
        frame[f"auroc_{kind}"] = np.concatenate([_aurocs(*block) for block in blocks])
    return frame


def layer_health(pair: Pair, ood: str, channels: pd.DataFrame, progress: Progress = silent) -> pd.DataFrame:
    """Return a row for each layer of `pair`, which sums up its `channels`, from `channel_health`.

    An AUROC is that of the Gaussian model on the layer's GAP or tNCD alone, on the set `ood`. It is NaN
    where those features never vary.
    """
    varies = ~channels["finding"].isin(["dead", "constant", "wakes"])
    frame = channels.filter(like=SHARE).groupby(channels["layer"], sort=False).mean()
    frame["findings"] = (channels["finding"] != "").groupby(channels["layer"]).sum()
    frame["quantization_error"] = channels[varies].groupby("layer")["quantization_error"].mean()
    frame = frame.fillna(0).assign(shape=np.array(pair.layers, object))
    for done, (layer, kind) in enumerate(product(frame.index, KINDS)):
        progress("Judging each layer alone", done, len(frame) * len(KINDS))
        frame.loc[layer, f"auroc_{kind}"] = np.nan
        if fitted := _block_detector(pair, layer, kind):
            scores = [fitted.score(pair.features(name)) for name in ("test", ood)]
            frame.loc[layer, f"auroc_{kind}"] = evaluate(*scores).auroc
    return frame.reset_index()


def examples(pair: Pair, name: str, layer: str, channel: int) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Find the images of `pair`'s set `name` whose GAP in `channel` of `layer` is the most unusual.

    Returns their indices, their pixels (n, H, W, C) and that channel's maps (n, h, w).
    """
    table = pair.features(name)
    column = table.columns(layer).start + channel
    distances = np.abs(table.gap[:, column] - pair.features("train").gap[:, column].mean())
    indices = table.indices[np.argsort(-distances, kind="stable")[:EXAMPLES]]
    pixels = pair.pixels(name, indices)
    return indices.tolist(), pixels, table_and_maps(pair, pixels)[1][layer][:, channel]


@memoized
def _block_detector(pair: Pair, layer: str, kind: str) -> Calibrated | None:
    fitting = replace(pair.features("train"), groups=fitting_groups(pair.tables))
    try:
        return fit_scorer(PoolingScorer(Pooling((kind,), (layer,))), fitting)
    except MalcomError:
        return None


@memoized
def survey(pair: Pair, progress: Progress = silent) -> pd.DataFrame:
    """Describe each of `pair`'s channels, from its fitting table and the maps of `MAP_IMAGES` images.

    Columns: `layer`, `channel`, `finding` (the first of `FINDINGS` that fits, or empty), `original` (the
    earlier channel that it copies, or -1), `quantization_error` (the share of the values' variance that the
    symbols lose), and each symbol's share.
    """
    fitting = pair.features("train")
    assert fitting.lengths is not None
    size = np.maximum(fitting.gap.max(axis=0), -fitting.gap.min(axis=0))
    # The lengths tell a constant map from one that is only normalised to a constant mean.
    same_lengths = ~np.ptp(fitting.lengths, axis=0).any(axis=0)
    constant = same_lengths & (np.ptp(fitting.gap, axis=0) <= FLOAT32_NOISE * size)

    def report(_: str, done: int, total: int) -> None:
        progress("Sampling feature maps", done, total)

    seed = pair.settings.seed
    drawn = SetSource(pair.images("train"), pair.preprocessing).draw(MAP_IMAGES, seed)
    samples = FirstPass.over(pair.network, drawn, seed, report).values()
    means = sample_rows(pair, "train", AUROC_IMAGES).gap
    layers = []
    for layer, values, thresholds in zip(pair.layers, samples, pair.tables.encoder().thresholds, strict=True):
        columns = fitting.columns(layer.name)
        power = np.einsum("cm,cm->c", values, values) / values.shape[1]
        # A channel that fires seldom may be silent in the sample, so its largest mean counts too.
        faint = np.maximum(np.sqrt(power), size[columns]) < FAINT_SHARE * np.sqrt(power.mean())
        dead = constant[columns] & (size[columns] == 0) & ~values.any(axis=1)
        original = _originals(values, means[:, columns].T, constant[columns] | faint)
        finding = np.select([dead, constant[columns], faint, original >= 0], FINDINGS[:4], "")
        shares, errors = _quantization(values, thresholds)
        found = {"finding": finding, "original": original, "quantization_error": errors}
        rows = pd.DataFrame({"layer": layer.name, "channel": range(layer.channels)} | found)
        layers.append(rows.join(pd.DataFrame(shares).add_prefix(SHARE)))
    return pd.concat(layers, ignore_index=True)


def _quantization(values: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symbol shares (C, levels), and the variance lost (C,) when each symbol stands for its values' mean."""
    levels = thresholds.shape[1] + 1
    shares, errors = np.empty((len(values), levels)), np.zeros(len(values))
    for channel, symbols in enumerate(quantize(values, thresholds)):
        centred = values[channel] - values[channel].mean(dtype=np.float64)
        counts = np.bincount(symbols, minlength=levels)
        shares[channel] = counts / len(symbols)
        if np.ptp(centred):
            kept = np.sum(np.bincount(symbols, centred, levels) ** 2 / np.maximum(counts, 1))
            errors[channel] = max(0, 1 - kept / (centred @ centred))
    return shares, errors


def _originals(values: np.ndarray, means: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """For each channel, the first that correlates with it in both sampled values and means; else -1."""
    few = _unit_rows(values[:, :: max(1, values.shape[1] // SCREENING_VALUES)])
    few[idle] = 0
    candidates = np.tril(few @ few.T > DUPLICATE_CORRELATION - 0.01, -1)
    originals = np.full(len(values), -1)
    for channel in np.flatnonzero(candidates.any(axis=1)):
        for earlier in np.flatnonzero(candidates[channel]):
            both = [channel, earlier]
            if all(np.dot(*_unit_rows(rows[both])) >= DUPLICATE_CORRELATION for rows in (values, means)):
                originals[channel] = earlier
                break
    return originals


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows whose dot products are their correlations."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)


def _count_moved(table: FeatureTable, resting: np.ndarray, is_constant: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(resting), np.int64)
    counts[is_constant] = np.sum(~np.isclose(table.gap[:, is_constant], resting[is_constant]), axis=0)
    return counts


def _aurocs(fitting: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """For each column, how often an outside value is farther from the fitting mean than an inside one."""
    centre = fitting.mean(axis=0)
    near, far = (np.sort(np.abs(side - centre).T.copy(), axis=1) for side in (inside, outside))
    doubled_wins = [
        a.searchsorted(b, "left").sum() + a.searchsorted(b, "right").sum()
        for a, b in zip(near, far, strict=True)
    ]
    return np.array(doubled_wins) / (2 * len(inside) * len(outside))
