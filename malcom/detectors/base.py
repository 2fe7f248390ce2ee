"""A detector joins a network, a scorer and a calibration.

    images ─► Extractor ─► feature table ─► Scorer ─► scores ─► calibration ─► p-values and verdicts

Each step on images makes their table, and then calls the method of the same name that ends in `_table`.
"""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from PIL.Image import Image

from malcom.compression.symbols import check_levels
from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.detectors import checks, file_format, score_sample
from malcom.detectors.calibration import (
    DEFAULT_FALSE_ALARM_RATE,
    ClassCalibration,
    chance_share,
    check_rate,
    p_values,
    rate_in_words,
    threshold,
)
from malcom.detectors.choices import Choice, SubclassScorer, scorer_for, with_settings
from malcom.detectors.drift import Drift
from malcom.detectors.fitting_images import FittingImages, independent_images
from malcom.detectors.heat import SCALE_IMAGES, HeatScale
from malcom.features import Extractor
from malcom.features.inputs import AUGMENTED, SetSource, Source, TensorSource, check_seed
from malcom.features.pictures import as_source
from malcom.features.sweep import numpy_on_one_core
from malcom.networks.capture import Network
from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation
from malcom.scorers.places import heat_maps
from malcom.scorers.state import State, nest, unnest
from malcom.support.display import table_html
from malcom.support.errors import CannotLocateError, MalcomError, NotFittedError, ScorerError
from malcom.support.notes import warn
from malcom.support.paths import user_path
from malcom.support.progress import Progress, silent
from malcom.table import ClassMeans, FeatureTable, draw_order

if TYPE_CHECKING:
    import pandas as pd

Images = torch.Tensor | np.ndarray | torch.utils.data.Dataset | Image | Iterable[Any]
"""A float (N, C, H, W) tensor as the model takes it, or a loader of such batches, with or without labels.

A fitted detector from a pair also takes Pillow images and uint8 arrays, and prepares them as it does files.
"""

NOT_FITTED = "This detector is not fitted yet. Call fit(images, labels) first."
CHANGED_WEIGHTS = (
    "The model's weights or BatchNorm statistics have changed since this detector was fitted, so its scores "
    "no longer hold. Fit it again, or put the old weights back. To go on training, fit it on "
    "copy.deepcopy(model)."
)
AUGMENTED_CALIBRATION = (
    "The calibration images differ each time they are read, as with random augmentation, so their threshold "
    "would not hold for plain images. Give their data set the transform that you use for testing."
)
NO_PREPROCESSING = (
    "was fitted on tensors, so it does not know how to prepare image files. Make one that does with "
    "`malcom fit PAIR --out FILE`, or with malcom.open_pair(PAIR).detector(NAME)."
)


def _of_extractor(field: str) -> Any:
    return property(
        lambda self: getattr(self.extractor_, field, None),
        lambda self, value: self.attach(replace(self.fitted_extractor(), **{field: value})),
    )


