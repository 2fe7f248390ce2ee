"""A trained site, and its safetensors file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from malcom.support.errors import MalcomError
from malcom.support.storage import checksum, load_arrays, save_arrays
from malcom.video import heads
from malcom.video.settings import DETECTORS, Reading
from malcom.video.snippets import smoothed
from malcom.video.weights import Weights, fault, initial_weights

FORMAT = "video-site-1"
SUFFIX = ".safetensors"
SNIPPETS_AT_ONCE = 256


@dataclass(frozen=True)
class SiteModel:
    """One site's trained detectors, with its standardisation and thresholds."""

    site: str
    weights: Weights
    centre: np.ndarray
    scale: np.ndarray
    """Both (3 or 1, D): the detectors see (rows − centre) / scale."""
    thresholds: dict[str, float]
    """A snippet is flagged when its score is above its detector's."""

    @property
    def detector(self) -> str:
        """The default detector: "fused", or "caad" for features of one row."""
        return "fused" if len(self.centre) == 3 else "caad"

    def scores(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return each detector's scores, float64 (T,) and smoothed over time, for `rows` (T, 3 or 1, D)."""
        # In float64, so that confident scores do not tie.
        weights = {name: torch.tensor(array, dtype=torch.float64) for name, array in self.weights.items()}
        pieces = np.split(rows, range(SNIPPETS_AT_ONCE, len(rows), SNIPPETS_AT_ONCE))
        standard = ((piece.astype(np.float64) - self.centre) / self.scale for piece in pieces)
        parts = [heads.predict(weights, torch.from_numpy(piece)).scores for piece in standard]
        return {name: smoothed(torch.cat([part[name] for part in parts]).numpy()) for name in parts[0]}


@dataclass(frozen=True)
class SavedSite:
    """A site's model, with what is needed to read new videos in the same way."""

    model: SiteModel
    reading: Reading
    network_key: str | None
    """None for a site trained on ready-made features."""

    def save(self, folder: Path) -> Path:
        """Write the site to `folder` as SITE.safetensors, and return that path."""
        model, path = self.model, folder / f"{self.model.site}{SUFFIX}"
        arrays = model.weights | {"centre": model.centre, "scale": model.scale}
        header = {
            "format": FORMAT,
            "checksum": checksum(arrays),
            "thresholds": model.thresholds,
            "reading": asdict(self.reading),
            "network_key": self.network_key,
        }
        save_arrays(path, arrays, header)
        return path


def load_site(folder: Path, site: str) -> SavedSite:
    """Read the saved `site` from `folder`, and refuse a file that is damaged."""
    if not folder.is_dir():
        raise MalcomError(f"{folder} is not a folder. `malcom video train FOLDER --out DIR` makes one.")
    paths = {path.stem: path for path in sorted(folder.glob(f"*{SUFFIX}"))}
    if site not in paths:
        raise MalcomError(f"{folder} holds no site {site!r}. Its sites: {', '.join(paths) or 'none'}.")
    arrays, header = load_arrays(paths[site])
    if header.get("format") != FORMAT:
        raise MalcomError(f"{paths[site]} is not a site that this version of `malcom video train` saved.")
    try:
        if "checksum" in header and header["checksum"] != checksum(arrays):  # the first release wrote none
            raise MalcomError("its numbers do not match its checksum")
        centre, scale = arrays.pop("centre"), arrays.pop("scale")
        thresholds = {name: float(value) for name, value in header["thresholds"].items()}
        model = SiteModel(site, arrays, centre, scale, thresholds)
        saved = SavedSite(model, Reading(**header["reading"]), header["network_key"])
        if problem := _impossible_value(saved):
            raise MalcomError(problem)
        return saved
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise MalcomError(f"{paths[site]} is damaged: {str(error).rstrip('.')}.") from error


def _impossible_value(saved: SavedSite) -> str | None:
    model, reading = saved.model, saved.reading
    centre, scale = model.centre, model.scale
    has_shape = centre.ndim == 2 and len(centre) in (1, 3) and centre.size and scale.shape == centre.shape
    if not (has_shape and np.isfinite([centre, scale]).all() and (scale > 0).all()):
        return "its centre and scale do not fit"
    if model.weights["caad.hidden.weight"].shape[1:] != centre.shape[1:]:
        return "its centre and weights do not fit"
    if problem := fault(model.weights, initial_weights(len(centre), centre.shape[1], seed=0)):
        return problem
    if not set(DETECTORS if len(centre) == 3 else ["caad"]) <= model.thresholds.keys():
        return "it has no threshold"
    if not all(0 <= round(threshold, 9) <= 1 for threshold in model.thresholds.values()):
        return "a threshold does not lie between 0 and 1"
    if not (isinstance(reading.snippet_frames, int) and isinstance(reading.clip_frames, int | None)):
        return "a number of frames is not whole"
    if not (isinstance(reading.network, str) and isinstance(saved.network_key, str | None)):
        return "its network has no name"
    return None
