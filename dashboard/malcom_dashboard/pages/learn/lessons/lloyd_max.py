"""The Lloyd-Max quantizer settling on one channel's values."""

import math

import numpy as np

from malcom.compression.quantizer import Step, lloyd_max_steps, quantize
from malcom.features.encoder import SAMPLE_IMAGES, FirstPass
from malcom.features.inputs import SetSource
from malcom.pairs import Pair
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components.cells import round_ticks
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import Course, Needs
from malcom_dashboard.pages.learn.figures import Plot, figure, ink, key, picture, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared.inspection import inspect_reference

TITLE = "From numbers to a few symbols"
NEEDS = Needs.NO_SET
MAX_FRAMES = 40
BINS = 64


def build(course: Course) -> Slide:
    """Return the slide with a frame for each round of the fit, up to `MAX_FRAMES`."""
    pair, levels = course.pair, course.pair.settings.levels
    place, channel, sample = fullest_channel(pair)
    layer, steps = pair.layers[place].name, lloyd_max_steps(sample, levels)
    values, last = inspect_reference(pair).maps[layer][channel], len(steps) - 1
    counts, edges = np.histogram(sample.astype(np.float64), BINS)
    heights = np.sqrt(counts)  # after a ReLU, the bar at 0 would flatten all the others
    plot = Plot((edges[0], edges[-1]), (0, 1.12 * heights.max()))
    # The first rounds move the most, so a long fit skips later ones.
    rounds = np.arange(last + 1) if last < MAX_FRAMES else np.geomspace(1, last + 1, MAX_FRAMES).round() - 1
    frames = []
    for number in np.unique(rounds).astype(int):
        step = steps[number]
        symbols = quantize(values.reshape(1, -1), step.thresholds[None]).reshape(values.shape)
        slots = {
            "cells": _cells(plot, edges, heights, step),
            "map": picture(pixels.colour_symbols(symbols, levels), "The map in symbols"),
            "error": readout("error", "Rounding error", f"{step.error:.3g}"),
        }
        frames.append(Frame(f"{number} of {last}", prose(_finding(steps, number)), slots))
    histogram = plot.axes(
        "How often the channel takes each value, split into symbols",
        (f"values of channel {channel}, layer “{layer}”", round_ticks(*plot.x, most=7)),
        ("how often (square root)", {}),
        slot("cells"),
    )
    legend = tag("p.legend", key("level", look.NEUTRAL), key("border", "inherit", "dash"))
    before, after = steps[0].error, steps[-1].error
    asked = question(
        "How much error is left at the end?",
        {"Under a third": after < before / 3, "About half": after < 2 * before / 3, "More": True},
        f"It goes from {before:.3g} to {after:.3g}. The levels move to where the values are.",
        len(frames) - 1,
    )
    lead = prose(
        f"A compressor needs exact repeats, so each value is rounded to one of {levels} levels, and written "
        "as that level’s <b>symbol</b>. The <b>Lloyd-Max</b> method finds the levels by taking turns: put "
        "each border midway between two levels, then move each level to the average of its values."
    )
    maps = (
        figure("One of its maps", picture(pixels.colour_maps(values), "The feature map")),
        figure(tag("b", f"In {levels} symbols"), slot("map")),
    )
    chart = tag("div.column.grow", tag("div.ends", slot("error"), legend), histogram)
    stage = tag("div.row.settling", chart, tag("div.column.centred", maps))
    return Slide(lead, stage, "Round", frames, asked, stops=[*range(len(frames))][:3], pace=350)


def fullest_channel(pair: Pair) -> tuple[int, int, np.ndarray]:
    """Among `pair`'s larger maps, find the channel whose histogram is fullest.

    Returns:
        Its layer's place in `pair.layers`, the channel, and the very values that its quantizer was fitted on.
    """
    seed, areas = pair.settings.seed, [layer.height * layer.width for layer in pair.layers]
    drawn = SetSource(pair.images("train"), pair.preprocessing).draw(SAMPLE_IMAGES, seed)
    samples = FirstPass.over(pair.network, drawn, seed).values()
    larger = [layer for layer, area in enumerate(areas) if 4 * area >= max(areas)]
    channels = ((layer, *each) for layer in larger for each in enumerate(samples[layer]))
    return max(channels, key=lambda each: np.log1p(np.histogram(each[2].astype(np.float64), BINS)[0]).sum())


def _cells(plot: Plot, edges: np.ndarray, heights: np.ndarray, step: Step) -> Html:
    colours = list(enumerate(look.symbol_colours(len(step.centres))))
    borders, top = [-math.inf, *step.thresholds, math.inf], plot.y[1]
    badges = [tag("b", str(at), style=ink(colour)) for at, colour in colours]
    return join(
        (plot.histogram(edges, heights, it, between=(borders[at], borders[at + 1])) for at, it in colours),
        plot.histogram(edges, heights, look.NEUTRAL, "thin"),
        (plot.pin(border, top, "post") for border in step.thresholds),
        (plot.pin(centre, top, "level.glide", badges[at]) for at, centre in enumerate(step.centres)),
    )


def _finding(steps: list[Step], number: int) -> str:
    if not steps[0].error:
        return "The levels match the values exactly, so there is nothing to improve."
    if not number:
        return (
            "The levels start evenly spread, wherever the values lie. The rounding error is the average "
            "squared gap between a value and its level."
        )
    gain = f"<b>{words.percent(max(0, 1 - steps[number].error / steps[0].error))} below</b>"
    if number < len(steps) - 1:
        return f"After {words.count(number, 'round')}, the error is {gain} where it started."
    return f"Settled, with an error {gain} the start. MALCOM uses these very borders for this channel."
