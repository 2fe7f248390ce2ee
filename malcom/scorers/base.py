"""What a scorer is: a scikit-learn estimator from a feature table to OOD scores."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from malcom.scorers.estimator import Estimator
from malcom.scorers.explanation import Explanation, explain_parts
from malcom.scorers.places import add_up, rescale
from malcom.scorers.state import State, as_json, learned_state
from malcom.support.code_key import edits
from malcom.support.errors import MalcomError, NotApplicableError, ScorerError
from malcom.table import FeatureTable

NEEDS = {
    "logits": "class scores, and this network has no classifier head",
    "embedding": "the embedding",
    "head": "a last linear layer that turns the embedding into the logits, and this network has none",
    "gap": "the means of the feature maps",
    "lengths": "LZW lengths, and this table has none",
    "patches": "a bank of normal cells, and this table has none",
    "network": "the network, and this table has none",
}
"""What a scorer may need of a table, each as it ends the sentence "It needs ..."."""


class Scorer(Estimator):
    """A detection method. Write `ood_score` and, if it learns anything, `fit`.

    As in scikit-learn, the constructor only stores settings, and what is learned goes into attributes
    whose names end in `_`. Those are saved with the detector.

    Attributes:
        name: names it in results, on the command line and in saved files. By default, the class's name.
        title: names it on screen. By default, `name`.
        source: the paper that it comes from.
        summary: what it measures, in a few words.
        needs: what it reads from the table, of "logits", "embedding", "head", "gap", "lengths",
            "patches" and "network". The last gives `table.model` and `table.batches()`.

    Example:
        >>> import malcom
        >>> class Faintness(malcom.Scorer):
        ...     needs = ("gap",)
        ...
        ...     def ood_score(self, table):
        ...         return -table.gap.mean(axis=1)
        >>> pair = malcom.open_pair("mnist", fit_size=200, limit=50)
        >>> pair.scores(Faintness(), "test").shape
        (50,)
    """

    name: str
    title: str = ""
    source: str = ""
    summary: str = ""
    needs: tuple[str, ...] = ()
    locates_from_table = False
    """True if `locate` does not read its `maps`, so that the network need not run again."""
    learns_from_attacks = False
    """True if its fit sees adversarial images. Its figures on such sets then say so."""

    notes_: tuple[str, ...] = ()
    """What a user should know of the last fit."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass is another method: under its parent's name it would be loaded as the parent.
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "title" not in vars(cls):
            cls.title = ""

    # What a method writes.

    def fit(self, table: FeatureTable) -> Self:
        """Learn from the table of the fitting images, and return self."""
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) scores, higher for more OOD. A large table comes in pieces, so score each row alone."""
        raise NotImplementedError("it has no ood_score(self, table)")

    def fit_beside(self, table: FeatureTable, held_out: FeatureTable) -> Self:
        """Fit on `table`, and return self. With the calibration table `held_out`, none need be kept back."""
        return self.fit(table)

    def calibrate(self, held_out: FeatureTable) -> None:
        """Learn from `held_out`, the calibration images' table, before their scores set the threshold."""

    def warm_up(self) -> None:
        """Do what is slow only the first time, such as importing a library, before the fit is timed."""

    def explain(self, row: FeatureTable) -> Explanation:
        """Split the score of a table of one row into contributions. By default it stays in one piece."""
        return explain_parts({self.name: float(self.score_table(row)[0])})

    def measures(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return the numbers behind the scores of `table`, (N, k) each, for *Inspect* to show."""
        return {}

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return (N, h, w) heat on any grid over the image, given each layer's `maps` (N, C, H, W).

        There is one for each row of `table`.
        """
        raise NotImplementedError("it has no locate(self, table, maps)")

    def locates(self) -> bool:
        """Return whether, as it was fitted, it can `locate`. By default, whether it has written that."""
        return type(self).locate is not Scorer.locate

    def state(self) -> State:
        """Return what was learned, as arrays and as JSON: by default the attributes that end in `_`."""
        return learned_state(self)

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        """Take back the `arrays` and the JSON `recipe` that `state` gave."""
        self.__dict__.update({f"{key}_": value for key, value in {**arrays, **recipe}.items()})

    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments that a saved file records, as JSON."""
        defaults = inspect.signature(type(self)).parameters
        with self.naming_failures("reading its settings"):
            given = self.get_params(deep=False)
        # A function can't be stored, but need not be while it is the default.
        kept = {k: v for k, v in given.items() if not (callable(v) and v is defaults[k].default)}
        return {key: as_json(self.name, key, value) for key, value in kept.items()}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Run `set_params`, and return self. Those `settings` that it does not have are refused."""
        known = self.get_params() if settings else {}
        if unknown := [key for key in settings if key not in known]:
            raise MalcomError(
                f"{self.name} has no setting {unknown[0]!r}. It has: {', '.join(known) or 'none'}."
            )
        return self.set_params(**settings)

    def note(self, text: str) -> None:
        """Add `text` to what the user is told of this fit."""
        if text not in self.notes_:
            self.notes_ += (text,)

    # How a method is run: with its needs, its errors and its scores checked.

    @property
    def runs_network(self) -> bool:
        """Whether it needs the "network", and so costs passes of its own."""
        return "network" in self.needs

    @property
    def compressed_taps(self) -> int | None:
        """How many taps' LZW lengths it reads once fitted, from the first on; None for all."""
        return None

    def check_applies(self, table: FeatureTable) -> None:
        """Raise NotApplicableError if `table`, which may have any number of rows, lacks what this needs."""
        for need in [self.needs] if isinstance(self.needs, str) else self.needs:
            if need not in NEEDS:
                raise ScorerError(f"{self.name} needs {need!r}, which is none of {', '.join(NEEDS)}.")
            if getattr(table, need, None) is None:
                raise NotApplicableError(f"{self.name} does not apply. It needs {NEEDS[need]}.")

    def score_table(self, table: FeatureTable) -> np.ndarray:
        """Run `ood_score` on the pieces of `table`, and return (N,) finite float64 scores."""
        pieces = [np.zeros(0)]
        # One that runs the network goes by `batches`, so it gets all rows, and one copy of the model.
        for chunk in [table] if self.runs_network and len(table) else table.chunks():
            with self.working_on(chunk, "scoring") as given:
                found: Any = self.ood_score(given)
                # A tensor may have gradients, or lie on a GPU.
                scores = np.asarray(found.tolist() if hasattr(found, "detach") else found, np.float64)
            if scores.shape != (len(chunk),):
                raise ScorerError(
                    f"{self.name} must give one score for each image, but for {len(chunk):,} images it gave "
                    f"the shape {scores.shape}."
                )
            if not (finite := np.isfinite(scores)).all():
                raise ScorerError(
                    f"{self.name} gave NaN or infinity for image {chunk.indices[finite.argmin()]}."
                )
            pieces.append(scores)
        return np.concatenate(pieces)

    @contextmanager
    def working_on(self, table: FeatureTable, step: str) -> Iterator[FeatureTable]:
        """Yield `table` for a `step` such as "fitting": read-only, with its own network if needed."""
        with self.naming_failures(step):
            if self.runs_network and table.network is not None:
                what = f"{step.capitalize()} with {self.title or self.name}"
                with edits.ignored(), table.network.running(what) as network:
                    yield replace(table.read_only(), network=network)
            else:
                yield table.read_only()

    @contextmanager
    def naming_failures(self, step: str) -> Iterator[None]:
        """Turn whatever is raised into a ScorerError that names this scorer, the `step` and the cause."""
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, MalcomError) else f"{type(error).__name__}: {error}"
            raise ScorerError(f"{self.name} failed in {step}: {cause}") from error


class JoinedScorer(Scorer):
    """A scorer made of others. It writes `shares`; the score is their sum, so the explanation is exact."""

    parts_: dict[str, Scorer]

    def shares(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return each part's share of the scores of `table`, (N,) each, by the part's name."""
        raise NotImplementedError

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        """Return the sum of the shares."""
        return np.sum(list(self.shares(table).values()), axis=0)

    def explain(self, row: FeatureTable) -> Explanation:
        """Return one contribution for each part, with the parts' own explanations."""
        shares = {name: float(share[0]) for name, share in self.shares(row).items()}
        return explain_parts(shares, {name: part.explain(row) for name, part in self.parts_.items()})

    def measures(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return "shares", with a column for each part."""
        return {"shares": np.column_stack(list(self.shares(table).values()))}

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the parts' heat, each scaled to its share. The share of one that cannot locate is even."""
        shares = self.shares(table)
        grids = [
            rescale(part.locate(table, maps), part.ood_score(table), shares[name])
            for name, part in self.parts_.items()
            if part.locates()
        ]
        return add_up(grids, np.sum(list(shares.values()), axis=0))

    def locates(self) -> bool:
        """Return whether any part does."""
        return any(part.locates() for part in self.parts_.values())
