"""`malcom export FILE --out FILE.onnx`: a saved detector for a machine without PyTorch."""

from argparse import Namespace
from contextlib import suppress
from typing import TextIO

from malcom.detectors.loading import load
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.paths import user_path
from malcom.support.terminal import print_result


def is_detector(name: str) -> bool:
    """Return whether the file `name` is a saved detector."""
    with suppress(OSError):
        return (
            (path := user_path(name)).is_file() and path.stat().st_size > 0 and outputs.DETECTOR.matches(path)
        )
    return False


def export_onnx(options: Namespace, out: TextIO) -> int:
    """Write the detector in the file `options.pair` to `options.out`, and say so on `out`. Return 0."""
    try:
        from malcom.detectors.onnx_file.writing import write
    except ModuleNotFoundError as error:
        raise MalcomError(
            f"ONNX export needs {error.name}. Install it with: pip install 'malcom[onnx]'"
        ) from None
    if not is_detector(options.pair):
        raise MalcomError(
            f"{options.pair} is not a saved detector, and only those export to ONNX. "
            "`malcom fit FOLDER --out FILE` makes one."
        )
    outputs.check_outputs((options.out, outputs.ONNX))
    detector = load(options.pair, weights=options.weights, allow_code=options.allow_code, device="cpu")
    difference = write(detector, options.out)
    lines = [
        f"Saved {options.out} ({max(options.out.stat().st_size / 1e6, 0.1):.1f} MB). On trial pictures its "
        f"scores differ from PyTorch's by at most {difference:.1g}.",
        f"A picture has a defect if its score is above {detector.threshold_:.6g}, for a false-alarm rate of "
        f"{100 * detector.false_alarm_rate_:.3g}%. The file's metadata holds both.",
    ]
    print_result("\n".join(lines), out)
    return 0
