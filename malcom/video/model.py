"""A trained site, and its safetensors file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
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
from malcom.video.flow import grid_of
from malcom.video.join import PARTS
from malcom.video.motion import DIRECTIONS, Motion
from malcom.video.places import Places
from malcom.video.settings import DETECTORS, HEADS, MAX_RATE, UNTAUGHT, Reading, Training
from malcom.video.snippets import smoothed, trimmed
from malcom.video.weights import initial_weights

FORMAT = "video-site-3"
SUFFIX = ".safetensors"
SNIPPETS_AT_ONCE = 256
ODD_RATIO = 2.0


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
    motion: Motion | None = None
    join: dict[str, float] = field(default_factory=dict)
    """The factors of "look" and "motion" in `joined`. Sites of formats 1 and 2 have neither."""
    rate: float | None = None
    """The frames a second to which videos are brought. With None, frames are taken as they come."""
    trims: bool = True
    """Whether stretches are trimmed by the unsmoothed scores. Those of formats 1 and 2 are not."""

    @property
    def detector(self) -> str:
        """The default detector: the first that the site has of joined, patch-knn, fused and caad."""
        return next(name for name in reversed(DETECTORS) if name in self.thresholds)

    def choose(self, detector: str | None) -> str:
        """Return `detector`, or the default for None. One that the site lacks is refused with the cause."""
        if detector and detector not in self.thresholds:
            if self.places and detector == "motion":
                why = "was trained by an earlier version"
            elif self.places:
                why = "had no anomalous clip to learn from"
            elif len(self.centre) == 1:
                why = "was trained on T×D features"
            else:
                why = "was trained on .npy features, or by an earlier version"
            raise MalcomError(f"{self.site} {why}, so it has only {', '.join(self.thresholds)}.")
        return detector or self.detector

    @property
    def speed_limit(self) -> float:
        """The ratio to the usual speed above which an arrow is drawn as odd."""
        threshold = self.thresholds.get("motion")
        return ODD_RATIO if threshold is None else threshold / (1 - threshold)

    def calibrated(self, clips: Clips, training: Training) -> "SiteModel":
        """Return a copy with the thresholds of `HEADS`, from the `clips` that `training` holds out."""
        bounds = clips.bounds[clips.split_normal(training.false_alarm_rate, training.seed)[1]]
        by_clip = [self.scores(clips.rows[start:stop]) for start, stop in bounds]
        names = HEADS[: len(self.centre)]
        scores = {name: np.concatenate([[], *(clip[name] for clip in by_clip)]) for name in names}
        thresholds = {name: alarm_threshold(scores[name], training.false_alarm_rate) for name in names}
        return replace(self, thresholds=thresholds)

    def scores(
        self, rows: np.ndarray, heat: np.ndarray | None = None, speeds: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return each detector's scores in 0..1, float64 (T,) and smoothed over time.

        `rows` is (T, 3 or 1, D). patch-knn needs the `heat` (T, h, w) from `places`, motion the `speeds` (T,)
        that it scores, and joined both.
        """
        return self.finished(self.unsmoothed(rows, heat, speeds))

    def finished(self, raw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return what `scores` does, from the `raw` ones that `unsmoothed` gives."""
        scores = {name: (trimmed if self.trims else smoothed)(each) for name, each in raw.items()}
        if "patch-knn" in raw and not self.join:  # format 2
            scores["joined"] = self.look(scores)
        return {name: below_1(each) if name in UNTAUGHT else each for name, each in scores.items()}

    def unsmoothed(
        self, rows: np.ndarray, heat: np.ndarray | None = None, speeds: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return each detector's own scores (T,) for `rows`, `heat` and `speeds`, before `below_1`."""
        # In float64, so that confident scores do not tie.
        weights = {name: torch.tensor(array, dtype=torch.float64) for name, array in self.weights.items()}
        pieces = np.split(rows, range(SNIPPETS_AT_ONCE, len(rows), SNIPPETS_AT_ONCE))
        standard = ((piece.astype(np.float64) - self.centre) / self.scale for piece in pieces)
        parts = [heads.predict(weights, torch.from_numpy(piece)).scores for piece in standard]
        raw = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        if heat is not None:
            raw["patch-knn"] = hottest_mean(heat.astype(np.float32))
        if speeds is not None:
            raw["motion"] = speeds
        if self.join and heat is not None and speeds is not None:
            raw["joined"] = np.maximum(self.join["look"] * self.look(raw), self.join["motion"] * speeds)
        return raw

    def look(self, raw: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return patch-knn's `raw` scores, raised by those of CAAD and CSAD if the site has learned them."""
        return raw["patch-knn"] * (1 + (raw["caad"] + raw["csad"]) / 2 * ("caad" in self.thresholds))

    def parts(self, detector: str, raw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the "look" and "motion" behind `detector`, as far as it has them, on its own scale.

        `raw` is what `unsmoothed` gives.
        """
        if detector == "joined" and self.join:
            parts = {"look": self.look(raw), "motion": raw["motion"]}
            return {name: below_1(self.join[name] * each) for name, each in parts.items()}
        alone = {"patch-knn": "look", "motion": "motion"}
        return {alone[detector]: below_1(raw[detector])} if detector in alone and self.trims else {}


def below_1(scores: np.ndarray) -> np.ndarray:
    """Return `scores` of 0 or more in the same order between 0 and 1."""
    return scores / (1 + scores)


@dataclass(frozen=True)
class SavedSite:
    """A site's model, with what is needed to read new videos in the same way."""

    model: SiteModel
    reading: Reading
    network_key: str | None
    """None for a site trained on ready-made features."""

    def save(self, folder: Path) -> Path:
        """Write the site to `folder` as SITE.safetensors, and return that path."""
        save_arrays(path := folder / f"{self.model.site}{SUFFIX}", *self.stored(), outputs.SITE)
        return path

    def stored(self) -> tuple[Weights, dict[str, Any]]:
        """Return the arrays and the header of its file."""
        model = self.model
        arrays = model.weights | {"centre": model.centre, "scale": model.scale}
        arrays |= nest("places", model.places.to_arrays()) if model.places else {}
        arrays |= {"motion": model.motion.usual} if model.motion else {}
        header = {
            "format": FORMAT,
            "checksum": checksum(arrays),
            "thresholds": model.thresholds,
            "join": model.join,
            "rate": model.rate,
            "trims": model.trims,
            "reading": asdict(self.reading),
            "network_key": self.network_key,
        }
        return arrays, header

    @classmethod
    def of(cls, site: str, arrays: Weights, stored: dict[str, Any]) -> "SavedSite":
        """Return the `site` with these `arrays` and the header `stored`. Damage raises built-in errors."""
        header, arrays = _Header.model_validate(stored), dict(arrays)
        if header.checksum != checksum(arrays):
            raise ValueError("its numbers do not match its checksum")
        centre, scale = arrays.pop("centre"), arrays.pop("scale")
        bank = {name: arrays.pop(f"places/{name}") for name in unnest("places", arrays)}
        places = Places.from_arrays(bank) if bank else None
        motion = Motion(arrays.pop("motion")) if "motion" in arrays else None
        parts = places, motion, header.join, header.rate, header.trims
        model = SiteModel(site, arrays, centre, scale, header.thresholds, *parts)
        _check_parts_fit(model)
        return cls(model, header.reading, header.network_key)


class _Header(BaseModel):
    checksum: str
    thresholds: dict[str, Annotated[float, Field(ge=-1e-9, le=1 + 1e-9)] | None]
    join: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    rate: Annotated[float, Field(gt=0, le=MAX_RATE)] | None
    trims: bool
    reading: Reading
    network_key: str | None


def migrate(arrays: Weights, header: dict[str, Any]) -> dict[str, Any]:
    """Return the `header` of a saved site with these `arrays` in the current format.

    This is the only place that knows earlier formats. Format 1 has no places, and at first had no checksum.
    Format 2 has no motion and no frame rate, and does not trim.
    """
    if header.get("format") == "video-site-1":
        header = {"checksum": checksum(arrays)} | header | {"format": "video-site-2"}
    if header.get("format") == "video-site-2":
        header = header | {"format": "video-site-3", "join": {}, "rate": None, "trims": False}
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
        return SavedSite.of(site, arrays, stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise MalcomError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (LookupError, TypeError, ValueError) as error:
        raise MalcomError(f"{path} is damaged: {str(error).rstrip('.')}.") from error


def _check_parts_fit(model: SiteModel) -> None:
    centre, scale = model.centre, model.scale
    has_shape = centre.ndim == 2 and len(centre) in (1, 3) and centre.size and scale.shape == centre.shape
    if not (has_shape and np.isfinite([centre, scale]).all() and (scale > 0).all()):
        raise ValueError("its centre and scale do not fit")
    if model.weights["caad.hidden.weight"].shape[1:] != centre.shape[1:]:
        raise ValueError("its centre and weights do not fit")
    if problem := fault(model.weights, initial_weights(len(centre), centre.shape[1], seed=0)):
        raise ValueError(problem)
    if model.motion:
        usual, shape = model.motion.usual, model.places and (*grid_of(model.places.size), DIRECTIONS.shape[1])
        if usual.shape != shape or not (np.isfinite(usual) & (usual > 0)).all():
            raise ValueError("its usual motion does not fit its frames")
    if set(model.join) != set(PARTS if model.motion else ()):
        raise ValueError("its join does not fit its detectors")
    possible = [{*DETECTORS}, {*UNTAUGHT}] if model.places else [{*HEADS[: len(centre)]}]
    if model.places and not model.motion:  # format 2
        possible = [{*DETECTORS} - {"motion"}, {"patch-knn"}]
    if set(model.thresholds) not in possible:
        raise ValueError("its thresholds do not fit its detectors")
