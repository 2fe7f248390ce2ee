"""Whether the values in a saved detector make sense. Checksums miss a file that was written wrongly."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from malcom.compression.symbols import check_levels
from malcom.data.preprocessing import Preprocessing
from malcom.detectors.base import Detector, check_seed
from malcom.detectors.calibration import check_rate
from malcom.errors import MalcomError
from malcom.features.inputs import TensorSource
from malcom.networks.taps import Layer

MAX_IMAGE_VALUES = 1 << 28
MAX_STRIDE = 128
"""Input pixels along one cell of the largest tapped map, for a header that no checksum vouches for."""


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn an error from using a file's values into a MalcomError that names the file."""
    try:
        yield
    except MalcomError as error:
        raise MalcomError(f"{path} is damaged. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise MalcomError(f"{path} is damaged: its header and arrays do not fit ({error!r}).") from error


def check_header(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], has_checksum: bool) -> None:
    """Raise on values that no detector has, before any network is built or run."""
    check_levels(header["levels"])
    check_seed(header["seed"])
    layers = [Layer(*fields) for fields in header["layers"]]
    sizes = [size for layer in layers for size in (layer.channels, layer.height, layer.width)]
    _require("layers", bool(layers) and _are_sizes(sizes) and _is_list([each.name for each in layers], str))

    shape = header["input_shape"]
    _require("input_shape", _are_sizes(shape) and len(shape) == 3 and math.prod(shape) <= MAX_IMAGE_VALUES)
    if header["preprocessing"] is not None:
        preprocessing = Preprocessing.from_dict(header["preprocessing"])
        _require("input_shape", shape == [preprocessing.channels, *preprocessing.size])
    if not has_checksum:
        longest = max(max(layer.height, layer.width) for layer in layers)
        _require("input_shape", max(shape[1:]) <= MAX_STRIDE * longest)

    _require("notes", _is_list(header["notes"], str))
    _require("classes", header["classes"] is None or _is_list(header["classes"], str))
    _require("fingerprint", isinstance(header["fingerprint"], str))
    _require("network", header["network"] is None or isinstance(header["network"]["architecture"], str))
    constant = arrays["constant_gap"]
    _require("constant_gap", constant.shape == (sum(layer.channels for layer in layers),))

    rate = header["false_alarm_rate"]
    _require("false_alarm_rate", isinstance(rate, float) and 0 < rate < 1)
    if (scores := arrays.get("held_out_scores")) is not None:
        _require("held_out_scores", scores.ndim == 1 and not (scores[1:] < scores[:-1]).any())
        check_rate(rate, len(scores))


def check_state(detector: Detector) -> None:
    """Score a trial image with a restored detector: arrays that do not fit one another fail there."""
    if not type(detector).__module__.startswith("malcom."):
        return  # a user's own may need more than `restore` before it scores, and may hold NaN
    state, recipe = detector.state()
    for name, values in (state | {"held_out_scores": detector.held_out_scores_}).items():
        _require(name, values is None or bool(np.isfinite(values).all()))
        if name.endswith("classes"):
            _require(name, np.shape(values) == state[f"{name.removesuffix('classes')}means"].shape[:1])
    _require("recipe", recipe.get("power", 1) >= 1)

    extractor = detector.fitted_extractor()
    image = torch.rand(1, *extractor.network.image_shape, generator=torch.Generator().manual_seed(0))
    try:
        row = extractor.table(TensorSource(image))
    except MalcomError:
        return  # the network has no finite answer to noise, which is not the file's fault
    if detector.classes_ and not row.headless:
        _require("classes", len(detector.classes_) >= row.logits.shape[1])
    scores = detector.score_table(row)
    _require("state", scores.shape == (1,) and bool(np.isfinite(scores).all()))


def _require(key: str, holds: bool) -> None:
    if not holds:
        raise MalcomError(f"The value of {key} is impossible, or does not fit the rest of the file.")


def _is_list(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def _are_sizes(values: Any) -> bool:
    return _is_list(values, int) and all(value > 0 for value in values)
