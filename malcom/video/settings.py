"""How footage is read, and how sites are trained."""

from collections.abc import Collection
from dataclasses import dataclass

from malcom.support.errors import MalcomError

DEFAULT_NETWORK = "timm:resnet18.a1_in1k"
VIEWS = ("motion", "frames")
DETECTORS = ("caad", "csad", "fused")
SHARING = ("local", "global", "fedala", "ssala")
STRATEGIES = ("fedavg", "fedmedian", "fedtrimmedavg", "fedavgm", "fedadam", "fedyogi", "fedprox")
# Unrelated pictures score near 0 by SSIM and NCC, but about 0.6 by FSIM.
MIN_SIMILARITY = {"ssim": 0.5, "ncc": 0.5, "fsim": 0.8}
MAX_SNIPPET_FRAMES = 256
PROXIMAL_MU = 0.01


@dataclass(frozen=True)
class Reading:
    """How videos are turned into features and cut into clips."""

    network: str = DEFAULT_NETWORK
    view: str = "motion"
    """What the network is shown of a snippet; see stages.py."""
    snippet_frames: int = 5
    clip_frames: int | None = None
    """Training videos are cut into clips of this length. None leaves them whole."""

    def __post_init__(self) -> None:
        _check_choice("view", self.view, VIEWS)
        _check_range("The frames of a snippet", self.snippet_frames, 1, MAX_SNIPPET_FRAMES)
        _check_range("The frames of a clip", self.clip_frames or 0, 0, 10**9)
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
        _check_choice("sharing", self.sharing, SHARING)
        _check_choice("strategy", self.strategy, STRATEGIES)
        if self.similarity is not None:
            _check_choice("similarity", self.similarity, MIN_SIMILARITY)
        if self.min_similarity is not None:
            _check_range("The least similarity", self.min_similarity, -1, 1)
            if self.similarity is None:
                raise MalcomError("A least similarity needs a measure: ssim, ncc or fsim.")
        _check_range("The number of rounds", self.rounds, 1, 1000)
        _check_range("The steps of a round", self.steps, 1, 100_000)
        _check_range("The learning rate", self.learning_rate, 1e-8, 1)
        _check_range("eta", self.eta, 0, 1000)
        _check_range("mu", self.mu, 0, 1000)
        _check_range("The false-alarm rate", self.false_alarm_rate, 1e-6, 0.5)
        _check_range("The seed", self.seed, 0, 2**32 - 1)

    @property
    def rates(self) -> tuple[float, float]:
        """η and μ as this kind of sharing uses them."""
        return {"ssala": (self.eta, self.mu), "fedala": (self.eta, 0.0)}.get(self.sharing, (0.0, 0.0))


def _check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise MalcomError(f"The {what} {value!r} is not one of {', '.join(choices)}.")


def _check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise MalcomError(f"{what} must lie between {low:,} and {high:,}, not {value}.")
