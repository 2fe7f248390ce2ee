"""Your data: from a folder of normal images to a fitted detector, in three steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.pairs import Pair, saved
from malcom.pairs.marked import with_marks
from malcom.pairs.roles import UnclearRoles
from malcom.scorers.registry import DEFAULT_DETECTOR, DEFECT_DETECTOR
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, navigation, registry, selection, server, ui, visitor, words
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.fitted_files import passes_to_fit
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.your_data import figures, saved_pairs
from malcom_dashboard.pages.your_data.compute import drafts
from malcom_dashboard.pages.your_data.compute.answers import Answers, Given
from malcom_dashboard.pages.your_data.compute.drafts import Draft
from malcom_dashboard.pages.your_data.compute.preview import classifies
from malcom_dashboard.pages.your_data.form import FORM, Form, offer_test_images

HERE: jobs.Page = ("your-data", {})
PURPOSES = {
    DEFAULT_DETECTOR: "Pictures of something else",
    DEFECT_DETECTOR: "Small defects, and where they lie",
}


@dataclass
class Work:
    """A visitor's progress through the steps. It outlasts a reload, and a visit to another page."""

    form: Form = field(default_factory=Form)
    checked: dict[str, Any] | None = None
    """The answers at the last press of Check, until they have been fitted."""
    refusal: str = ""
    unclear: UnclearRoles | None = None
    """Set if the last check could not tell which folders are normal, so that the page asks."""
    failure: str = ""
    """Why the last fit of `draft` failed."""
    draft: Draft | None = None
    checking: jobs.Job[Draft] | None = None
    fitting: jobs.Job[str] | None = None
    revision: int = 0
    """Part of the widgets' keys in step 2, so that they show each new draft's values."""

    @property
    def current(self) -> bool:
        """Whether the form still says what was checked."""
        return self.checked == self.form.answers

    def start_check(self, check: Callable[[Progress], Draft]) -> None:
        """Run `check` as a job, and stop any check that is still running."""
        if self.checking:
            self.checking.stop()
            self.checking.dismiss()
        self.failure = ""
        self.checking = jobs.start(object(), "Checking your images", check, keep=False, page=HERE)

    def discard(self) -> None:
        """Drop the last check and its result. The form stays filled in."""
        self.checked = self.draft = self.unclear = None
        self.refusal = self.failure = ""


def render() -> None:
    """Draw the Your data page."""
    ui.header("your-data")
    if server.settings.read_only:
        advice = "To fit a detector on your images, run `malcom` on your own machine."
        st.info(f"This dashboard is read-only, so it fits no new models. {advice}", icon=":material/lock:")
        label = "Try your pictures on the models here"
        navigation.link("collection", label, {"view": "new"}, icon=":material/photo_library:")
        return
    work: Work = visitor.current().state.setdefault("own-work", Work())
    picked = selection.picked_entry()
    if work.fitting and work.fitting.stopped:
        st.toast("The fit was stopped.", icon=":material/stop_circle:")
        work.fitting = None
    if work.checking and work.checking.stopped:
        work.checking, work.revision = None, work.revision + 1

    # Each part has its place at once, so that waiting for a job in one does not hold up those below it.
    first, second, third, beside, pairs = (st.container() for _ in range(5))
    own = picked if picked.id in registry.own_entries() else None
    with first:
        below_form = _describe(work, has_pair=own is not None)
    with pairs:
        saved_pairs.draw_list()
    draft = work.draft if work.current else None
    done = own if work.checked is None and not work.fitting else None
    with second, st.container(key="step-2", border=True):
        _step(2, "Checked" if done else "Check what the network sees", bool(draft or done))
        if work.draft and not draft:
            st.caption("The form has changed since the last check. Press **Check** again.")
        if work.failure and not draft:
            st.error(words.markdown(f"The fit failed. {work.failure}"), icon=":material/error:")
        step_2 = st.container() if draft else None
    with third, st.container(key="step-3", border=True):
        if not done:
            _step(3, work.fitting.title if work.fitting else "Use the detector", bool(work.fitting))
        step_3 = st.container() if done or work.fitting else None

    if work.draft is None and work.checking:
        with below_form, ui.errors_as_sentences():
            _finish_first_check(work)
    if step_2 and draft:
        with step_2:
            with ui.errors_as_sentences():
                _finish_check(work)
            _review(work, work.draft or draft)
    if step_3:
        with step_3:
            if done:
                _show_pair(done, 3)
            else:
                _finish_fit(work)
    elif own:  # A check that is under way or was abandoned does not hide the picked pair.
        with beside, st.container(key="picked-pair", border=True):
            _show_pair(own, None)


def _show_pair(entry: registry.OfferedPair, number: int | None) -> None:
    heading = st.empty()
    with heading:
        _step(number, entry.name, True)
    with ui.errors_as_sentences():
        saved_pairs.draw_ready(entry, selection.current(check_files=True))
        with heading:
            _step(number, f"{entry.name} is ready", True)


