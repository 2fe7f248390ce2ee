"""A detector is an extractor, which turns images into a feature table, and a `Calibrated`, which judges it.

images ─► Extractor ─► feature table ─► Calibrated ─► scores, p-values and verdicts
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image

from malcom.compression.compressors import LZW, Compressor, check_compressor
from malcom.compression.symbols import check_levels
from malcom.data.sources import open_files
from malcom.detectors import checks, file_format, regions, verdicts
from malcom.detectors.calibrated import Calibrated, fit_scorer
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE
from malcom.detectors.drift import Drift
from malcom.detectors.fitting_images import independent_images
from malcom.detectors.heat import HeatScale, measure_heat_scale
from malcom.features import Extractor
from malcom.features.inputs import AUGMENTED, SetSource, TensorSource, check_seed
from malcom.networks.capture import Network
from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation
from malcom.support.display import table_html
from malcom.support.errors import MalcomError, NotFittedError
from malcom.support.notes import warn
from malcom.support.paths import user_path
from malcom.support.progress import Progress, listening, silent
from malcom.table import ClassMeans, FeatureTable

Images = torch.Tensor | np.ndarray | torch.utils.data.Dataset | Image | Iterable[Any]
"""A float (N, C, H, W) tensor as the model takes it, or a loader of such batches, with or without labels.

