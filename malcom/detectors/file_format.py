"""A detector as one safetensors file. docs/saved-detectors.md describes the format."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from malcom.compression.symbols import check_levels
from malcom.data.preprocessing import Preprocessing
from malcom.detectors import score_sample
from malcom.detectors.calibrated import Calibrated
from malcom.detectors.calibration import check_rate
from malcom.detectors.fitting_images import COARSE_WIDTH, EXACT_WIDTH
from malcom.detectors.heat import HeatScale
from malcom.features import Extractor
from malcom.features.inputs import check_seed
from malcom.features.probe import repeatable_probe
from malcom.networks.watch import WeightsWatch
from malcom.scorers.state import State, nest, unnest
from malcom.support import outputs
from malcom.support.errors import DamagedFileError, MalcomError
from malcom.support.notes import warn
from malcom.support.storage import checksum, header_checksum, load_arrays, save_arrays
from malcom.support.version import __version__
from malcom.table import Layer

FORMAT = "malcom-detector"
FORMAT_VERSION = 3
MAX_IMAGE_VALUES = 1 << 28
MAX_STRIDE = 128
"""Input pixels along one cell of the largest tapped map, for a header that no checksum vouches for."""


def write(
    path: Path, extractor: Extractor, calibrated: Calibrated, scale: HeatScale | None, levels: int, seed: int
) -> None:
    """Write a detector's parts to `path`."""
    network, encoder = extractor.network, extractor.encoder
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
    arrays |= nest("sample", score_sample.to_arrays(scorer, calibrated.held_out_sample))
    arrays |= nest("encoder", encoder.to_arrays() if encoder else {})
    arrays |= nest("class_means", vars(extractor.class_means) if extractor.class_means else {})
    arrays |= nest("bank", extractor.bank.to_arrays() if extractor.bank else {})
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "checksum": checksum(arrays),
        "detector": scorer.name,
        "settings": scorer.settings(),
        "recipe": recipe,
        "levels": int(levels),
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
    header.setdefault("predictions_matter", True)
    if "held_out_classes" in arrays:
        arrays.setdefault("held_out_predictions", arrays["held_out_classes"])
    if header["detector"] == "malcom-fused-1":
        header["detector"] = "malcom-fused"
    if header["format_version"] < 2:
        header |= {"settings": {}, "head": True}  # It took any network's output for logits.
    if header["format_version"] < 3:
        if header["detector"] == "patch-knn":
            header["settings"].setdefault("blur", 0)
        if header["preprocessing"] is not None:
            header["preprocessing"]["legacy"] = True


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn an error from using a file's values into a `DamagedFileError` that names `path`."""
    try:
        yield
    except MalcomError as error:
        raise DamagedFileError(f"{path} is damaged. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise DamagedFileError(f"{path} is damaged: its header and arrays do not fit ({error!r}).") from error


def _check_values(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], has_checksum: bool) -> None:
    """Raise on values that no detector has, before any network is built or run."""
    check_levels(header["levels"])
    check_seed(header["seed"])
    layers = [Layer(*fields) for fields in header["layers"]]
    sizes = [size for layer in layers for size in (layer.channels, layer.height, layer.width)]
    require("layers", bool(layers) and _are_sizes(sizes) and _is_list([each.name for each in layers], str))

    shape = header["input_shape"]
    require("input_shape", _are_sizes(shape) and len(shape) == 3 and math.prod(shape) <= MAX_IMAGE_VALUES)
    if header["preprocessing"] is not None:
        preprocessing = Preprocessing.from_dict(header["preprocessing"])
        require("input_shape", shape == [preprocessing.channels, *preprocessing.size])
    if not has_checksum:
        longest = max(max(layer.height, layer.width) for layer in layers)
        require("input_shape", max(shape[1:]) <= MAX_STRIDE * longest)

    require("notes", _is_list(header["notes"], str))
    require("classes", header["classes"] is None or _is_list(header["classes"], str))
    kinds = {"fingerprint": str, "detector": str, "written_by": str, "settings": dict, "head": bool}
    for key, kind in kinds.items():
        require(key, isinstance(header[key], kind))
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

    rate = header["false_alarm_rate"]
    require("false_alarm_rate", isinstance(rate, float) and 0 < rate < 1)
    if (scores := arrays.get("held_out_scores")) is not None:
        require("held_out_scores", scores.ndim == 1 and not (scores[1:] < scores[:-1]).any())
        check_rate(rate, len(scores))
    for key in ("held_out_classes", "held_out_predictions"):
        if (classes := arrays.get(key)) is not None:
            require(key, classes.dtype.kind == "i" and classes.shape == arrays["held_out_scores"].shape)


def require(key: str, holds: bool) -> None:
    """Raise unless the value under `key` `holds` what it should."""
    if not holds:
        raise MalcomError(f"The value of {key} is impossible, or does not fit the rest of the file.")


def _is_list(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def _are_sizes(values: Any) -> bool:
    return _is_list(values, int) and all(value > 0 for value in values)
