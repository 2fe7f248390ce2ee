"""A site's videos with their features and labels, ready to train on or to score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.progress import Progress, silent
from malcom.video.clips import Clips, cut_clips
from malcom.video.clock import site_rate
from malcom.video.folder import Video, read_folder
from malcom.video.network import SnippetNetwork, each
from malcom.video.settings import Reading
from malcom.video.snippets import Features, is_ready_made, survey, video_features


@dataclass(frozen=True)
class Recording:
    """One video, with its features and its anomalous frames."""

    path: Path
    features: Features
    truth: np.ndarray | None
    """(frames,) bool; None when an anomaly is known only to be somewhere in it."""


@dataclass(frozen=True)
class Footage:
    """Each site's videos, with the settings and the network by which they were read."""

    sites: dict[str, list[Recording]]
    reading: Reading
    network: SnippetNetwork | None
    """None for ready-made features."""
    rates: dict[str, float | None]
    """The frames a second to which each site's videos are brought. None where none has a clock."""

    @property
    def network_key(self) -> str | None:
        """The key of the network that made the features; None for ready-made ones."""
        return self.network.key if self.network else None

    def halves(self) -> tuple["Footage", "Footage"]:
        """Each site's 1st, 3rd, ... video, and the others."""
        odd, even = ({site: videos[start::2] for site, videos in self.sites.items()} for start in (0, 1))
        return replace(self, sites=odd), replace(self, sites=even)

    def clips(self, site: str) -> Clips:
        """Cut the videos of `site` into training clips. It must have two normal snippets or more."""
        reading, videos = self.reading, self.sites[site]
        labelled = [(video.features, video.truth) for video in videos]
        clips = cut_clips(labelled, reading.snippet_frames, reading.clip_frames)
        if np.diff(clips.bounds[~clips.anomalous]).sum() < 2:
            can_cut = any(video.truth is not None and not video.truth.all() for video in videos)
            shorter = "shorter clips" if reading.clip_frames else "clips, as with --clip-frames 30"
            raise MalcomError(
                f"The site {site} has no normal clips to train on, and needs at least two snippets of them. "
                f"Add videos without an anomaly{f', or cut its videos into {shorter}' if can_cut else ''}."
            )
        return clips

    def scene(self, site: str) -> np.ndarray:
        """The median of the site's videos' median frames, (64, 64) uint8."""
        scenes = [video.features.scene for video in self.sites[site] if video.features.scene is not None]
        if not scenes:
            raise MalcomError(f"Scene similarity needs pictures, and the site {site} has only .npy features.")
        return np.median(scenes, axis=0).round().astype(np.uint8)


def load_footage(
    folder: Path, reading: Reading, progress: Progress = silent, only: str | None = None
) -> Footage:
    """Read the sites in `folder`, or `only` one, and compute their features as `reading` says."""
    sites = read_folder(folder, only)
    videos = [video for site in sites.values() for video in site]
    ready_made = _all_ready_made(videos, reading)
    network = SnippetNetwork(reading)
    paths = [] if ready_made else [video.path for video in videos]
    looked = (
        each(lambda path: survey(path, reading.frame_rate), paths, "Opening videos", progress)
        if paths
        else []
    )
    surveys = dict(zip(paths, looked, strict=True))
    rates = {
        site: None if ready_made else site_rate([surveys[video.path].rate for video in members])
        for site, members in sites.items()
    }

    def record(video: Video) -> Recording:
        features = video_features(video.path, network, rates[video.path.parent.name], surveys.get(video.path))
        slack = reading.snippet_frames - 1 if ready_made else 0
        return Recording(video.path, features, video.truth(features.frames, slack))

    # Threads would import torch, which ready-made features do not need.
    recordings = [*map(record, videos)] if ready_made else each(record, videos, "Reading videos", progress)
    for recording in recordings:
        warn(*recording.features.warnings)
        first, shape = recordings[0], recording.features.rows.shape[1:]
        if shape != first.features.rows.shape[1:]:
            raise MalcomError(
                f"{recording.path} has features of shape {shape} for a snippet, "
                f"but {first.path} has {first.features.rows.shape[1:]}."
            )
    remaining = iter(recordings)
    by_site = {site: [next(remaining) for _ in members] for site, members in sites.items()}
    return Footage(by_site, reading, None if ready_made else network, rates)


def _all_ready_made(videos: Sequence[Video], reading: Reading) -> bool:
    kinds = {is_ready_made(video.path): video.path for video in videos}
    if len(kinds) == 2:
        raise MalcomError(
            f"{kinds[True]} holds features and {kinds[False]} is footage. Sites can share weights only "
            "over features from one network, so bring one kind or the other."
        )
    if True in kinds and any(mark.frames for video in videos for mark in video.marks):
        warn(
            f"Each row of an .npy file is taken for {reading.snippet_frames} frames; "
            "--snippet-frames, or the page's Settings, sets another number."
        )
    return True in kinds
