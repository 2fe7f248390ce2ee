"""Build a detector's ONNX file, check it against PyTorch, and only then write it."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper
from PIL import Image

from malcom.detectors import Detector, regions
from malcom.detectors.detector import NO_PREPROCESSING
from malcom.detectors.onnx_file import steps
from malcom.detectors.onnx_file.graph import DOUBLE, FLOAT, OPSET, UINT8, Graph
from malcom.features import Extractor
from malcom.features.bank import Bank
from malcom.features.pictures import as_source
from malcom.features.pyramid import Pyramid
from malcom.features.tiles import Trunk
from malcom.scorers.patch_knn import PatchKnnScorer
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.storage import atomic_write
from malcom.support.version import __version__

TOLERANCE = 1e-3
IR_VERSION = 8
"""The oldest that has `OPSET`, so that older runtimes open the file."""


def write(detector: Detector, path: Path) -> float:
    """Write `detector` to `path`. Return the largest difference from its own scores on the trial pictures."""
    _check_exportable(detector)
    content = _model(detector).SerializeToString()
    difference = _largest_difference(detector, content)
    with atomic_write(path, outputs.ONNX) as scratch:
        scratch.write_bytes(content)
    return difference


def _check_exportable(detector: Detector) -> None:
    extractor, calibrated = detector.extractor_, detector.calibrated_
    if type(calibrated.scorer) is not PatchKnnScorer:
        is_lzw = "lengths" in calibrated.scorer.needs
        cause = (
            "compresses feature maps with LZW, for which ONNX has no operation"
            if is_lzw
            else "scores in Python"
        )
        raise MalcomError(
            f"Only patch-knn can be exported to ONNX: {calibrated.name} {cause}. "
            "`malcom fit FOLDER --out FILE` fits patch-knn."
        )
    if extractor.preprocessing is None:
        raise MalcomError(f"This detector {NO_PREPROCESSING}")
    if calibrated.per_class:
        raise MalcomError(
            "An ONNX file has one threshold, not one for each class. Fit again without --per-class."
        )
    if isinstance(extractor.bank, Bank) and extractor.preprocessing.interpolation not in steps.FILTERS:
        raise MalcomError(
            f"ONNX cannot resize by {extractor.preprocessing.interpolation}. Fit again with one of the "
            f"interpolations {', '.join(steps.FILTERS)}, or without a size."
        )


def _model(detector: Detector) -> onnx.ModelProto:
    extractor, calibrated = detector.extractor_, detector.calibrated_
    bank, scorer, preprocessing = extractor.bank, calibrated.scorer, extractor.preprocessing
    assert bank is not None
    assert preprocessing is not None
    assert isinstance(scorer, PatchKnnScorer)
    trunk, g = _trunk(extractor), Graph()

    def one(g: Graph, turn: str) -> tuple[str, str]:
        picture = g.Gather("image", g.Squeeze(turn))
        if isinstance(bank, Pyramid):
            return steps.whole_picture(g, picture, trunk, bank, scorer)
        return steps.framed_picture(g, picture, trunk, bank, scorer, preprocessing)

    scores, heat = g.loop(count := g.side("image", 0), one, [], [DOUBLE, FLOAT])
    is_whole = isinstance(bank, Pyramid)
    # With no image, the loop does not know the shapes.
    heat = g.Reshape(
        heat, g.Shape("image", end=3) if is_whole else g.joined(count, preprocessing.size), allowzero=1
    )
    scores = g.Reshape(scores, count, allowzero=1)
    results = {
        "score": (scores, DOUBLE, ["N"]),
        "p_value": (steps.p_values(g, scores, calibrated.held_out), DOUBLE, ["N"]),
        "heat": (heat, FLOAT, ["N", *(("H", "W") if is_whole else preprocessing.size)]),
    }
    g.nodes += [helper.make_node("Identity", [value], [name]) for name, (value, *_) in results.items()]
    graph = helper.make_graph(
        g.nodes,
        calibrated.name,
        [helper.make_tensor_value_info("image", UINT8, ["N", "H", "W", 3])],
        [helper.make_tensor_value_info(name, kind, shape) for name, (_, kind, shape) in results.items()],
    )
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="malcom",
        producer_version=__version__,
        doc_string="Give upright RGB pictures. One has a defect if its score is above the threshold.",
    )
    facts = {"false_alarm_rate": calibrated.false_alarm_rate, "threshold": calibrated.threshold}
    helper.set_model_props(model, {name: repr(value) for name, value in facts.items()})
    return model


def _trunk(extractor: Extractor) -> onnx.GraphProto:
    """The network up to its cells, for tiles of any size if it takes those."""
    network, bank, file = extractor.network, extractor.bank, io.BytesIO()
    assert bank is not None
    is_flexible = isinstance(bank, Pyramid) and bank.tiling.unit < bank.tiling.side
    try:
        with warnings.catch_warnings(action="ignore"), network.placement.running():
            torch.onnx.export(
                Trunk(network, bank.reader, any_size=isinstance(bank, Pyramid)).eval(),
                (network.placement.move(network.random_images(1)),),
                file,  # type: ignore[arg-type]
                input_names=["tile"],
                dynamic_axes={"tile": {2: "height", 3: "width"}} if is_flexible else None,
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # The user's forward() may do anything.
        raise MalcomError(f"The network cannot be exported to ONNX: {str(error).splitlines()[0]}") from error
    return onnx.load_from_string(file.getvalue()).graph


def _largest_difference(detector: Detector, content: bytes) -> float:
    """Refuse `content` unless it gives the trial pictures the scores and the heat of `detector`."""
    extractor, options, largest = detector.extractor_, onnxruntime.SessionOptions(), 0.0
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        answers = [(it, session.run(None, {"image": it[None]})) for it in _trial_pictures(extractor)]
    except Exception as error:  # Its errors have no common class.
        raise MalcomError(
            f"onnxruntime cannot run the exported network, so nothing was written: {error}"
        ) from error
    for picture, (score, _, heat) in answers:
        source = as_source(picture[None], extractor.preprocessing, extractor.network.image_shape)  # any size
        ((_, (own,)),) = regions.find(extractor, detector.calibrated_, source)
        largest = max(largest, abs(score.item() - own.score))
        is_whole = isinstance(extractor.bank, Pyramid)
        same_heat = not is_whole or np.allclose(heat[0], own.heat_at(), TOLERANCE, TOLERANCE)
        if not (abs(score.item() - own.score) <= TOLERANCE and same_heat):
            raise MalcomError(
                f"The ONNX graph does not agree with PyTorch, so nothing was written: a trial picture of "
                f"{picture.shape[1]}×{picture.shape[0]} pixels scores {score.item():.6g} and {own.score:.6g}"
                f"{'' if same_heat else ', with other heat'}."
            )
    return largest


def _trial_pictures(extractor: Extractor) -> Iterator[np.ndarray]:
    """Smooth seeded noise: at the input size, tiny, and as long as more than one tile each way."""
    height, width = extractor.image_size
    long = (extractor.bank.tiling.side if isinstance(extractor.bank, Pyramid) else 2 * height) + 37
    random = np.random.default_rng(0)
    # Pillow's versions round differently when they resize a tall picture.
    last = (long, 45) if extractor.judges_whole else (long, 2 * long)
    for rows, columns in ((height, width), (5, 7), (50, long), last):
        coarse = random.integers(64, 192, (rows // 4 + 1, columns // 4 + 1, 3), np.uint8)
        yield np.asarray(Image.fromarray(coarse).resize((columns, rows), Image.Resampling.BICUBIC))
