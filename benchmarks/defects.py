"""`patch-knn` with no setting, on folders in MVTec's layout.

    python -m benchmarks.defects sets FOLDER...    # AUROC, false alarms, and regions against the masks
    python -m benchmarks.defects few FOLDER...     # the same from ten good images, over ten draws
    python -m benchmarks.defects large FOLDER...   # time and memory on pictures of up to 24 megapixels
    python -m benchmarks.defects onnx FOLDER...    # the exported file against PyTorch

`large` needs Linux or macOS.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import malcom
from benchmarks.common import hardware, in_a_new_process, peak_bytes
from malcom.analysis.pixel_metrics import pixel_metrics
from malcom.data.originals import Original, at_size
from malcom.detectors import regions
from malcom.pairs import judging
from malcom.pairs.roles import ALL_DEFECTS

NAME = "patch-knn"
FEW, DRAWS = 10, 10
SIZES = ((1000, 1500), (2000, 3000), (4000, 6000))
ONNX_IMAGES = 24


def sets(folder: str) -> None:
    pair = malcom.open_pair(folder)
    detector, images = pair.detector(), pair.images(ALL_DEFECTS)
    extractor, overlaps = detector.extractor_, []
    for _, found in regions.find(extractor, detector.calibrated_, pair.tables.source(ALL_DEFECTS)):
        for each in found:
            truth, drawn = (
                images.mask(each.index, at_size(pair.preprocessing, each.size)),
                np.zeros(each.size, bool),
            )
            for region in each.regions:
                drawn[region.top : region.bottom, region.left : region.right] |= region.mask
            overlaps.append((drawn & truth).sum() / max(1, (drawn | truth).sum()))
    kinds = {kind: pair.metrics(NAME, kind).auroc for kind in (ALL_DEFECTS, *pair.roles.parts()[ALL_DEFECTS])}
    print(f"{pair.name}: {len(pair.images('test'))} good and {len(images)} defective test images")
    print("  Image AUROC:", ", ".join(f"{kind} {100 * auroc:.1f}" for kind, auroc in kinds.items()))
    auroc, aupro = pixel_metrics(pair, [NAME], [ALL_DEFECTS])[NAME, ALL_DEFECTS]
    print(f"  Pixel AUROC: {100 * auroc:.1f}, AUPRO: {100 * aupro:.1f}")
    print(f"  False alarms at 5%: {judging.false_alarms(pair, NAME):.1%}")
    print(f"  A region meets the mask in {np.mean(np.array(overlaps) > 0):.1%}; IoU {np.mean(overlaps):.2f}")


def few(folder: str) -> None:
    rows: list[Any] = []
    for seed in range(DRAWS):
        pair = malcom.open_pair(folder, fit_size=FEW, seed=seed)
        rate = pair.detector().false_alarm_rate_
        rows.append((pair.metrics(NAME, ALL_DEFECTS).auroc, judging.false_alarms(pair, NAME, rate), rate))
        print("  AUROC {:.1%}, false alarms {:.1%}, stated {:.1%}".format(*rows[-1]), flush=True)
    print(
        "{}, mean: AUROC {:.1%}, false alarms {:.1%}, stated {:.1%}".format(pair.name, *np.mean(rows, axis=0))
    )


def large(folder: str) -> None:
    pair = malcom.open_pair(folder, device="cpu")
    good = Original.of(pair.images("test"), 0, pair.preprocessing).read()
    with tempfile.TemporaryDirectory() as scratch:
        pair.detector().save(saved := Path(scratch, "detector.safetensors"))
        for height, width in SIZES:
            more = [
                (0, max(0, wanted - own)) for wanted, own in zip((height, width, 0), good.shape, strict=True)
            ]
            picture = np.pad(good, more, "symmetric")[:height, :width]
            Image.fromarray(picture).save(path := Path(scratch, "large.jpg"), quality=95)
            seconds, peak = in_a_new_process(_outline, saved, path)
            megapixels = height * width / 1e6
            print(f"{megapixels:4.1f} MP: {seconds / megapixels:.2f} CPU seconds each, {peak / 1e6:,.0f} MB")


def _outline(saved: Path, path: Path) -> tuple[float, int]:
    detector = malcom.load(saved, device="cpu")
    start = time.process_time()
    detector.regions(Image.open(path))
    return time.process_time() - start, peak_bytes()


def onnx(folder: str) -> None:
    import onnxruntime

    from malcom.detectors.onnx_file.writing import write

    pair, options = malcom.open_pair(folder, device="cpu"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch:
        pair.detector().save(saved := Path(scratch, "detector.safetensors"))
        write(detector := malcom.load(saved, device="cpu"), exported := saved.with_suffix(".onnx"))
        session = onnxruntime.InferenceSession(exported, options)
    rows = []
    for images in map(pair.images, ("test", ALL_DEFECTS)):
        for index in images.spread(ONNX_IMAGES // 2).tolist():
            picture, start = Original.of(images, index, pair.preprocessing).read()[None], time.process_time()
            ours, middle = detector.assess(picture), time.process_time()
            score, p_value, _ = session.run(None, {"image": picture})
            same = (p_value.item() <= detector.false_alarm_rate_) == ours["ood"].item()
            rows.append(
                (
                    abs(score.item() - ours["score"].item()),
                    same,
                    (time.process_time() - middle) / (middle - start),
                )
            )
    differences, same, ratios = np.transpose(rows)
    print(
        f"{pair.name}: scores differ by at most {differences.max():.1g}, {same.sum():.0f} of "
        f"{len(rows)} verdicts agree, and onnxruntime takes {np.median(ratios):.2f}× the CPU time"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sets, few, large, onnx)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    given = parser.parse_args()
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    print(hardware())
    for each_folder in given.folders:
        parts[given.part](each_folder)
