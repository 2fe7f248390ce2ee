"""What `malcom audit` finds and costs, beside cleanlab and cleanvision where those are installed.

    python -m benchmarks.audit faults FOLDER... [--network NAME]
    python -m benchmarks.audit kinds TRAIN NORMAL OTHER...
    python -m benchmarks.audit speed FOLDER

`faults` reads FOLDER.csv, whose columns are `path`, `fault` (odd, wrong label, blurred, copy or empty) and
`of`, a copy's original. A folder without one counts as clean. `kinds` fits on TRAIN, and groups what is
flagged among 200 NORMAL images and 100 OTHER ones. `benchmarks.map` measures a large collection.
"""

import argparse
import io
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

import malcom
from benchmarks.common import empty_cache, hardware
from malcom.collection import findings
from malcom.collection.auditing import open_collection
from malcom.collection.collection import Collection
from malcom.collection.kinds import kinds as group
from malcom.data.sources import open_images
from malcom.features.inputs import SetSource
from malcom.networks.loading import load_model
from malcom.pairs.bare import bare_pair_file
from malcom.pairs.held_out import sample

SCORED = {"odd": "odd", "wrong label": "mislabelled", "blurred": "blurry"}
"""Each planted fault's column. A tool's table has these as scores, `is_` each of them, and `copy_group`."""


def ours(collection: Collection) -> pd.DataFrame:
    report = findings.report(collection)
    return report.assign(**{f"is_{kind}": report["findings"].str.contains(kind) for kind in SCORED.values()})


def cleanlab(collection: Collection) -> pd.DataFrame:
    """It gets our embeddings, and its own defaults."""
    from cleanlab import Datalab

    table = collection.table()
    lab = Datalab({"label": table.folder_labels.tolist()}, label_name="label")
    lab.find_issues(features=table.embedding, issue_types={"outlier": {}, "label": {}, "near_duplicate": {}})
    issues, sets = lab.get_issues(), lab.get_issues("near_duplicate")["near_duplicate_sets"]
    columns = {
        "odd": -issues["outlier_score"],
        "is_odd": issues["is_outlier_issue"],
        "mislabelled": -issues["label_score"],
        "is_mislabelled": issues["is_label_issue"],
        "copy_group": [min(row, *others) if len(others) else None for row, others in enumerate(sets)],
    }
    return pd.DataFrame(columns)


def cleanvision(collection: Collection) -> pd.DataFrame:
    from cleanvision import Imagelab

    paths = [str(Path(path).absolute()) for path in collection.frame["path"]]
    lab = Imagelab(filepaths=paths)
    lab.find_issues({"blurry": {}, "near_duplicates": {}, "exact_duplicates": {}}, n_jobs=1)
    sets = lab.info["exact_duplicates"]["sets"] + lab.info["near_duplicates"]["sets"]
    numbers = {path: number for number, members in enumerate(sets) for path in members}
    issues = lab.issues.loc[paths].reset_index()
    columns = {"blurry": -issues["blurry_score"], "is_blurry": issues["is_blurry_issue"]}
    return pd.DataFrame(columns | {"copy_group": list(map(numbers.get, paths))})


def judged(found: pd.DataFrame, planted: pd.DataFrame | None) -> dict[str, float]:
    """Return a tool's figures, as shares. `planted` has the rows of `found`, and the paths as its index."""
    groups = found["copy_group"].to_numpy(float, na_value=np.nan)
    in_group, flagged = ~np.isnan(groups), found.filter(like="is_").any(axis=1).to_numpy()
    if planted is None:
        return {"kept": np.mean(~flagged & ~(in_group & pd.Series(groups).duplicated().to_numpy()))}
    figures, caught = {}, 0
    for fault, column in SCORED.items():
        if column in found:
            is_planted = (planted["fault"] == fault).to_numpy()
            figures[f"AP {column}"] = average_precision_score(is_planted, found[column])
            caught += found[f"is_{column}"][is_planted].sum()
    copies = np.flatnonzero(planted["fault"] == "copy")
    originals = planted.index.get_indexer(pd.Index(planted["of"].iloc[copies]))
    together = groups[copies] == groups[originals]
    return figures | {
        "copies grouped": together.mean(),
        "others grouped": np.delete(in_group, [*copies, *originals]).mean(),
        "faults found": (caught + together.sum()) / planted["fault"].notna().sum(),
    }


