"""The form on *Your data*: the images first, and optionally a network."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st
from streamlit.typing import UploadedFile

from malcom.data.preprocessing import INTERPOLATIONS
from malcom.networks.architectures import is_builtin
from malcom.pairs.bare import DEFAULT_BACKBONE
from malcom_dashboard import server, ui, words
from malcom_dashboard.pages.your_data.compute.answers import (
    PRESETS,
    Answers,
    Given,
    typed_preprocessing,
)
from malcom_dashboard.pages.your_data.figures import describe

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
    "Five or more good parts to find defects, or forty or more images to find pictures of something else. "
    "Bring pictures, a folder with or without a subfolder for each class, or a zip or tar of one. `.npz`, "
    "`.npy`, parquet, CIFAR's batches, SVHN's `.mat` and idx files work too."
)
FRAMING_TITLES = {
    AUTOMATIC: AUTOMATIC,
    "crop": "Crop to the centre",
    "stretch": "Stretch",
    "pad": "Pad with borders",
}
MAX_NAME = 80
DESCRIBED, PAIR_FILE = "Fill in a form", "I have a pair file"
FORM, NETWORK, MORE = "own-form", "own-network", "own-more"
"""The keys of the expanders: the whole form, and its two optional parts."""
OPTIONAL = {
    NETWORK: ("architecture", "weights-", "preset", "framing", "white"),
    MORE: ("test-", "ood-", "unseen", "classes", "name"),
}
DEPENDENTS = {"architecture": ("classes",), "weights": ("classes",), "train": ("test-", "ood-", "unseen")}
"""After a fit, a change to the answer on the left empties those on the right: they were for that pair."""


def offer_test_images() -> None:
    """A button that unfolds the form down to its test images."""
    unfold = partial(st.session_state.update, {FORM: True, MORE: True})
    st.button("Add test images", type="primary", icon=":material/add:", on_click=unfold)


class Form:
    """Holds the answers and the uploads, which Streamlit's widgets forget when the page is left."""

    def __init__(self) -> None:
        self.answers: dict[str, Any] = {}
        """What the form showed when it was last drawn. The name is left out: it needs no new check."""
        self.name = ""
        self.pretrained = ""
        """The pretrained network that a check would fetch, if any."""
        self._values: dict[str, Any] = {}
        self._drawn: dict[str, Any] = {}
        self._inherited: set[str] = set()

    def ask(self) -> Callable[[], Answers | Given]:
        """Draw the form. Return a function that reads the answers, and only then copies the uploads."""
        self._drawn, self.pretrained = {}, ""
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
        """Return the answer `name`, and the arguments that tie a widget to it."""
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

    def _optional(self, title: str, key: str) -> ui.Place:
        """An expander that starts open if any answer in it is given."""
        if key not in st.session_state:
            given = (value for name, value in self._values.items() if name.startswith(OPTIONAL[key]))
            st.session_state[key] = any(given)
        return st.expander(f"Optional: {title}", key=key, on_change="rerun")

    def _described(self) -> Callable[[], Answers]:
        train = self._files("train", "Good or normal images", [FILES, FOLDER], "~/photos", IMAGE_FORMATS)
        with self._optional("your own network, and its preprocessing", NETWORK):
            architecture = self._select(
                "**Architecture**",
                "architecture",
                ARCHITECTURES,
                None,
                placeholder=f"Choose one or type a name; by default {DEFAULT_BACKBONE}",
                accept_new_options=True,
                help="A network of torchvision, timm or the Hugging Face Hub, as `torchvision:NAME`, "
                "`timm:NAME` or `hf:NAME`, or the small CIFAR networks `resnet-N` and `densenet-bc-N`.",
            )
            hint = "`.pt`, `.pth`, `.ckpt` or `.safetensors`. Without one, pretrained weights are used."
            weights = self._files("weights", "Checkpoint", [FILE], "runs/best.pt", hint)
            preprocessing = self._preprocessing()
            with st.container(horizontal=True):
                framing = self._select(
                    "**Framing**",
                    "framing",
                    list(FRAMING_TITLES),
                    AUTOMATIC,
                    format_func=FRAMING_TITLES.get,
                    help="For images of other proportions than the network's input. Automatic crops, but "
                    "stretches the whole picture to find defects.",
                )
                hint = "The value that is white in files deeper than 8 bits, such as 4095 for 12 bits."
                white = self._text("**White**", "white", placeholder="Found from your images", help=hint)
        with self._optional("test images, images to flag, names", MORE):
            hint = "More good ones, which the network was not trained on. By default, some are held out."
            test = self._files("test", "Test images", [FILE, FOLDER], "~/photos-test", hint)
            hint = "Images that should be flagged, only to measure the detectors. By default, generated ones."
            ood = self._files("ood", "Faulty or OOD images", [FILE, FOLDER], "~/other-photos", hint)
            hint = "Classes of your images to keep out of fitting. They become a near OOD set."
            unseen = self._text("**Unseen classes**", "unseen", placeholder="tulips, roses", help=hint)
            label, example = "**Class names**, in the network's order", "cat, dog (by default, the folders)"
            classes = self._text(label, "classes", kind="text_area", placeholder=example, height=68)
            self._text("**Name** in the picker", "name", max_chars=MAX_NAME)
        has_checkpoint = self._drawn.get("weights-path") or self._drawn.get("weights-file")
        if not has_checkpoint and not is_builtin(architecture or DEFAULT_BACKBONE):
            self.pretrained = architecture or DEFAULT_BACKBONE
        framing = "" if framing == AUTOMATIC else framing
        more = {"classes": classes, "framing": framing, "white": white, "unseen": unseen}
        return lambda: Answers(architecture or "", train(), weights(), test(), ood(), preprocessing(), **more)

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
                    clear = partial(self._set, name, [])
                    st.button("Clear", f"clear-{name}", on_click=clear, type="tertiary")
        return files

    def _preprocessing(self) -> Callable[[], dict[str, Any]]:
        with st.container(gap="xxsmall"):
            preset = self._select("**Preprocessing**", "preset", [AUTOMATIC, *PRESETS, OTHER], AUTOMATIC)
            if preset == AUTOMATIC:
                st.caption("The architecture's usual one; CIFAR-10's for `resnet-N` and `densenet-bc-N`.")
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
