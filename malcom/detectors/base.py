"""The life cycle that all detectors share: fit, score, calibrate, predict, explain, save.

A detector is a function of the feature table. Subclasses write that function; this class gets the
table from images.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch

from malcom.compression.symbols import check_levels
from malcom.data.preprocessing import Preprocessing
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, check_rate, p_values, threshold
from malcom.detectors.checks import MAX_REPEATED_SHARE, fitting_notes, without_copies
from malcom.detectors.explanation import Explanation, explain_parts
from malcom.detectors.gaussian import FLOAT32_NOISE
from malcom.errors import MalcomError, MalcomWarning
from malcom.features import Encoder, Extractor, FeatureTable
from malcom.features.encoder import SAMPLE_IMAGES, fit_quantizers, sample_channels
from malcom.features.extractor import capture_maps
from malcom.features.identity import Weights
from malcom.features.inputs import Source, TensorSource
from malcom.networks.capture import Network
from malcom.notes import warn_of
from malcom.paths import user_path
from malcom.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

    from malcom.origin import Origin

Images = torch.Tensor | np.ndarray | torch.utils.data.Dataset | Iterable[Any]
"""A float (N, C, H, W) tensor as the model takes it, or a loader of such batches, with or without labels."""


class Detector(ABC):
    """Scores are float64, one for each image, and higher means more OOD.

    Args:
        model: any CNN classifier. It is left as it is.
        layers: the modules to tap, by name. None picks the ends of its stages.
        levels: how many symbols a feature map is quantized to, in detectors that compress.
        seed: draws the reference image and the quantizers' sample.
        device: where the network runs; "auto" takes a GPU if there is one.
        batch_size: how many images the network takes at once. None picks a number for the device.
    """

    name: str
    compresses: ClassVar[bool] = False
    has_gaussian: ClassVar[bool] = True
    batch_size: int | None = None

    # What fitting and calibrating learn.
    extractor_: Extractor | None = None
    weights_: Weights | None = None
    fitting_checksums_: np.ndarray | None = None
    """One for each image given to `fit`. They are not saved."""
    constant_gap_: np.ndarray | None = None
    """(D,): a channel's mean if that was the same on all fitting images, else NaN."""
    held_out_scores_: np.ndarray | None = None
    false_alarm_rate_: float = DEFAULT_FALSE_ALARM_RATE
    notes_: tuple[str, ...] = ()

    # What a pair adds.
    preprocessing_: Preprocessing | None = None
    classes_: Sequence[str] | None = None
    origin_: "Origin | None" = None

    def __init__(
        self,
        model: torch.nn.Module | None,
        *,
        layers: Sequence[str] | None = None,
        levels: int = 4,
        seed: int = 0,
        device: str = "auto",
        batch_size: int | None = None,
    ):
        self.model = model
        self.layers = layers
        self.levels = levels
        self.seed = seed
        self.device = device
        if batch_size is not None:  # a subclass may have set one of its own
            self.batch_size = batch_size

    def fit(self, images: Images, labels: Any = None, *, progress: Progress = silent) -> Self:
        """Learn what in-distribution images look like. Without labels, the network's predictions serve."""
        if not isinstance(self.model, torch.nn.Module):
            raise MalcomError(f"The model must be a torch.nn.Module, not a {type(self.model).__name__}.")
        check_levels(self.levels)
        check_seed(self.seed)
        source = TensorSource(images, labels, fitting=True)
        drawn = source.draw(SAMPLE_IMAGES, self.seed) if self.compresses else source
        reference = drawn.peek()
        network = Network(
            self.model, self.layers, torch.zeros_like(reference), self.device, batch_size=self.batch_size
        )
        encoder = None
        if self.compresses:
            thresholds = fit_quantizers(sample_channels(network, drawn, self.seed, progress), self.levels)
            encoder = Encoder.build(thresholds, capture_maps(network, reference))
        del drawn
        extractor = Extractor(network, encoder)
        source.checksums = []
        table = extractor.table(source, progress, "Fitting")
        if not len(table):
            raise MalcomError(
                f"{self.name} goes through the loader twice, and it was empty the second time. "
                "Pass iter(loader), which is kept in a temporary file."
            )
        self.fit_table(table)
        self.notes_ += fitting_notes(table) + source.doubts()
        self.weights_, self.fitting_checksums_ = None, np.concatenate(source.checksums)
        with suppress(TypeError, RuntimeError):  # sparse and quantized tensors have no fingerprint
            self.weights_ = Weights(self.model)
        self.preprocessing_ = self.classes_ = self.origin_ = None
        self.extractor_ = extractor
        warn_of(self.notes_, stacklevel=2)
        return self

    def features(self, images: Images, *, progress: Progress = silent) -> FeatureTable:
        """The table from which this detector scores `images`."""
        return self.table_of(self._source(images), progress)

    def table_of(self, source: Source, progress: Progress = silent) -> FeatureTable:
        table = self.fitted_extractor().table(source, progress)
        if self.weights_ and self.weights_.changed():
            warnings.warn(
                "The model's weights or BatchNorm statistics have changed since this detector was fitted, so "
                "its scores no longer hold. Fit it again, or put the old weights back.",
                MalcomWarning,
                stacklevel=4,
            )
        return table

    def score(self, images: Images, *, progress: Progress = silent) -> np.ndarray:
        table = self.features(images, progress=progress)
        self.warn_of_woken_channels(table)
        return self.score_table(table)

    def calibrate(self, held_out: Images, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> Self:
        """Set the threshold from in-distribution images that neither the network nor `fit` has seen."""
        source = self._source(held_out)
        source.checksums = []
        table, copies = without_copies(self.table_of(source))
        warn_of([copies, *source.doubts()], stacklevel=2)
        self.calibrate_table(table, false_alarm_rate)
        if self.fitting_checksums_ is not None:
            repeated = np.isin(np.concatenate(source.checksums), self.fitting_checksums_)
            if repeated.mean() > MAX_REPEATED_SHARE:
                warnings.warn(
                    f"{repeated.sum():,} of the {len(repeated):,} held-out images are fitting images, which "
                    "score lower than new ones: there will be more false alarms than promised. Calibrate on "
                    "images that fit has not seen.",
                    MalcomWarning,
                    stacklevel=2,
                )
        return self

    def p_value(self, images: Images) -> np.ndarray:
        """The share of held-out images that look at least as unusual."""
        held_out = self.calibration()
        return p_values(self.score(images), held_out)

    def predict(self, images: Images) -> np.ndarray:
        """True where an image is OOD."""
        return self.p_value(images) <= self.false_alarm_rate_

    def explain(self, image: torch.Tensor | np.ndarray) -> Explanation:
        """Split the score of one (C, H, W) image into contributions."""
        shape = tuple(getattr(image, "shape", ()))
        if not (len(shape) == 3 or (len(shape) == 4 and shape[0] == 1)):
            raise MalcomError(
                f"explain takes one image of shape (C, H, W), not {shape or type(image).__name__}."
            )
        return self.explain_table(self.features(image.reshape(1, *shape[-3:])))

    def score_files(
        self, paths: str | Path | Iterable[str | Path], *, progress: Progress = silent
    ) -> "pd.DataFrame":
        """Verdicts on image files, folders and archives: path, prediction, score, p_value and ood.

        Unreadable files are left out, warned of, and listed in the table's `attrs["skipped"]`.
        """
        from malcom.detectors.verdicts import score_files

        listed = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        return score_files(self, listed, progress)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, atomically. `malcom.load` reads it."""
        from malcom.detectors.saving import save

        save(self, user_path(path))

    # The same steps on feature tables, with no pass through the network.

    def fit_table(self, table: FeatureTable, rows: np.ndarray | None = None) -> Self:
        """Fit on a table, or on some of its rows. What a user should know is left in `notes_`."""
        rows = np.arange(len(table)) if rows is None else rows
        if len(rows) < 2:
            raise MalcomError(f"Fitting needs at least 2 images, and got {len(rows)}.")
        low, high = table.gap.min(axis=0), table.gap.max(axis=0)
        same_means = (high - low).max() <= FLOAT32_NOISE * np.abs(high).max()
        if same_means and (table.lengths is None or not np.ptp(table.lengths, axis=0).any()):
            raise MalcomError(
                "All the fitting images are identical, at least to the network: there is no spread to learn."
            )
        self.notes_, self.held_out_scores_, self.constant_gap_ = (), None, None
        self._fit(table, rows)
        self.constant_gap_ = np.where(low == high, low, np.nan)
        return self

    def score_table(self, table: FeatureTable) -> np.ndarray:
        self._check_fitted()
        return np.concatenate([np.zeros(0), *(self._score(chunk) for chunk in table.chunks())])

    def calibrate_table(
        self, table: FeatureTable, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    ) -> Self:
        check_rate(false_alarm_rate, len(table))
        self._learn_from_held_out(table)
        self.held_out_scores_ = np.sort(self.score_table(table))
        self.false_alarm_rate_ = float(false_alarm_rate)
        return self

    def p_value_table(self, table: FeatureTable) -> np.ndarray:
        return p_values(self.score_table(table), self.calibration())

    def explain_table(self, row: FeatureTable) -> Explanation:
        """Explain a table of one row."""
        self._check_fitted()
        return replace(self._explain(row), woken_channels=self.woken_channels(row))

    @property
    def threshold_(self) -> float:
        """An image is OOD when its score is above this."""
        return threshold(self.calibration(), self.false_alarm_rate_)

    def calibration(self) -> np.ndarray:
        """The held-out images' scores, sorted."""
        self._check_fitted()
        if self.held_out_scores_ is None:
            raise MalcomError("This detector has no threshold yet. Call calibrate(held_out_images) first.")
        return self.held_out_scores_

    def fitted_extractor(self) -> Extractor:
        if self.extractor_ is None:
            raise MalcomError("This detector is not fitted yet. Call fit(images, labels) first.")
        return self.extractor_

    def woken_channels(self, table: FeatureTable) -> list[tuple[str, int]]:
        """The (layer, channel) pairs that never varied on the fitting images but do in `table`."""
        constant = self._check_fitted()
        columns = np.flatnonzero(~np.isnan(constant))
        woken = columns[~np.isclose(table.gap[:, columns], constant[columns]).all(axis=0)]
        channels = table.channels()
        return [channels[column] for column in woken]

    def warn_of_woken_channels(self, table: FeatureTable) -> None:
        if self.has_gaussian and (woken := self.woken_channels(table)):
            named = ", ".join(f"{layer} channel {channel}" for layer, channel in woken[:5])
            more = f" and {len(woken) - 5} more" if len(woken) > 5 else ""
            warnings.warn(
                f"Dead on all fitting images, yet firing here, unseen by the Gaussian model: {named}{more}.",
                MalcomWarning,
                stacklevel=3,
            )

    def __repr__(self) -> str:
        state = "calibrated" if self.held_out_scores_ is not None else "fitted"
        return (
            f"<{type(self).__name__} {self.name!r}, {'not fitted' if self.constant_gap_ is None else state}>"
        )

    # What a subclass writes.

    @abstractmethod
    def _score(self, table: FeatureTable) -> np.ndarray: ...

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:  # noqa: B027 (some learn nothing)
        pass

    def _learn_from_held_out(self, table: FeatureTable) -> None:  # noqa: B027
        pass

    def _explain(self, row: FeatureTable) -> Explanation:
        return explain_parts({self.name: float(self._score(row)[0])})

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """What `_fit` learned, as arrays and as JSON."""
        return {}, {}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:  # noqa: B027
        """Take back what `state` gave."""

    def _source(self, images: Images) -> TensorSource:
        return TensorSource(images, shape=self.fitted_extractor().network.image_shape)

    def _note(self, text: str) -> None:
        if text not in self.notes_:
            self.notes_ += (text,)

    def _check_fitted(self) -> np.ndarray:
        if self.constant_gap_ is None:
            raise MalcomError("This detector is not fitted yet. Call fit(images, labels) first.")
        return self.constant_gap_


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or seed < 0:
        raise MalcomError(f"The seed must be a whole number, 0 or more, not {seed!r}.")


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_parts(parts: Mapping[str, Detector]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The states of a detector's parts, as one."""
    arrays: dict[str, np.ndarray] = {}
    recipes: dict[str, Any] = {}
    for name, part in parts.items():
        part_arrays, recipes[name] = part.state()
        arrays |= nest(name, part_arrays)
    return arrays, recipes


def restore_parts(
    whole: Detector,
    parts: Mapping[str, Detector],
    arrays: Mapping[str, np.ndarray],
    recipes: Mapping[str, Any],
) -> None:
    for name, part in parts.items():
        part.constant_gap_ = whole.constant_gap_
        part.restore(unnest(name, arrays), recipes[name])
