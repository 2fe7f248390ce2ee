"""The form on *Your model*."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from dashboard import server, ui
from dashboard.bringing.answers import PRESETS, Answers, Given, typed_preprocessing
from malcom.data.preprocessing import INTERPOLATIONS

ARCHITECTURES = [
    "timm:resnet18.a1_in1k",
    "timm:resnet50.a1_in1k",
    "torchvision:resnet18",
    "torchvision:resnet50",
    "torchvision:densenet121",
    "torchvision:mobilenet_v3_large",
    "torchvision:efficientnet_b0",
    "torchvision:convnext_tiny",
    "torchvision:vgg16",
    "resnet-20",
    "resnet-34",
    "densenet-bc-100",
]
AUTOMATIC, OTHER = "Automatic", "Other…"
PATH, FILE, FILES, FOLDER = "Path", "Upload a file", "Upload files", "Upload a folder"
IMAGE_FORMATS = (
    "A folder, with or without a subfolder for each class; a zip or tar of one; `.npz`, `.npy`, parquet, "
    "CIFAR's batches, SVHN's `.mat` or an idx file."
)


class Form:
    """Draws the widgets. `edited` is called whenever one of them changes."""

    def __init__(self, edited: Callable[[], None]) -> None:
        self._edited = edited

    def ask(self) -> Callable[[], Answers | Given]:
        """Returns what reads the answers: only a check needs the uploads' content."""
        ways = ["Fill in a form", "I have a pair file"]
        way = st.segmented_control(
            "Start from",
            ways,
            default=ways[0],
            required=True,
            label_visibility="collapsed",
            **self._kept("way"),
        )
        return self._described() if way == ways[0] else self._pair_file()

    def _kept(self, name: str) -> dict[str, Any]:
        return {"key": f"own-{name}", "on_change": self._edited, "persist_state": "session"}

    def _described(self) -> Callable[[], Answers]:
        with st.container(key="halves", horizontal=True, gap="medium"):
            network, images = st.container(), st.container()
        with network:
            architecture = st.selectbox(
                "**Architecture**",
                ARCHITECTURES,
                index=None,
                placeholder="Choose one, or type a name",
                accept_new_options=True,
                help="Any CNN of torchvision or timm, as `torchvision:NAME` or `timm:NAME`, or the small "
                "CIFAR networks `resnet-N` and `densenet-bc-N`.",
                **self._kept("architecture"),
            )
            weights = self._files(
                "weights",
                "Checkpoint",
                [FILE],
                "runs/best.pt",
                "`.pt`, `.pth`, `.ckpt` or `.safetensors`. Without one, timm's or torchvision's pretrained "
                "weights are fetched.",
            )
            preprocessing = self._preprocessing()
        with images:
            train = self._files("train", "Training images", [FILE, FOLDER], "~/photos", IMAGE_FORMATS)
            with st.expander("Optional: test images, OOD images, names"):
                test = self._files(
                    "test",
                    "Test images",
                    [FILE, FOLDER],
                    "~/photos-test",
                    "Normal images that the network was not trained on. Without them, some training "
                    "images are held out.",
                )
                ood = self._files(
                    "ood",
                    "OOD images",
                    [FILE, FOLDER],
                    "~/other-photos",
                    "Only to measure the detectors. Without them, generated ones serve.",
                )
                classes = st.text_area(
                    "**Class names**, in the network's order",
                    placeholder="cat, dog, horse (by default, from the folders)",
                    height=68,
                    **self._kept("classes"),
                )
                name = st.text_input("**Name** in the picker", max_chars=80, **self._kept("name"))
        return lambda: Answers(
            architecture or "", train(), weights(), test(), ood(), preprocessing(), classes or "", name or ""
        )

    def _pair_file(self) -> Callable[[], Given]:
        return self._files(
            "pair",
            "Pair file",
            [FILES, FOLDER],
            "my-pair.toml",
            "If you upload it, add the checkpoint and the images that it names, each folder as a zip. "
            "Python code that it names is never run from here.",
        )

    def _files(self, name: str, title: str, ways: list[str], example: str, hint: str) -> Callable[[], Given]:
        ways = ways if server.settings.exposed else [PATH, *ways]
        way, given = ways[0], None
        with st.container(key=f"source-{name}", gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                st.markdown(f"**{title}**", width="stretch")
                if len(ways) > 1:
                    way = st.segmented_control(
                        f"{title} from",
                        ways,
                        default=way,
                        required=True,
                        label_visibility="collapsed",
                        **self._kept(f"{name}-way"),
                    )
            if way == PATH:
                placeholder = f"A path on this machine, such as {example}"
                given = st.text_input(
                    title, placeholder=placeholder, label_visibility="collapsed", **self._kept(f"{name}-path")
                )
            else:
                given = st.file_uploader(
                    title,
                    accept_multiple_files={FILE: False, FILES: True, FOLDER: "directory"}[way],  # type: ignore[call-overload]
                    key=f"own-{name}-{way.split()[-1]}",
                    on_change=self._edited,
                    label_visibility="collapsed",
                )
            st.caption(hint)

        def read() -> Given:
            if isinstance(given, str) or not given:
                return given or ""
            return [(file.name, file.getvalue()) for file in (given if isinstance(given, list) else [given])]

        return read

    def _preprocessing(self) -> Callable[[], dict[str, Any]]:
        with st.container(gap="xxsmall"):
            preset = st.selectbox("**Preprocessing**", [AUTOMATIC, *PRESETS, OTHER], **self._kept("preset"))
            if preset == AUTOMATIC:
                st.caption(
                    "What the pretrained weights bring. With a checkpoint: ImageNet's, or CIFAR-10's for "
                    "`resnet-N` and `densenet-bc-N`."
                )
            elif preset in PRESETS:
                ui.caption(describe(PRESETS[preset]))
        if preset != OTHER:
            return lambda: PRESETS.get(preset, {})
        with st.container(horizontal=True):
            texts = {
                "size": st.text_input(
                    "Size", "224", placeholder="224, or height width", **self._kept("size")
                ),
                "resize": st.text_input("Resize first to", placeholder="optional", **self._kept("resize")),
            }
            interpolation = st.selectbox("Interpolation", list(INTERPOLATIONS), **self._kept("interpolation"))
        with st.container(horizontal=True):
            for key, title, usual in (("mean", "Mean", "0"), ("std", "Std", "1")):
                texts[key] = st.text_input(
                    title, usual, help="For pixels in 0 to 1: one number, or three.", **self._kept(key)
                )
        return lambda: typed_preprocessing(texts) | {"interpolation": interpolation}


def describe(settings: dict[str, Any]) -> str:
    """Preprocessing in a sentence."""
    size = settings["size"]
    height, width = (size, size) if isinstance(size, int) else size
    resized = f"Shorter side to {settings['resize']}, centre" if settings.get("resize") else "Resized to"
    mean, std = (", ".join(f"{value:.4g}" for value in settings[key]) for key in ("mean", "std"))
    return f"{resized} {height}×{width}; mean {mean}; std {std}."
