"""The form on *Your model*."""

from collections.abc import Callable
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from malcom.data.preprocessing import FRAMINGS, INTERPOLATIONS
from malcom_dashboard import server, ui, words
from malcom_dashboard.pages.your_data.compute.answers import PRESETS, Answers, Given, typed_preprocessing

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
    "hf:microsoft/resnet-50",
    "resnet-20",
    "resnet-34",
    "densenet-bc-100",
]
AUTOMATIC, OTHER = "Automatic", "Other…"
PATH, FILE, FILES, FOLDER = "Path", "Upload a file", "Upload files", "Upload a folder"
IMAGE_FORMATS = (
    "A folder, with or without a subfolder for each class; a zip or tar of one; `.npz`, `.npy`, parquet, "
    "CIFAR's batches, SVHN's `.mat` or an idx file. To find defects, forty good images are enough."
)
FRAMING_TITLES = {
    AUTOMATIC: AUTOMATIC,
    "crop": "Crop to the centre",
    "stretch": "Stretch",
    "pad": "Pad with borders",
}
MAX_NAME = 80
DESCRIBED, PAIR_FILE = "Fill in a form", "I have a pair file"
FORM, MORE = "own-form", "own-more"
"""The keys of the expanders with the form, and with its optional answers."""
OPTIONAL = ("test-", "ood-", "unseen", "classes", "name")
DEPENDENTS = {"architecture": ("classes",), "weights": ("classes",), "train": ("test-", "ood-", "unseen")}
"""The answers that describe a fitted pair's network or images, and not the next pair's."""


def offer_test_images() -> None:
    """A button that unfolds the form down to its test images."""
    unfolded = {FORM: True, MORE: True}
    st.button(
        "Add test images",
        type="primary",
        icon=":material/add:",
        on_click=st.session_state.update,
        args=(unfolded,),
    )


