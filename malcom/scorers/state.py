"""What a scorer has learned, as arrays and JSON: all that a saved file can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.support.errors import ScorerError

State = tuple[dict[str, np.ndarray], dict[str, Any]]
"""Arrays by name, and the recipe: whatever else was learned, as JSON."""


def learned_state(scorer: Any) -> State:
    """Return `scorer`'s attributes that end in `_`, named without it. Refuse what cannot be saved."""
    arrays, recipe = {}, {}
    for key, value in vars(scorer).items():
        if key.endswith("_") and key != "notes_":
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
                arrays[key[:-1]] = np.asarray(value)
            else:
                recipe[key[:-1]] = as_json(scorer.name, key, value)
    return arrays, recipe


def as_json(scorer: str, key: str, value: Any) -> Any:
    """Return `value`, the attribute `key` of `scorer`, as JSON holds it; refuse what it would lose."""
    if isinstance(value, list | tuple):
        return [as_json(scorer, key, item) for item in value]
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: as_json(scorer, key, item) for name, item in value.items()}
    kept = value.item() if isinstance(value, np.generic) else value
    if not isinstance(kept, str | int | float | None):
        raise ScorerError(
            f"{scorer} cannot be saved: its {key} holds a {type(value).__name__}, and a file holds only "
            "numpy arrays, numbers and text. Keep those, or write state() and restore()."
        )
    return kept


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix/` before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return those of `arrays` whose names start with `prefix/`, without it."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_parts(parts: Mapping[str, Any]) -> State:
    """Return the states of the scorers `parts` as one, each under its name."""
    states = {name: part.state() for name, part in parts.items()}
    arrays = {key: array for name, (own, _) in states.items() for key, array in nest(name, own).items()}
    return arrays, {name: recipe for name, (_, recipe) in states.items()}


def restore_parts(
    parts: Mapping[str, Any], arrays: Mapping[str, np.ndarray], recipes: Mapping[str, Any]
) -> None:
    """Give each of `parts` its share of the `arrays` and `recipes` that `pack_parts` returned."""
    for name, part in parts.items():
        part.restore(unnest(name, arrays), recipes[name])
