"""From a saved file back to a detector: find its network, check that it is the same, and restore it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from malcom.compression.compressors import Compressor, name_of, trial_lengths
from malcom.data.preprocessing import Preprocessing
from malcom.detectors.calibrated import Calibrated
from malcom.detectors.detector import Detector
from malcom.detectors.file_format import (
    OWN_COMPRESSOR,
    read,
    reporting_damage,
    require,
    scores_agree,
    trial_rows,
)
from malcom.detectors.fitting_images import FittingImages
from malcom.detectors.heat import HeatScale
from malcom.features import Encoder, Extractor
from malcom.features.bank import Bank
from malcom.features.inputs import TensorSource
from malcom.features.probe import probe, probes_agree
from malcom.features.pyramid import Pyramid
from malcom.networks.capture import Network
from malcom.networks.checkpoints import weights_fingerprint
from malcom.networks.loading import names_code
from malcom.networks.origin import Origin
from malcom.networks.watch import WeightsWatch
from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.scorers.state import unnest
from malcom.support.errors import MalcomError, ScorerError, UnknownDetectorError
from malcom.support.paths import user_path
from malcom.table import ClassMeans, FeatureTable, Layer


def load(
    path: str | Path,
    model: torch.nn.Module | None = None,
    *,
    weights: str | Path | None = None,
    allow_code: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    compressor: Callable[[bytes], int] | None = None,
) -> Detector:
    """Open a saved detector. One with a scorer of your own needs `malcom.register` first.

    Args:
        path: a file that `Detector.save` or `malcom fit` wrote.
        model: the network that it was fitted on. Not needed if it was fitted from a pair.
        weights: where that network's checkpoint is now, if it has moved.
        allow_code: let a `file.py:function` architecture run.
        device: where the network runs; "auto" takes a GPU if there is one.
        batch_size: how many images go through the network at once. None chooses.
        compressor: your own function, if it was fitted with one.

    Returns:
        The detector, fitted and calibrated as it was saved.

    Example:
        >>> import malcom
        >>> pair = malcom.open_pair("mnist", fit_size=200, limit=50)
        >>> pair.detector("malcom").save("digits.safetensors")
        >>> detector = malcom.load("digits.safetensors")
        >>> detector.name, detector.false_alarm_rate_
        ('malcom', 0.05)
    """
    path = user_path(path)
    arrays, header = read(path)
    try:
        scorer = registry.find(header["detector"], run_files=False)  # a saved file must not get code run
    except UnknownDetectorError:
        raise UnknownDetectorError(
            f"{path} was fitted with the detector {header['detector']!r}, which is not known here. If it is "
            "your own malcom.Scorer, name it first: malcom.register(TheClass), or --detectors "
            "FILE.py:TheClass. If it came with a newer malcom, upgrade."
        ) from None
    if "lengths" in scorer.needs:
        header = {**header, "compressor": _same_compressor(path, header, compressor)}
    found, origin = _find_network(path, header, model, weights and user_path(weights), allow_code)
    options = {"layers": [name for name, *_ in header["layers"]], "head": header["head"]}
    options |= {"device": device, "batch_size": batch_size}
    network = _same_network(path, arrays, header, found, options)
    network.is_private = model is None
    with reporting_damage(path):
        scorer.with_settings(header["settings"])
        extractor = _extractor(arrays, header, network, origin)
        calibrated = _calibrated(arrays, header, copy.deepcopy(scorer), extractor)
        scale = HeatScale(*arrays["heat_scale"].tolist()) if "heat_scale" in arrays else None
        _try_out(extractor, calibrated)
    if "sample/scores" in arrays and (sample := trial_rows(extractor, calibrated)):
        _check_same_scorer(path, calibrated.scorer, sample, arrays["sample/scores"])
    options["compressor"] = header["compressor"]
    detector = Detector(found, scorer, levels=header["levels"], seed=header["seed"], **options)
    return detector.set_fitted(extractor, calibrated, scale)


def _same_compressor(path: Path, header: Mapping[str, Any], given: Compressor | None) -> Compressor:
    name = header["compressor"]
    if given is None and name == OWN_COMPRESSOR:
        raise MalcomError(
            f"{path} was fitted with a compressor of your own, and holds no code. Open it in Python, with "
            "that function: malcom.load(path, compressor=function)."
        )
    if given is not None and not (callable(given) and name == OWN_COMPRESSOR):
        raise MalcomError(
            f"compressor= takes only the function that a file was fitted with. That of {path} is: {name}."
        )
    compressor = name if given is None else given
    if trial_lengths(compressor) != header["trial_lengths"]:
        other = f"build of {name}" if given is None else f"compressor than {name_of(given)}"
        raise MalcomError(
            f"{path} was fitted with another {other}, which gives other lengths, so its threshold does not "
            "hold here. Fit it again here, or use lzw, which is the same everywhere."
        )
    return compressor


def _extractor(
    arrays: Mapping[str, np.ndarray], header: Mapping[str, Any], network: Network, origin: Origin | None
) -> Extractor:
    scan, preprocessing = header["scan"], header["preprocessing"]
    preprocessing = preprocessing and Preprocessing.from_dict(preprocessing)
    class_means, bank = unnest("class_means", arrays), unnest("bank", arrays)
    pyramid = Pyramid.from_arrays(bank, network.layers, preprocessing) if "tiling" in bank else None
    return Extractor(
        network,
        Encoder.from_arrays(unnest("encoder", arrays), network.layers, scan, header["compressor"])
        if scan
        else None,
        WeightsWatch(network.model),
        preprocessing,
        header["classes"],
        origin,
        ClassMeans(**class_means) if class_means else None,
        pyramid or (Bank.from_arrays(bank, network.layers) if bank else None),
        bool(header["predictions_matter"]),
    )


def _calibrated(
    arrays: Mapping[str, np.ndarray], header: Mapping[str, Any], scorer: Scorer, extractor: Extractor
) -> Calibrated:
    scorer.restore(unnest("state", arrays), header["recipe"])
    fitting, sample = unnest("fitting", arrays), None
    if (columns := unnest("sample", arrays)) and not scorer.runs_network:
        require("sample", columns.pop("scores").shape == columns["gap"].shape[:1])
        sample = FeatureTable.from_arrays(columns, extractor.network, class_means=extractor.class_means)
    return Calibrated(
        scorer,
        tuple(header["notes"]),
        arrays["constant_gap"],
        FittingImages(**fitting) if fitting else None,
        arrays.get("held_out_scores"),
        arrays.get("held_out_predictions"),
        sample,
        header["false_alarm_rate"],
        per_class="held_out_classes" in arrays,
    )


def _find_network(
    path: Path, header: Mapping[str, Any], model: Any, weights: Any, allow_code: bool
) -> tuple[torch.nn.Module, Origin | None]:
    record = header["network"]
    with reporting_damage(path):
        origins = Origin.candidates(record, path.parent, weights) if record else []
    if model is not None:
        if weights_fingerprint(model) != header["fingerprint"]:
            raise MalcomError(f"{path} was fitted on another network: this model's weights are not the same.")
        return model, next(iter(origins), None)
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
    for origin in origins:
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


def _same_network(
    path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any], model: Any, options: Any
) -> Network:
    try:
        network = Network(model, example=torch.zeros(1, *header["input_shape"]), **options)
    except MalcomError as error:
        raise MalcomError(f"{path}: {error}") from error
    if network.layers != tuple(Layer(*fields) for fields in header["layers"]):
        raise MalcomError(f"{path} was fitted on another network: its feature maps have other shapes.")
    if "probe" in arrays and not probes_agree(arrays["probe"], probe(network)):
        raise MalcomError(
            f"{path} was fitted on another network: this one has the same weights but computes something "
            "else. Has its code changed?"
        )
    return network


def _check_same_scorer(path: Path, scorer: Scorer, sample: FeatureTable, saved: np.ndarray) -> None:
    try:
        scores = scorer.score_table(sample)
    except ScorerError:
        return  # It may need more than `restore` before it scores. If it is broken, it gives no verdicts.
    if not scores_agree(saved, scores, scorer.runs_network):
        row = np.abs(scores - saved).argmax()
        raise MalcomError(
            f"{path} was fitted with another version of the scorer {scorer.name}: an image that scored "
            f"{saved[row]:.4g} now scores {scores[row]:.4g}, so the threshold does not hold. Fit the "
            "detector again, or put the scorer's old code back. If that code is unchanged, keep all that "
            "its fit learns in attributes whose names end in _."
        )


def _try_out(extractor: Extractor, calibrated: Calibrated) -> None:
    """Score a trial image with a restored detector: arrays that do not fit one another fail there."""
    if calibrated.name not in registry.BUILT_IN:
        return  # a user's own may need more than `restore` before it scores, and may hold NaN
    state, recipe = calibrated.scorer.state()
    for name, values in (state | {"held_out_scores": calibrated.held_out_scores}).items():
        require(name, values is None or bool(np.isfinite(values).all()))
        if name.endswith("means"):
            require(name, state[f"{name.removesuffix('means')}classes"].shape == state[name].shape[:1])
    require("recipe", recipe.get("power", 1) >= 1)
    if isinstance(bank := extractor.bank, Pyramid):  # a small trial picture will do
        extractor = replace(extractor, bank=replace(bank, size=(bank.tiling.unit,) * 2))
    try:
        row = extractor.table(TensorSource(extractor.network.random_images(1)))
    except MalcomError:
        return  # the network has no finite answer to noise, which is not the file's fault
    last = max(row.class_count - 1, row.predictions[0])
    require("classes", not extractor.classes or last < len(extractor.classes))
    calibrated.score(row)
