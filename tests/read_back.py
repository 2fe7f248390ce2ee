"""Readers for the tables that malcom writes, and the metrics by scikit-learn to hold them against."""

import csv
import io
import re

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve


def csv_rows(text):
    """Each row's cells by heading. A row with too many or too few cells raises."""
    header, *rows = csv.reader(io.StringIO(text, newline=""), strict=True)
    assert len(set(header)) == len(header)
    return [dict(zip(header, row, strict=True)) for row in rows]


def csv_file(path):
    return csv_rows(path.read_bytes().decode())


def text_rows(text, title):
    """The table under the line that begins with `title`. A cell goes to the heading that it stands under."""
    lines = text.splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith(title)) + 1
    lines = "\n".join(lines[start:]).strip("\n").split("\n\n")[0].splitlines()
    headings, *body = (list(re.finditer(r"\S+( \S+)*", line)) for line in lines)

    def heading(cell):
        return next(each[0] for each in headings if each.start() == cell.start() or each.end() == cell.end())

    return [{heading(cell): cell[0] for cell in cells} for cells in body if len(cells) > 1]


def latex_rows(text):
    """The rows of all tables by heading, without markup. "set" is the subheading above a row."""
    rows = []
    for head, body in re.findall(r"\\toprule\n(.*?)\\midrule\n(.*?)\\bottomrule", text, re.DOTALL):
        headings, group = _latex_cells(re.sub(r"\\shortstack\[r\]|\\\\", " ", head)), {}
        for line in body.splitlines():
            if found := re.search(r"\\emph\{(.*)\}\} ", line):
                group = {"set": _latex_cells(found[1])[0]}
            elif line != r"\midrule":
                rows.append(group | dict(zip(headings, _latex_cells(line), strict=True)))
    return rows


def pairs_cells_in_text(text):
    """The values of a table of several pairs, by (pair, set, detector, heading). A `*` marks the best."""
    found = {}
    for block in text.split("Each cell: ")[1:]:
        legend, head, *lines = block.split("\n\n")[0].splitlines()
        headings = list(re.finditer(r"\S+( \S+)*", head))[1:]
        starts = [each.start() for each in headings]
        for line in lines:
            if not line.startswith("    "):
                pair = line.strip()
                continue
            for heading, start, end in zip(headings, starts, [*starts[1:], None], strict=True):
                found |= _values(pair, line[: starts[0]].strip(), legend, heading[0], line[start:end])
    return found


def pairs_cells_in_latex(text):
    """As `pairs_cells_in_text`, with bold as a `*`."""
    found = {}
    for block in re.sub(r"\\textbf\{(.*?)\}", r"\1*", text).split("Each cell: ")[1:]:
        span = int(re.search(r"OOD set & \\multicolumn\{(\d+)\}", block)[1])
        block = re.sub(r"\\multicolumn\{\d+\}\{c\}", "", block.split(r"\end{table*}")[0])
        spanned = rf"(?<= & )[\d.*-]+( & [\d.*-]+){{{span - 1}}}"
        for row in latex_rows(re.sub(spanned, lambda values: values[0].replace(" & ", "/"), block)):
            pair, ood = row.pop("set"), row.pop("OOD set")
            for heading, cell in row.items():
                found |= _values(pair, ood, _latex_cells(block.split(". ")[0])[0], heading, cell)
    return found


def _values(pair, ood, legend, heading, cell):
    values = zip(legend.split(" / "), map(str.strip, cell.split("/")), strict=True)
    return {(pair, ood, name, heading): value for name, value in values if value not in ("–", "--")}


def _latex_cells(line):
    cells = re.split(r"(?<!\\)&", line.removesuffix(r"\\"))
    return [re.sub(r"\\(raggedright|textbf|allowbreak)|[{}\\]", "", cell).strip() for cell in cells]


def plain_metrics(inside, outside):
    is_ood, scores = np.repeat([0, 1], [len(inside), len(outside)]), np.r_[inside, outside]
    fpr, tpr, _ = roc_curve(1 - is_ood, -scores, drop_intermediate=False)
    return {
        "auroc": roc_auc_score(is_ood, scores),
        "tnr_at_tpr95": 1 - fpr[np.argmax(tpr >= 0.95 - 1e-12)],
        "detection_accuracy": np.max(tpr + 1 - fpr) / 2,
        "aupr_in": average_precision_score(1 - is_ood, -scores),
        "aupr_out": average_precision_score(is_ood, scores),
    }
