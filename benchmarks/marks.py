"""What marking some images of one OOD class as normal does to the flags on the rest, and on all other images.

    python -m benchmarks.marks PAIR --set unseen --kind tulips [--marked 30] [--batch 75] [--draws 10]

Each draw takes a random batch of that class, marks the images of the batch that score highest, and refits the
pair's default detector. The class's figure is of its images outside the batch. Without `--batch`, the batch
is as large as `--marked`, so that the marked images are a random sample.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import malcom
from malcom.pairs import judging
from malcom.pairs.marked import with_marks, without_marks
from malcom.pairs.marks_file import NORMAL, Marks


def verdicts(pair: malcom.Pair) -> pd.DataFrame:
    """Return, by path, the `set`, `kind`, `score` and `flagged` of the test and the stored OOD images."""
    parts, detector = [], pair.default_detector
    for name in ("test", *pair.sets.stored_ood_sets()):
        images, indices = pair.images(name), pair.features(name).indices
        labels = np.full(len(images), -1) if images.labels is None or not images.classes else images.labels
        columns = {
            "set": name,
            "kind": np.array([*(images.classes or ()), ""])[labels[indices]],
            "score": pair.scores(detector, name),
            "flagged": judging.p_values(pair, detector, name) <= judging.usual_rate(pair),
        }
        parts.append(pd.DataFrame(columns, [images.location(index) for index in indices]))
    return pd.concat(parts)


def main(pair_name: str, set_name: str, kind: str, count: int, batch_size: int, draws: int) -> None:
    pair = without_marks(malcom.open_pair(pair_name))
    before = verdicts(pair)
    is_kind = (before["set"] == set_name) & (before["kind"] == kind)
    groups = before["set"].mask(is_kind, f"other {kind}")
    results, seconds = [], []
    for draw in range(draws):
        batch = before[is_kind].sample(batch_size, random_state=draw)
        with tempfile.TemporaryDirectory() as folder:
            marks = Marks(Path(folder, "marks.csv"), pair.definition.file.folder)
            marks.set(batch.nlargest(count, "score").index, NORMAL)
            start = time.process_time()
            after = verdicts(with_marks(pair, marks.read()))
            seconds.append(time.process_time() - start)
        both = pd.DataFrame({"before": before["flagged"], "after": after["flagged"]}).drop(batch.index)
        grouped = both.astype(float).groupby(groups)
        results.append(grouped.mean().assign(images=grouped.size()))
    print(f"{pair.name}: {count} of {batch_size} {kind} marked normal, {draws} draws. Share flagged:")
    for name, rows in pd.concat(results).groupby(level=0):
        shares = rows["after"]
        print(
            f"{name:26}{rows['images'].iloc[0]:6,} images{rows['before'].mean():8.1%} before"
            f"{shares.mean():8.1%} after ({shares.min():.1%} to {shares.max():.1%})"
        )
    print(f"A refit takes {np.median(seconds):.1f} CPU seconds.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair")
    parser.add_argument("--set", required=True, help="an OOD set of the pair")
    parser.add_argument("--kind", required=True, help="a class folder of that set")
    parser.add_argument("--marked", type=int, default=30)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()
    main(given.pair, given.set, given.kind, given.marked, given.batch or given.marked, given.draws)