A fitted detector from a pair also takes Pillow images and uint8 arrays, and prepares them as it does files.
"""

ARGUMENTS = ("model", "scorer", "layers", "levels", "compressor", "seed", "device", "head", "batch_size")
NO_PREPROCESSING = (
    "was fitted on tensors, so it does not know how to prepare image files. Make one that does with "
    "`malcom fit PAIR --out FILE`, or with malcom.open_pair(PAIR).detector(NAME)."
)


class Detector:
    """Tells whether images are unlike those it was fitted on. Scores are float64; higher means more OOD.

    Args:
        model: any vision network. It is left as it is.
        scorer: the method: a `Scorer`, or a detector's name. It is copied before it is fitted.
        layers: the modules to tap, by name. None picks the ends of the network's stages.
        levels: how many symbols a feature map is quantized to, if the scorer needs their lengths.
        compressor: gives those lengths: "lzw", "lz78", "zlib", "bz2", or a function from bytes to a length.
        seed: draws the reference image and the quantizers' sample, and fills a scorer's `seed=None`.
        device: where the network runs; "auto" takes a GPU if there is one.
        head: whether the model's output is logits (True) or an embedding (False). None finds out.
        batch_size: how many images go through the network at once. None chooses.
        settings: the scorer's own, such as `k` for `knn`.

    Attributes:
        extractor_: after `fit`, the way from images to a feature table.
        calibrated_: after `fit`, the way from a table to verdicts. Its `scorer` is the fitted one.

    Example:
        >>> import malcom, torch
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 2))
        >>> detector = malcom.Detector(model, scorer="malcom").fit(torch.rand(200, 3, 8, 8))
        >>> detector = detector.calibrate(torch.rand(100, 3, 8, 8), false_alarm_rate=0.05)
        >>> detector.predict(5 * torch.randn(2, 3, 8, 8)).tolist()
        [True, True]
    """

    default_scorer: str | None = None
    extractor_: Extractor
    calibrated_: Calibrated

    def __init__(
        self,
        model: torch.nn.Module,
        scorer: registry.Choice | None = None,
        *,
        layers: Sequence[str] | None = None,
        levels: int = 4,
        compressor: Compressor = LZW,
        seed: int = 0,
        device: str = "auto",
        head: bool | None = None,
        batch_size: int | None = None,
        **settings: Any,
    ):
        if (choice := self.default_scorer if scorer is None else scorer) is None:
            raise MalcomError(
                'A Detector needs a method, as in Detector(model, scorer="malcom-fused"). '
                "Write one of your own as a malcom.Scorer."
            )
        self.model, self.layers, self.levels, self.seed = model, layers, levels, seed
        self.device, self.head, self.batch_size, self.compressor = device, head, batch_size, compressor
        self.scorer = registry.find(choice).with_settings(settings)

    @property
    def name(self) -> str:
        """The scorer's name."""
        return self.scorer.name

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments and, if `deep`, the scorer's settings."""
        return {key: getattr(self, key) for key in ARGUMENTS} | (_settings(self.scorer) if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Change some `params` of `get_params`, and return self. The detector must then be fitted again."""
        if params:
            own = _settings(registry.find(params.get("scorer") or self.scorer))
            settings = {key: params.pop(key) for key in own if key in params}
            changed = type(self)(**self.get_params(deep=False) | params)
            changed.scorer.with_settings(settings)
            self.__dict__ = vars(changed)
        return self

    def __sklearn_clone__(self) -> Self:
        """A clone is unfitted. It shares the model, which no detector changes."""
        return type(self)(**self.get_params(deep=False))

    def fit(self, images: Images, labels: Any = None, *, progress: Progress = silent) -> Self:
        """Learn what in-distribution images look like, and return self.

        Args:
            images: (N, C, H, W) floats as the model takes them, a data set, or a loader of such batches.
            labels: (N,) classes for a tensor; a loader yields its own. Without any, the predictions serve.
            progress: is called with what is being done, how much is done, and how much there is.
        """
        check_levels(self.levels)
        check_compressor(self.compressor)
        check_seed(self.seed)
        source, needs = TensorSource(images, labels, fitting=True), self.scorer.needs
        tap = partial(
            Network, self.model, self.layers, device=self.device, head=self.head, batch_size=self.batch_size
        )
        levels = self.levels if "lengths" in needs else None
        extractor = Extractor.fit(
            tap, source, levels, self.seed, progress, "patches" in needs, self.compressor
        )
        keeps_inputs = self.scorer.runs_network and type(self.scorer).fit is not Scorer.fit
        table = replace(extractor, keeps_inputs=keeps_inputs).table(source, progress, "Fitting")
        if not len(table):
            raise MalcomError(
                f"{self.name} goes through the loader twice, and it was empty the second time. "
                "Pass iter(loader), which is kept in a temporary file."
            )
        with listening(progress):
            fitted = fit_scorer(self.scorer, table, seed=self.seed)
        notes = fitted.notes + checks.fitting_notes(table) + source.warnings()
        self.set_fitted(replace(extractor, class_means=ClassMeans.of(table)), replace(fitted, notes=notes))
        warn(*notes)
        return self

    def set_fitted(
        self,
        extractor: Extractor,
        calibrated: Calibrated,
        heat_scale: HeatScale | Callable[[], HeatScale] | None = None,
    ) -> Self:
        """Take an `extractor` and what was `calibrated` on its tables, as from a pair or a file. Return self.

        The `heat_scale` may be a function, if measuring it takes a pass through the network.
        """
        self.extractor_ = replace(extractor, keeps_inputs=calibrated.scorer.runs_network)
        self.calibrated_, self._heat_scale = calibrated, heat_scale
        return self

    def calibrate(
        self, held_out: Images, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE, *, per_class: bool = False
    ) -> Self:
        """Set the threshold, and return self.

        Args:
            held_out: in-distribution images that are new to the network. Fitting images and near copies
                are dropped.
            false_alarm_rate: the share of such images to flag, at least 1 / (their number + 1).
            per_class: hold that share within each predicted class. Classes with few images are pooled.
        """
        extractor, fitted = self._parts()
        source = extractor.source(held_out)
        if isinstance(source, TensorSource) and AUGMENTED in source.warnings():
            raise MalcomError(
                "The calibration images differ each time they are read, as with random augmentation, so "
                "their threshold would not hold for plain images. Give their data set the transform that "
                "you use for testing."
            )
        table = independent_images(extractor.table(source), fitted.fitting_images, false_alarm_rate)
        calibrated = fitted.calibrate(table, false_alarm_rate)
        if calibrated.scorer.locates_from_table:
            self._heat_scale = measure_heat_scale(extractor, calibrated, table, self.seed)
        self.calibrated_ = calibrated.at_rate(false_alarm_rate, per_class, extractor.classes)
        return self

    def features(self, images: Images, *, progress: Progress = silent) -> FeatureTable:
        """Return the table from which this detector scores `images`."""
        extractor, _ = self._parts()
        return extractor.table(extractor.source(images), progress)

    def score(self, images: Images, *, progress: Progress = silent) -> np.ndarray:
        """Return (N,) scores for `images`, which are given as to `assess`."""
        table = self.features(images, progress=progress)
        with listening(progress):
            return self.calibrated_.score(table)

    def p_value(self, images: Images) -> np.ndarray:
        """Return (N,): for each of `images`, the share of held-out images that look at least as unusual."""
        _, calibrated = self._parts(with_threshold=True)
        return calibrated.judge(self.features(images))["p_value"]

    def predict(self, images: Images) -> np.ndarray:
        """Return (N,) bools, True for those of `images` that are OOD at the calibrated false-alarm rate."""
        return self.p_value(images) <= self.false_alarm_rate_

    def assess(self, images: Images) -> pd.DataFrame:
        """Classify images and judge them, in one pass. Threads may call it at the same time.

        A detector from `malcom.load(path)` runs its network as it was loaded, and never checks it again.

        Args:
            images: given as to `fit`. A detector from a pair also takes Pillow images and uint8 arrays, one
                or several, and prepares them as it does files.

        Returns:
            A row an image: `prediction` (the class's name, or its number if there are no names),
            `confidence` (its probability; NaN without a head), `score`, `p_value` and `ood`. Where
            the crop drops much of a picture, `attrs["not_seen"]` says what.
        """
        extractor, calibrated = self._parts(with_threshold=True)
        source = extractor.source(images)
        table = extractor.table_at_once(source, calibrated.scorer.compressed_taps)
        return _with_crop_note(verdicts.image_verdicts(extractor, calibrated, table), source, table)

    def score_files(
        self, paths: str | Path | Iterable[str | Path], *, progress: Progress = silent
    ) -> pd.DataFrame:
        """Return verdicts on the image files, folders and archives at `paths`.

        The columns are path, prediction, score, p_value, ood and confidence. Unreadable files are left out,
        warned of, and listed in `attrs["skipped"]`. `attrs["fitted_on"]` marks the fitting images.
        """
        if (preprocessing := self._parts()[0].preprocessing) is None:
            raise MalcomError(f"This detector {NO_PREPROCESSING}")
        extractor, calibrated = self._parts(with_threshold=True)
        listed = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        if others := [type(path).__name__ for path in listed if not isinstance(path, str | os.PathLike)]:
            raise MalcomError(f"score_files takes paths, not a {others[0]}. Tensors go to score.")
        images = open_files(listed)
        source = SetSource(images, preprocessing, smallest=extractor.smallest_good)
        table = extractor.table(source, progress)
        warn(*images.warnings(preprocessing), *(f"Skipped: {why}" for why in table.skipped))
        with listening(progress):
            frame = verdicts.file_verdicts(extractor, calibrated, images, table)
        return _with_crop_note(frame, source, table)

    def drift(self, images: Images) -> Drift:
        """Test whether `images`, given as to `assess`, differ as a whole from the calibration images.

        Returns:
            Its `p_value`, whether the `mix_changed` or the `scores_changed` within classes, the
            `flagged_share`, and the `expected_share` from chance alone. Fitting images are left out.
        """
        extractor, calibrated = self._parts(with_threshold=True)
        table, names = self.features(images), extractor.shown_classes
        judged, fitted_on = calibrated.judge(table), calibrated.was_fitted_on(table)
        return calibrated.drift(judged["score"], judged["ood"], names(table.predictions), fitted_on, names)

    def explain(self, image: Any) -> Explanation:
        """Return the score of one image, split into contributions: (C, H, W) floats, or a picture."""
        extractor, calibrated = self._parts()
        shape = tuple(getattr(image, "shape", ()))
        source = extractor.source(image[None] if len(shape) == 3 and "float" in str(image.dtype) else image)
        if source.count != 1:
            found = shape or type(image).__name__
            raise MalcomError(f"explain takes one picture, or one image of shape (C, H, W), not {found}.")
        return calibrated.explain(extractor.table(source))

    def locate(self, images: Images) -> np.ndarray:
        """Return heat maps, which are higher where an image is more unusual.

        Args:
            images: given as to `assess`.

        Returns:
            (N, H, W) float32, at the size of the network's input.

        Raises:
            CannotLocateError: for a detector whose score has no places, such as `baseline`.
        """
        extractor, calibrated = self._parts()
        calibrated.check_locates()
        size = extractor.image_size
        batches = list(extractor.each_batch(extractor.source(images), partial(calibrated.locate, size=size)))
        extractor.check_weights()
        return np.concatenate([np.zeros((0, *size), np.float32), *batches])

    def regions(self, images: Images) -> pd.DataFrame:
        """Outline the defects in `images`, which are given as to `assess`. An image that passes has none.

        Returns:
            A row a defect, each image's hottest first: `image` (its position, from 0), `top`, `left`,
            `bottom`, `right` and `area` in the upright original's pixels, and `heat`, in the units of the
            score. The defect lies in `picture[top:bottom, left:right]`.

        Raises:
            CannotLocateError: for any detector but `patch-knn`.
        """
        extractor, calibrated = self._parts()
        batches = regions.find(extractor, calibrated, extractor.source(images))
        return regions.regions_frame(finding for _, found in batches for finding in found)

    def heat_scale(self) -> HeatScale | None:
        """Return the colour scale of its heat maps, from normal images; None if that was never measured."""
        self._parts()
        return self._heat_scale() if callable(self._heat_scale) else self._heat_scale

    def save(self, path: str | Path) -> None:
        """Write one safetensors file at `path`, atomically. `malcom.load` reads it."""
        file_format.write(user_path(path), *self._parts(), self.heat_scale(), self.levels, self.seed)

    @property
    def threshold_(self) -> float:
        """An image is OOD when its score is above this."""
        return self._parts()[1].threshold

    @property
    def false_alarm_rate_(self) -> float:
        """The share of normal images that the threshold is set to flag."""
        return self._parts()[1].false_alarm_rate

    def __repr__(self) -> str:
        state = "not fitted"
        if hasattr(self, "calibrated_"):
            state = "fitted" if self.calibrated_.held_out_scores is None else "calibrated"
        return f"<{type(self).__name__} {self.name!r}, {state}>"

    def _repr_html_(self) -> str:
        if not hasattr(self, "calibrated_"):
            return table_html(f"Detector {self.name}", [("Threshold", "none yet: call fit, then calibrate")])
        layers = ", ".join(layer.name for layer in self.extractor_.network.layers)
        rows = [*self.calibrated_.summary(), ("Tapped layers", layers)]
        return table_html(f"Detector {self.name}", rows, " ".join(self.calibrated_.notes))

    def _parts(self, with_threshold: bool = False) -> tuple[Extractor, Calibrated]:
        if not hasattr(self, "calibrated_"):
            raise NotFittedError("This detector is not fitted yet. Call fit(images, labels) first.")
        if with_threshold:
            _ = self.calibrated_.held_out  # raises before the network runs
        return self.extractor_, self.calibrated_


def _settings(scorer: Scorer) -> dict[str, Any]:
    """A scorer's settings, but for a `seed=None`, which stands for the detector's."""
    return {key: value for key, value in scorer.get_params().items() if key != "seed" or value is not None}


def _with_crop_note(frame: pd.DataFrame, source: Any, table: FeatureTable) -> pd.DataFrame:
    frame.attrs["not_seen"] = note = source.not_seen(table.indices)
    warn(note)
    return frame
