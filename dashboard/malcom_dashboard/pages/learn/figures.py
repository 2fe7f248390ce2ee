"""Figures for a slide, as markup. They stretch to fill their room; their type keeps the slide's size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from malcom_dashboard import look, pixels
from malcom_dashboard.markup import Content, Html, join, tag

MAX_PICTURE_SIDE = 256
_UNITS = 1000


def prose(template: str, *values: Content) -> Html:
    """Return a lesson's own markup, with `values` in place of each `{}`. Pass a user's names as `values`."""
    return Html(template.format(*map(join, values)))


def ink(colour: str) -> str:
    """Return the CSS for readable text on a background of `colour`."""
    red, green, blue = look.rgb(colour)
    return f"background:{colour};color:{'#111' if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else '#fff'}"


def number(value: float) -> str:
    """Return a score with about three digits."""
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def slot(name: str) -> Html:
    """Return an empty element called `name`, which each frame fills."""
    return tag("div", data_slot=name)


def picture(image: np.ndarray, description: str) -> Html:
    """Return `image` (H, W, C) in 0..255 as an element, with `description` as its alt text."""
    shown = pixels.shrink(image[None], MAX_PICTURE_SIDE)[0]
    return tag("img", src=pixels.picture_url(shown), alt=description)


def figure(caption: Content, *content: Content) -> Html:
    """Return `content` as a figure with a `caption`."""
    return tag("figure", tag("figcaption", caption), content)


def readout(name: str, label: Content, value: str, colour: str | None = None) -> Html:
    """A large number under its label."""
    style = colour and f"color:{colour}"
    return tag("div.readout", tag("span", label), tag("b", value, data_value=name, style=style))


def bar(share: float, colour: str) -> Html:
    """Return a bar in `colour` that fills `share` (0 to 1) of its width."""
    return tag("i", style=f"width:{100 * min(max(share, 0), 1):.2f}%;background:{colour}")


def key(label: str, colour: str, shape: str = "dot") -> Html:
    """One entry of a legend. `shape` is "dot", "ring" or "dash"."""
    return tag("span.key", tag(f"i.{shape}", style=f"color:{colour}"), label)


def padded(values: ArrayLike, share: float = 0.04) -> tuple[float, float]:
    """A range with some room around the values, even if they are all the same."""
    low, high = float(np.min(values)), float(np.max(values))
    room = share * ((high - low) or abs(high) or 1)
    return low - room, high + room


@dataclass(frozen=True)
class Plot:
    """The ranges of two axes. Marks take values on those axes; `kind` names classes in slide.css."""

    x: tuple[float, float]
    y: tuple[float, float]

    def axes(
        self,
        description: str,
        x: tuple[str, Mapping[float, str]],
        y: tuple[str, Mapping[float, str]],
        *marks: Content,
    ) -> Html:
        """The marks inside two axes, each given as its title and ticks."""
        ticks = [self.pin(at, self.y[0], "x-tick", label) for at, label in x[1].items()]
        ticks += [self.pin(self.x[0], at, "y-tick", label) for at, label in y[1].items()]
        return tag(
            "div.plot" if y[1] else "div.plot.bare",
            tag("span.y-title", y[0]),
            tag("div.area", marks, ticks),
            tag("span.x-title", x[0]),
            role="img",
            aria_label=description,
        )

    def pin(self, x: float, y: float, kind: str, *content: Content, colour: str | None = None) -> Html:
        """An element at a point. It glides there when a frame moves it."""
        ((left, top),) = self._places([(x, y)]) * 100 / _UNITS
        style = f"left:{left:.2f}%;top:{top:.2f}%" + (f";color:{colour}" if colour else "")
        return tag(f"span.pin.{kind}", content, style=style)

    def line(self, points: ArrayLike, colour: str, kind: str = "line") -> Html:
        """Return a line through `points` (n, 2) in `colour`, styled by the CSS classes `kind`."""
        return self._path("M" + " ".join(f"{x:z.0f},{y:z.0f}" for x, y in self._places(points)), colour, kind)

    def dots(self, points: ArrayLike, colour: str) -> Html:
        """Return a dot in `colour` at each of `points` (n, 2)."""
        return self._path("".join(f"M{x:.0f},{y:.0f}h.01" for x, y in self._places(points)), colour, "dots")

    def histogram(
        self,
        edges: np.ndarray,
        heights: np.ndarray,
        colour: str,
        kind: str = "solid",
        between: tuple[float, float] = (-math.inf, math.inf),
    ) -> Html:
        """The outline of bars, or of their part that lies `between` two places."""
        across = np.repeat(edges, 2).clip(*between)
        return self.line(np.column_stack([across, [0, *np.repeat(heights, 2), 0]]), colour, kind)

    def _places(self, points: ArrayLike) -> np.ndarray:
        corner = np.array([self.x[0], self.y[1]])
        return (np.asarray(points) - corner) / (np.array([self.x[1], self.y[0]]) - corner) * _UNITS

    def _path(self, path: str, colour: str, kind: str) -> Html:
        shape = tag(f"path.{kind}", d=path, style=f"color:{colour}")
        return tag("svg", shape, viewBox=f"0 0 {_UNITS} {_UNITS}", preserveAspectRatio="none")
