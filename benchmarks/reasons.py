"""How often the reason in plain words names a change that was made to the test images.

python -m benchmarks.reasons [PAIR...] [--images N] [--fit-size N]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import malcom
from malcom.analysis.appearance.usual import usual_of
from malcom.data.corruptions import as_pixels, corrupt
from malcom.pairs import Pair

Change = Callable[[np.ndarray, int], np.ndarray]


def darkened(share: float, pixels: np.ndarray, _: int) -> np.ndarray:
    return as_pixels(pixels * share, np.uint8)


def corrupted(kind: str, strength: float, pixels: np.ndarray, seed: int) -> np.ndarray:
    return corrupt(pixels, kind, strength, seed)


CHANGES: dict[str, tuple[str, Change]] = {
    "inverted": ("negative", lambda pixels, _: 255 - pixels),
    **{f"dark, ×{it}": ("dark", partial(darkened, it)) for it in (0.5, 0.3, 0.15)},
    **{f"blur, σ {it}% of the side": ("blurred", partial(corrupted, "blur", it)) for it in (2, 3, 6)},
    **{f"noise, σ {it}% of white": ("noisy", partial(corrupted, "noise", it)) for it in (3, 7, 20)},
}
"""Each with the topic that its reason should name."""


def topics(pair: Pair, pixels: np.ndarray) -> list[tuple[str, ...]]:
    batches = np.array_split(pixels, 1 + pixels.size // 500_000)
    return [each.topics for batch in batches for each in usual_of(pair).describe(batch)]


def named(pair: Pair, pixels: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each change to `pixels`: which images the default detector flags, and whose reason names it."""
    for title, (topic, change) in CHANGES.items():
        changed = np.stack([change(image, seed) for seed, image in enumerate(pixels)])
        is_flagged = pair.detector().predict(pair.preprocessing.normalize(changed))
        is_named = [topic in each for each in topics(pair, changed)]
        yield title, is_flagged, np.array(is_named)


def main(pair_names: list[str], images: int, fit_size: int | None) -> None:
    for name in pair_names:
        pair = malcom.open_pair(name, fit_size=fit_size, limit=max(images, 1000))
        pixels = pair.pixels("test", range(len(pair.images("test"))))
        unchanged = np.mean(list(map(bool, topics(pair, pixels))))
        print(f"{pair.name}: something is named for {unchanged:.1%} of {len(pixels):,} unchanged images")
        some = np.random.default_rng(0).permutation(pixels)[:images]
        by_topic = defaultdict[str, list[bool]](list)
        for title, is_flagged, is_named in named(pair, some):
            by_topic[CHANGES[title][0]] += is_named[is_flagged].tolist()
            right = f"{is_named[is_flagged].sum():3} of {is_flagged.sum():3} flagged"
            print(
                f"  {title:26} named for {right}, and {is_named.mean():4.0%} of all {len(some)}", flush=True
            )
        for topic, hits in by_topic.items():
            print(f"  all strengths, {topic:11} named for {sum(hits):3} of {len(hits):3} flagged")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "pair_names", nargs="*", default=["fashion", "fashion-densenet", "mnist"], metavar="PAIR"
    )
    parser.add_argument("--images", type=int, default=300, metavar="N", help="test images to change")
    parser.add_argument("--fit-size", type=int, metavar="N")
    main(**vars(parser.parse_args()))
