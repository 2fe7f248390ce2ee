"""Verdicts on a visitor's pictures, the kinds among those flagged, and example pictures to try."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from malcom.analysis.heat_maps import as_whole
from malcom.collection.kinds import kinds
from malcom.data.masks import MaskError
from malcom.data.preprocessing import Preprocessing
from malcom.data.uploads import UploadFolder, safe_name
from malcom.detectors import Detector, file_format
from malcom.detectors.calibrated import Calibrated
from malcom.detectors.detector import NO_PREPROCESSING
from malcom.detectors.loading import load
from malcom.detectors.verdicts import COLUMNS, confidence
from malcom.pairs import Pair, judging
from malcom.support.errors import MalcomError
from malcom.support.text import csv_text
from malcom.table import FeatureTable
from malcom_dashboard import words
from malcom_dashboard.dropped_images import Drop, Files, Scored
from malcom_dashboard.pixels import as_bytes

EXAMPLES_OF_A_KIND = 3
MAX_EXAMPLE_SIDE = 2048


@dataclass(frozen=True)
class Judge:
    """A fitted detector, of a pair or from a file. Without a false-alarm `rate` it flags nothing."""

    calibrated: Calibrated
    rate: float | None
    class_names: Callable[[np.ndarray], list[str]]

    @classmethod
    def of_pair(cls, pair: Pair, detector: str, rate: float | None) -> "Judge":
        """Return the `detector` of `pair`, at `rate`."""
        calibrated = judging.calibrated(pair, detector)
        return cls(calibrated.at_rate(rate) if rate else calibrated, rate, partial(_class_names, pair))

    def verdicts(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return "score", "p_value" and "ood" for each row of `table`. Without a rate, "p_value" is NaN."""
        if self.rate:
            return self.calibrated.judge(table)
        unknown = {"p_value": np.full(len(table), np.nan), "ood": np.zeros(len(table), bool)}
        return {"score": self.calibrated.score(table)} | unknown

    def drift(self, frame: pd.DataFrame) -> str:
        """Say whether the pictures of a `verdict_frame` differ as a whole from the held-out normal images."""
        columns = (frame[name] for name in ("score", "ood", "prediction", "fitted_on"))
        scores, flags, classes, fitted = columns
        return str(self.calibrated.drift(scores, flags, classes, fitted, self.class_names))


def verdict_frame(judge: Judge, scored: Mapping[Drop, Scored]) -> pd.DataFrame:
    """Return a row for each readable picture, under its id, with the columns of `malcom score` and more."""

    def rows(drop: Drop, each: Scored) -> pd.DataFrame:
        table, indices = each.table, each.table.indices.tolist()
        columns: dict[str, object] = {"path": list(map(drop.images.name, indices))}
        classes = judge.class_names(table.predictions)
        columns |= {"prediction": classes} | judge.verdicts(table)
        columns |= {"confidence": confidence(table, any(classes))}
        columns |= {"fitted_on": judge.calibrated.was_fitted_on(table), "thumbnail": each.thumbnails}
        return pd.DataFrame(columns, index=list(map(drop.id, indices)))

    frames = [rows(drop, each) for drop, each in scored.items() if len(each.table)]
    return pd.concat(frames) if frames else pd.DataFrame(columns=COLUMNS)


def _class_names(pair: Pair, predictions: np.ndarray) -> list[str]:
    is_shown = judging.predictions_matter(pair)
    return words.class_names(pair.classes, predictions) if is_shown else [""] * len(predictions)


def flagged_kinds(judge: Judge, table: FeatureTable) -> list[np.ndarray]:
    """Return the places in `table` of each kind of flagged image, the largest kind first."""
    flagged = np.flatnonzero(len(table) and judge.verdicts(table)["ood"])
    return [flagged[kind] for kind in kinds(table.embedding[flagged])]


def open_detector(files: Files | Path, device: str) -> tuple[str, Detector]:
    """Return the name of a saved detector's file, and the detector. No code is ever run for it.

    `files` is its path, or uploads: the detector and any checkpoint that it needs, in either order.
    """
    folder = UploadFolder()
    with folder.unnamed_in_errors():
        paths = [files] if isinstance(files, Path) else [folder.path / folder.add(*file) for file in files]
        path, *others = sorted(paths, key=_is_detector, reverse=True)
        detector = load(path, weights=next(iter(others), None), allow_code=False, device=device)
    if detector.extractor_.preprocessing is None:
        raise MalcomError(f"{path.name} {NO_PREPROCESSING}")
    return path.name, detector


def _is_detector(path: Path) -> bool:
    with suppress(MalcomError):
        return bool(file_format.read(path))
    return False


def unreadable_files(scored: Mapping[Drop, Scored]) -> list[tuple[str, str]]:
    """Return the name of each file that has no verdict, with the reason."""
    return [(drop.images.name(at), why) for drop, each in scored.items() for at, why in each.left_out.items()]


def verdicts_csv(frame: pd.DataFrame, unreadable: list[tuple[str, str]]) -> str:
    """Return the rows of `malcom score --csv`, then a row with an error for each `unreadable` file."""
    rows = [
        (*row, *(("", "") if np.isnan(p) else (p, str(ood).lower())), "", "" if np.isnan(sure) else sure)
        for *row, p, ood, sure in frame[COLUMNS].itertuples(index=False)
    ]
    errors = [(path, "", "", "", "", why, "") for path, why in unreadable]
    return csv_text([*COLUMNS[:-1], "error", COLUMNS[-1]], rows + errors)


def examples(pair: Pair, ood: str, seed: int) -> tuple[list[tuple[str, bytes]], dict[str, np.ndarray]]:
    """Return (name, PNG bytes) for a few images of `ood` and of the test set, and any masks by name.

    They are drawn from `seed`, and not chosen for their verdicts.
    """
    files, masks = [], {}
    for name in (ood, "test"):
        images = pair.images(name)
        for index in np.random.default_rng(seed).permutation(len(images))[:EXAMPLES_OF_A_KIND].tolist():
            title = f"{'Normal image' if name == 'test' else safe_name(name).name} {index}.png"
            whole, margins = _uncropping(pair, name, index)
            for pixels in images.read([index], whole).pixels:
                padded = as_bytes(np.pad(pixels, [*margins, (0, 0)], "edge"))
                picture = Image.fromarray(padded[..., 0] if padded.shape[-1] == 1 else padded)
                picture.save(content := io.BytesIO(), "PNG")
                files.append((title, content.getvalue()))
            with suppress(MaskError):  # the pair's notes name the mask
                if name == ood and (mask := images.mask(index, whole)) is not None:
                    masks[title] = np.pad(mask, margins)
    return files, masks


def _uncropping(pair: Pair, name: str, index: int) -> tuple[Preprocessing, list[tuple[int, int]]]:
    """How to read an image, and what margins to add, so that its file gives the network the same pixels."""
    owner, own_index = pair.images(name).owner(index)
    usual = pair.preprocessing
    if size := owner.size_of(own_index):
        return as_whole(usual, size, MAX_EXAMPLE_SIDE), [(0, 0), (0, 0)]
    # A generated image is made at the network's size, so it needs margins for the crop to remove.
    top, left, bottom, right = usual.frame(*usual.size)
    spans = zip(usual.size, (top, left), (bottom, right), strict=True)
    margins = [(side * start / (end - start), side * (1 - end) / (end - start)) for side, start, end in spans]
    return usual, [(round(before), round(after)) for before, after in margins]
