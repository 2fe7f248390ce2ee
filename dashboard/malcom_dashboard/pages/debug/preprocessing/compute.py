"""Is the input right? BatchNorm layers store the training images' statistics, to compare with."""

from dataclasses import dataclass, replace

import numpy as np

from malcom.data.preprocessing import Preprocessing
from malcom.networks.tracing import batch_norm_statistics
from malcom.pairs import Pair
from malcom.support.progress import Progress, silent
from malcom_dashboard.shared.samples import sample_pixels

IMAGES = 128
BATCH = 16
LAYERS = 8
"""Only the first BatchNorm layers count: later ones say more of what the images show than of their scale."""
MUCH_BETTER = 2
LEAST_GAIN = {"scaling": 0.2, "order": 0.05}
"""In running standard deviations. Between two close fits, a ratio is noise."""
LEAST_MISFIT = 1e-3
EPSILON = 1e-5
SCALINGS = {
    "ImageNet's mean and std": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "Values from −1 to 1": ((0.5,), (0.5,)),
    "Values from 0 to 1": ((0.0,), (1.0,)),
    "Values from 0 to 255": ((0.0,), (1 / 255,)),
}


@dataclass(frozen=True)
class Trial:
    """Another way to prepare the images, against the present one. A misfit of 0 is a perfect fit."""

    kind: str
    """Either "scaling" or "order"."""
    title: str
    preprocessing: Preprocessing
    misfit: float
    present: float
    """The misfit without this change, by the same measure."""

    @property
    def times_better(self) -> float:
        """The present misfit over this one. Only this can be compared between trials."""
        return max(self.present, LEAST_MISFIT) / max(self.misfit, LEAST_MISFIT)

    @property
    def is_much_better(self) -> bool:
        """Whether it fits so much better that the present preprocessing is probably wrong."""
        gain = self.present - self.misfit
        return self.times_better >= MUCH_BETTER and gain >= LEAST_GAIN[self.kind]


@dataclass(frozen=True)
class InputCheck:
    """The check of some `images` against the first BatchNorm `layers`. With no layers, `trials` is empty."""

    images: int
    layers: list[str]
    trials: list[Trial]
    findings: list[str]
    """A sentence for each probable fault."""


def check_input(pair: Pair, name: str = "test", progress: Progress = silent) -> InputCheck:
    """Try other scalings, and the other order of colours, on a sample of `pair`'s set `name`."""
    return check_pixels(pair, sample_pixels(pair, name, IMAGES)[1], progress)


def check_pixels(pair: Pair, pixels: np.ndarray, progress: Progress = silent) -> InputCheck:
    """Do `check_input` for `pair` on `pixels` (n, H, W, C)."""
    present = pair.preprocessing
    layers = list(batch_norm_statistics(pair.network, present.normalize(pixels[:1]), LAYERS))
    if not layers:
        return InputCheck(len(pixels), [], [], [])
    others, done = _other_scalings(present, pixels), 0
    total = 1 + len(others) + 2 * (present.channels == 3)

    def residuals(preprocessing: Preprocessing, images: np.ndarray = pixels) -> np.ndarray:
        nonlocal done
        progress("Trying other preprocessings", done, total)
        done += 1
        return _residuals(pair, preprocessing, images)

    measured = {each: residuals(each) for each in [present, *others.values()]}
    misfits = {each: float(np.hypot(*values).mean()) for each, values in measured.items()}
    trials = [
        Trial("scaling", title, each, misfits[each], misfits[present]) for title, each in others.items()
    ]
    best, findings = min(trials, key=lambda trial: trial.misfit), []
    scaled = best.preprocessing if best.is_much_better else present
    if best.is_much_better:
        unscaled = set(present.mean) == {0} and max(present.std) <= 1 and min(best.preprocessing.mean) > 0
        is_missing = unscaled and len(set(present.std)) == 1
        fault = "The normalisation seems to be missing" if is_missing else "The scaling seems wrong"
        gain = f"{best.times_better:.1f} times better"
        findings.append(f"{fault}: {settings(scaled)} would fit {gain} than {settings(present)}.")
    if present.channels == 3:
        turned = replace(scaled, mean=scaled.mean[::-1], std=scaled.std[::-1])
        orders = {"Red and blue swapped": scaled, "Red and blue swapped after scaling": turned}
        for title, each in orders.items():
            shifts = residuals(each, pixels[..., ::-1])[0]
            trials.append(Trial("order", title, each, *_colour_misfits(shifts, measured[scaled][0])))
        if better := [trial for trial in trials if trial.kind == "order" and trial.is_much_better]:
            findings.append(
                "The colour channels seem to be in the wrong order, BGR for RGB or the reverse: swapping red "
                f"and blue would fit {better[0].times_better:.1f} times better."
            )
    return InputCheck(len(pixels), layers, trials, findings)


def settings(preprocessing: Preprocessing) -> str:
    """Return the mean and std of `preprocessing` as a pair file gives them."""

    def written(values: tuple[float, ...]) -> str:
        numbers = [f"{each:.4g}" for each in values]
        return numbers[0] if len(set(values)) == 1 else f"[{', '.join(numbers)}]"

    return f"mean = {written(preprocessing.mean)}, std = {written(preprocessing.std)}"


def _other_scalings(present: Preprocessing, pixels: np.ndarray) -> dict[str, Preprocessing]:
    shares = pixels.reshape(-1, present.channels) / 255
    own = (tuple(np.round(each, 3).tolist()) for each in (shares.mean(0), shares.std(0).clip(0.01)))
    scalings = SCALINGS | {"These images' own mean and std": tuple(own)}
    others = {
        title: replace(present, mean=mean * (present.channels // len(mean)), std=std)
        for title, (mean, std) in scalings.items()
        if len(mean) <= present.channels
    }
    return {title: each for title, each in others.items() if each != present}


def _residuals(pair: Pair, preprocessing: Preprocessing, pixels: np.ndarray) -> np.ndarray:
    """(2, D): each channel's shift from its running mean, in deviations, and the log of their ratio."""
    batches = [pixels[start : start + BATCH] for start in range(0, len(pixels), BATCH)]
    found = (batch_norm_statistics(pair.network, preprocessing.normalize(each), LAYERS) for each in batches)
    stacked = np.array([np.concatenate(list(each.values()), axis=1) for each in found], np.float64)
    (kept_mean, kept_variance), means, variances = stacked[0, :2], stacked[:, 2], stacked[:, 3]
    weights = [len(each) for each in batches]
    mean = np.average(means, 0, weights)
    variance = np.average(variances + (means - mean) ** 2, 0, weights)
    kept_variance = kept_variance + EPSILON
    return np.array(
        [(mean - kept_mean) / np.sqrt(kept_variance), np.log((variance + EPSILON) / kept_variance) / 2]
    )


def _colour_misfits(swapped: np.ndarray, present: np.ndarray) -> tuple[float, float]:
    """The shifts' root mean squares. Most channels ignore colour, so each counts by how the swap moves it."""
    weights = (swapped - present) ** 2 + 1e-12
    first, second = (float(np.sqrt(np.average(each**2, weights=weights))) for each in (swapped, present))
    return first, second
