"""What is wrong in a collection."""

import numpy as np
import pandas as pd

from malcom.collection.collection import Collection
from malcom.collection.neighbours import nearest
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent

KINDS = ("odd", "copy", "blurry", "mislabelled")


@memoized
def report(collection: Collection, progress: Progress = silent) -> pd.DataFrame:
    """Return the table of `malcom audit`, indexed by row."""
    table = collection.table(progress)
    frame = collection.frame.loc[table.indices, ["path", "label"]]
    is_blurry = collection.blur() > np.median(collection.blur()) + 2
    return frame.assign(
        odd=0.0,
        blurry=collection.blur(),
        mislabelled=np.nan,
        suggested_label="",
        copy_group=pd.array([None] * len(frame), "Int64"),
        findings=np.where(is_blurry, "blurry", ""),
        keep=~is_blurry,
    )


def findings(collection: Collection, progress: Progress = silent) -> pd.DataFrame:
    """Return a row a finding, worst first: `kind`, `row`, `severity` and `text`."""
    rows = report(collection, progress).query("findings != ''").index
    return pd.DataFrame({"kind": "blurry", "row": rows, "severity": 1.0, "text": "Blurred."})


def evidence(collection: Collection, kind: str, row: int, count: int = 4) -> tuple[str, np.ndarray]:
    """Return a caption, and the rows of up to `count` images to show beside a finding."""
    return "The nearest images", nearest(collection, row, count)
