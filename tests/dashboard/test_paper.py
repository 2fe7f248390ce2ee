"""How the pad learns where a drawing belongs in the frame."""

import numpy as np
import pytest

from malcom_dashboard.pad import paper


def blocks(count=20):
    """Light blocks of 10×4 pixels, whose boxes are centred at a quarter across and half way down."""
    images = np.zeros((count, 20, 20, 1), np.uint8)
    images[:, 5:15, 3:7] = 200
    return images


def test_the_size_place_and_brightness_of_objects_on_black():
    images = blocks()
    images[::2, 5:7] //= 4  # moves the mass, and not the box
    assert paper.measure(images) == paper.Paper(0.5, False, (0.25, 0.5), 200)


def test_objects_whose_mass_stays_in_place_are_centred_by_it():
    images = blocks()
    images[::2, 1, 4] = 50
    measured = paper.measure(images)
    assert measured.by_mass and measured.centre == pytest.approx((0.25, 0.5), abs=0.01)


@pytest.mark.parametrize("images", [255 - blocks(), 0 * blocks(), np.vstack([blocks(), 255 - blocks(5)])])
def test_other_images_are_not_paper_work(images):
    assert paper.measure(images) is None
