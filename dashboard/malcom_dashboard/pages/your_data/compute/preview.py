"""A quick look at a pair before the long work: what its network sees, how well it does, how long it takes."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from malcom.detectors import checks
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, LEAST_CALIBRATION
from malcom.features import Encoder, Extractor
from malcom.features.extractor import capture_maps
from malcom.features.inputs import SetSource, first_image
from malcom.features.sweep import TUNE_FROM_IMAGES
from malcom.networks.taps import list_layers
from malcom.pairs import judging
from malcom.pairs.held_out import check_enough_good_images
from malcom.pairs.pair import Pair
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.table import NO_LABEL, ClassMeans, Layer

SHOWN = 12
SAMPLE_PIXELS = 2_000_000
MAX_SAMPLE = 256
IMAGES_A_CLASS = 5
"""For a network without a head, the preview finds each class's mean from this many images."""


@dataclass(frozen=True)
class Preview:
    """A pair's accuracy, speed and faults on a small sample, with a few of its images."""

    pixels: np.ndarray
    """(n, H, W, C): a few test or, lacking those, training images as the network sees them."""
    names: list[str]
    predictions: np.ndarray
    labels: np.ndarray
    accuracy: float | None
    """On `judged` such images; None without labels that the network knows."""
    judged: int
    seconds_per_image: float
    all_layers: list[Layer]
    """Every layer whose feature maps could be read."""
    faults: list[str]
    """Signs that something was entered wrongly."""
    kept_share: float = 1.0
    """How much of a typical image the framing keeps."""


def preview(pair: Pair, progress: Progress = silent) -> Preview:
    """Run `pair`'s network on a seeded sample of its normal images. Nothing is cached."""
    normal, preprocessing = pair.roles.normal, pair.preprocessing
    if pair.sets.leaves_one_out:
        check_enough_good_images(len(normal["train"]), normal["train"].source)
    elif pair.has_threshold and (held_out := pair.planned_counts()["calibration"]) < LEAST_CALIBRATION:
        needed = f"{2 * (LEAST_CALIBRATION + 1)} normal images in all"
        if pair.roles.network_saw_train:
            needed = f"{2 * LEAST_CALIBRATION} test images"
        raise MalcomError(
            f"A {DEFAULT_FALSE_ALARM_RATE:.0%} false-alarm rate needs at least {LEAST_CALIBRATION} "
            f"calibration images, and only {held_out} can be set aside. Bring at least {needed}."
        )
    images = normal.get("test", normal["train"])
    count = int(np.clip(SAMPLE_PIXELS // math.prod(preprocessing.size), TUNE_FROM_IMAGES, MAX_SAMPLE))
    sample = SetSource(images, preprocessing).draw(count, pair.settings.seed)
    example = first_image(sample).images
    extractor = Extractor(pair.network, _timing_encoder(pair, example))
    # What happens only once, such as compiling the kernel, must not count towards the estimate.
    pair.network.runner()
    extractor.table(sample.draw(1, pair.settings.seed))
    began = time.perf_counter()
    table = extractor.table(sample, progress, "Trying a sample")
    seconds, size = time.perf_counter() - began, images.native_size()
    if size and pair.sets.leaves_one_out:  # it is read at its own size too, and at the halvings
        seconds *= 1 + 4 / 3 * math.prod(size) / math.prod(preprocessing.size)

    if pair.headless and pair.classes:
        enough = max(count, IMAGES_A_CLASS * len(pair.classes))
        drawn = SetSource(normal["train"], preprocessing).draw(enough, pair.settings.seed)
        fitting = Extractor(pair.network).table(drawn, progress, "Finding the classes' means")
        fitting = fitting.with_labels(pair.sets.labels_of(normal["train"])[fitting.indices])
        table = replace(table, class_means=ClassMeans.of(fitting))
    labels = pair.sets.labels_of(images)[table.indices]
    accuracy, suspicion = checks.accuracy(table.with_labels(labels)) if classifies(pair) else (None, None)
    skipped = [f"Skipped in the sample: {message}" for message in table.skipped[:3]]
    shown = table.indices[:SHOWN]
    return Preview(
        images.read(shown, preprocessing).pixels,
        [images.name(index) for index in shown.tolist()],
        table.predictions[:SHOWN],
        labels[:SHOWN],
        accuracy,
        int(np.sum(labels != NO_LABEL)),
        seconds / sample.count,
        list_layers(pair.definition.model, torch.zeros_like(example)),
        [*skipped, suspicion] if suspicion else skipped,
        preprocessing.kept_share(*size) if size and not pair.sets.leaves_one_out else 1.0,
    )


def classifies(pair: Pair) -> bool:
    """Whether the network's predictions mean something for `pair`'s images, as far as is known unfitted."""
    may_classify = len(pair.folder_classes) > 1 or not pair.definition.pretrained
    return may_classify and judging.predictions_matter(pair)


def _timing_encoder(pair: Pair, example: torch.Tensor) -> Encoder:
    """An encoder made from one image: it runs as long as the pair's own, without the long fit."""
    maps = capture_maps(pair.network, example)
    shares = np.arange(1, pair.settings.levels) / pair.settings.levels
    thresholds = [np.quantile(each.reshape(len(each), -1), shares, axis=1).T for each in maps]
    return Encoder.build([np.ascontiguousarray(each, np.float32) for each in thresholds], maps)