class Detector:
    """Tells whether images are unlike those it was fitted on. Scores are float64; higher means more OOD.

    What the fitted scorer has, such as `parts_` or `neighbours`, can be read from the detector too.

    Args:
        model: any vision network. It is left as it is.
        scorer: the method: a `Scorer`, or a detector's name. It is copied before it is fitted.
        layers: the modules to tap, by name. None picks the ends of the network's stages.
        levels: how many symbols a feature map is quantized to, if the scorer needs LZW lengths.
        seed: draws the reference image and the quantizers' sample, and fills a scorer's `seed=None`.
        device: where the network runs; "auto" takes a GPU if there is one.
        head: whether the model's output is logits (True) or an embedding (False). None finds out.
        batch_size: how many images go through the network at once. None chooses.
        settings: the scorer's own, such as `k` for `knn`.

    Example:
        >>> import malcom, torch
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 2))
        >>> detector = malcom.Detector(model, scorer="malcom").fit(torch.rand(200, 3, 8, 8))
        >>> detector = detector.calibrate(torch.rand(100, 3, 8, 8), false_alarm_rate=0.05)
        >>> detector.predict(5 * torch.randn(2, 3, 8, 8)).tolist()
        [True, True]
    """

    name: str = "detector"
    scorer: Scorer | None = None
    compresses = False
    uses_bank = False
    head: bool | None = None
    batch_size: int | None = None

    # The network
    extractor_: Extractor | None = None
    weights_, preprocessing_, classes_, origin_ = map(
        _of_extractor, ("weights", "preprocessing", "classes", "origin")
    )
    # The scorer
    scorer_: Scorer
    notes_: tuple[str, ...] = ()
    constant_gap_: np.ndarray | None = None
    """(D,): a channel's mean if that was the same on all fitting images, else NaN."""
    fitting_images_: FittingImages | None = None
    """None in files of formats 1 and 2."""
    predictions_matter_ = True
    """False where the network's classes say nothing of the images, as ImageNet's of machine parts."""
    # The calibration
    held_out_scores_: np.ndarray | None = None
    held_out_predictions_: np.ndarray | None = None
    """In the order of `held_out_scores_`. None in most files of formats 1 and 2."""
    held_out_sample_: FeatureTable | None = None
    false_alarm_rate_: float = DEFAULT_FALSE_ALARM_RATE
    by_class_: ClassCalibration | None = None
    """None unless each predicted class has its own threshold."""
    heat_scale_: HeatScale | Callable[[], HeatScale] | None = None
    """The scale, or the way to it where that takes a pass through the network."""

    def __init__(
        self,
        model: torch.nn.Module | None,
        scorer: Choice | None = None,
        *,
        layers: Sequence[str] | None = None,
        levels: int = 4,
        seed: int = 0,
        device: str = "auto",
        head: bool | None = None,
        batch_size: int | None = None,
        **settings: Any,
    ):
        self.model, self.layers, self.levels, self.seed, self.device = model, layers, levels, seed, device
        self.head = self.head if head is None else head  # a subclass may have set these
        self.batch_size = self.batch_size if batch_size is None else batch_size
        if scorer is not None:
            _describe(self, scorer_for(scorer))
        else:
            self.scorer = copy.deepcopy(self.scorer)  # the class's serves all its instances
        self.set_params(**settings)

    def __init_subclass__(cls, scorer: Choice | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if scorer is not None:
            _describe(cls, scorer_for(scorer))

    def set_params(self, **settings: Any) -> Self:
        """Change the scorer's `settings`, and return self. A fitted detector must then be fitted again."""
        if settings:
            name = self.name  # a subclass may have its own
            _describe(self, with_settings(self.scorer, settings))
            self.name = name
            for learned in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, learned)
        return self

    def fit(self, images: Images, labels: Any = None, *, progress: Progress = silent) -> Self:
        """Learn what in-distribution images look like, and return self.

        Args:
            images: (N, C, H, W) floats as the model takes them, a data set, or a loader of such batches.
            labels: (N,) classes for a tensor; a loader yields its own. Without any, the predictions serve.
            progress: is called with what is being done, how much is done, and how much there is.
        """
        check_levels(self.levels)
        check_seed(self.seed)
        source = TensorSource(images, labels, fitting=True)
        levels = self.levels if self.compresses else None
        extractor = Extractor.fit(self.tap, source, levels, self.seed, progress, self.uses_bank)
        source.checksums = []
        table = extractor.table(source, progress, "Fitting")
        if not len(table):
            raise MalcomError(
                f"{self.name} goes through the loader twice, and it was empty the second time. "
                "Pass iter(loader), which is kept in a temporary file."
            )
        self.fit_table(table).attach(replace(extractor, class_means=ClassMeans.of(table)))
        self.notes_ += checks.fitting_notes(table) + source.doubts()
        warn(*self.notes_)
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
        source = self._source(held_out)
        if isinstance(source, TensorSource) and AUGMENTED in source.doubts():
            raise MalcomError(AUGMENTED_CALIBRATION)
        table = independent_images(self.table_of(source), self.fitting_images_, false_alarm_rate)
        return self.calibrate_table(table, false_alarm_rate, per_class=per_class)

    def features(self, images: Images, *, progress: Progress = silent) -> FeatureTable:
        """Return the table from which this detector scores `images`."""
        return self.table_of(self._source(images), progress)

    def score(self, images: Images, *, progress: Progress = silent) -> np.ndarray:
        """Return (N,) scores for `images`, which are given as to `assess`."""
        return self.score_table(self.features(images, progress=progress))

    def p_value(self, images: Images) -> np.ndarray:
        """Return (N,): for each of `images`, the share of held-out images that look at least as unusual."""
        held_out = self.calibration()
        if self.by_class_:
            return self.p_value_table(self.features(images))
        return p_values(self.score(images), held_out)

    def predict(self, images: Images) -> np.ndarray:
        """Return (N,) bools, True for those of `images` that are OOD at the calibrated false-alarm rate."""
        return self.p_value(images) <= self.false_alarm_rate_

    def assess(self, images: Any) -> "pd.DataFrame":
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
        import pandas as pd

        self.calibration()
        extractor = self.fitted_extractor()
        table = extractor.table_at_once(source := self._source(images))
        if not extractor.network.is_private:
            self._check_weights()
        with numpy_on_one_core():
            numbers, judged = table.predictions, self._judged(table)
        named = self._class_names(numbers) if self.classes_ or (numbers < 0).any() else numbers
        confidence = np.full(len(table), np.nan) if table.headless else table.probabilities.max(axis=1)
        frame = pd.DataFrame({"prediction": named, "confidence": confidence} | judged, copy=False)
        return _with_crop_note(frame, source, table)

    def drift(self, images: Any) -> Drift:
        """Test whether `images`, given as to `assess`, differ as a whole from the calibration images.

        Returns:
            Its `p_value`, whether the `mix_changed` or the `scores_changed` within classes, the
            `flagged_share`, and the `expected_share` from chance alone. Fitting images are left out.
        """
        self.calibration()
        table = self.features(images)
        judged, classes = self._judged(table), self._shown_classes(table.predictions)
        return self.drift_of(judged["score"], judged["ood"], classes, self.was_fitted_on(table))

    def explain(self, image: Any) -> Explanation:
        """Return the score of one image, split into contributions: (C, H, W) floats, or a picture."""
        shape = tuple(getattr(image, "shape", ()))
        source = self._source(image[None] if len(shape) == 3 and "float" in str(image.dtype) else image)
        if source.count != 1:
            found = shape or type(image).__name__
            raise MalcomError(f"explain takes one picture, or one image of shape (C, H, W), not {found}.")
        return self.explain_table(self.table_of(source))

    def locate(self, images: Images) -> np.ndarray:
        """Return heat maps, which are higher where an image is more unusual.

        Args:
            images: given as to `assess`.

        Returns:
            (N, H, W) float32, at the size of the network's input.

        Raises:
            CannotLocateError: for a detector whose score has no places, such as `baseline`.
        """
        self.check_locates()
        extractor = self.fitted_extractor()
        none = np.zeros((0, *extractor.network.image_shape[1:]), np.float32)
        heat = np.concatenate([none, *extractor.each_batch(self._source(images), self.locate_table)])
        self._check_weights()
        return heat

    def locates(self) -> bool:
        """Return whether `locate` works with this fitted detector."""
        return self._fitted_scorer().locates()

    def check_locates(self) -> None:
        """Raise CannotLocateError, which says what to use, unless `locate` works."""
        if not self.locates():
            raise CannotLocateError(
                f"{self.name} cannot locate: on this network it judges an image only as a whole. For heat "
                "maps, use patch-knn, malcom or malcom-fused."
            )

    def heat_scale(self) -> HeatScale | None:
        """Return how hot normal images get under `locate`; None if that was never measured."""
        return self.heat_scale_() if callable(self.heat_scale_) else self.heat_scale_

    def score_files(
        self, paths: str | Path | Iterable[str | Path], *, progress: Progress = silent
    ) -> "pd.DataFrame":
        """Return verdicts on the image files, folders and archives at `paths`.

        The columns are path, prediction, score, p_value and ood. Unreadable files are left out, warned
        of, and listed in `attrs["skipped"]`. `attrs["fitted_on"]` is True for each fitting image.
        """
        listed = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        if self.preprocessing_ is None:
            raise MalcomError(f"This detector {NO_PREPROCESSING}")
        self.calibration()
        if others := [type(path).__name__ for path in listed if not isinstance(path, str | os.PathLike)]:
            raise MalcomError(f"score_files takes paths, not a {others[0]}. Tensors go to score.")
        images = open_files(listed)
        table = self.table_of(source := SetSource(images, self.preprocessing_), progress)
        warn(*images.warnings(self.preprocessing_), *(f"Skipped: {why}" for why in table.skipped))
        return _with_crop_note(self.verdicts(images, table), source, table)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file at `path`, atomically. `malcom.load` reads it."""
        extractor, (state, recipe) = self.fitted_extractor(), self.state()
        arrays = {"constant_gap": self.constant_gap_, "held_out_scores": self.held_out_scores_}
        arrays["held_out_classes"] = self.by_class_.classes if self.by_class_ else None
        arrays["held_out_predictions"] = self.held_out_predictions_
        arrays |= nest("fitting", self.fitting_images_.to_arrays() if self.fitting_images_ else {})
        arrays |= nest("sample", score_sample.to_arrays(self.scorer_, self.held_out_sample_))
        if scale := self.heat_scale():
            arrays["heat_scale"] = np.array(scale)
        header: dict[str, Any] = {
            "detector": self.name,
            "settings": self.scorer_.settings(),
            "recipe": recipe,
        }
        header |= {"levels": int(self.levels), "seed": int(self.seed), "notes": self.notes_}
        header |= {"false_alarm_rate": self.false_alarm_rate_, "predictions_matter": self.predictions_matter_}
        file_format.write(user_path(path), extractor, arrays | nest("state", state), header)

    # The same steps on feature tables, with no pass through the network.

    def table_of(self, source: Source, progress: Progress = silent) -> FeatureTable:
        """Return the table of the images of `source`, unless the model has changed."""
        table = self.fitted_extractor().table(source, progress)
        self._check_weights()
        return table

    def fit_table(
        self, table: FeatureTable, rows: np.ndarray | None = None, *, held_out: FeatureTable | None = None
    ) -> Self:
        """Fit on `table`, or on its `rows`, and return self. `held_out` is as in `Scorer.fit_beside`."""
        fitting = table if rows is None else table.take(rows)
        constant = checks.constant_means(fitting)
        self.held_out_scores_, self.constant_gap_, self.scorer_ = None, None, self._new_scorer()
        self.heat_scale_ = self.by_class_ = self.held_out_predictions_ = self.held_out_sample_ = None
        self.fitting_images_, self.predictions_matter_ = FittingImages.of(fitting), True
        self.notes_, self.constant_gap_ = self.scorer_.fit_table(fitting, held_out).notes_, constant
        return self

    def score_table(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) scores for the rows of `table`."""
        return self._fitted_scorer().score_table(table)

    def calibrate_table(
        self,
        table: FeatureTable,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        *,
        per_class: bool = False,
    ) -> Self:
        """Return self, calibrated on the held-out `table` for `false_alarm_rate`, perhaps `per_class`."""
        check_rate(false_alarm_rate, len(table))
        scorer = copy.copy(self._fitted_scorer())  # a pair's copies of a detector share theirs
        with scorer.naming_failures("calibrating"):
            scorer.calibrate(table.read_only())
        order = np.argsort(scores := scorer.score_table(table))
        self.scorer_, self.held_out_scores_ = scorer, scores[order]
        self.held_out_predictions_ = table.predictions[order]
        self.held_out_sample_ = score_sample.draw(table, order)
        self.false_alarm_rate_, self.by_class_ = float(false_alarm_rate), None
        if scorer.locates_from_table and self.extractor_:
            self.heat_scale_ = self.measure_heat_scale(table)
        return self.split_by_class(table) if per_class else self

    def split_by_class(self, held_out: FeatureTable) -> Self:
        """Return self, with a threshold for each class from the table `held_out` that calibrated it."""
        order = np.argsort(self.score_table(held_out))
        self.by_class_ = ClassCalibration(
            self.calibration(), held_out.predictions[order], self.false_alarm_rate_
        )
        warn(self.by_class_.note(self.classes_))
        return self

    def p_value_table(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) p-values for the rows of `table`."""
        return self._judged(table)["p_value"]

    def was_fitted_on(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) bools, True for the rows of `table` that are known to be of fitting images."""
        return self.fitting_images_.include(table) if self.fitting_images_ else np.zeros(len(table), bool)

    def drift_of(self, scores: Any, flagged: Any, predictions: Any, fitted_on: Any) -> Drift:
        """Return what `drift` does, from each image's `scores`, `flagged`, `predictions` and `fitted_on`."""
        held_out, by_class = self.calibration(), self.by_class_
        chance = by_class.chance_share() if by_class else chance_share(self.false_alarm_rate_, len(held_out))
        is_new, known = ~np.asarray(fitted_on, bool), self.held_out_predictions_
        flags = int(np.asarray(flagged, bool)[is_new].sum())
        classes = None if known is None else [*compress(predictions, is_new), *self._shown_classes(known)]
        return Drift.of(np.asarray(scores)[is_new], held_out, flags, chance, classes, int((~is_new).sum()))

    def verdicts(self, images: ImageSet, table: FeatureTable) -> "pd.DataFrame":
        """Return what `score_files` does, for a `table` that was made from `images`."""
        import pandas as pd

        paths = [images.name(index) for index in table.indices.tolist()]
        named = {"path": paths, "prediction": self._shown_classes(table.predictions)}
        frame = pd.DataFrame(named | self._judged(table))
        frame.attrs = {"skipped": list(table.skipped), "fitted_on": self.was_fitted_on(table).tolist()}
        return frame

    def explain_table(self, row: FeatureTable) -> Explanation:
        """Return the explanation of a table of one row."""
        with self._fitted_scorer().naming_failures("explaining"):
            return replace(self.scorer_.explain(row), woken_channels=self.woken_channels(row))

    def locate_table(self, table: FeatureTable, maps: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """Return what `locate` does, for a `table` and its `maps`, as `Extractor.table_and_maps` gives them.

        A scorer that `locates_from_table` needs no maps.
        """
        self.check_locates()
        self.scorer_.check_applies(table)
        with self.scorer_.naming_failures("locating"):
            grids = np.asarray(self.scorer_.locate(table.read_only(), maps or {}), np.float64)
        if grids.ndim != 3 or len(grids) != len(table) or not np.isfinite(grids).all():
            raise ScorerError(
                f"{self.name} must locate with finite values of the shape (N, h, w), and gave {grids.shape}."
            )
        return heat_maps(grids, self.fitted_extractor().network.image_shape[1:])

    def measure_heat_scale(self, normal: FeatureTable) -> HeatScale:
        """Return the scale of the table of some `normal` images, for a scorer that `locates_from_table`."""
        rows = draw_order(len(normal), self.seed)[:SCALE_IMAGES]
        return HeatScale.of(self.locate_table(normal.take([row])) for row in rows)

    def woken_channels(self, table: FeatureTable) -> list[tuple[str, int]]:
        """Return the (layer, channel) pairs that never varied on the fitting images but do in `table`."""
        self._fitted_scorer()
        constant = np.asarray(self.constant_gap_)
        columns = np.flatnonzero(~np.isnan(constant))
        woken = columns[~np.isclose(table.gap[:, columns], constant[columns]).all(axis=0)]
        channels = table.channels() if len(woken) else []
        return [channels[i] for i in woken]

    # The three parts

    def tap(self, example: torch.Tensor) -> Network:
        """Return the model with its taps, for images like `example` (1, C, H, W)."""
        model: Any = self.model
        return Network(model, self.layers, example, self.device, head=self.head, batch_size=self.batch_size)

    def attach(self, extractor: Extractor) -> Self:
        """Take images through `extractor`, which made the table that this was fitted on. Returns self."""
        self.extractor_ = extractor
        return self

    def fitted_extractor(self) -> Extractor:
        """Return the extractor that turns images into this detector's table."""
        if self.extractor_ is None:
            raise NotFittedError(NOT_FITTED)
        return self.extractor_

    def calibration(self) -> np.ndarray:
        """Return the held-out images' scores, sorted."""
        self._fitted_scorer()
        if self.held_out_scores_ is None:
            raise NotFittedError("This detector has no threshold yet. Call calibrate(held_out_images) first.")
        return self.held_out_scores_

    @property
    def threshold_(self) -> float:
        """An image is OOD when its score is above this."""
        if self.by_class_:
            raise MalcomError(
                "Each class has its own threshold. Use predict, p_value or assess for verdicts."
            )
        return threshold(self.calibration(), self.false_alarm_rate_)

    def state(self) -> State:
        """Return what the scorer has learned, as arrays and as JSON."""
        return self.scorer_.state()

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        """Give the scorer the `arrays` and the JSON `recipe` that `state` returned."""
        self.scorer_ = vars(self).get("scorer_") or self._new_scorer()
        self.scorer_.restore(arrays, recipe)

    def restore_saved(self, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> Self:
        """Take back the `arrays` and the `header` that `save` wrote, and return self."""
        self.scorer_ = self.set_params(**header["settings"])._new_scorer()
        self.constant_gap_, self.held_out_scores_ = arrays["constant_gap"], arrays.get("held_out_scores")
        self.false_alarm_rate_, self.notes_ = header["false_alarm_rate"], tuple(header["notes"])
        if (classes := arrays.get("held_out_classes")) is not None:
            self.by_class_ = ClassCalibration(arrays["held_out_scores"], classes, self.false_alarm_rate_)
        self.held_out_predictions_ = arrays.get("held_out_predictions", classes)
        self.predictions_matter_ = bool(header.get("predictions_matter", True))
        record = unnest("fitting", arrays)
        self.fitting_images_ = FittingImages.from_arrays(record, len(self.constant_gap_)) if record else None
        self.heat_scale_ = HeatScale(*arrays["heat_scale"].tolist()) if "heat_scale" in arrays else None
        self.restore(unnest("state", arrays), header["recipe"])
        return self

    def __getattr__(self, name: str) -> Any:
        scorer = vars(self).get("scorer_", self.scorer)
        if name.startswith("_") or not hasattr(scorer, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(scorer, name)

    def __dir__(self) -> list[str]:
        lent = dir(vars(self).get("scorer_", self.scorer))
        return sorted({*super().__dir__(), *(name for name in lent if not name.startswith("_"))})

    def __repr__(self) -> str:
        state = "calibrated" if self.held_out_scores_ is not None else "fitted"
        state = "not fitted" if self.constant_gap_ is None else state
        return f"<{type(self).__name__} {self.name!r}, {state}>"

    def _repr_html_(self) -> str:
        missing = "fit, then calibrate" if self.constant_gap_ is None else "calibrate"
        rows = [("Threshold", f"none yet: call {missing}")]
        if self.held_out_scores_ is not None:
            limit = "one for each class" if self.by_class_ else f"{self.threshold_:.4g}"
            rows = [
                ("Threshold", f"{limit}; a higher score is OOD"),
                ("False-alarm rate", rate_in_words(self.false_alarm_rate_, len(self.held_out_scores_))),
                ("Calibrated on", f"{len(self.held_out_scores_):,} images"),
            ]
        if self.extractor_:
            rows.append(("Tapped layers", ", ".join(layer.name for layer in self.extractor_.network.layers)))
        return table_html(f"Detector {self.name}", rows, " ".join(self.notes_))

    def _new_scorer(self) -> Scorer:
        if hasattr(self, "_score"):
            return SubclassScorer(self)
        if self.scorer is None:
            raise MalcomError('A Detector needs a method, as in Detector(model, scorer="malcom-fused").')
        scorer = copy.deepcopy(self.scorer)
        return scorer.set_params(seed=int(self.seed)) if getattr(scorer, "seed", 0) is None else scorer

    def _fitted_scorer(self) -> Scorer:
        if self.constant_gap_ is None:
            raise NotFittedError(NOT_FITTED)
        return self.scorer_

    def _check_weights(self) -> None:
        if self.weights_ and self.weights_.changed():
            raise MalcomError(CHANGED_WEIGHTS)

    def _judged(self, table: FeatureTable) -> dict[str, np.ndarray]:
        scores, held_out, by_class = self.score_table(table), self.calibration(), self.by_class_
        p = by_class.p_values(scores, table.predictions) if by_class else p_values(scores, held_out)
        return {"score": scores, "p_value": p, "ood": p <= self.false_alarm_rate_}

    def _class_names(self, numbers: np.ndarray) -> list[str]:
        classes = self.classes_
        return ["" if k < 0 else classes[k] if classes else str(k) for k in numbers.tolist()]

    def _shown_classes(self, numbers: np.ndarray) -> list[str]:
        return self._class_names(numbers) if self.predictions_matter_ else [""] * len(numbers)

    def _source(self, images: Images) -> Source:
        return as_source(images, self.preprocessing_, self.fitted_extractor().network.image_shape)

    # For a subclass that writes `_score(table)` in place of a scorer.

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        pass

    def _note(self, text: str) -> None:
        self.scorer_.note(text)


def _with_crop_note(verdicts: "pd.DataFrame", source: Any, table: FeatureTable) -> "pd.DataFrame":
    verdicts.attrs["not_seen"] = note = source.not_seen(table.indices)
    warn(note)
    return verdicts


def _describe(detector: Any, scorer: Scorer) -> None:
    """Give a detector, or a class of them, its scorer and the attributes that follow from it."""
    detector.scorer, detector.name = scorer, scorer.name
    detector.compresses, detector.uses_bank = "lengths" in scorer.needs, "patches" in scorer.needs
