"""`malcom audit`: what is wrong in a collection of images."""

from argparse import Namespace
from typing import TextIO

from malcom.collection import findings
from malcom.collection.auditing import open_collection
from malcom.support import outputs
from malcom.support.notes import warn
from malcom.support.storage import atomic_write
from malcom.support.terminal import print_note, print_result, progress_bars, redirect_as_utf8
from malcom.support.text import one_line


def audit(options: Namespace, out: TextIO) -> int:
    """Print the findings on `options.images`, or write their table. Return 1 if any were skipped, else 0."""
    if options.out:
        outputs.check_outputs((options.out, outputs.AUDIT))
    collection = open_collection(
        options.images, options.network, device=options.device, batch_size=options.batch_size
    )
    with progress_bars() as progress:
        report = findings.report(collection, progress)
    found, skipped = findings.findings(collection), collection.table().skipped
    warn(*(f"Skipped: {why}" for why in skipped))
    if options.out:
        with atomic_write(options.out, outputs.AUDIT) as scratch:
            scratch.write_bytes(findings.report_csv(report).encode(errors="backslashreplace"))
    if options.csv:
        redirect_as_utf8(out)
        print_result(findings.report_csv(report).removesuffix("\n"), out)
    elif not options.out and len(found):
        groups = report.groupby("copy_group")["path"].agg(", ".join)
        lines = []
        for kind, row, _, text in found.itertuples(index=False):
            paths = groups[report["copy_group"][row]] if kind == "copy" else report["path"][row]
            lines.append(one_line(f"{kind:11}  {paths}: {text}"))
        print_result("\n".join(lines), out)
    counts = found["kind"].value_counts().reindex(findings.KINDS, fill_value=0)
    odd = "too few different images to tell" if report["odd"].isna().all() else f"{counts['odd']:,}"
    print_note(
        f"Odd: {odd}. Groups of copies: {counts['copy']:,}. Blurry: {counts['blurry']:,}. "
        f"Suspect labels: {counts['mislabelled']:,}. Keep {report['keep'].sum():,} of {len(report):,} images."
        + f" Skipped: {len(skipped):,}."
        * bool(skipped)
    )
    return 1 if skipped else 0
