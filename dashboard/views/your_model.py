"""Your model: from a checkpoint and a folder to a fitted detector, in three steps."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import streamlit as st

from dashboard import jobs, navigation, pixels, registry, selection, server, ui, url, words
from dashboard.bringing import drafts
from dashboard.bringing.drafts import Draft, Takeaway
from dashboard.views.your_model_form import Form, describe
from malcom.detectors import DEFAULT_DETECTOR
from malcom.pairs import Pair
from malcom.pairs.preview import passes_to_fit
from malcom.progress import Progress

STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
FORM = "own-form"

_takeaways: "WeakKeyDictionary[Pair, Takeaway]" = WeakKeyDictionary()


@dataclass
class Work:
    """Where a visitor stands. Jobs are held here, so that they are found again after a visit elsewhere."""

    draft: Draft | None = None
    checking: jobs.Job[Draft] | None = None
    fitting: jobs.Job[Takeaway] | None = None
    revision: int = 0

    def forget(self) -> None:
        """The form has changed, so what was made of it no longer holds."""
        for job in (self.checking, self.fitting):
            if job:
                job.cancelled = True
        self.draft = self.checking = self.fitting = None

    def start_check(self, check: Callable[[Progress], Draft]) -> None:
        self.checking = jobs.start(object(), "Checking", check, keep=False)


def render() -> None:
    st.html(f"<style>{STYLE}</style>")
    ui.title("Your model", "From your own network and a folder of images to a detector, in three steps.")
    if server.settings.read_only:
        st.info(
            "This dashboard is read-only, so it fits no new models. To fit yours, run `malcom` on your own "
            "machine.",
            icon=":material/lock:",
        )
        navigation.link(
            "try", "Try your own pictures on the models here", icon=":material/add_photo_alternate:"
        )
        return
    work: Work = st.session_state.setdefault("own-work", Work())
    source = selection.picked_entry().source
    takeaway = None if isinstance(source, str) else _takeaways.get(source)

    if st.session_state.pop("fold-form", False) or FORM not in st.session_state:
        st.session_state[FORM] = not (work.draft or takeaway)
    title = (
        "Describe another network" if takeaway and not work.draft else "Describe the network and its images"
    )
    with st.expander(f"**1** {title}", key=FORM, on_change="rerun"):
        read = Form(work.forget).ask()
        with st.container(horizontal=True, vertical_alignment="center"):
            clicked = st.button("Check", type="primary", icon=":material/fact_check:")
            st.caption("Tries a small sample. Nothing long starts yet.", width="stretch")
        with ui.errors_as_sentences():
            if clicked:
                work.forget()
                request, settings = read(), server.settings
                shared, device = settings.exposed, settings.device
                work.start_check(
                    lambda report: drafts.check(request, shared=shared, device=device, progress=report)
                )
            if work.draft is None and _finish_check(work):
                st.session_state["fold-form"] = True
                st.rerun()

    done = takeaway if work.draft is None else None
    with st.container(key="step-2", border=True):
        _step(2, "Checked" if done else "Check what the network sees", bool(work.draft or done))
        if work.draft:
            with ui.errors_as_sentences():
                _finish_check(work)
            _review(work, work.draft)
    with st.container(key="step-3", border=True):
        _step(3, f"{done.file.name} is ready" if done else "Use the detector", done is not None)
        if done:
            _ready(done)


def _step(number: int, title: str, reached: bool) -> None:
    st.html(f'<h2 class="own-step{" ahead" * (not reached)}"><b>{number}</b>{html.escape(title)}</h2>')


def _finish_check(work: Work) -> bool:
    job = work.checking
    try:
        draft = jobs.wait(job)
    finally:
        if job and job.finished.is_set():  # and not merely interrupted by a rerun
            work.checking, work.revision = None, work.revision + 1
    work.draft = draft or work.draft
    return draft is not None


def _review(work: Work, draft: Draft) -> None:
    pair, seen = draft.pair, draft.preview
    tiles, crisp = [], "crisp" if max(pair.preprocessing.size) < 100 else ""
    for image, name, guess, label in zip(
        pixels.shrink(seen.pixels, 128), seen.names, seen.predictions, seen.labels, strict=True
    ):
        said = html.escape(pair.classes[guess])
        mark = "" if label < 0 else "✓ " if label == guess else "✗ "
        truth = f", but is {html.escape(pair.classes[label])}" if mark == "✗ " else ""
        about = f"{html.escape(name)} is taken for {said}{truth}"
        tiles.append(
            f'<figure title="{about}"><img class="{crisp}" alt="{about}" src="{pixels.png_url(image)}">'
            f'<figcaption class="{"wrong" * bool(truth)}">{mark}{said}</figcaption></figure>'
        )
    with st.container(gap="xxsmall"):
        st.html(f'<div class="own-sample">{"".join(tiles)}</div>')
        ui.caption(f"Test images over the network's guesses. {describe(pair.preprocessing.to_dict())}")

    counts = {name: f"{len(pair.images(name)):,}" for name in registry.CORE_SETS}
    accuracy = f"Accuracy on {seen.judged:,} images" if seen.judged else "Accuracy"
    _facts(
        {
            accuracy: "no labels" if seen.accuracy is None else f"{seen.accuracy:.1%}",
            "Classes": f"{pair.class_count:,}",
            "Fitting images": counts["train"],
            "Calibration images": counts["calibration"],
            "Test images": counts["test"],
        }
    )
    for fault in seen.faults:
        st.warning(words.markdown(fault), icon=":material/warning:")
    if notes := list(dict.fromkeys([*draft.warnings, *pair.notes()])):
        st.html(f'<ul class="own-notes">{"".join(f"<li>{html.escape(note)}</li>" for note in notes)}</ul>')
    _choices(work, draft)

    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button(
            "Fit the detector", type="primary", icon=":material/play_arrow:", disabled=bool(work.fitting)
        ):
            work.fitting = jobs.start(
                object(), "Fitting", lambda report: drafts.fit(draft, report), keep=False
            )
            st.rerun()
        if work.fitting:
            st.button("Stop", icon=":material/stop:", on_click=_stop, args=(work,))
        else:
            estimate = words.duration(seen.seconds_per_image * passes_to_fit(pair))
            st.caption(f"It should take {estimate}, going by the sample.", width="stretch")
    _finish_fit(work, draft)


def _choices(work: Work, draft: Draft) -> None:
    labels = {it.name: f"{it.name} · {it.channels}×{it.height}×{it.width}" for it in draft.preview.all_layers}
    taps, size = f"own-taps-{work.revision}", f"own-fit-size-{work.revision}"

    def changed() -> None:
        layers, fit_size = st.session_state[taps], st.session_state[size]
        work.start_check(lambda report: drafts.revise(draft, layers, fit_size, report))

    with st.container(key="own-choices", horizontal=True):
        st.multiselect(
            "Taps: the layers whose feature maps are read",
            list(labels),
            [layer.name for layer in draft.pair.layers],
            format_func=labels.__getitem__,
            help="Each is shown with its channels × height × width. Type to find a layer by name, or "
            "clear them all for the automatic ones.",
            wrap=True,
            key=taps,
            on_change=changed,
            disabled=bool(work.fitting),
        )
        st.number_input(
            "Fit on at most",
            min_value=2,
            value=draft.file.fit_size,
            step=100,
            placeholder="all images",
            help="A sample of the training images is quicker to fit on.",
            width=170,
            key=size,
            on_change=changed,
            disabled=bool(work.fitting),
        )


def _stop(work: Work) -> None:
    if work.fitting:
        work.fitting.cancelled, work.fitting = True, None


def _finish_fit(work: Work, draft: Draft) -> None:
    job = work.fitting
    try:
        takeaway = jobs.wait(job)
    except Exception:
        work.fitting = None
        raise
    if takeaway:
        _takeaways[draft.pair] = takeaway
        work.forget()
        url.update(**dict.fromkeys([*selection.OF_A_PAIR, "ood"]), pair=registry.add_own(draft.pair))
        st.rerun()


def _facts(facts: dict[str, str]) -> None:
    items = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in facts.items())
    st.html(f'<dl class="own-facts">{items}</dl>')


def _ready(done: Takeaway) -> None:
    picked = selection.current()
    picked.prepare()
    pair, accuracy = picked.pair, picked.pair.accuracy()
    flagged = pair.p_values(DEFAULT_DETECTOR, "test") <= words.FALSE_ALARM_RATE
    _facts(
        {
            "Test accuracy": "no labels" if accuracy is None else f"{accuracy:.1%}",
            f"False alarms, aiming at {words.FALSE_ALARM_RATE:.0%}": f"{flagged.sum():,} of {len(flagged):,}",
            "Fitted on": words.count(len(pair.features("train")), "image"),
        }
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Try an image", type="primary", icon=":material/add_photo_alternate:"):
            navigation.go("try")
        if st.button("Inspect", icon=":material/frame_inspect:"):
            navigation.go("inspect")
        until = "you close or reload this tab" if server.settings.exposed else "the dashboard stops"
        st.caption(f"It is picked in the sidebar, for you alone, until {until}.", width="stretch")

    toml, saved = f"{done.stem}.toml", f"{done.stem}.detector.safetensors"
    needs = f"Save it beside {', '.join(done.uploaded)}." if done.uploaded else "It can lie in any folder."
    weights = done.file.weights
    with st.container(key="halves-ready", horizontal=True, gap="medium"):
        with st.container(gap="xsmall"):
            label = f"Detector ({max(len(done.detector) / 1e6, 0.1):,.1f} MB)"
            _download(label, saved, done.detector)
            beside = f" Save it beside {Path(weights).name}." if weights in done.uploaded else ""
            ui.caption(f"Gives verdicts without the dashboard or the training images.{beside}")
            st.code(f"malcom score {saved} PICTURES", language=None, wrap_lines=True)
        with st.container(gap="xsmall"):
            _download("Pair file", toml, done.file.to_toml().encode(errors="replace"))
            ui.caption(f"Opens this pair again, with every page. {needs}")
            st.code(f"malcom {toml}", language=None, wrap_lines=True)


def _download(label: str, name: str, content: bytes) -> None:
    # A callable, so that the content gets an address only once its owner has clicked.
    st.download_button(label, lambda: content, name, icon=":material/download:", on_click="ignore")