class Form:
    """Holds the answers and the uploads, which Streamlit's widgets forget when the page is left."""

    def __init__(self) -> None:
        self.answers: dict[str, Any] = {}
        """What the form showed when it was last drawn. The name is left out: it needs no new check."""
        self.name = ""
        self._values: dict[str, Any] = {}
        self._drawn: dict[str, Any] = {}
        self._inherited: set[str] = set()

    def ask(self) -> Callable[[], Answers | Given]:
        """Draw the form. Returns what reads the answers: only a check needs the uploads' content."""
        self._drawn = {}
        way = self._switch("Start from", "way", [DESCRIBED, PAIR_FILE])
        read = self._described() if way == DESCRIBED else self._pair_file()
        self.answers = {name: value for name, value in self._drawn.items() if name != "name"}
        self.name = self._drawn.get("name", "").strip()
        return read

    def forget_name(self) -> None:
        """Empty the name, which the next pair must not inherit."""
        self.name = self._values["name"] = ""

    def note_fit(self, fitted: dict[str, Any]) -> None:
        """Mark the answers that are still those of a `fitted` pair, so that `DEPENDENTS` can be dropped."""
        self._inherited = {name for name, value in fitted.items() if self.answers.get(name) == value}

    def _set(self, name: str, value: Any) -> None:
        self._values[name] = value
        subject, _, detail = name.partition("-")
        dependents = () if detail == "way" else DEPENDENTS.get(subject, ())
        outdated = {each for each in self._inherited if each.startswith(dependents)}
        self._inherited -= {name, *outdated}
        for each in outdated:
            if not each.endswith("-way"):
                self._values.pop(each, None)

    def _kept(self, name: str, default: Any) -> tuple[Any, dict[str, Any]]:
        """An answer, and the arguments that tie a widget to it."""
        key, value = f"own-{name}", self._values.get(name, default)
        if st.session_state.get(key, value) != value:  # changed in another tab
            st.session_state[key] = value
        self._drawn[name] = value
        return value, {"key": key, "on_change": lambda: self._set(name, st.session_state[key])}

    def _text(self, label: str, name: str, default: str = "", kind: str = "text_input", **more: Any) -> str:
        value, tie = self._kept(name, default)
        getattr(st, kind)(label, value, **tie, **more)
        return value

    def _select(self, label: str, name: str, options: list[str], default: str | None, **more: Any) -> Any:
        value, tie = self._kept(name, default)
        options = options if value is None or value in options else [*options, value]
        st.selectbox(label, options, None if value is None else options.index(value), **tie, **more)
        return value

    def _switch(self, label: str, name: str, options: list[str]) -> str:
        value, tie = self._kept(name, options[0])
        st.segmented_control(
            label, options, default=value, required=True, label_visibility="collapsed", **tie
        )
        return value

    def _described(self) -> Callable[[], Answers]:
        with st.container(key="halves", horizontal=True, gap="medium"):
            network, images = st.container(), st.container()
        typed: dict[str, Any] = {}
        with network:
            architecture = self._select(
                "**Architecture**",
                "architecture",
                ARCHITECTURES,
                None,
                placeholder="Choose one, or type a name",
                accept_new_options=True,
                help="A network of torchvision, timm or the Hugging Face Hub, as `torchvision:NAME`, "
                "`timm:NAME` or `hf:NAME`, or the small CIFAR networks `resnet-N` and "
                "`densenet-bc-N`.",
            )
            weights = self._files(
                "weights",
                "Checkpoint",
                [FILE],
                "runs/best.pt",
                "`.pt`, `.pth`, `.ckpt` or `.safetensors`. Without one, the architecture's pretrained "
                f"weights are fetched. If you have no network, choose `{ARCHITECTURES[0]}`.",
            )
            preprocessing = self._preprocessing()
            with st.container(horizontal=True):
                framing = self._select(
                    "**Framing**",
                    "framing",
                    [AUTOMATIC, *FRAMINGS],
                    AUTOMATIC,
                    format_func=FRAMING_TITLES.get,
                    help="For images of other proportions than the network's input. Automatic crops, but "
                    "stretches the whole picture to find defects.",
                )
                typed["framing"] = "" if framing == AUTOMATIC else framing
                typed["white"] = self._text(
                    "**White**",
                    "white",
                    placeholder="Found from your images",
                    help="The value that is white in files deeper than 8 bits, such as 4095 for 12 bits.",
                )
        with images:
            train = self._files("train", "Training images", [FILE, FOLDER], "~/photos", IMAGE_FORMATS)
            if MORE not in st.session_state:
                given = (value for name, value in self._values.items() if name.startswith(OPTIONAL))
                st.session_state[MORE] = any(given)
            with st.expander("Optional: test images, OOD images, names", key=MORE, on_change="rerun"):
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
                typed["unseen"] = self._text(
                    "**Unseen classes**",
                    "unseen",
                    placeholder="tulips, roses",
                    help="Classes of your images to keep out of fitting. They become a near OOD set.",
                )
                typed["classes"] = self._text(
                    "**Class names**, in the network's order",
                    "classes",
                    kind="text_area",
                    placeholder="cat, dog, horse (by default, from the folders)",
                    height=68,
                )
                self._text("**Name** in the picker", "name", max_chars=MAX_NAME)
        return lambda: Answers(
            architecture or "", train(), weights(), test(), ood(), preprocessing(), **typed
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
        with st.container(key=f"source-{name}", gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                st.markdown(f"**{title}**", width="stretch")
                way = self._switch(f"{title} from", f"{name}-way", ways) if len(ways) > 1 else ways[0]
            if way == PATH:
                placeholder = f"A path on this machine, such as {example}"
                path = self._text(
                    title, f"{name}-path", placeholder=placeholder, label_visibility="collapsed"
                )
            else:
                files = self._uploads(title, f"{name}-{way.split()[-1]}", way)
            st.caption(hint)
        return lambda: path if way == PATH else [(file.name, file.getvalue()) for file in files]

    def _uploads(self, title: str, name: str, way: str) -> list[UploadedFile]:
        """An upload box cannot be filled again, so its files are taken out and listed below it."""
        key = f"own-{name}-{st.session_state.setdefault(f'own-{name}-taken', 0)}"

        def take() -> None:
            if arrived := st.session_state[key]:
                files = arrived if isinstance(arrived, list) else [arrived]
                names = {file.name for file in files}
                earlier = self._values.get(name, []) if way == FILES else []
                self._set(name, [file for file in earlier if file.name not in names] + files)
                st.session_state[f"own-{name}-taken"] += 1

        files: list[UploadedFile] = self._values.get(name, [])
        self._drawn[name] = [file.file_id for file in files]
        with st.container(key=f"own-{name}", gap="xxsmall"):
            st.file_uploader(
                title,
                accept_multiple_files={FILE: False, FILES: True, FOLDER: "directory"}[way],  # type: ignore[call-overload]
                key=key,
                on_change=take,
                label_visibility="collapsed",
            )
            if files:
                with st.container(key=f"uploaded-{name}", horizontal=True, vertical_alignment="center"):
                    st.markdown(f":material/attach_file: {words.markdown(_listed(files))}", width="stretch")
                    st.button(
                        "Clear",
                        key=f"clear-{name}",
                        type="tertiary",
                        icon=":material/close:",
                        on_click=self._set,
                        args=(name, []),
                    )
        return files

    def _preprocessing(self) -> Callable[[], dict[str, Any]]:
        with st.container(gap="xxsmall"):
            preset = self._select("**Preprocessing**", "preset", [AUTOMATIC, *PRESETS, OTHER], AUTOMATIC)
            if preset == AUTOMATIC:
                st.caption(
                    "What the library uses for this architecture; CIFAR-10's for `resnet-N` and "
                    "`densenet-bc-N`."
                )
            elif preset in PRESETS:
                ui.caption(describe(PRESETS[preset]))
        if preset != OTHER:
            return lambda: PRESETS.get(preset, {})
        with st.container(horizontal=True):
            texts = {
                "size": self._text("Size", "size", "224", placeholder="224, or height width"),
                "resize": self._text("Resize first to", "resize", placeholder="optional"),
            }
            interpolation = self._select("Interpolation", "interpolation", list(INTERPOLATIONS), "bilinear")
        with st.container(horizontal=True):
            for key, title, usual in (("mean", "Mean", "0"), ("std", "Std", "1")):
                texts[key] = self._text(title, key, usual, help="For pixels in 0 to 1: one number, or three.")
        return lambda: typed_preprocessing(texts) | {"interpolation": interpolation}


def _listed(files: list[UploadedFile]) -> str:
    tops = list(dict.fromkeys(file.name.partition("/")[0] for file in files))
    names = ", ".join(tops[:6]) + (", …" if len(tops) > 6 else "")
    count = f"{words.count(len(files), 'file')}, " if len(files) > 1 else ""
    return f"{names} ({count}{max(sum(file.size for file in files) / 1e6, 0.1):,.1f} MB)"


def describe(settings: dict[str, Any]) -> str:
    """Preprocessing in a sentence."""
    size = settings["size"]
    height, width = (size, size) if isinstance(size, int) else size
    resized = f"Shorter side to {settings['resize']}, centre" if settings.get("resize") else "Resized to"
    if framing := {"stretch": "Stretched", "pad": "Padded"}.get(settings.get("framing", "")):
        resized = f"{framing} to {settings['resize']}, centre" if settings.get("resize") else f"{framing} to"
    white = f"; white {settings['white']:g}" if settings.get("white") else ""
    mean, std = (", ".join(f"{value:.4g}" for value in settings[key]) for key in ("mean", "std"))
    return f"{resized} {height}×{width}{white}; mean {mean}; std {std}."
