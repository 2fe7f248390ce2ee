"""How footage is read, and how sites are trained."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from malcom.federated.rules import STRATEGIES
from malcom.federated.settings import SHARING, check_choice, check_range
from malcom.support.errors import MalcomError

DEFAULT_NETWORK = "timm:resnet18.a1_in1k"
VIEWS = ("motion", "frames")
HEADS = ("caad", "csad", "fused")
UNTAUGHT = ("patch-knn", "motion", "joined")
"""The detectors that need pictures, and no anomaly to learn from."""
DETECTORS = (*HEADS, *UNTAUGHT)
VIDEOMAE_FRAMES = 16
# Unrelated pictures score near 0 by SSIM and NCC, but about 0.6 by FSIM.
MIN_SIMILARITY = {"ssim": 0.5, "ncc": 0.5, "fsim": 0.8}
MAX_SNIPPET_FRAMES = 256
MAX_RATE = 100_000


@dataclass(frozen=True)
class Reading:
    """How videos are turned into features and cut into clips."""

    network: str = DEFAULT_NETWORK
    view: str = "motion"
    """What the network is shown of a snippet; see stages.py."""
    snippet_frames: int = 5
    clip_frames: int | None = None
    """Training videos are cut into clips of this length. None leaves them whole."""
    frame_rate: float | None = None
    """The frames a second of footage without a clock. None takes that of the site's other videos."""

    def __post_init__(self) -> None:
        check_choice("view", self.view, VIEWS)
        check_range("The frames of a snippet", self.snippet_frames, 1, MAX_SNIPPET_FRAMES)
        check_range("The frames of a clip", self.clip_frames or 0, 0, 10**9)
        if self.frame_rate is not None:
            check_range("The frame rate", self.frame_rate, 0.001, MAX_RATE)
        if self.clip_frames is not None and self.clip_frames < self.snippet_frames:
            raise MalcomError(
                f"A clip of {self.clip_frames} frames is shorter than one snippet of {self.snippet_frames}."
            )


@dataclass(frozen=True)
class Training:
    """How the sites train and share their weights. docs/video.md explains each setting."""

    sharing: str = "ssala"
    strategy: str = "fedavg"
    similarity: str | None = None
    min_similarity: float | None = None
    """Sites this alike average with each other. None takes the measure's entry in MIN_SIMILARITY."""
    rounds: int = 10
    steps: int = 25
    """Adam steps in a round; more where it takes more to see every clip about once."""
    learning_rate: float = 1e-3
    eta: float = 0.1
    mu: float = 0.1
    false_alarm_rate: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("sharing", self.sharing, SHARING)
        check_choice("strategy", self.strategy, STRATEGIES)
        if self.similarity is not None:
            check_choice("similarity", self.similarity, MIN_SIMILARITY)
        if self.min_similarity is not None:
            check_range("The least similarity", self.min_similarity, -1, 1)
            if self.similarity is None:
                raise MalcomError("A least similarity needs a measure: ssim, ncc or fsim.")
        check_range("The number of rounds", self.rounds, 1, 1000)
        check_range("The steps of a round", self.steps, 1, 100_000)
        check_range("The learning rate", self.learning_rate, 1e-8, 1)
        check_range("eta", self.eta, 0, 1000)
        check_range("mu", self.mu, 0, 1000)
        check_range("The false-alarm rate", self.false_alarm_rate, 1e-6, 0.5)
        check_range("The seed", self.seed, 0, 2**32 - 1)


def evaluate_command(folder: Path | str, reading: Reading, training: Training, *more: str) -> str:
    """Return the command that evaluates `folder` with this `reading` and `training`, and `more` flags."""
    usual = asdict(Reading()) | asdict(Training())
    words = ["malcom", "video", "evaluate", str(folder)]
    for name, value in (asdict(reading) | asdict(training)).items():
        words += [f"--{name.replace('_', '-')}", str(value)] * (value != usual[name])
    return shlex.join([*words, *more])
