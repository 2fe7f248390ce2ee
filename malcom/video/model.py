"""A trained site, and its safetensors file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from malcom.errors import MalcomError
from malcom.storage import load_arrays, save_arrays
from malcom.video import heads
from malcom.video.settings import Reading
from malcom.video.snippets import smoothed
from malcom.video.weights import Weights, fault, initial_weights

FORMAT = "video-site-1"
SUFFIX = ".safetensors"
SNIPPETS_AT_ONCE = 256


@dataclass(frozen=True)
class SiteModel:
    site: str
    weights: Weights
    centre: np.ndarray
    scale: np.ndarray
    """Both (3 or 1, D): the detectors see (rows − centre) / scale."""
    thresholds: dict[str, float]
    """A snippet is flagged when its score is above its detector's."""

    @property
    def detector(self) -> str:
        """The one whose verdict counts."""
        return "fused" if len(self.centre) == 3 else "caad"

    def scores(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each detector's scores, (T,) float64 and smoothed over time, for a video's features."""
        # In float64, so that confident scores do not tie.
        weights = {name: torch.tensor(array, dtype=torch.float64) for name, array in self.weights.items()}
        pieces = np.split(rows, range(SNIPPETS_AT_ONCE, len(rows), SNIPPETS_AT_ONCE))
        standard = ((piece.astype(np.float64) - self.centre) / self.scale for piece in pieces)
        parts = [heads.predict(weights, torch.from_numpy(piece)).scores for piece in standard]
        return {name: smoothed(torch.cat([part[name] for part in parts]).numpy()) for name in parts[0]}


@dataclass(frozen=True)
class SavedSite:
    model: SiteModel
    reading: Reading
    network_key: str | None
    """None for a site trained on ready-made features."""

    def save(self, folder: Path) -> Path:
        model, path = self.model, folder / f"{self.model.site}{SUFFIX}"
        header = {
            "format": FORMAT,
            "thresholds": model.thresholds,
            "reading": asdict(self.reading),
            "network_key": self.network_key,
        }
        save_arrays(path, model.weights | {"centre": model.centre, "scale": model.scale}, header)
        return path


def load_site(folder: Path, site: str) -> SavedSite:
    if not folder.is_dir():
        raise MalcomError(f"{folder} is not a folder. `malcom video train FOLDER --out DIR` makes one.")
    paths = {path.stem: path for path in sorted(folder.glob(f"*{SUFFIX}"))}
    if site not in paths:
        raise MalcomError(f"{folder} holds no site {site!r}. Its sites: {', '.join(paths) or 'none'}.")
    arrays, header = load_arrays(paths[site])
    if header.get("format") != FORMAT:
        raise MalcomError(f"{paths[site]} is not a site that this version of `malcom video train` saved.")
    try:
        centre, scale = arrays.pop("centre"), arrays.pop("scale")
        thresholds = {name: float(value) for name, value in header["thresholds"].items()}
        model = SiteModel(site, arrays, centre, scale, thresholds)
        problem = fault(arrays, initial_weights(len(centre), centre.shape[1], seed=0))
        if scale.shape != centre.shape or not (np.isfinite(centre).all() and (scale > 0).all()):
            problem = "its centre and scale do not fit"
        if problem or model.detector not in thresholds:
            raise MalcomError(problem or "it has no threshold")
        return SavedSite(model, Reading(**header["reading"]), header["network_key"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise MalcomError(f"{paths[site]} is damaged: {error}.") from error