def _describe(work: Work, has_pair: bool) -> ui.Place:
    """Draw step 1. Return the place for the check's progress."""
    if st.session_state.pop("fold-form", False) or FORM not in st.session_state:
        st.session_state[FORM] = not ((work.draft and work.current) or (has_pair and work.checked is None))
    # A new title folds the expander, so the title must not change at Check: a refusal is shown inside.
    title = "Bring other images" if has_pair else "Bring your images"
    with st.expander(f"**1** {title}", key=FORM, on_change="rerun"):
        read = work.form.ask()
        with st.container(horizontal=True, vertical_alignment="center"):
            clicked = st.button("Check", type="primary", icon=":material/fact_check:")
            about = "Tries a small sample. Nothing long starts yet."
            if network := words.markdown(work.form.pretrained):
                about = f"Downloads the pretrained network {network} if need be, and tries a small sample."
            st.caption(about, width="stretch")
        place = st.container()
        if clicked:
            _check(work, read)
        elif work.unclear and work.current:
            with place:
                normal = _ask_for_normal_classes(work.unclear)
            if normal:
                _check(work, read, normal)
                st.rerun()
        if work.refusal and work.current:
            place.error(words.markdown(work.refusal), icon=":material/error:")
    return place


def _ask_for_normal_classes(unclear: UnclearRoles) -> list[str]:
    """Ask which folders are normal. Return the answer as a pair file's `normal`; empty until it is given."""
    with st.container(key="own-question-roles", gap="xsmall"):
        st.markdown(words.markdown(unclear.reason))
        chosen: list[str] = []
        if unclear.classes:
            label = "Normal folders. The others count as faulty, and are not fitted on."
            chosen = st.multiselect(label, unclear.classes, unclear.likely, width=720)
        with st.container(horizontal=True):
            if unclear.classes and st.button("Only these are normal", type="primary", disabled=not chosen):
                return chosen
            return ["*"] if st.button("All are normal") else []


def _check(work: Work, read: Callable[[], Answers | Given], normal: Sequence[str] = ()) -> None:
    work.discard()
    work.checked = work.form.answers
    shared, device = visitor.current().remote, server.settings.device
    work.start_check(
        lambda report: drafts.check(read(), shared=shared, device=device, progress=report, normal=normal)
    )


def _step(number: int | None, title: str, reached: bool) -> None:
    badge = [tag("b", str(number))] if number else []
    st.html(tag("h2.own-step" if reached else "h2.own-step.ahead", badge, title))


def _finish_first_check(work: Work) -> None:
    try:
        _finish_check(work)
    except UnclearRoles as error:
        work.unclear = UnclearRoles(error.reason, error.classes, error.likely)  # without the frames
    except MalcomError as error:
        work.refusal = str(error)
    else:
        st.session_state["fold-form"] = True
    st.rerun()


def _finish_check(work: Work) -> None:
    job = work.checking
    try:
        draft = jobs.wait(job)
    finally:
        if job and job.finished.is_set():  # and not merely interrupted by a rerun
            work.checking, work.revision = None, work.revision + 1
    work.draft = draft or work.draft


def _review(work: Work, draft: Draft) -> None:
    _show_sample(draft)
    _choices(work, draft)
    if work.fitting:
        return
    pair = draft.pair
    if not pair.has_threshold and not _ask_about_training(work, draft):
        return
    if work.failure:
        st.error(words.markdown(f"The fit failed. {work.failure}"), icon=":material/error:")
    full = visitor.current().remote and len(registry.own_entries()) >= registry.MAX_OWN
    label = "Fit the detector" if pair.has_threshold else "Fit without verdicts"
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button(
            "Try again" if work.failure else label,
            type="primary" if pair.has_threshold else "secondary",
            icon=":material/play_arrow:",
            disabled=full or draft.needs_purpose,
        ):
            _start_fit(work, draft)
            st.rerun()
        estimate = words.duration(draft.preview.seconds_per_image * passes_to_fit(pair))
        about = f"It should take {estimate}, going by the sample."
        if full:
            about = f"A visitor can hold {registry.MAX_OWN} pairs here. Remove one below to fit another."
        elif draft.needs_purpose:
            about = "First choose, above, what the detector should find."
        st.caption(about, width="stretch")
        st.button("Discard", type="tertiary", icon=":material/close:", on_click=work.discard)


def _show_sample(draft: Draft) -> None:
    """Draw a few images as the network sees them, the table of roles, the accuracy and any notes."""
    pair, normal = draft.pair, "good" if draft.pair.sets.finds_defects else "normal"
    with st.container(gap="xxsmall"):
        st.html(figures.sample_pictures(draft))
        shown = f"Some {'test' if 'test' in pair.roles.normal else normal} images"
        if classifies(pair):
            nearest = "their nearest classes, since the network has no head"
            shown += ", over " + (nearest if pair.headless else "the network's predictions")
        whole = "Each is judged whole, at its own size." * pair.sets.leaves_one_out
        ui.caption(f"{shown}. {whole or figures.describe(pair.preprocessing.to_dict())}")
    with st.container(width=640):
        ledger(figures.counts_table(pair), key="counts")
    if planned := figures.planned_facts(draft):
        st.html(figures.facts(planned))
    ui.caption(
        "Only a sample has been read. These counts may change in the fit, which skips unreadable files and "
        "keeps near copies of an image together."
    )
    for fault in draft.preview.faults:
        st.warning(words.markdown(fault), icon=":material/warning:")
    if remarks := list(dict.fromkeys([*draft.warnings, *pair.notes()])):
        st.html(tag("ul.own-notes", (tag("li", note) for note in remarks)))


