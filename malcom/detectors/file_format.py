"""A detector as one safetensors file. docs/saved-detectors.md describes the format."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, PositiveInt, Strict, ValidationError

from malcom.compression.compressors import COMPRESSORS, LZW, trial_lengths
from malcom.compression.symbols import MAX_LEVELS
from malcom.data.preprocessing import Preprocessing
from malcom.detectors.calibrated import SAMPLE_ROWS, Calibrated
from malcom.detectors.calibration import check_rate
from malcom.detectors.fitting_images import COARSE_WIDTH, EXACT_WIDTH
from malcom.detectors.heat import HeatScale
from malcom.features import Extractor
from malcom.features.inputs import TensorSource
from malcom.features.probe import patterns, repeatable_probe
from malcom.features.pyramid import Pyramid
from malcom.networks.watch import WeightsWatch
from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.scorers.state import State, nest, unnest
from malcom.support import outputs
from malcom.support.errors import DamagedFileError, MalcomError, ScorerError
from malcom.support.notes import warn
from malcom.support.storage import checksum, header_checksum, load_arrays, save_arrays
from malcom.support.version import __version__
from malcom.table import FeatureTable, Layer

FORMAT = "malcom-detector"
FORMAT_VERSION = 3
OWN_COMPRESSOR = "function"
"""Stands for a user's compressor, since a file holds no code."""
MAX_IMAGE_VALUES = 1 << 28
MAX_STRIDE = 128
"""Input pixels along one cell of the largest tapped map, for a header that no checksum vouches for."""


class Header(BaseModel, strict=True):
    """The types of a file's JSON values. The encoder, the scorer and the network check their own."""

    written_by: str
    detector: str
    settings: dict[str, Any]
    head: bool
    levels: int = Field(ge=2, le=MAX_LEVELS)
    compressor: str = Field(pattern=f"^({'|'.join(COMPRESSORS)}|{OWN_COMPRESSOR})$")
    trial_lengths: list[int]
    seed: int = Field(ge=0)
    layers: list[Annotated[tuple[str, PositiveInt, PositiveInt, PositiveInt], Strict(False)]] = Field(
        min_length=1
    )
    input_shape: list[PositiveInt] = Field(min_length=3, max_length=3)
    fingerprint: str
    network: dict[str, Any] | None
    preprocessing: dict[str, Any] | None
    classes: list[str] | None
    false_alarm_rate: float = Field(gt=0, lt=1)
    notes: list[str]


def write(
    path: Path, extractor: Extractor, calibrated: Calibrated, scale: HeatScale | None, levels: int, seed: int
) -> None:
    """Write a detector's parts to `path`."""
    network, encoder = extractor.network, extractor.encoder
    if encoder and callable(encoder.compressor) and "lengths" not in calibrated.scorer.needs:
        encoder = None  # so that it loads without the function
    compressor = encoder.compressor if encoder else LZW
    weights = extractor.weights or WeightsWatch(network.model)
    if changed := weights.changed():
        warn(f"The model has changed since it was fitted on. {path} will load only with the old weights.")
    scorer, fitting = calibrated.scorer, calibrated.fitting_images
    state, recipe = scorer.state()
    single = {
        "constant_gap": calibrated.constant_gap,
        "held_out_scores": calibrated.held_out_scores,
        "held_out_classes": calibrated.held_out_predictions if calibrated.per_class else None,
        "held_out_predictions": calibrated.held_out_predictions,
        "heat_scale": np.array(scale) if scale else None,
        "probe": None if changed else repeatable_probe(network),
    }
    arrays = {name: values for name, values in single.items() if values is not None}
    arrays |= nest("state", state) | nest("fitting", fitting.to_arrays() if fitting else {})
    arrays |= nest("sample", _scored_sample(extractor, calibrated))
    arrays |= nest("encoder", encoder.to_arrays() if encoder else {})
    arrays |= nest("class_means", vars(extractor.class_means) if extractor.class_means else {})
    bank = extractor.bank.for_new_pictures() if isinstance(extractor.bank, Pyramid) else extractor.bank
    arrays |= nest("bank", bank.to_arrays() if bank else {})
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "checksum": checksum(arrays),
        "detector": scorer.name,
        "settings": scorer.settings(),
        "recipe": recipe,
        "levels": int(levels),
        "compressor": OWN_COMPRESSOR if callable(compressor) else compressor,
        "trial_lengths": trial_lengths(compressor),
        "seed": int(seed),
        "notes": calibrated.notes,
        "false_alarm_rate": calibrated.false_alarm_rate,
        "predictions_matter": extractor.predictions_matter,
        "scan": encoder.coders[0].scan if encoder else None,
        "layers": [astuple(layer) for layer in network.layers],
        "input_shape": network.image_shape,
        "head": not network.headless,
        "fingerprint": weights.fingerprint,
        "network": extractor.origin and extractor.origin.to_dict(path.parent),
        "preprocessing": extractor.preprocessing and extractor.preprocessing.to_dict(),
        "classes": list(extractor.classes) if extractor.classes else None,
    }
    save_arrays(path, arrays, header | {"header_checksum": header_checksum(header)}, outputs.DETECTOR)


