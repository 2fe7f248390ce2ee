"""A user's method. interface-1/spread.detector was saved when it was a subclass of `Detector`."""

import numpy as np

import malcom

NOTE = "spread ignores the classes."


class Spread(malcom.Scorer):
    """The distance from the mean of the fitting images, in GAP and tNCD."""

    name = "spread"
    needs = ("lengths",)

    def fit(self, table):
        self.centre_ = np.hstack([table.gap, table.tncd]).mean(axis=0)
        self.order_ = 2
        self.note(NOTE)
        return self

    def ood_score(self, table):
        return np.linalg.norm(np.hstack([table.gap, table.tncd]) - self.centre_, self.order_, axis=1)
