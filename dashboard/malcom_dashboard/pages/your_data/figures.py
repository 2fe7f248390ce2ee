"""What *Your data* shows of a checked or fitted pair."""

from typing import Any

from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, lowest_rate
from malcom.pairs import Pair, judging
from malcom_dashboard import pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.your_data.compute.drafts import Draft
from malcom_dashboard.pages.your_data.compute.preview import classifies


def facts(values: dict[str, str]) -> Html:
    """Return a row of large figures, each under its name."""
    return tag("dl.own-facts", (tag("div", tag("dt", name), tag("dd", it)) for name, it in values.items()))


def counts_table(pair: Pair) -> Table:
    """Return what each folder of `pair` is taken for, and how many images it has."""
    columns = [Column("Source"), Column("Role"), Column("Images", "5rem", right=True)]
    rows = [Row(list(map(cells.text, (name, role, f"{count:,}")))) for name, role, count in pair.roles.counts]
    return Table("Images by folder", columns, rows)


def planned_facts(draft: Draft) -> dict[str, str]:
    """Return the accuracy on the sample, and the size of each set in the fit, where these are known."""
    pair, seen, values = draft.pair, draft.preview, {}
    if seen.accuracy is not None:
        title = judging.accuracy_title(pair) if pair.headless else "Accuracy"
        values[f"{title} on {seen.judged:,} images"] = f"{seen.accuracy:.1%}"
    if pair.sets.leaves_one_out:
        count = len(pair.roles.normal["train"])
        lowest = max(DEFAULT_FALSE_ALARM_RATE, lowest_rate(count))
        values |= {"Good images": f"{count:,}", "False-alarm rate": f"{100 * lowest:.2g}%"}
    elif pair.has_threshold:
        values |= {words.SET_TITLES[name]: f"{count:,}" for name, count in pair.planned_counts().items()}
    return values


def sample_pictures(draft: Draft) -> Html:
    """Return a few images of `draft` as the network sees them, over the network's predictions."""
    pair, seen, guesses = draft.pair, draft.preview, classifies(draft.pair)
    tiles, picture = [], "img.crisp" if max(pair.preprocessing.size) < 100 else "img"
    for image, name, guess, label in zip(
        pixels.shrink(seen.pixels, 128), seen.names, seen.predictions, seen.labels, strict=True
    ):
        said = pair.classes[guess] if guess >= 0 and guesses else ""
        mark = "" if label < 0 or not said else "✓ " if label == guess else "✗ "
        truth = f", but is {pair.classes[label]}" if mark == "✗ " else ""
        about = name + (f" is taken for {said}{truth}" if said else "")
        caption = tag("figcaption.wrong" if truth else "figcaption", mark + said)
        tiles.append(tag("figure", tag(picture, alt=about, src=pixels.png_url(image)), caption, title=about))
    return tag("div.own-sample", tiles)


def describe(settings: dict[str, Any]) -> str:
    """Return the preprocessing `settings` as a sentence."""
    size = settings["size"]
    height, width = (size, size) if isinstance(size, int) else size
    resized = f"Shorter side to {settings['resize']}, centre" if settings.get("resize") else "Resized to"
    if framing := {"stretch": "Stretched", "pad": "Padded"}.get(settings.get("framing", "")):
        resized = f"{framing} to {settings['resize']}, centre" if settings.get("resize") else f"{framing} to"
    white = f"; white {settings['white']:g}" if settings.get("white") else ""
    mean, std = (", ".join(f"{value:.4g}" for value in settings[key]) for key in ("mean", "std"))
    return f"{resized} {height}×{width}{white}; mean {mean}; std {std}."
