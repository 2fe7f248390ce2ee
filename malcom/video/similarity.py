"""How alike two sites' scenes are."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

# FSIM's constants, from Zhang, Zhang, Mou and Zhang (2011).
WAVELENGTHS = (6, 12, 24, 48)
ORIENTATIONS = 4
BANDWIDTH = 0.55
ANGULAR_SPREAD = np.pi / ORIENTATIONS / 1.2
CONGRUENCY_CONSTANT = 0.85
GRADIENT_CONSTANT = 160.0


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Return the structural similarity of grey pictures `a` and `b`, (H, W) in 0..255 (Wang et al. 2004)."""
    from skimage.metrics import structural_similarity

    return float(
        structural_similarity(a, b, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    )


def ncc(a: np.ndarray, b: np.ndarray) -> float:
    """Return the correlation of the pictures `a` and `b` (H, W). A blank one matches only a blank one."""
    if not np.ptp(a) or not np.ptp(b):
        return float(np.ptp(a) == np.ptp(b))
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def fsim(a: np.ndarray, b: np.ndarray) -> float:
    """Return the FSIM of `a` and `b` (H, W): their agreement in phase congruency and gradient."""
    congruencies = _phase_congruency(a), _phase_congruency(b)
    agreement = _agreement(*congruencies, CONGRUENCY_CONSTANT)
    agreement *= _agreement(_gradient(a), _gradient(b), GRADIENT_CONSTANT)
    return float(np.average(agreement, weights=np.maximum(*congruencies) + 1e-12))


MEASURES = {"ssim": ssim, "ncc": ncc, "fsim": fsim}


def similarity_matrix(scenes: Mapping[str, np.ndarray], measure: str) -> np.ndarray:
    """Return the `measure` of every two `scenes`, (sites, sites), in their order."""
    pictures = [scene.astype(np.float64) for scene in scenes.values()]
    matrix = np.eye(len(pictures))
    for i, j in combinations(range(len(pictures)), 2):
        matrix[i, j] = matrix[j, i] = MEASURES[measure](pictures[i], pictures[j])
    return matrix


def _agreement(a: np.ndarray, b: np.ndarray, constant: float) -> np.ndarray:
    return (2 * a * b + constant) / (a**2 + b**2 + constant)


def _gradient(picture: np.ndarray) -> np.ndarray:
    from skimage.filters import scharr

    return np.hypot(*(scharr(picture, axis=axis, mode="constant") for axis in (0, 1)))


def _phase_congruency(picture: np.ndarray) -> np.ndarray:
    """Kovesi's measure, in 0..1: high where waves of all lengths are in phase, as on an edge or a line."""
    down, across = np.meshgrid(*map(np.fft.fftfreq, picture.shape), indexing="ij")
    radius, angle = np.hypot(down, across), np.arctan2(-down, across)
    radius[0, 0] = 1
    log_gabor = np.exp(-(np.log(np.multiply.outer(WAVELENGTHS, radius)) ** 2) / (2 * np.log(BANDWIDTH) ** 2))
    radial = log_gabor / (1 + (radius / 0.45) ** 30)
    radial[:, 0, 0] = 0

    spectrum = np.fft.fft2(picture)
    energy, amplitude = np.zeros(picture.shape), np.zeros(picture.shape)
    for direction in np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS:
        turn = np.angle(np.exp(1j * (angle - direction)))
        filters = radial * np.exp(-(turn**2) / (2 * ANGULAR_SPREAD**2))
        responses = np.fft.ifft2(spectrum * filters)
        total = responses.sum(axis=0)
        aligned = responses * np.conj(total) / (np.abs(total) + 1e-4)
        in_phase = (aligned.real - np.abs(aligned.imag)).sum(axis=0)
        energy += np.maximum(in_phase - _noise_energy(responses[0], filters), 0)
        amplitude += np.abs(responses).sum(axis=0)
    return energy / (amplitude + 1e-4)


def _noise_energy(finest: np.ndarray, filters: np.ndarray) -> float:
    """Two deviations above the mean of Rayleigh noise, whose level is estimated from the shortest waves."""
    power = np.median(np.abs(finest) ** 2) / np.log(2) / np.sum(filters[0] ** 2)
    summed = np.fft.ifft2(filters.sum(axis=0)).real * np.sqrt(finest.size)
    rayleigh = np.sqrt(power * np.sum(summed**2))
    return float(rayleigh * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7)
