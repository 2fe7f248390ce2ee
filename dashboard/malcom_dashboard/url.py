"""The URL holds the view. Widgets here show what it says, and write to it when they are changed.

Streamlit's own `bind="query-params"` writes labels rather than ids, and forbids other code (a
gallery, a link) to set a bound parameter.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

T = TypeVar("T")
Options = Mapping[T, str] | Sequence[T]
"""Ids, or ids with their labels."""
Number = TypeVar("Number", int, float)

MAX_TEXT = 2000  # browsers and servers refuse URLs that are much longer


def get(name: str, default: str = "") -> str:
    """Return the URL's parameter `name`, or `default`."""
    return st.query_params.get(name, default)


def get_int(name: str, low: int, high: int) -> int | None:
    """The parameter, if it is a whole number from `low` to `high`, both included."""
    return _in_range(name, int, low, high)


def _in_range(name: str, kind: type[Number], low: Number, high: Number) -> Number | None:
    try:
        value = kind(get(name))
    except ValueError:
        return None
    return value if low <= value <= high else None


def get_choice(name: str, options: Iterable[T], default: T) -> T:
    """Return the one of `options` that the parameter `name` spells, or `default`."""
    text = st.query_params.get(name)
    return next((option for option in options if str(option) == text), default)


def update(**values: object) -> None:
    """Set parameters, as one step of the browser's history. None removes one; a list repeats it."""
    # After two quick clicks, the second one's request still carries the URL from before the first.
    view = st.session_state.get("parameters", _view()) | values
    after = st.session_state["parameters"] = {
        name: texts for name, value in view.items() if (texts := _texts(value))
    }
    if after != _view():
        st.query_params.from_dict(after)


def follow_browser() -> None:
    """Take the URL of this run as the one that `update` changes. The shell calls it first."""
    st.session_state["parameters"] = _view()


def _view() -> dict[str, Any]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def drop(notice: str, *names: str) -> None:
    """Remove URL parameters that cannot be applied. `notices` gives the reason until the URL changes."""
    earlier = notices()
    update(**dict.fromkeys(names))
    st.session_state["link notices"] = (st.query_params.to_dict(), [*earlier, notice])


def notices() -> list[str]:
    """A sentence for each URL parameter that could not be applied to this view."""
    view, texts = st.session_state.get("link notices", (None, []))
    if view == st.query_params.to_dict():
        return texts
    st.session_state.pop("link notices", None)
    return []


def _texts(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(item) for item in value] or [""]
    if isinstance(value, bool):
        return [str(int(value))]
    return [] if value is None else [str(value)]


def _bound(name: str, value: object, **others: object) -> dict[str, Any]:
    """The arguments that tie a widget, now showing `value`, to a parameter. A change sets `others` too."""
    key = f"url-{name}"
    if key in st.session_state and st.session_state[key] != value:
        st.session_state[key] = value

    def write() -> None:
        update(**others | {name: st.session_state[key]})

    return {"key": key, "on_change": write}


def select(
    label: str,
    name: str,
    options: Options[T],
    default: T | None = None,
    *,
    kind: str = "selectbox",
    clears: Sequence[str] = (),
    pins: Mapping[str, object] = {},
    **more: Any,
) -> T:
    """One of `options`, by default the first.

    `kind` is "selectbox", "radio", "segmented_control" or "pills".
    A change removes the parameters in `clears`, and sets those in `pins`.
    """
    ids = list(options)
    value = get_choice(name, ids, default if default is not None and default in ids else ids[0])
    initial: dict[str, Any] = {"default": value, "required": True, "wrap": more.pop("wrap", True)}
    if kind in ("selectbox", "radio"):
        initial = {"index": ids.index(value)}
    widget, bound = getattr(st, kind), _bound(name, value, **dict.fromkeys(clears), **pins)
    widget(label, ids, format_func=_labeller(options), **initial, **bound, **more)
    return value


def multiselect(
    label: str, name: str, options: Options[T], default: Sequence[T] = (), *, kind: str = "pills", **more: Any
) -> list[T]:
    """Any of `options`, in their order. `kind` is "pills", "segmented_control" or "multiselect"."""
    ids, texts = list(options), st.query_params.get_all(name)
    values = [id_ for id_ in ids if str(id_) in texts]
    if not values and texts != [""]:
        values = [id_ for id_ in ids if id_ in default]
    if kind != "multiselect":
        more["selection_mode"] = "multi"
    widget = getattr(st, kind)
    widget(label, ids, default=values, format_func=_labeller(options), **_bound(name, values), **more)
    return values


def _labeller(options: Options[T]) -> Callable[[T], str]:
    """Streamlit tells options apart by their labels, so repeated ones get a number."""
    labels: dict[T, str] = {}
    taken: set[str] = set()
    for id_ in options:
        label = plain = options[id_] if isinstance(options, Mapping) else str(id_)
        number = 1
        while label in taken:
            number += 1
            label = f"{plain} ({number})"
        labels[id_] = label
        taken.add(label)
    return lambda id_: labels.get(id_, str(id_))


def number(
    label: str, name: str, low: Number, high: Number, default: Number, *, kind: str = "slider", **more: Any
) -> Number:
    """A number of the type of `default`. `kind` is "slider" or "number_input"."""
    asked = _in_range(name, type(default), low, high)
    value = default if asked is None else asked
    getattr(st, kind)(label, low, high, value, **_bound(name, value), **more)
    return value


def toggle(label: str, name: str) -> bool:
    """Draw a switch called `label` for the parameter `name`, and return whether it is on."""
    value = get(name) == "1"
    st.toggle(label, value, **_bound(name, value))
    return value


def text(label: str, name: str, **more: Any) -> str:
    """Draw a text box called `label` for the parameter `name`, and return its text."""
    value = get(name)[:MAX_TEXT]
    st.text_input(label, value, max_chars=MAX_TEXT, **_bound(name, value), **more)
    return value
