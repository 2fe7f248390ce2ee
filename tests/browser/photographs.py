"""Made-up photographs of a drawn shirt."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SHIRT = np.array([(35, 0), (50, 8), (65, 0), (98, 14), (88, 36), (76, 30), (76, 100)]) / 100
SHIRT = np.vstack([SHIRT, np.array([(24, 100), (24, 30), (12, 36), (2, 14)]) / 100])


def photograph(*, at=(520, 90), size=260, pen=None, desk=False, shadow=False, chalk=False):
    """An unevenly lit, noisy 900×675 picture. The shirt is filled, or an outline by a `pen` so wide."""
    page = Image.new("L", (900, 675), 70 if desk else 255)
    draw, corners = ImageDraw.Draw(page), [tuple(point) for point in SHIRT * size + at]
    if desk:
        draw.polygon([(250, 30), (860, 55), (830, 640), (215, 600)], 255)
    draw.line([*corners, corners[0]], 45, pen) if pen else draw.polygon(corners, 45)
    draw.ellipse((300, 560, 304, 564), 60)  # a speck
    down, across = np.mgrid[0:1:675j, 0:1:900j]
    light = 0.82 - 0.3 * across + 0.08 * down - 0.3 * ((across - 0.5) ** 2 + (down - 0.5) ** 2)
    if shadow:
        light *= 1 - 0.18 / (1 + np.exp((across + down - 0.7) * 25))
    grey = np.asarray(page.filter(ImageFilter.GaussianBlur(1)), float)
    grey = (295 - grey if chalk else grey) * light + np.random.default_rng(0).normal(0, 3, grey.shape)
    return Image.fromarray((grey[..., None] * [1, 0.97, 0.9]).clip(0, 255).astype(np.uint8))


def as_file(image, name="shirt.jpg", **options):
    """What Playwright's `set_input_files` takes."""
    kind = "jpeg" if name.endswith(".jpg") else "png"
    image.save(content := io.BytesIO(), kind, **options)
    return {"name": name, "mimeType": f"image/{kind}", "buffer": content.getvalue()}
