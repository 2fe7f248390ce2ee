"""A detector as one safetensors file. docs/saved-detectors.md describes the format."""

import warnings
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import torch

from malcom.data.preprocessing import Preprocessing
from malcom.detectors import DETECTORS, make_detector
from malcom.detectors.base import Detector, nest, unnest
from malcom.detectors.saved_checks import check_header, check_state, reporting_damage
from malcom.errors import MalcomError, MalcomWarning
from malcom.features import Encoder, Extractor
from malcom.features.identity import Weights, probe, probes_agree, repeatable_probe
from malcom.networks.capture import Network
from malcom.networks.checkpoints import weights_fingerprint
from malcom.networks.loading import names_code
from malcom.networks.taps import Layer
from malcom.origin import Origin
from malcom.paths import user_path
from malcom.storage import checksum, header_checksum, load_arrays, save_arrays
from malcom.version import __version__

FORMAT = "malcom-detector"
FORMAT_VERSION = 1


def save(detector: Detector, path: Path) -> None:
    extractor = detector.fitted_extractor()
    state, recipe = detector.state()
    arrays = nest("state", state)
    for name in ("constant_gap", "held_out_scores"):
        if (values := getattr(detector, f"{name}_")) is not None:
            arrays[name] = values
    if extractor.encoder:
        arrays |= nest("encoder", extractor.encoder.to_arrays())
    weights = detector.weights_ or Weights(extractor.network.model)
    if weights.changed():
        warnings.warn(
            f"The model has changed since it was fitted on. {path} will load only with the old weights.",
            MalcomWarning,
            stacklevel=3,
        )
    elif (answer := repeatable_probe(extractor.network)) is not None:
        arrays["probe"] = answer
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "checksum": checksum(arrays),
        "detector": detector.name,
        "recipe": recipe,
        "levels": int(detector.levels),
        "seed": int(detector.seed),
        "scan": extractor.encoder.coders[0].scan if extractor.encoder else None,
        "layers": [astuple(layer) for layer in extractor.network.layers],
        "input_shape": extractor.network.image_shape,
        "false_alarm_rate": detector.false_alarm_rate_,
        "notes": detector.notes_,
        "fingerprint": weights.fingerprint,
        "network": detector.origin_ and detector.origin_.to_dict(path.parent),
        "preprocessing": detector.preprocessing_ and detector.preprocessing_.to_dict(),
        "classes": detector.classes_ and list(detector.classes_),
    }
    save_arrays(path, arrays, header | {"header_checksum": header_checksum(header)})


