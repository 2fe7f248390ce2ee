"""The lessons, in order. Each has a TITLE, a pure `draw` from the core's numbers to a slide, and `build`."""

from dashboard.lessons import averaging, confidence, fusion, hilbert, lloyd_max, lzw, mahalanobis, roc, tncd

LESSONS = {
    "confidence": confidence,
    "averaging": averaging,
    "hilbert": hilbert,
    "lloyd-max": lloyd_max,
    "lzw": lzw,
    "tncd": tncd,
    "mahalanobis": mahalanobis,
    "roc": roc,
    "fusion": fusion,
}
