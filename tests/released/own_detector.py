"""A user's detector, written as the first release's docs say. Mend the package, never this class."""

import numpy as np

import malcom

NOTE = "spread ignores the classes."


class Spread(malcom.Detector):
    """The distance from the mean of the fitting images, in GAP and tNCD."""

    name = "spread"
    compresses = True

    def _fit(self, table, rows):
        self.centre_ = np.hstack([table.gap, table.tncd])[rows].mean(axis=0)
        self.order_ = 2
        self._note(NOTE)

    def _score(self, table):
        return np.linalg.norm(np.hstack([table.gap, table.tncd]) - self.centre_, self.order_, axis=1)

    def state(self):
        return {"centre": self.centre_}, {"order": self.order_}

    def restore(self, arrays, recipe):
        self.centre_, self.order_ = arrays["centre"], recipe["order"]
