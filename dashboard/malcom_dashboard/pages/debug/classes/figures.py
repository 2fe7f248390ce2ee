"""The picture and the bars of the evidence."""

import numpy as np
from PIL import Image

from malcom.features.evidence import Evidence
from malcom_dashboard import look, pixels
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.pages.debug.figures import coloured
from malcom_dashboard.shared.patches import enlarged

FOR_COLOUR, AGAINST_COLOUR = look.OOD_COLOUR, "#2B86C5"
BARS_FOR, BARS_AGAINST = 6, 2


def evidence_picture(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, C) in grey, tinted by the sign and size of `values` (h, w)."""
    grey = 40 + 0.75 * enlarged(image).mean(axis=2, keepdims=True)
    shares = Image.fromarray((values / (np.abs(values).max() or 1)).astype(np.float32))
    smooth = np.array(shares.resize(grey.shape[1::-1], Image.Resampling.BILINEAR))[..., None]
    tint, opacity = np.where(smooth > 0, look.rgb(FOR_COLOUR), look.rgb(AGAINST_COLOUR)), 0.8 * np.abs(smooth)
    return (1 - opacity) * grey + opacity * tint


def evidence_table(evidence: Evidence, layer: str) -> Table:
    """Return the channels of `layer` that speak most for and against. A row's id is its channel."""
    values = evidence.by_channel(layer)
    order = np.argsort(-values, kind="stable").tolist()
    shown = [each for each in order[:BARS_FOR] if values[each] > 0]
    shown += [each for each in order[-BARS_AGAINST:] if values[each] < 0]
    low, span = min(values.min(), 0), np.ptp([*values, 0]) or 1
    rows = []
    for channel in shown:
        value, picture = values[channel], pixels.png_url(coloured(np.abs(evidence.cells[layer][channel])))
        colour = FOR_COLOUR if value > 0 else AGAINST_COLOUR
        bar = cells.bar(-low / span, (value - low) / span, colour, cells.number(value))
        rows.append(
            Row([cells.text(f"Channel {channel}", None, picture), bar], str(channel), "Show what it sees")
        )
    return Table("The evidence, by channel", [Column(width="9rem"), Column()], rows)