def trial_rows(extractor: Extractor, calibrated: Calibrated) -> FeatureTable | None:
    """Return the rows on which the scorer of `calibrated` is checked, if there are any.

    A file holds no images, so one that runs the network gets fixed patterns from `extractor`.
    """
    if not calibrated.scorer.runs_network:
        return calibrated.held_out_sample
    with suppress(MalcomError):  # the network or the scorer may have no finite answer to them
        rows = extractor.table(TensorSource(patterns(extractor.network, SAMPLE_ROWS)))
        calibrated.score(rows)
        return rows
    return None


def _scored_sample(extractor: Extractor, calibrated: Calibrated) -> dict[str, np.ndarray]:
    """A few rows and their scores, which show on loading whether a user's scorer has changed.

    Unlike a hash of the scorer's file, they see a change in a module that it imports, and let a comment pass.
    There are none for a built-in scorer, or for one whose scores are random.
    """
    if calibrated.name in registry.BUILT_IN or (sample := trial_rows(extractor, calibrated)) is None:
        return {}
    scores = calibrated.score(sample)
    if not scores_agree(scores, calibrated.score(sample)):
        return {}
    _check_restorable(calibrated.scorer, sample, scores)
    return ({} if calibrated.scorer.runs_network else sample.to_arrays()) | {"scores": scores}


def _check_restorable(scorer: Scorer, sample: FeatureTable, scores: np.ndarray) -> None:
    """Refuse a `scorer` whose state leaves out something that it learned: its file could never be opened."""
    with suppress(ScorerError), scorer.naming_failures("restoring"):
        restored = type(scorer)(**copy.deepcopy(scorer.get_params(deep=False)))
        restored.restore(*copy.deepcopy(scorer.state()))
        if scores_agree(scores, restored.score_table(sample)):
            return
    raise ScorerError(
        f"{scorer.name} cannot be saved: it would not give the same scores when loaded. Keep all that it "
        "learns in attributes that end in an underscore, such as mean_, or write state() and restore()."
    )


def scores_agree(saved: np.ndarray, scores: np.ndarray, through_network: bool = False) -> bool:
    """Whether `scores` are the `saved` ones, but for another processor's float noise.

    That noise is larger `through_network`, where it can flip the sign of a gradient.
    """
    slack = 20 if through_network else 1
    return bool(np.allclose(scores, saved, rtol=1e-5 * slack, atol=1e-3 * slack * np.ptp(saved)))


def read(path: Path) -> State:
    """Return the arrays and the header of the detector at `path`, checked, and in today's format."""
    arrays, header = load_arrays(path)
    version = header.get("format_version")
    if header.get("format") != FORMAT or not isinstance(version, int):
        raise MalcomError(f"{path} is not a saved detector. `malcom fit` makes one.")
    if version > FORMAT_VERSION:
        raise MalcomError(
            f"{path} was saved by a newer malcom ({header.get('written_by')}, format {version}) than "
            f"this one ({__version__}, format {FORMAT_VERSION}). Upgrade malcom to open it."
        )
    if header.get("checksum") != checksum(arrays):
        raise DamagedFileError(f"{path} is damaged: its numbers do not match its checksum.")
    if (stated := header.pop("header_checksum", None)) and stated != header_checksum(header):
        raise DamagedFileError(f"{path} is damaged: its header does not match its checksum.")
    with reporting_damage(path):
        migrate(arrays, header)
        _check_values(header, arrays, has_checksum=bool(stated))
    return arrays, header


