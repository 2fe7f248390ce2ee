"""How Compare words an interval."""

import pytest

from malcom.analysis.bootstrap import Interval, resampled_aurocs
from malcom_dashboard.pages.compare.figures import ends


@pytest.mark.parametrize(
    ("outside", "auroc", "said"), [([3, 4], 1, "unknown"), ([1, 4], 0.75, "0.0 to 100.0")]
)
def test_two_images_claim_no_certainty(outside, auroc, said):
    assert ends(Interval.around(auroc, resampled_aurocs([([0, 2], outside)])[0])) == said
