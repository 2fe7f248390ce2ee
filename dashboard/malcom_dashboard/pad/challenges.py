"""The challenges that every pair comes with. challenges.js checks them, and says what a goal may hold."""

from collections.abc import Collection
from typing import Any

SURE = 0.99
SMALL_CHANGE = 0.05


def built_in(
    detectors: Collection[str], sample: int, classes: dict[int, str], has_confidence: bool
) -> list[dict[str, Any]]:
    """Return those challenges that a pair can check.

    Args:
        detectors: those that give verdicts.
        sample: the place of a normal image among the pad's samples.
        classes: the name of that image's class and of some others, by number. It may be empty.
        has_confidence: whether the network's softmax says anything.
    """
    own, *others = classes.items() or [(-1, "")]
    thing = f"this {own[1]}" if own[1][:1].isalpha() else "this image"
    found: list[dict[str, Any]] = []

    def offer(title: str, sentence: str, start: int | None, **goal: object) -> None:
        found.append({"title": title, "sentence": sentence, "sample": start, "goal": goal})

    if "malcom" not in detectors:
        return found
    if has_confidence:
        sentence = f"Make the network {SURE:.0%} sure of something that MALCOM flags."
        offer("Sure, and flagged", sentence, None, malcom=True, sure=SURE)
    sentence = f"Change {thing} as little as you can, until MALCOM flags it."
    offer("The smallest change", sentence, sample, malcom=True, change=SMALL_CHANGE)
    offer(
        "Forgery", "Start from a blank sheet, and draw something that MALCOM lets pass.", None, malcom=False
    )
    if others:
        sentence = f"Make the network call {thing} “{others[0][1]}”, without MALCOM noticing."
        offer("Disguise", sentence, sample, malcom=False, **{"class": others[0][0]})
    if rivals := {name: False for name in detectors if name != "malcom"}:
        offer("Only MALCOM", "Make a picture that only MALCOM flags.", sample, malcom=True, **rivals)
    return found