def _ask_about_training(work: Work, draft: Draft) -> bool:
    """Ask whether the network was trained on the images. Return whether that has been answered."""

    def answer(saw_train: bool) -> None:
        work.start_check(lambda report: drafts.with_training_answer(draft, saw_train, report))

    answered = bool(draft.file.network_saw_train)
    with st.container(key="own-question", gap="xsmall"):
        if answered:
            st.markdown(
                f"**Verdicts need at least {2 * LEAST_CALIBRATION} normal images that the network was not "
                "trained on.** Add them as test images in step 1. Without them you get only scores."
            )
            offer_test_images()
        else:
            st.markdown(
                "**Was the network trained on these images?** They have the network's classes. A threshold "
                "set on a network's own training images would flag too many new ones."
            )
            with st.container(horizontal=True):
                st.button("Yes, it was trained on them", on_click=answer, args=(True,))
                st.button("No, it never saw them", on_click=answer, args=(False,))
    return answered


def _choices(work: Work, draft: Draft) -> None:
    labels = {it.name: f"{it.name} · {it.channels}×{it.height}×{it.width}" for it in draft.preview.all_layers}
    taps, size, purpose = (f"own-{name}-{work.revision}" for name in ("taps", "fit-size", "purpose"))

    def changed() -> None:
        layers, fit_size, detector = (st.session_state[key] for key in (taps, size, purpose))
        work.start_check(lambda report: drafts.revise(draft, layers, fit_size, report, detector))

    chosen = draft.pair.default_detector
    names = list(dict.fromkeys([*PURPOSES, chosen]))
    tied: dict[str, Any] = {"on_change": changed, "disabled": bool(work.fitting)}
    st.radio(
        "What the detector should find",
        names,
        None if draft.needs_purpose else names.index(chosen),
        format_func=lambda name: PURPOSES.get(name, "What the pair file names"),
        key=purpose,
        captions=[words.markdown(look.line(name).title) for name in names],
        horizontal=True,
        **tied,
    )
    if chosen == DEFECT_DETECTOR and draft.preview.kept_share < 1:
        st.caption(
            f":material/crop: The crop leaves {1 - draft.preview.kept_share:.0%} of a picture unjudged. To "
            "find defects at the edges too, set **Framing** to *Automatic* in step 1."
        )
    with st.container(key="own-choices", horizontal=True):
        label, read = "Layers whose feature maps are read", [layer.name for layer in draft.pair.layers]
        hint = "As channels × height × width. Type to find a layer, or clear them all for the automatic ones."
        st.multiselect(label, list(labels), read, labels.__getitem__, key=taps, help=hint, wrap=True, **tied)
        hint = "A sample of the normal images is quicker to fit on."
        box: dict[str, Any] = {"step": 100, "placeholder": "all images", "help": hint, "width": 170}
        st.number_input("Fit on at most", 2, value=draft.file.fit_size, key=size, **box, **tied)


def _start_fit(work: Work, draft: Draft) -> None:
    """Fit and save in one job, so that the pair is saved even if no tab is open when the fit ends."""
    owner, checked, first_name = visitor.current(), work.checked, work.form.name
    work.failure = ""

    def fit_and_keep(report: Progress) -> str:
        # The files may have changed since the check.
        pair = with_marks(Pair(draft.pair.definition, draft.pair.settings), draft.pair.sets.marks)
        fitted = drafts.fit(replace(draft, pair=pair), report)
        report("Saving", 0, 0)
        name = work.form.name if work.form.answers == checked else first_name  # it may have been typed since
        file = replace(draft.file, name=name or draft.file.name)
        id_ = None
        if not owner.remote:
            try:
                id_ = saved.save(file, draft.uploads.path, report, fitted.fit)
            except jobs.Stopped:
                raise
            except MalcomError as error:
                notes.warn(f"{error} It lasts until the dashboard stops, so download its files now.")
        id_ = id_ or saved_pairs.hold(owner, pair, replace(fitted, file=file))
        if work.form.name == name:
            work.form.forget_name()
        work.form.note_fit(checked or {})
        if work.draft is draft:
            work.discard()
        return id_

    title = f"Fitting {first_name or draft.file.name}"
    work.fitting = jobs.start(object(), title, fit_and_keep, keep=False, page=HERE)


def _finish_fit(work: Work) -> None:
    job = work.fitting
    try:
        id_ = jobs.wait(job)
    except ui.Halt:
        raise
    except Exception as error:
        work.fitting, work.failure = None, ui.sentence(error)
        st.rerun()  # to show it where the button was
    work.fitting = None
    for warning in job.warnings if job else ():  # the rerun would clear them from the page
        st.toast(words.markdown(warning), icon=":material/warning:", duration="infinite")
    if id_ in registry.own_entries():
        saved_pairs.pick(id_)
    st.rerun()