def migrate(arrays: dict[str, np.ndarray], header: dict[str, Any]) -> None:
    """Write into the `arrays` and `header` of an earlier file what it implied, so that its scores stay."""
    if header["format_version"] < 2:
        header |= {"settings": {}, "head": True}  # It took any network's output for logits.
    name, settings, recipe = header["detector"], header["settings"], header["recipe"]
    if header["format_version"] < 3:
        if name == "patch-knn":
            settings.setdefault("blur", 0)
        if header["preprocessing"] is not None:
            header["preprocessing"]["legacy"] = True

    # These changed without a new format version.
    header.setdefault("predictions_matter", True)
    header.setdefault("compressor", LZW)
    header.setdefault("trial_lengths", [])
    if "held_out_classes" in arrays:
        arrays.setdefault("held_out_predictions", arrays["held_out_classes"])
    if name in ("malcom-fused", "malcom-fused-1"):  # the first recipe gave all its parts one weight
        header["detector"] = "malcom-fused"
        recipe.setdefault("weights", dict.fromkeys(recipe["parts"], 1.0))
    if name == "malcom-scaled":
        settings.pop("by_folder", None)
    if settings.keys() == {"detector", "options"} and "groups" in recipe:  # one of pytorch-ood's
        recipe.setdefault("live", arrays["state/weight"].shape[1] if "state/weight" in arrays else 0)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn an error from using a file's values into a `DamagedFileError` that names `path`."""
    try:
        yield
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise DamagedFileError(f"{path} is damaged. The value of {key} is missing or impossible.") from error
    except MalcomError as error:
        raise DamagedFileError(f"{path} is damaged. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise DamagedFileError(f"{path} is damaged: its header and arrays do not fit ({error!r}).") from error


def _check_values(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], has_checksum: bool) -> None:
    """Raise on values that no detector has, before any network is built or run."""
    Header.model_validate(header)
    layers, shape = [Layer(*fields) for fields in header["layers"]], header["input_shape"]
    require("input_shape", math.prod(shape) <= MAX_IMAGE_VALUES)
    if header["preprocessing"] is not None:
        preprocessing = Preprocessing.from_dict(header["preprocessing"])
        require("input_shape", shape == [preprocessing.channels, *preprocessing.size])
    if not has_checksum:
        longest = max(max(layer.height, layer.width) for layer in layers)
        require("input_shape", max(shape[1:]) <= MAX_STRIDE * longest)

    require("network", header["network"] is None or isinstance(header["network"]["architecture"], str))
    constant = arrays["constant_gap"]
    require("constant_gap", constant.shape == (sum(layer.channels for layer in layers),))

    if fitting := unnest("fitting", arrays):
        count = len(fitting["classes"])
        shapes = {"exact": (count, EXACT_WIDTH), "coarse": (count, COARSE_WIDTH), "classes": (count,)}
        shapes |= {"centre": constant.shape, "scale": constant.shape}
        require("fitting", {key: values.shape for key, values in fitting.items()} == shapes)
        require("fitting", 0 not in fitting["scale"])
    for key in arrays:
        if key.startswith(("fitting/", "bank/")):
            require(key, bool(np.isfinite(arrays[key]).all()))

    if (scores := arrays.get("held_out_scores")) is not None:
        require("held_out_scores", scores.ndim == 1 and not (scores[1:] < scores[:-1]).any())
        check_rate(header["false_alarm_rate"], len(scores))
    for key in ("held_out_classes", "held_out_predictions"):
        if (classes := arrays.get(key)) is not None:
            require(key, classes.dtype.kind == "i" and classes.shape == arrays["held_out_scores"].shape)


def require(key: str, holds: bool) -> None:
    """Raise unless the value under `key` `holds` what it should."""
    if not holds:
        raise MalcomError(f"The value of {key} is impossible, or does not fit the rest of the file.")
