"""The map, and beside it a grid of the selected images, or one image with its nearest."""

import math
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from malcom.analysis.appearance.usual import usual_among
from malcom.analysis.thumbnails import PHOTOGRAPH_SIDE
from malcom.collection.neighbours import nearest
from malcom.collection.projection import Projection, project
from malcom.pairs import judging
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom_dashboard import look, navigation, ui, uploads, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.markup import Content, tag
from malcom_dashboard.pages.collection import compute, corrections, figures
from malcom_dashboard.pages.collection.compute import EMBEDDING, FINDINGS, TNCD, Shown
from malcom_dashboard.pages.collection.map import image_map, inside
from malcom_dashboard.pages.collection.new import images as new_images
from malcom_dashboard.pages.collection.opened import OF_A_SELECTION, Opened
from malcom_dashboard.shared import reasons, verdicts

NEAREST = 10
PHOTOGRAPHS_A_PAGE, SMALL_IMAGES_A_PAGE = 25, 56


def render(opened: Opened) -> None:
    """Draw the choices of colour and features, the map and the grid."""
    picked = opened.picked
    with st.container(key="browse"):
        left, right = st.container(key="map-side", gap="xsmall"), st.container(key="grid-side", gap="xsmall")
    with left.container(key="map-choices", horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        by = url.select("Colour by", "colour", _colourings(opened))
        detector = verdicts.pick_detector(picked, "Detector") if by == "score" else ""
        hint = "Images lie close together if these features of theirs are alike. Long distances mean little."
        source = url.select("Drawn from", "from", _sources(opened), help=hint)
        offered, placed = {"": "None"} | new_images.on_offer(picked), ""
        if opened.entry.images is None or uploads.SET in offered or url.get("with"):
            placed = url.select("New images", "with", offered, clears=OF_A_SELECTION)
    shown, kinds, left = Shown(opened.collection), [], left.container(gap=None)
    with left.container(gap=None):
        if placed:
            shown = Shown(opened.collection, new := new_images.named(picked, placed))
            kinds = [shown.new_rows[kind] for kind in new_images.kinds(new_images.judge(picked), new.table)]
        title, selected = _selected(opened, shown, kinds)
    readable = np.union1d(opened.collection.table().indices, shown.new_rows)
    if (row := url.get_int("row", 0, len(shown.frame))) is not None and row not in readable:
        row = None
    with right:  # first, since a new map takes a while
        if row is not None:
            _one_image(opened, shown, row, title)
        else:
            _grid(opened, shown, title, selected if title else compute.mixed(readable))
    with left.container(gap=None):
        rows, points = _points(opened, shown, source)
        colour, remark = _colour(opened, shown, by, detector, kinds)
    with left:
        places = np.flatnonzero(rows == row)

        def lassoed(_: np.ndarray, outline: np.ndarray) -> None:
            url.update(**dict.fromkeys(OF_A_SELECTION) | {"lasso": compute.lasso_text(source, outline)})

        image_map(
            points,
            lambda some: shown.pixels(rows[some]),
            key="map",
            colour=colour.reindex(rows),
            names=shown.frame["name"].iloc[rows].tolist(),
            palette=figures.set_colours(shown.frame) if by == "set" else None,
            selected=np.flatnonzero(np.isin(rows, selected)),
            current=places[0] if len(places) else None,
            marked=np.flatnonzero(np.isin(rows, np.concatenate([[-1], *kinds]))),
            on_lasso=lassoed,
            on_pick=lambda place: url.update(row=rows[place]),
        )
        remark += " A ring marks each new image that is flagged." * bool(kinds)
        if lacking := len(readable) - len(rows):
            remark += f" Not on this map: {words.count(lacking, 'image')} outside the pair's sets."
        if remark:
            ui.caption(remark)


def _colourings(opened: Opened) -> dict[str, str]:
    """The first one is the default."""
    frame = opened.collection.frame
    offered = {
        "set": ("Set", frame["ood"].any() or url.get("with")),
        "class": ("Class", opened.collection.classes),
        "finding": ("Finding", True),
        "kind": ("Kind of new image", url.get("with")),
        "prediction": ("Prediction", opened.collection.classes or not opened.picked.pair.headless),
        "score": ("A detector's score", True),
        "mark": ("Mark", True),
    }
    more = {"set": "Set"} if frame["set"].nunique() > 1 else {}
    return {name: title for name, (title, applies) in offered.items() if applies} | more


def _sources(opened: Opened) -> dict[str, str]:
    layers = {name: f"Means of {name}" for name in opened.collection.table().layer_names}
    return {EMBEDDING: "The embedding"} | layers | {TNCD: "tNCD (compression)"}


def _points(opened: Opened, shown: Shown, source: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are on the map of the features `source`, and their points (n, 2)."""
    collection, picked = opened.collection, opened.picked

    def draw(progress: Progress) -> tuple[np.ndarray, Projection]:
        if source != TNCD:
            return collection.table().indices, project(compute.features(collection.table(), source), progress)
        tables = {name: compute.features(picked.pair.features(name), TNCD) for name in sets}
        rows, features = compute.by_row(collection, picked.pair, tables)
        return rows, project(features, progress)

    if source == TNCD:  # Only the pair's own pass compresses.
        picked.prepare(*(sets := compute.sets_in(collection, picked.pair)))
    rows, projection = (picked if source == TNCD else opened).computed(
        ("map", source), "Drawing the map", draw
    )
    if (added := shown.added) is None:
        return rows, projection.points
    features = compute.features(added, source)
    key = ("placed", source, digest(features))
    placed = picked.computed(key, "Placing the new images", partial(projection.place, features))
    return np.concatenate([rows, added.indices]), np.concatenate([projection.points, placed])


def _colour(
    opened: Opened, shown: Shown, by: str, detector: str, kinds: list[np.ndarray]
) -> tuple[pd.Series, str]:
    """The values to colour by, by row, and any remark on them."""
    collection, picked, frame, remark = opened.collection, opened.picked, shown.frame, ""
    match by:
        case "set":
            colour = frame["set"].astype(pd.CategoricalDtype(frame["set"].unique()))
        case "class":
            colour = corrections.labels(opened)
        case "finding":
            worst = opened.found.drop_duplicates("row").set_index("row")["kind"]
            listed = worst.combine_first(opened.report["findings"].str.partition(";")[0])
            colour = listed.map(FINDINGS).astype(pd.CategoricalDtype(list(FINDINGS.values())))
            colour = colour.cat.remove_unused_categories()
        case "kind":
            colour = compute.kind_names(kinds, frame.index)
        case "mark":
            colour = pd.Series(opened.marks)
        case "prediction":
            picked.prepare()
            colour = picked.remember("predictions", partial(compute.predictions, collection, picked.pair))
            remark = "The network's classes say nothing about these images." * colour.empty
        case _:
            picked.prepare(*(sets := compute.sets_in(collection, picked.pair)))
            picked.require([detector], *sets[1:])
            work = partial(compute.scores, collection, picked.pair, detector)
            colour = picked.computed(("scores by row", detector), "Scoring", work)
            if added := shown.added:
                colour = pd.concat(
                    [colour, pd.Series(judging.calibrated(picked.pair, detector).score(added), added.indices)]
                )
            remark = "Higher is more unusual. No image is scored by a fit that saw it"
            remark += "; those without a score are grey." if colour.count() < len(frame) else "."
            return colour.rename(look.line(detector).title), remark
    return colour.rename(None), remark


def _selected(opened: Opened, shown: Shown, kinds: list[np.ndarray]) -> tuple[str, np.ndarray]:
    """What the URL selects, in words ("" for nothing), and those rows."""
    source, outline = compute.read_lasso(url.get("lasso")[: url.MAX_TEXT])
    if source in _sources(opened):
        rows, points = _points(opened, shown, source)
        return "In the lasso", compute.mixed(rows[inside(points, outline)])
    if (name := url.get("select")) in FINDINGS:
        return "Spare copies" if name == "copy" else FINDINGS[name], compute.at_fault(opened.report, name)
    named = {f"kind-{number}": (f"Kind {number}", kind) for number, kind in enumerate(kinds, 1)}
    named["new"] = ("New", shown.new_rows)
    title, rows = (named | corrections.selections(opened, shown)).get(name, ("", shown.new_rows[:0]))
    return title * bool(len(rows)), rows


def _grid(opened: Opened, shown: Shown, title: str, rows: np.ndarray) -> None:
    height, width = opened.collection.preprocessing.size
    size = PHOTOGRAPHS_A_PAGE if max(height, width) > PHOTOGRAPH_SIDE else SMALL_IMAGES_A_PAGE
    page = url.get_int("page", 1, pages := math.ceil(len(rows) / size)) or 1
    with st.container(key="grid-title", horizontal=True, vertical_alignment="center", gap="xsmall"):
        count = words.count(len(rows), "image")
        st.html(tag("h3", f"{title}: {count}" if title else f"All {count}"))
        if title:
            corrections.offer_selection(opened, shown, rows)
            st.button(
                "Clear",
                icon=":material/close:",
                type="tertiary",
                on_click=partial(url.update, **dict.fromkeys(OF_A_SELECTION)),
            )
    if title and len(rows):
        corrections.mark_bar(opened, shown, rows)
    _gallery(opened, shown, rows[(page - 1) * size : page * size], "grid", size == PHOTOGRAPHS_A_PAGE)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        where = f"Page {page:,} of {pages:,}. " * (pages > 1)
        st.caption(f"{where}An orange corner marks a finding.", width="stretch")
        if pages > 1:
            ui.page_buttons("", page, pages, lambda to: url.update(page=to))


def _gallery(opened: Opened, shown: Shown, rows: np.ndarray, key: str, is_large: bool = True) -> None:
    if not len(rows):
        return
    about = shown.frame.iloc[rows]
    marks = corrections.marks_of(opened, shown, rows)
    labels = about["label"].where(~about["ood"], about["set"]).replace(compute.YOURS, "new")
    captions = [f"✎ {mark}" if mark else label for mark, label in zip(marks, labels, strict=True)]
    gallery(
        shown.thumbnails(rows),
        rows.tolist(),
        key=key,
        label="Images",
        titles=about["name"].tolist(),
        captions=captions if any(captions) else None,
        marked=opened.report["findings"].reindex(rows, fill_value="").ne("").to_numpy(),
        size=76 if is_large else 52,
        on_pick=lambda row: url.update(row=row),
    )


def _one_image(opened: Opened, shown: Shown, row: int, selection_title: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        back = "Back to the selection" if selection_title else "Back to all images"
        st.button(back, icon=":material/arrow_back:", type="tertiary", on_click=lambda: url.update(row=None))
        inspects = st.button("Open in Inspect", icon=":material/frame_inspect:")
    if inspects:
        _inspect(opened, shown, row)
    rows, own = np.array([row]), opened.found[opened.found["row"] == row]
    remarks = [f"{FINDINGS[kind]}: {text}" for kind, text in zip(own["kind"], own["text"], strict=True)]
    if "copy" in opened.report["findings"].get(row, "") and "copy" not in own["kind"].array:
        remarks.append("It is a near copy of another image.")
    mark = corrections.marks_of(opened, shown, rows)[0]
    image = shown.pixels(rows)[0]
    st.html(figures.image_card(image, shown.frame.iloc[row], mark, [*remarks, _looks(opened, image)]))
    corrections.mark_bar(opened, shown, rows)
    st.html(tag("h3", "The nearest images"))
    added = shown.added
    like = added.embedding[added.indices == row][0] if added and row >= len(opened.collection) else row
    _gallery(opened, shown, nearest(opened.collection, like, NEAREST), "nearest")


def _looks(opened: Opened, image: np.ndarray) -> Content:
    """What is visibly unusual in `image`. Normal here are the images with no finding that are not OOD."""
    collection, report = opened.collection, opened.report
    rows = np.intersect1d(report.index[report["findings"] == ""], np.flatnonzero(~collection.frame["ood"]))
    if not len(rows):
        return ""
    work = partial(usual_among, collection.images.take(rows), collection.preprocessing)
    usual = opened.computed("usual looks", "Measuring normal images", work)
    return tag("b", usual.describe(image[None])[0].sentence, data_role="reason", title=reasons.ABOUT)


def _inspect(opened: Opened, shown: Shown, row: int) -> None:
    """Inspect knows an image by its place in one of the pair's sets, and any other as the visitor's own."""
    picked, collection = opened.picked, opened.collection
    go = partial(navigation.go, "inspect", detector=url.get("detector") or None)
    if origin := shown.origin(row):
        go(set=uploads.SET, image=origin[0].id(origin[1]))
    if row >= len(collection):
        go(set=shown.frame["set"][row], image=row - len(collection))
    picked.prepare()
    for name in compute.sets_in(collection, picked.pair):
        for index in np.flatnonzero(collection.rows_of(picked.pair.images(name)) == row):
            go(set=name, image=index, **({"ood": name} if name in picked.ood_sets else {}))
    uploads.tray().add(collection.images.take([row]))
    go(set=uploads.SET, image=uploads.tray().drops[0].id(0))