def load(
    path: str | Path,
    model: torch.nn.Module | None = None,
    *,
    weights: str | Path | None = None,
    allow_code: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
) -> Detector:
    """Open a saved detector.

    Args:
        model: the network that it was fitted on. Not needed if it was fitted from a pair.
        weights: where that network's checkpoint is now, if it has moved.
        allow_code: let a `file.py:function` architecture run.
        device: where the network runs; "auto" takes a GPU if there is one.
        batch_size: how many images the network takes at once. None picks a number for the device.
    """
    path = user_path(path)
    arrays, header = read(path)
    try:
        origin = None
        if model is None:
            model, origin = _find_network(
                path, header, None if weights is None else user_path(weights), allow_code
            )
        elif not isinstance(model, torch.nn.Module):
            raise MalcomError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
        elif weights_fingerprint(model) != header["fingerprint"]:
            raise MalcomError(f"{path} was fitted on another network: this model's weights are not the same.")
        elif header["network"]:
            origin = Origin.candidates(header["network"], path.parent)[0]
        detector = _rebuild(path, arrays, header, model, device, batch_size)
    except MalcomError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise MalcomError(f"{path} is damaged: its header does not fit ({error!r}).") from error
    detector.origin_ = origin
    return detector


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and header of a file that is a whole detector of a known version."""
    arrays, header = load_arrays(path)
    version = header.get("format_version")
    if header.get("format") != FORMAT or not isinstance(version, int):
        raise MalcomError(f"{path} is not a saved detector. `malcom fit` makes one.")
    if version > FORMAT_VERSION or header.get("detector") not in list(DETECTORS):
        raise MalcomError(
            f"{path} was saved by a newer malcom ({header.get('written_by')}, format {version}) than "
            f"this one ({__version__}, format {FORMAT_VERSION}). Upgrade malcom to open it."
        )
    if header.get("checksum") != checksum(arrays):
        raise MalcomError(f"{path} is damaged: its numbers do not match its checksum.")
    if (stated := header.pop("header_checksum", None)) and stated != header_checksum(header):
        raise MalcomError(f"{path} is damaged: its header does not match its checksum.")
    with reporting_damage(path):
        check_header(header, arrays, has_checksum=bool(stated))
    return arrays, header


def _find_network(
    path: Path, header: Mapping[str, Any], weights: Path | None, allow_code: bool
) -> tuple[torch.nn.Module, Origin]:
    record = header["network"]
    if not record:
        raise MalcomError(
            f"{path} was fitted on a model in memory. Pass that model: malcom.load(path, model)."
        )
    if names_code(record["architecture"]) and not allow_code:
        raise MalcomError(
            f"{path} builds its network by running {record['architecture']}. If you trust that file, pass "
            "--allow-code (in Python, allow_code=True or the model itself)."
        )
    problems = []
    for origin in Origin.candidates(record, path.parent, weights):
        if origin.code_file in origin.missing_files():
            code = record["architecture"].strip().rpartition(":")[0]
            raise MalcomError(
                f"{path} builds its network with {code}, and {origin.code_file} does not exist. Put {code} "
                "there or beside the detector."
            )
        try:
            model = origin.load(allow_code).model
        except MalcomError as error:
            problems.append(str(error))
            continue
        if weights_fingerprint(model) == header["fingerprint"]:
            return model, origin
        problems.append(f"{origin.weights or origin.architecture} is another network: its weights differ.")
    advice = " Put the right checkpoint beside the detector, or name it with --weights."
    raise MalcomError(
        f"{path} needs the network that it was fitted on. {problems[0]}{advice if record['weights'] else ''}"
    )


def _rebuild(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    header: Mapping[str, Any],
    model: torch.nn.Module,
    device: str,
    batch_size: int | None,
) -> Detector:
    layers = tuple(Layer(*fields) for fields in header["layers"])
    names = [layer.name for layer in layers]
    try:
        example = torch.zeros(1, *header["input_shape"])
        # Format 1 took any network's output for logits.
        network = Network(model, names, example, device, head=True, batch_size=batch_size)
    except MalcomError as error:
        raise MalcomError(f"{path}: {error}") from error
    if network.layers != layers:
        raise MalcomError(f"{path} was fitted on another network: its feature maps have other shapes.")
    if "probe" in arrays and not probes_agree(arrays["probe"], probe(network)):
        raise MalcomError(
            f"{path} was fitted on another network: this one has the same weights but computes something "
            "else. Has its code changed?"
        )
    detector = make_detector(
        header["detector"], model, layers=names, levels=header["levels"], seed=header["seed"], device=device
    )
    with reporting_damage(path):
        scan = header["scan"]
        encoder = Encoder.from_arrays(unnest("encoder", arrays), layers, scan) if scan else None
    detector.extractor_, detector.weights_ = Extractor(network, encoder), Weights(model)
    if batch_size is not None:  # not through the constructor: a user's own may not take it
        detector.batch_size = batch_size
    detector.constant_gap_ = arrays["constant_gap"]
    detector.held_out_scores_ = arrays.get("held_out_scores")
    detector.false_alarm_rate_ = header["false_alarm_rate"]
    detector.notes_ = tuple(header["notes"])
    detector.classes_ = header["classes"]
    detector.preprocessing_ = header["preprocessing"] and Preprocessing.from_dict(header["preprocessing"])
    with reporting_damage(path):
        detector.restore(unnest("state", arrays), header["recipe"])
        check_state(detector)
    return detector
