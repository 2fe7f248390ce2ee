"""Anomalies in video, learned across sites that share weights but never footage. See docs/video.md."""

import os
from importlib.util import find_spec

# Flower reads these when it is imported, and its own processes inherit them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

INSTALL_COMMAND = 'pip install ".[video]"'
EXTRA_PACKAGES = {
    "av": "av",
    "cv2": "opencv-python-headless",
    "flwr": "flwr",
    "skimage": "scikit-image",
    "timm": "timm",
}


def missing_packages() -> list[str]:
    """The packages of the `video` extra that are not installed."""
    return [package for module, package in EXTRA_PACKAGES.items() if find_spec(module) is None]
