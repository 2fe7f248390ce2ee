"""A trained site, and its safetensors file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, Field, ValidationError

from malcom.federated.rules import Weights, fault
from malcom.scorers.patch_knn import hottest_mean
from malcom.scorers.state import nest, unnest
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.storage import checksum, load_arrays, save_arrays
from malcom.video import heads
from malcom.video.clips import Clips, alarm_threshold
from malcom.video.places import Places
from malcom.video.settings import DETECTORS, HEADS, Reading, Training
from malcom.video.snippets import smoothed
from malcom.video.weights import initial_weights

FORMAT = "video-site-2"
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
    thresholds: dict[str, float | None]
    """For each detector that the site has: a snippet that scores higher is flagged. None is no threshold."""
    places: Places | None = None
    """None for ready-made features, and for a site that was saved without them."""

    @property
    def detector(self) -> str:
        """The default detector: the first that the site has of joined, patch-knn, fused and caad."""
        return next(name for name in reversed(DETECTORS) if name in self.thresholds)

    def choose(self, detector: str | None) -> str:
        """Return `detector`, or the default for None. One that the site lacks is refused with the cause."""
        if detector and detector not in self.thresholds:
            if self.places:
                why = "had no anomalous clip to learn from"
            elif len(self.centre) == 1:
                why = "was trained on T×D features"
            else:
                why = "was trained on .npy features, or by an earlier version"
            raise MalcomError(f"{self.site} {why}, so it has only {', '.join(self.thresholds)}.")
        return detector or self.detector

    def calibrated(self, clips: Clips, training: Training, heat: np.ndarray | None = None) -> "SiteModel":
        """Return a copy with thresholds from the `clips` that `training` holds out, and their `heat`."""
        bounds = clips.bounds[clips.split_normal(training.false_alarm_rate, training.seed)[1]]
        ends = np.cumsum(np.diff(bounds)[:, 0])
        by_clip = [
            self.scores(clips.rows[start:stop], None if heat is None else heat[end - (stop - start) : end])
            for (start, stop), end in zip(bounds, ends, strict=True)
        ]
        names = DETECTORS if self.places else HEADS[: len(self.centre)]
        scores = {name: np.concatenate([[], *(clip[name] for clip in by_clip)]) for name in names}
        thresholds = {name: alarm_threshold(scores[name], training.false_alarm_rate) for name in names}
        return replace(self, thresholds=thresholds)

    def scores(self, rows: np.ndarray, heat: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return each detector's scores in 0..1, float64 (T,) and smoothed over time.

        `rows` is (T, 3 or 1, D). patch-knn and joined also need the `heat` (T, h, w) from `places`.
        """
        # In float64, so that confident scores do not tie.
        weights = {name: torch.tensor(array, dtype=torch.float64) for name, array in self.weights.items()}
        pieces = np.split(rows, range(SNIPPETS_AT_ONCE, len(rows), SNIPPETS_AT_ONCE))
        standard = ((piece.astype(np.float64) - self.centre) / self.scale for piece in pieces)
        parts = [heads.predict(weights, torch.from_numpy(piece)).scores for piece in standard]
        scores = {name: smoothed(torch.cat([part[name] for part in parts]).numpy()) for name in parts[0]}
        if heat is not None:
            alone = smoothed(hottest_mean(heat.astype(np.float32)))
            # A product needs no common scale, which a site with little normal footage could not measure.
            joined = alone * (1 + (scores["caad"] + scores["csad"]) / 2)
            scores |= {"patch-knn": alone / (1 + alone), "joined": joined / (1 + joined)}
        return scores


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
        arrays |= nest("places", model.places.to_arrays()) if model.places else {}
        header = {
            "format": FORMAT,
            "checksum": checksum(arrays),
            "thresholds": model.thresholds,
            "reading": asdict(self.reading),
            "network_key": self.network_key,
        }
        save_arrays(path, arrays, header, outputs.SITE)
        return path


class _Header(BaseModel):
    checksum: str
    thresholds: dict[str, Annotated[float, Field(ge=-1e-9, le=1 + 1e-9)] | None]
    reading: Reading
    network_key: str | None


def migrate(arrays: Weights, header: dict[str, Any]) -> dict[str, Any]:
    """Return the `header` of a saved site with these `arrays` in the current format.

    This is the only place that knows earlier formats. Format 1 has no places, and at first had no checksum.
    """
    if header.get("format") == "video-site-1":
        header = {"checksum": checksum(arrays)} | header | {"format": "video-site-2"}
    return header


def load_site(folder: Path, site: str) -> SavedSite:
    """Read the saved `site` from `folder`, and refuse a file that is damaged."""
    if not folder.is_dir():
        raise MalcomError(f"{folder} is not a folder. `malcom video train FOLDER --out DIR` makes one.")
    paths = {path.stem: path for path in sorted(folder.glob(f"*{SUFFIX}"))}
    if site not in paths:
        raise MalcomError(f"{folder} holds no site {site!r}. Its sites: {', '.join(paths) or 'none'}.")
    arrays, stored = load_arrays(path := paths[site])
    if (stored := migrate(arrays, stored)).get("format") != FORMAT:
        raise MalcomError(f"{path} is not a site that this version of `malcom video train` saved.")
    try:
        header = _Header.model_validate(stored)
        if header.checksum != checksum(arrays):
            raise ValueError("its numbers do not match its checksum")
        centre, scale = arrays.pop("centre"), arrays.pop("scale")
        places = {name: arrays.pop(f"places/{name}") for name in unnest("places", arrays)}
        model = SiteModel(
            site, arrays, centre, scale, header.thresholds, Places.from_arrays(places) if places else None
        )
        _check_parts_fit(model)
    except ValidationError as error:
        first = error.errors()[0]
        raise MalcomError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (LookupError, TypeError, ValueError) as error:
        raise MalcomError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
    return SavedSite(model, header.reading, header.network_key)


def _check_parts_fit(model: SiteModel) -> None:
    centre, scale = model.centre, model.scale
    has_shape = centre.ndim == 2 and len(centre) in (1, 3) and centre.size and scale.shape == centre.shape
    if not (has_shape and np.isfinite([centre, scale]).all() and (scale > 0).all()):
        raise ValueError("its centre and scale do not fit")
    if model.weights["caad.hidden.weight"].shape[1:] != centre.shape[1:]:
        raise ValueError("its centre and weights do not fit")
    if problem := fault(model.weights, initial_weights(len(centre), centre.shape[1], seed=0)):
        raise ValueError(problem)
    possible = [{*DETECTORS}, {"patch-knn"}] if model.places else [{*HEADS[: len(centre)]}]
    if set(model.thresholds) not in possible:
        raise ValueError("its thresholds do not fit its detectors")