def faults(folders: list[str], network: str | None) -> None:
    tools = [ours, *(peer for peer in (cleanlab, cleanvision) if find_spec(peer.__name__))]
    rows = {}
    for folder in map(Path, folders):
        collection, planted = open_collection(folder, network), None
        if (listed := folder.with_suffix(".csv")).exists():
            names = [Path(path).relative_to(folder).as_posix() for path in collection.frame["path"]]
            planted = pd.read_csv(listed, index_col="path").loc[names]
        for tool in tools:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                rows[tool.__name__, str(folder)] = judged(tool(collection), planted)
    print((100 * pd.DataFrame(rows).T).sort_index().to_string(float_format="{:.1f}".format, na_rep=""))


def kinds(sources: list[str], network: str | None) -> None:
    """Purity is the share of the flagged images that come from the commonest source of their kind."""
    detector = malcom.open_pair(bare_pair_file(sources[0], network)).detector()
    extractor, tables = detector.extractor_, []
    assert extractor.preprocessing is not None
    for number, source in enumerate(sources[1:]):
        images = sample(open_images(source), 100 if number else 200, 0, "kinds")
        tables.append(extractor.table(SetSource(images, extractor.preprocessing)))
    embedding = np.vstack([table.embedding for table in tables])
    flagged = np.concatenate([detector.calibrated_.judge(table)["ood"] for table in tables])
    origins = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    purities = []
    for seed in range(20):
        others = np.random.default_rng(seed).choice(np.flatnonzero(origins), 100, replace=False)
        rows = np.r_[np.flatnonzero(origins == 0), others]
        rows = rows[flagged[rows]]
        found = group(embedding[rows])
        purities.append(sum(np.bincount(origins[rows[kind]]).max() for kind in found) / len(rows))
    print(f"The last draw flags {len(rows)} images, in kinds of {list(map(len, found))}.")
    print(f"Purity in 20 draws: {np.mean(purities):.1%}, from {min(purities):.1%} to {max(purities):.1%}.")


def speed(sources: list[str], network: str | None) -> None:
    """Both sides load the network and read the files. The audit starts with an empty cache."""
    collection = open_collection(sources[0], network)
    preprocessing, paths = collection.preprocessing, collection.frame["path"].tolist()

    def bare() -> None:
        architecture = bare_pair_file(sources[0], network).architecture
        model = load_model(architecture, None, folder=Path(), allow_code=False).model
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.inference_mode():
            for start in range(0, len(paths), 16):
                pixels = [preprocessing.fit_image(Image.open(path)) for path in paths[start : start + 16]]
                model(preprocessing.normalize(np.stack(pixels)).contiguous(memory_format=torch.channels_last))

    def audit() -> None:
        with empty_cache():
            malcom.audit(sources[0], network, device="cpu")

    taken = np.sum([[_seconds(job) for job in (bare, audit)] for _ in range(2)], axis=0) / 2
    for title, (theirs, own) in zip(("Time", "CPU time"), taken.T, strict=True):
        print(f"{title}: the audit {own:.1f} s, the bare network {theirs:.1f} s: {own / theirs:.2f}×.")


def _seconds(job: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faults, kinds, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("sources", nargs="+", metavar="IMAGES")
    parser.add_argument("--network", metavar="NAME", help="default: that of malcom audit")
    options = parser.parse_args()
    print(hardware())
    parts[options.part](options.sources, options.network)
