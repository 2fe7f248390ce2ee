"""The worker's script for one pair: the code, and then the network, the quantizers and the detectors."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom_dashboard.engine.graph import Graph
from malcom_dashboard.engine.plain import detectors
from malcom_dashboard.shared.inspection import normal_scores

SOURCES = ("components/lzw.js", "components/engine.js", "engine/network.js", "engine/worker.js")


def packed(value: Any) -> Any:
    """Return `value` as JSON holds it, with each array flat and in base64. `unpackArrays` undoes it."""
    if isinstance(value, dict):
        return {key: packed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(packed, value))
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    kind = value.dtype.name if value.dtype in (np.uint8, np.float32, np.float64) else "int32"
    content = value.astype(np.dtype(kind).newbyteorder("<")).tobytes()
    return {"type": kind, "base64": base64.b64encode(content).decode()}


def worker_script(pair: Pair, graph: Graph) -> str:
    """Return the script that judges pictures as `pair` does. `graph` is that of its network."""
    preprocessing, coders = pair.preprocessing, pair.tables.encoder().coders
    class_means = pair.tables.extractor().class_means
    layers = [
        {"name": layer.name, "height": layer.height, "width": layer.width, "step": step, "cy": coder.c_y}
        | {name: getattr(coder, name) for name in ("order", "thresholds", "reference")}
        for layer, coder, step in zip(pair.layers, coders, graph.maps, strict=True)
    ]
    content = {
        "preprocessing": {
            "mean": np.array(preprocessing.mean, np.float32),
            "std": np.array(preprocessing.std, np.float32),
            "bgr": preprocessing.bgr,
        },
        "steps": graph.steps,
        "logits": graph.logits,
        "embedding": graph.embedding,
        "levels": coders[0].levels,
        "layers": layers,
        "classMeans": class_means and vars(class_means),
        "detectors": {name: _detector(pair, name) for name in detectors(pair)},
    }
    code = "\n".join((Path(__file__).parents[1] / name).read_text(encoding="utf-8") for name in SOURCES)
    return f'"use strict";\n{code}\nserve({json.dumps(packed(content), allow_nan=False)});\n'


def _detector(pair: Pair, name: str) -> dict[str, Any]:
    scorer, normal = judging.calibrated(pair, name).scorer, {"normal": normal_scores(pair, name)}
    if not isinstance(scorer, MahalanobisScorer):
        return normal
    pooling, model = scorer.pooling_, scorer.gaussian_
    numbers, arrays = {layer.name: at for at, layer in enumerate(pair.layers)}, model.to_arrays()
    gaussian = {
        "origin": model.means[0],
        "scales": arrays.get("scales"),
        "axes": arrays["matrix" if "matrix" in arrays else "axes"].T.astype(np.float32),
        "weights": model.whitening.weights,
        "means": model.whitening.coordinates(model.means - model.means[0]),
    }
    columns = [(kind, numbers.get(layer)) for kind in pooling.kinds for layer in pooling.layers]
    return normal | {"gaussian": gaussian, "columns": columns}
